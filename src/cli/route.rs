use std::collections::BTreeMap;

use reqwest::Method;

use super::admin_api::{AdminApi, printable, table};
use crate::admin::{Explanation, Question};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    user: Option<String>,
    #[arg(long)]
    source: Option<String>,
    /// Such as 'X-Trino-Catalog: hive'; may be repeated
    #[arg(long, value_name = "K: V", value_parser = header)]
    header: Vec<(String, String)>,
    /// The statement
    #[arg(allow_hyphen_values = true)]
    sql: String,
    #[command(flatten)]
    api: AdminApi,
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("expected 'Name: value'")?;
    Ok((name.trim().to_lowercase(), value.trim().to_owned()))
}

pub fn run(Args { user, source, header, sql, api }: Args) -> anyhow::Result<()> {
    let mut headers: BTreeMap<String, String> = BTreeMap::new();
    for (name, value) in header {
        headers.entry(name).and_modify(|list| *list = format!("{list},{value}")).or_insert(value);
    }
    let question = serde_json::to_string(&Question { sql, user, source, headers })?;
    let explanation: Explanation =
        serde_json::from_value(api.call(Method::POST, "/api/v1/route", question)?)?;
    api.print(&explanation, || describe(&explanation))
}

fn describe(found: &Explanation) -> String {
    let backend = match &found.possible_backends[..] {
        [] | [_] => found.backend.clone().unwrap_or_default(),
        several => format!("one of {}, by chance", several.join(", ")),
    };
    let lines = [
        ("statement", format!("{}{}", found.kind, if found.only_reads { ", only reads" } else { "" })),
        ("tables", found.tables.join(", ")),
        ("fired", found.fired.join(", ")),
        ("problems", found.problems.join("; ")),
        ("group", found.group.clone().unwrap_or_default()),
        ("backend", backend),
        ("waits", found.waits.clone().unwrap_or_default()),
        ("refused", found.refusal.clone().unwrap_or_default()),
        ("reason", found.reason.clone()),
    ];
    let lines = lines.iter().filter(|(_, text)| !text.is_empty());
    let mut lines: Vec<_> = lines.map(|(label, text)| format!("{label:<10} {}", printable(text))).collect();
    if !found.candidates.is_empty() {
        let rows = found.candidates.iter().map(|backend| {
            let eligible = if backend.eligible { "yes" } else { "no" }.to_owned();
            [
                backend.name.clone(),
                backend.group.clone(),
                backend.weight.to_string(),
                backend.load.to_string(),
                eligible,
                backend.why.clone(),
            ]
        });
        lines.extend([String::new(), table(["BACKEND", "GROUP", "WEIGHT", "LOAD", "ELIGIBLE", "WHY"], rows)]);
    }
    lines.join("\n")
}
