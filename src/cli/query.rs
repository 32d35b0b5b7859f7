//! `segue query`.

use anyhow::ensure;
use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::admin_api::{WithApi, encoded, printable, table};
use crate::figures::{count, duration, size};

const SQL_WIDTH: usize = 60;

pub type Args = WithApi<Action>;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Search live and past queries, newest first
    List(Box<Filters>),
    /// Show one query, by any id that it has had
    Show { id: String },
    /// Cancel running and waiting queries on all instances; fails if any of them is not surely cancelled
    Cancel(Victims),
}

#[derive(clap::Args, Serialize)]
pub struct Filters {
    #[arg(long)]
    user: Option<String>,
    #[arg(long)]
    source: Option<String>,
    #[arg(long)]
    group: Option<String>,
    #[arg(long)]
    backend: Option<String>,
    /// running (which includes waiting), waiting, finished, failed, cancelled or abandoned
    #[arg(long)]
    outcome: Option<String>,
    /// An error's name, such as OUTCOME_UNKNOWN
    #[arg(long)]
    error: Option<String>,
    #[arg(long)]
    fingerprint: Option<String>,
    /// With or without its catalog and schema
    #[arg(long)]
    table: Option<String>,
    /// A client tag
    #[arg(long)]
    tag: Option<String>,
    /// A rule or a selector that fired
    #[arg(long)]
    rule: Option<String>,
    /// Part of the statement
    #[arg(long)]
    text: Option<String>,
    /// Such as 2026-01-31, 2026-01-31T12:00:00Z or 2h
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Go on from where an earlier list ended
    #[arg(long, value_name = "NEXT")]
    after: Option<String>,
    /// From 1 to 1000
    #[arg(long, default_value = "20")]
    limit: String,
}

#[derive(clap::Args, Serialize)]
#[group(required = true, multiple = true)]
pub struct Victims {
    id: Option<String>,
    /// All with this user name or login
    #[arg(long)]
    user: Option<String>,
    /// All that differ only in their literals
    #[arg(long)]
    fingerprint: Option<String>,
}

pub fn run(Args { action, api }: Args) -> anyhow::Result<()> {
    match action {
        Action::List(filters) => {
            let page = api.search("/api/v1/queries", &filters)?;
            api.print(&page, || list(&page))
        }
        Action::Show { id } => {
            let path = format!("/api/v1/queries/{}", encoded(&id));
            let query = api.call(Method::GET, &path, String::new())?;
            api.print(&query, || show(&query))
        }
        Action::Cancel(victims) => {
            let result = api.call(Method::POST, "/api/v1/cancel", json!(victims).to_string())?;
            api.print(&result, || format!("Queries cancelled: {}", result["cancelled"]))?;
            ensure_all_cancelled(&result)
        }
    }
}

pub fn ensure_all_cancelled(result: &Value) -> anyhow::Result<()> {
    let describe = |one: &Value| format!("{} is not cancelled: {}", text(&one["id"]), text(&one["reason"]));
    let left: Vec<_> = items(&result["notCancelled"]).map(describe).collect();
    ensure!(left.is_empty(), left.join("\n"));
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    printable(value.as_str().unwrap_or("-"))
}

fn time(value: &Value) -> String {
    value.as_i64().map_or("-".to_owned(), crate::clock::written)
}

fn state(query: &Value) -> String {
    match query["errorName"].as_str() {
        Some(name) => format!("{}: {}", text(&query["outcome"]), printable(name)),
        None if query["outcome"] == "running" && query["reachedCluster"] == false => "waiting".to_owned(),
        None if query["cached"] == true => "finished (cached)".to_owned(),
        None => text(&query["outcome"]),
    }
}

fn elapsed(query: &Value) -> String {
    let end = query["ended"].as_i64().or((query["outcome"] == "running").then(crate::clock::now));
    end.zip(query["created"].as_i64()).map_or("-".to_owned(), |(end, start)| duration((end - start).max(0)))
}

fn list(page: &Value) -> String {
    let rows = items(&page["queries"]).map(|query| {
        let words: Vec<_> = query["sql"].as_str().unwrap_or("-").split_whitespace().collect();
        let sql = words.join(" ").chars().take(SQL_WIDTH).collect();
        let [id, user, backend] = ["id", "user", "backend"].map(|field| text(&query[field]));
        let cpu = query["cpuMillis"].as_i64().map_or("-".to_owned(), duration);
        [id, time(&query["created"]), state(query), elapsed(query), cpu, user, backend, sql]
    });
    let more = page["next"].as_str().map(|next| format!("\nFor older ones, add --after {}", printable(next)));
    let notice = page["notice"].as_str().map(|notice| format!("\n{}", printable(notice)));
    let header = ["ID", "STARTED", "STATE", "TIME", "CPU", "USER", "BACKEND", "SQL"];
    table(header, rows) + &notice.unwrap_or_default() + &more.unwrap_or_default()
}

fn show(query: &Value) -> String {
    let mut facts = vec![("id", text(&query["id"])), ("state", state(query))];
    let line = |text: &str| printable(&text.replace('\t', "    "));
    let message = query["errorMessage"]
        .as_str()
        .map(|text| Vec::from_iter(text.lines().map(line)).join("\n             "));
    facts.extend(message.map(|message| ("error", message)));
    let at = &query["errorLocation"];
    facts.extend(at.is_object().then(|| ("at", format!("line {}, column {}", at["line"], at["column"]))));
    facts.extend(
        query["refusedBy"].as_str().map(|rule| ("refused by", format!("the rule '{}'", printable(rule)))),
    );
    facts.extend([("started", time(&query["created"])), ("time", elapsed(query))]);
    if let Some(cause) = query["waitedFor"].as_str() {
        let waited = query["waitedMillis"].as_i64().map(|millis| duration(millis) + " ").unwrap_or_default();
        facts.push(("waited", format!("{waited}in Segue, as {}", printable(cause))));
    }
    let figures = [
        ("queued", "queuedMillis", duration as fn(i64) -> String),
        ("running", "runningMillis", duration),
        ("cpu", "cpuMillis", duration),
        ("rows read", "processedRows", count),
        ("bytes read", "processedBytes", size),
        ("peak memory", "peakMemoryBytes", size),
        ("delivered", "deliveredBytes", size),
    ];
    facts.extend(
        figures.into_iter().filter_map(|(name, field, show)| Some((name, show(query[field].as_i64()?)))),
    );
    let fields = [
        "cachedFrom",
        "user",
        "login",
        "source",
        "catalog",
        "schema",
        "group",
        "backend",
        "reason",
        "fingerprint",
    ];
    facts.extend(
        fields
            .into_iter()
            .filter(|field| !query[field].is_null())
            .map(|field| (if field == "cachedFrom" { "cached from" } else { field }, text(&query[field]))),
    );
    for (name, field) in [("tags", "clientTags"), ("tables", "tables")] {
        let list = Vec::from_iter(items(&query[field]).map(text)).join(", ");
        facts.extend((!list.is_empty()).then_some((name, list)));
    }
    facts.extend(items(&query["attempts"]).map(|attempt| {
        let failure = attempt["failure"].as_str().map(|failure| format!(": {}", printable(failure)));
        (
            "attempt",
            format!(
                "{} on {}{}",
                text(&attempt["id"]),
                text(&attempt["backend"]),
                failure.unwrap_or_default()
            ),
        )
    }));
    let mut lines: Vec<_> = facts.into_iter().map(|(name, value)| format!("{name:<12} {value}")).collect();
    lines.push(String::new());
    let sql = query["sql"].as_str().unwrap_or("You may not see its SQL, or history does not keep it.");
    lines.extend(sql.lines().map(line));
    lines.join("\n")
}
