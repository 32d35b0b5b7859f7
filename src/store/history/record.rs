//! A query as the API shows it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::masking::{Texts, label_without_secrets};
use super::row::{PART, Row};
use crate::sql;
use crate::store::entities::{attempt, shadow};

#[derive(Default, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueryRecord {
    pub id: String,
    /// Milliseconds since 1970, like `ended`.
    pub created: i64,
    pub ended: Option<i64>,
    /// `running`, `finished`, `failed`, `cancelled` or `abandoned`. Null in another gateway's row.
    pub outcome: Option<String>,
    pub error_name: Option<String>,
    pub user: Option<String>,
    pub source: Option<String>,
    pub client_tags: Vec<String>,
    pub catalog: Option<String>,
    pub schema: Option<String>,
    pub time_zone: Option<String>,
    /// The family of headers that the client sent.
    pub engine: Option<String>,
    pub group: Option<String>,
    pub backend: Option<String>,
    pub backend_url: Option<String>,
    /// Why it went to its group, or was refused.
    pub reason: Option<String>,
    /// Each run of a query that waited or was run again. Only a single query's record has them.
    pub attempts: Vec<AttemptRecord>,
    /// False if no cluster has had it: Segue refused it, or it never left the queue. Its user is then only a claim.
    pub reached_cluster: bool,
    /// The same for all statements of one transaction, and null outside any.
    pub transaction: Option<String>,
    /// A secret has been taken out of the statement or its session.
    pub masked: bool,
    /// History has only the start of the statement, or only part of its session.
    pub truncated: bool,
    /// The backend's address for people. Only a row of Trino Gateway's has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_url: Option<String>,
    /// The same for statements that differ only in their literals.
    pub fingerprint: Option<String>,
    /// The copy that ran on another group, if it was sampled.
    pub shadow: Option<shadow::Model>,
    /// Null, and the next two empty, for a caller who may not see SQL.
    pub sql: Option<String>,
    pub session_properties: BTreeMap<String, String>,
    pub prepared_statements: BTreeMap<String, String>,
    /// Another gateway or Segue 0.1.0 wrote it, so it may still hold a secret.
    #[serde(skip)]
    pub(crate) is_unchecked: bool,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct AttemptRecord {
    /// Its id on the cluster.
    pub id: String,
    pub began: i64,
    pub group: String,
    pub backend: String,
    /// Why it was given up for another.
    pub failure: Option<String>,
}

impl From<attempt::Model> for AttemptRecord {
    fn from(row: attempt::Model) -> Self {
        Self {
            id: row.attempt_id,
            began: row.began,
            group: row.routing_group,
            backend: row.backend,
            failure: row.failure,
        }
    }
}

impl QueryRecord {
    /// A query that has not ended, and was last seen before `abandoned_before`, is abandoned.
    pub(super) fn new(row: Row, abandoned_before: i64) -> Self {
        fn parsed<T: serde::de::DeserializeOwned + Default>(json: Option<String>) -> T {
            json.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()
        }
        let open = if row.seen_at < abandoned_before { "abandoned" } else { "running" };
        Self {
            id: row.query_id,
            created: row.created,
            ended: row.ended,
            outcome: row.outcome.or_else(|| Some(open.to_owned())),
            error_name: row.error_name,
            user: row.user_name,
            source: row.source,
            client_tags: parsed(row.client_tags),
            catalog: row.catalog_name,
            schema: row.schema_name,
            time_zone: row.time_zone,
            engine: row.engine,
            group: row.routing_group,
            backend: row.backend,
            reached_cluster: row.backend_url.is_some(),
            transaction: row.transaction_digest.map(|digest| format!("{digest:016x}")),
            masked: row.is_masked.unwrap_or(false),
            truncated: row.kept == Some(PART),
            external_url: None,
            is_unchecked: row.kept.is_none(),
            backend_url: row.backend_url,
            reason: row.reason,
            attempts: Vec::new(),
            fingerprint: row.fingerprint.map(|fingerprint| format!("{fingerprint:016x}")),
            shadow: None,
            sql: row.query_text,
            session_properties: parsed(row.session_properties),
            prepared_statements: parsed(row.prepared_statements),
        }
    }

    /// Does for a record that `is_unchecked` what is done for the others as they are written. `preview` is the
    /// number of characters at which its statement has been cut.
    pub(super) fn check(&mut self, preview: Option<u32>) {
        for label in self.source.iter_mut().chain(&mut self.client_tags) {
            *label = label_without_secrets(label);
        }
        let Some(mut sql) = self.sql.take() else { return };
        if preview.is_some_and(|length| sql.chars().count() >= length as usize) {
            sql.truncate(sql::start_of(sql.as_bytes(), sql.len().saturating_sub(1)).len());
        }
        let mut texts = Texts {
            sql,
            session: std::mem::take(&mut self.session_properties),
            prepared: std::mem::take(&mut self.prepared_statements),
        };
        if preview.is_none() {
            self.fingerprint = Some(format!("{:016x}", texts.fingerprint()));
        }
        self.truncated |= texts.sql.ends_with(" [cut to fit max_allowed_packet]");
        self.masked = texts.mask() || texts.sql.contains("'***'");
        (self.sql, self.session_properties, self.prepared_statements) =
            (Some(texts.sql), texts.session, texts.prepared);
    }

    pub fn hide_sql(&mut self) {
        (self.sql, self.session_properties, self.prepared_statements) = Default::default();
    }

    pub fn cursor(&self) -> Cursor {
        Cursor { created: self.created, id: self.id.clone() }
    }
}

/// A place in history, which is ordered by these fields.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub(super) created: i64,
    pub(super) id: String,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.created, self.id)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let cursor =
            text.split_once('.').and_then(|(at, id)| Some(Self { created: at.parse().ok()?, id: id.into() }));
        cursor.ok_or("expected the `next` of an earlier page")
    }
}
