//! Segue's own errors, which clients show as they do an engine's.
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
    QueueFull,
    QueueTimeout,
    Lost,
    Cancelled,
}

impl ErrorKind {
    /// For the errors that end a wait.
    pub fn named(name: &str) -> Self {
        [Self::Rejected, Self::NoNodes, Self::QueueTimeout]
            .into_iter()
            .find(|kind| kind.name() == name)
            .unwrap_or(Self::Lost)
    }

    pub fn name(self) -> &'static str {
        self.name_code_and_type().0
    }

    pub(super) fn name_code_and_type(self) -> (&'static str, u32, &'static str) {
        match self {
            Self::Rejected => ("QUERY_REJECTED", 31, "USER_ERROR"),
            Self::TextTooLarge => ("QUERY_TEXT_TOO_LARGE", 35, "USER_ERROR"),
            Self::UnknownTransaction => ("UNKNOWN_TRANSACTION", 20, "USER_ERROR"),
            Self::NoNodes => ("NO_NODES_AVAILABLE", 65541, "INTERNAL_ERROR"),
            Self::Overloaded => ("GENERIC_INSUFFICIENT_RESOURCES", 131_072, "INSUFFICIENT_RESOURCES"),
            Self::QueueFull => ("QUERY_QUEUE_FULL", 131_074, "INSUFFICIENT_RESOURCES"),
            Self::QueueTimeout => ("EXCEEDED_TIME_LIMIT", 131_075, "INSUFFICIENT_RESOURCES"),
            // Not one that tools take as a sign that a write may be sent again.
            Self::Lost => ("GENERIC_INTERNAL_ERROR", 65_536, "INTERNAL_ERROR"),
            Self::Cancelled => ("USER_CANCELED", 3, "USER_ERROR"),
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

    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the query was cancelled")
    }

    pub fn decode(encoded: &str) -> Option<Self> {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
    }

    /// Where the first poll of a refused statement goes.
    pub fn target(&self, id: QueryId) -> String {
        format!("/v1/statement/refused/{id}/{}", BASE64_URL_SAFE_NO_PAD.encode(json!(self).to_string()))
    }
}
