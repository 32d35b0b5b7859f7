//! `segue cache`.

use reqwest::Method;
use serde_json::{Value, json};

use super::admin_api::{WithApi, printable, table};
use crate::admin::{CacheStatus, Estimate};
use crate::figures::{count, duration, size};

pub type Args = WithApi<Action>;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show what one instance's cache holds
    Status,
    /// Clear the cache on every instance
    Clear {
        /// Only the results that read this table, such as hive.web.clicks, and metadata
        #[arg(long)]
        table: Option<String>,
    },
    /// Show, from history, the hits and the CPU time that each max_age would have saved
    Estimate {
        /// Such as 2h, 7d or 2026-01-31 [default: 1d]
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
    },
}

pub fn run(Args { action, api }: Args) -> anyhow::Result<()> {
    match action {
        Action::Status => {
            let status: CacheStatus = api.get("/api/v1/cache")?;
            api.print(&status, || describe_status(&status))
        }
        Action::Clear { table } => {
            let done: Value = api.send(Method::POST, "/api/v1/cache/clear", &json!({"table": table}))?;
            api.print(&done, || printable(done["message"].as_str().unwrap_or_default()) + ".")
        }
        Action::Estimate { from } => {
            let estimate: Estimate =
                serde_json::from_value(api.search("/api/v1/cache/estimate", &json!({"from": from}))?)?;
            api.print(&estimate, || describe_estimate(&estimate))
        }
    }
}

fn describe_status(status: &CacheStatus) -> String {
    if status.groups.is_empty() {
        return "No group has a cache.".to_owned();
    }
    let (used, budget) = (size(status.bytes as i64), size(status.budget_bytes as i64));
    let deaf = "\nThis instance serves no hits, since it cannot hear of every other one's writes. See `segue instance list`.";
    format!(
        "Groups with a cache: {}\nResults: {}, in {used} of {budget}\nWrites under way: {}{}",
        printable(&status.groups.join(", ")),
        status.results,
        status.open_writes,
        if status.is_serving { "" } else { deaf }
    )
}

fn describe_estimate(Estimate { from, savings }: &Estimate) -> String {
    let from = crate::clock::written(*from);
    if savings.is_empty() {
        return format!("History has no query since {from}.");
    }
    let share = |part: i64, whole: i64| format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64);
    let rows = savings.iter().map(|it| {
        let age =
            humantime::format_duration(std::time::Duration::from_millis(it.max_age_millis.unsigned_abs()));
        let (hits, saved) = (share(it.hits, it.queries), share(it.saved_cpu_millis, it.cpu_millis));
        [
            it.group.clone(),
            age.to_string(),
            count(it.queries),
            count(it.hits),
            hits,
            duration(it.saved_cpu_millis),
            saved,
        ]
    });
    let table = table(["GROUP", "MAX_AGE", "QUERIES", "HITS", "HIT RATE", "CPU SAVED", "OF ALL CPU"], rows);
    format!("{table}\nThis is from history since {from}.")
}
