//! `segue usage`.

use std::io::Write;

use serde::Serialize;

use super::admin_api::{AdminApi, table};
use crate::admin::Usage;
use crate::figures::{count, duration, size};

const ROWS_FOR_PEOPLE: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    asked: Asked,
    /// Print CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    api: AdminApi,
}

#[derive(clap::Args, Serialize)]
struct Asked {
    /// user, source, group, backend, tag, table, fingerprint, error, rule or day
    #[arg(long, value_name = "KEY", default_value = "user")]
    by: String,
    /// Such as 2026-01-31, 2026-01-31T12:00:00Z or 7d; it is rounded down to an hour [default: 30 days before the end]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// It is rounded up to an hour, and not included [default: now]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// cpu, queries, failed, waited, running, rows, bytes or delivered [default: cpu]
    #[arg(long, value_name = "FIGURE")]
    sort: Option<String>,
    /// [default: 40 in a table, and otherwise all]
    #[arg(long)]
    limit: Option<usize>,
}

pub fn run(Args { mut asked, csv, api }: Args) -> anyhow::Result<()> {
    let is_cut = asked.limit.is_none() && !csv && !api.json && asked.by != "day";
    asked.limit = asked.limit.or(is_cut.then_some(ROWS_FOR_PEOPLE + 1));
    let mut rows: Vec<Usage> = serde_json::from_value(api.search("/api/v1/usage", &asked)?)?;
    if csv {
        return Ok(std::io::stdout().write_all(&Usage::csv(rows)?)?);
    }
    let has_more = is_cut && rows.len() > ROWS_FOR_PEOPLE;
    rows.truncate(rows.len() - usize::from(has_more));
    api.print(&rows, || {
        describe(&asked.by, &rows) + if has_more { "\nThere are more; see --limit." } else { "" }
    })
}

fn describe(by: &str, rows: &[Usage]) -> String {
    if rows.is_empty() {
        return "No query that has ended is in that span.".to_owned();
    }
    let time = |millis: Option<i64>| millis.map_or("-".to_owned(), duration);
    let rows = rows.iter().map(|row| {
        [
            row.key.clone().unwrap_or_else(|| "(none)".to_owned()),
            count(row.queries),
            count(row.failed),
            count(row.cached),
            duration(row.cpu_millis),
            count(row.processed_rows),
            size(row.processed_bytes),
            duration(row.waited_millis),
            time(row.p50_millis),
            time(row.p90_millis),
            time(row.p99_millis),
        ]
    });
    table(
        [
            &by.to_uppercase(),
            "QUERIES",
            "FAILED",
            "CACHED",
            "CPU",
            "ROWS",
            "BYTES",
            "WAITED",
            "P50",
            "P90",
            "P99",
        ],
        rows,
    )
}
