//! Segue's own refusals, as query errors that every client shows.
//!
//! Some clients swallow an error in the reply to a POST, so that reply says QUEUED and the first poll
//! gets the error. The error travels in the poll's URI, and so any instance can answer it.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::QueryId;

/// Keeps the URI short enough for any client and proxy.
const MAX_MESSAGE: usize = 1500;

/// Error names that both engines define.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    Rejected,
    TextTooLarge,
    UnknownTransaction,
    NoNodes,
    Overloaded,
}

impl ErrorKind {
    pub fn name(self) -> &'static str {
        self.name_code_and_type().0
    }

    fn name_code_and_type(self) -> (&'static str, u32, &'static str) {
        match self {
            Self::Rejected => ("QUERY_REJECTED", 31, "USER_ERROR"),
            Self::TextTooLarge => ("QUERY_TEXT_TOO_LARGE", 35, "USER_ERROR"),
            Self::UnknownTransaction => ("UNKNOWN_TRANSACTION", 20, "USER_ERROR"),
            Self::NoNodes => ("NO_NODES_AVAILABLE", 65541, "INTERNAL_ERROR"),
            Self::Overloaded => ("GENERIC_INSUFFICIENT_RESOURCES", 131_072, "INSUFFICIENT_RESOURCES"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueryError {
    pub kind: ErrorKind,
    pub message: String,
}

impl QueryError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > MAX_MESSAGE {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE));
            message.push_str("...");
        }
        Self { kind, message }
    }

    pub fn decode(encoded: &str) -> Option<Self> {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
    }

    /// The reply to the POST.
    pub fn queued_page(&self, id: QueryId, origin: &str) -> String {
        let encoded = BASE64_URL_SAFE_NO_PAD.encode(json!(self).to_string());
        let next_uri = json!(format!("{origin}/v1/statement/refused/{id}/{encoded}"));
        format!(r#"{},"nextUri":{next_uri},"stats":{},"warnings":[]}}"#, head(id, origin), stats("QUEUED"))
    }

    /// The reply to the first poll.
    pub fn failed_page(&self, id: QueryId, origin: &str) -> String {
        let (name, code, kind) = self.kind.name_code_and_type();
        let message = format!("Segue: {}", self.message);
        let error = json!({
            "message": message, "errorCode": code, "errorName": name, "errorType": kind,
            "failureInfo": {"type": "segue.Refusal", "message": message, "suppressed": [], "stack": []},
        });
        format!(r#"{},"stats":{},"error":{error},"warnings":[]}}"#, head(id, origin), stats("FAILED"))
    }
}

/// Written by hand to keep the engines' order of fields, on which another Segue in front relies.
fn head(id: QueryId, origin: &str) -> String {
    format!(r#"{{"id":"{id}","infoUri":{}"#, json!(format!("{origin}/ui/query.html?{id}")))
}

fn stats(state: &str) -> serde_json::Value {
    json!({"state": state, "queued": state == "QUEUED", "scheduled": false})
}
