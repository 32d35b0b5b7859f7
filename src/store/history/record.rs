//! A query as the API shows it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::masking::{Texts, label_without_secrets};
use super::messages::{self, Subject};
use super::row::{PART, Row, parsed};
use crate::config::KeptSql;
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
    /// The cluster's, or Segue's own. It is masked as the statement is, and null for a caller who may not see SQL.
    pub error_message: Option<String>,
    pub error_location: Option<Location>,
    /// The rules that fired, and the selector that chose its group.
    pub rules: Vec<String>,
    /// The name of the rule that refused it.
    pub refused_by: Option<String>,
    /// In Segue's queues.
    pub waited_millis: Option<i64>,
    pub waited_for: Option<String>,
    /// In the cluster's queue. This and the next five are what the cluster last said of the query's last run.
    pub queued_millis: Option<i64>,
    pub running_millis: Option<i64>,
    pub cpu_millis: Option<i64>,
    pub processed_rows: Option<i64>,
    pub processed_bytes: Option<i64>,
    pub peak_memory_bytes: Option<i64>,
    /// The size of its rows as JSON, before compression. Null unless it is a read that Segue could resume.
    pub delivered_bytes: Option<i64>,
    /// It got its result from the cache, or from an identical query's run.
    pub cached: bool,
    /// The query whose run gave that result, and the CPU time of that run.
    pub cached_from: Option<String>,
    pub saved_cpu_millis: Option<i64>,
    /// The first 60 that its statement names. Empty for a caller who may not see SQL.
    pub tables: Vec<String>,
    pub user: Option<String>,
    /// Whom its credentials name, if that is another than its user.
    pub login: Option<String>,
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
    /// Each run of a query that waited or was run again.
    pub attempts: Vec<AttemptRecord>,
    /// False if no cluster has had it: Segue refused it, it never left the queue, or it is `cached`.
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
    /// Null, and the next two empty, for a caller who may not see SQL, and with `history.sql: none`.
    pub sql: Option<String>,
    pub session_properties: BTreeMap<String, String>,
    pub prepared_statements: BTreeMap<String, String>,
    /// Another gateway or Segue 0.1.0 wrote it, so it may still hold a secret.
    #[serde(skip)]
    pub(crate) is_unchecked: bool,
}

/// In the statement, counted from 1.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Location {
    pub line: i64,
    pub column: i64,
}

#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttemptRecord {
    /// Its id on the cluster.
    pub id: String,
    pub began: i64,
    pub group: String,
    pub backend: String,
    /// Why it was given up for another.
    pub failure: Option<String>,
    /// In Segue, just before it began.
    pub waited_millis: Option<i64>,
}

impl QueryRecord {
    /// Call it for each of its attempts, in order.
    pub(super) fn add_attempt(&mut self, row: attempt::Model) {
        let earlier: i64 = self.attempts.iter().filter_map(|attempt| attempt.waited_millis).sum();
        self.attempts.push(AttemptRecord {
            id: row.attempt_id,
            began: row.began,
            group: row.routing_group,
            backend: row.backend,
            failure: row.failure,
            waited_millis: row.waited_millis.map(|in_all| (in_all - earlier).max(0)),
        });
    }

    /// A query that has not ended, and was last seen before `abandoned_before`, is abandoned.
    pub(super) fn new(row: Row, abandoned_before: i64) -> Self {
        let has_error = row.outcome.as_deref().is_some_and(|outcome| outcome != "finished");
        let location = row.error_line.zip(row.error_column).filter(|_| has_error);
        let is_waiting = row.outcome.is_none() && row.backend_url.is_none() && row.waited_for.is_some();
        let waits_until = if row.seen_at < abandoned_before { row.seen_at } else { crate::clock::now() };
        let open = if row.seen_at < abandoned_before { "abandoned" } else { "running" };
        Self {
            id: row.query_id,
            created: row.created,
            ended: row.ended,
            outcome: row.outcome.or_else(|| Some(open.to_owned())),
            error_name: row.error_name,
            error_message: row.error_message.filter(|_| has_error),
            error_location: location.map(|(line, column)| Location { line, column }),
            rules: parsed(row.rule_names.as_deref()),
            refused_by: row.refused_by,
            waited_millis: if is_waiting {
                Some((waits_until - row.created).max(0))
            } else {
                row.waited_millis
            },
            waited_for: row.waited_for,
            queued_millis: row.queued_millis,
            running_millis: row.running_millis,
            cpu_millis: row.cpu_millis,
            processed_rows: row.processed_rows,
            processed_bytes: row.processed_bytes,
            peak_memory_bytes: row.peak_memory_bytes,
            delivered_bytes: row.delivered_bytes,
            cached: row.cached_from.is_some(),
            cached_from: row.cached_from,
            saved_cpu_millis: row.saved_cpu_millis,
            tables: parsed(row.table_names.as_deref()),
            user: row.user_name,
            login: row.login_name,
            source: row.source,
            client_tags: parsed(row.client_tags.as_deref()),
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
            sql: row.query_text.filter(|text| !text.is_empty() || row.is_masked != Some(true)),
            session_properties: parsed(row.session_properties.as_deref()),
            prepared_statements: parsed(row.prepared_statements.as_deref()),
        }
    }

    /// Masks a record that `is_unchecked`, or that was written when history kept more. `preview` is the number of
    /// characters at which its statement has been cut.
    pub(super) fn check(&mut self, preview: Option<u32>, kept: KeptSql) {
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
        if preview.is_none() && self.fingerprint.is_none() {
            self.fingerprint = Some(format!("{:016x}", texts.facts(None, None).fingerprint));
        }
        self.truncated |= texts.sql.ends_with(" [cut to fit max_allowed_packet]");
        let has_changed = texts.mask(kept);
        self.masked |= has_changed || texts.sql.contains("'***'");
        // A record that had more to lose may quote that in its cluster's message.
        if has_changed && self.cpu_millis.is_some() {
            let subject = Subject { is_harmless: false, shown: texts.sql.clone() };
            self.error_message =
                self.error_message.take().and_then(|it| messages::masked(&it, &subject, kept));
        }
        self.sql = Some(texts.sql).filter(|_| kept != KeptSql::None);
        self.session_properties = texts.session;
        self.prepared_statements = texts.prepared;
    }

    pub fn hide_sql(&mut self) {
        (self.sql, self.session_properties, self.prepared_statements) = Default::default();
        (self.error_message, self.tables) = Default::default();
        self.shadow.iter_mut().for_each(|shadow| shadow.detail = None);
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
