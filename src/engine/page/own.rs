//! The pages that Segue writes itself.

use serde_json::json;

use crate::engine::{QueryError, QueryId};

pub fn failed_page(id: QueryId, origin: &str, error: &QueryError) -> String {
    let (name, code, kind) = error.kind.name_code_and_type();
    let message = format!("Segue: {}", error.message);
    let error = json!({
        "message": message, "errorCode": code, "errorName": name, "errorType": kind,
        "failureInfo": {"type": "segue.Refusal", "message": message, "suppressed": [], "stack": []},
    });
    format!(r#"{},"stats":{},"error":{error},"warnings":[]}}"#, head(id, origin), stats("FAILED"))
}

/// Clients show `note` as a warning.
pub fn queued_page(id: QueryId, origin: &str, next: &str, note: Option<&str>) -> String {
    let warnings = note.map(|note| {
        json!({"warningCode": {"code": 0, "name": "SEGUE_WAITING"}, "message": format!("Segue: {note}")})
    });
    let warnings = json!(warnings.as_slice());
    format!(r#"{},"stats":{},"warnings":{warnings}}}"#, head_with_link(id, origin, next), stats("QUEUED"))
}

pub fn finished_page(id: QueryId, origin: &str) -> String {
    format!(
        r#"{},"columns":[],"stats":{},"warnings":[],"updateType":"CALL"}}"#,
        head(id, origin),
        stats("FINISHED")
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

fn stats(state: &str) -> serde_json::Value {
    json!({"state": state, "queued": state == "QUEUED", "scheduled": false})
}
