//! The pages that Segue writes itself.

use bytes::Bytes;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::clock::Millis;
use crate::engine::{QueryError, QueryId};

/// Every counter of either engine's `stats` but the two times. Some clients fail on a page that lacks one.
const COUNTERS: [&str; 21] = [
    "nodes",
    "totalSplits",
    "queuedSplits",
    "runningSplits",
    "completedSplits",
    "planningTimeMillis",
    "analysisTimeMillis",
    "cpuTimeMillis",
    "wallTimeMillis",
    "waitingForPrerequisitesTimeMillis",
    "finishingTimeMillis",
    "physicalInputTimeMillis",
    "processedRows",
    "processedBytes",
    "physicalInputBytes",
    "physicalWrittenBytes",
    "internalNetworkInputBytes",
    "peakMemoryBytes",
    "peakTotalMemoryBytes",
    "peakTaskTotalMemoryBytes",
    "spilledBytes",
];

/// `age` is the time since the query arrived.
pub fn failed_page(id: QueryId, origin: &str, age: Millis, error: &QueryError) -> String {
    let (name, code, kind) = error.kind.name_code_and_type();
    let message = format!("Segue: {}", error.message);
    let error = json!({
        "message": message, "errorCode": code, "errorName": name, "errorType": kind,
        "failureInfo": {"type": "segue.Refusal", "message": message, "suppressed": [], "stack": []},
    });
    format!(r#"{},"stats":{},"error":{error},"warnings":[]}}"#, head(id, origin), stats("FAILED", age))
}

/// Clients show `note` as a warning.
pub fn queued_page(id: QueryId, origin: &str, age: Millis, next: &str, note: Option<&str>) -> String {
    let warnings = json!(note.map(|note| warning("SEGUE_WAITING", note)).as_slice());
    format!(
        r#"{},"stats":{},"warnings":{warnings}}}"#,
        head_with_link(id, origin, next),
        stats("QUEUED", age)
    )
}

fn warning(name: &str, note: &str) -> Value {
    json!({"warningCode": {"code": 0, "name": name}, "message": format!("Segue: {note}")})
}

/// What a cached result keeps of its run's last page.
#[derive(serde::Deserialize)]
pub struct Closing {
    columns: Box<RawValue>,
    #[serde(default)]
    warnings: Vec<Box<RawValue>>,
}

impl Closing {
    pub fn of(page: &[u8]) -> Option<Self> {
        serde_json::from_slice(page).ok().filter(|closing: &Self| closing.columns.get().starts_with('['))
    }

    pub fn size(&self) -> usize {
        self.warnings.iter().chain([&self.columns]).map(|part| part.get().len()).sum()
    }
}

/// All that follows `head_with_link`. Each of `pages` is what a page had between the brackets of its `data`.
pub fn rest_of_cached_page(closing: &Closing, pages: &[Bytes]) -> Vec<u8> {
    let mut page = format!(r#","columns":{}"#, closing.columns).into_bytes();
    page.reserve(pages.iter().map(|rows| rows.len() + 1).sum::<usize>() + 1024);
    for (index, rows) in pages.iter().enumerate() {
        page.extend_from_slice(if index == 0 { br#","data":["# } else { b"," });
        page.extend_from_slice(rows);
    }
    page.extend((!pages.is_empty()).then_some(b']'));
    page.extend_from_slice(format!(r#","stats":{},"warnings":[]}}"#, stats("RUNNING", 0)).as_bytes());
    page
}

/// An instance that does not have the result has neither its closing nor a note of its age.
pub fn cached_last_page(id: QueryId, origin: &str, age: Millis, kept: Option<(&Closing, String)>) -> String {
    let (columns, warnings) = kept.map_or_else(Default::default, |(closing, note)| {
        let own = warning("SEGUE_CACHED", &note).to_string();
        let warnings = closing.warnings.iter().map(|warning| warning.get()).chain([&*own]);
        (format!(r#","columns":{}"#, closing.columns), Vec::from_iter(warnings).join(","))
    });
    let mut stats = stats("FINISHED", age);
    (stats["scheduled"], stats["progressPercentage"], stats["queuedTimeMillis"]) =
        (true.into(), 100.0.into(), 0.into());
    format!(r#"{}{columns},"stats":{stats},"warnings":[{warnings}]}}"#, head(id, origin))
}

pub fn finished_page(id: QueryId, origin: &str) -> String {
    format!(
        r#"{},"columns":[],"stats":{},"warnings":[],"updateType":"CALL"}}"#,
        head(id, origin),
        stats("FINISHED", 0)
    )
}

/// The first fields of a page that has a next one.
pub fn head_with_link(id: QueryId, origin: &str, next: &str) -> String {
    format!(r#"{},"nextUri":{}"#, head(id, origin), json!(format!("{origin}{next}")))
}

/// Written by hand to keep the engines' order of fields, on which another Segue in front relies.
fn head(id: QueryId, origin: &str) -> String {
    format!(r#"{{"id":"{id}","infoUri":{}"#, json!(format!("{origin}/ui/query.html?{id}")))
}

fn stats(state: &str, age: Millis) -> serde_json::Value {
    let mut stats = json!({
        "state": state, "queued": state == "QUEUED", "scheduled": false, "waitingForPrerequisites": false,
        "queuedTimeMillis": age.max(0), "elapsedTimeMillis": age.max(0),
    });
    for name in COUNTERS {
        stats[name] = 0.into();
    }
    stats
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::page::head::tests::captured_pages;

    #[test]
    fn its_stats_have_all_that_an_engines_queued_page_has() {
        let own: Value = serde_json::from_str(&queued_page(QueryId::NONE, "", 5, "", None)).unwrap();
        let pages = captured_pages().into_iter().map(|page| serde_json::from_str::<Value>(&page).unwrap());
        let queued: Vec<_> =
            pages.filter(|page| page["columns"].is_null() && page["error"].is_null()).collect();
        assert!(queued.len() >= 2);
        for (name, value) in queued.iter().flat_map(|page| page["stats"].as_object().unwrap()) {
            assert!(
                !own["stats"][name].is_null() || name.ends_with("Percentage") || value.is_object(),
                "{name}"
            );
        }
    }
}
