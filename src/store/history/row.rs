//! From the events of queries to their rows.

use std::collections::BTreeMap;

use super::masking::{Texts, storable};
use crate::clock::Millis;
use crate::config::KeptSql;
use crate::engine::{ClientHeaders, Cost, QueryId, RunError};
use crate::fleet::Member;
use crate::query::{ABRIDGED_SIZE, Attempt, HistoryEvent, Outcome, Reported, Shadowed, Started};
use crate::routing::Ruling;
pub(super) use crate::store::entities::query::Model as Row;
use crate::store::entities::{attempt, shadow};

/// The values of `Row::kept`. A row takes the texts of another that has more.
pub(super) const PART: i32 = 1;
pub(super) const WHOLE: i32 = 2;
/// A page of history shows the tags of up to 1,000 queries.
const MAX_TAGS: usize = 64;
/// These many names of 256 letters fit MySQL's `TEXT`.
const MAX_NAMES: usize = 60;

#[derive(Default)]
pub(super) struct Batch {
    pub rows: Vec<Row>,
    /// Only their ids and their ends are set.
    pub corrections: Vec<Row>,
    pub attempts: Vec<attempt::Model>,
    pub shadows: Vec<shadow::Model>,
    /// These are not in their rows until they have been masked.
    pub errors: Vec<ClusterError>,
}

pub(super) struct ClusterError {
    pub query_id: String,
    pub at: Millis,
    pub error: RunError,
}

/// One row for each query that the events speak of. The rows are in order of id, so that two
/// instances lock them in the same order.
pub(super) fn rows_of(events: Vec<(QueryId, i64, HistoryEvent)>, kept: KeptSql) -> Batch {
    let (mut rows, mut attempts, mut shadows) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let (mut corrections, mut errors) = (Vec::new(), Vec::new());
    for (id, at, event) in events {
        let id = id.as_str().to_owned();
        let row =
            rows.entry(id.clone()).or_insert_with(|| Row { query_id: id, created: at, ..Row::default() });
        // Segue also asks clusters about queries whose clients have left.
        if !matches!(event, HistoryEvent::Reported(_)) {
            row.seen_at = at;
        }
        match event {
            HistoryEvent::Started(started) => describe(row, &started, kept),
            HistoryEvent::Reported(mut reported) => {
                let error = reported.report.error.take();
                errors.extend(error.map(|error| ClusterError { query_id: row.query_id.clone(), at, error }));
                add_report(row, at, &reported);
            }
            HistoryEvent::Cached { filled_by, saved_cpu_millis, delivered } => {
                row.cached_from = Some(filled_by.to_string());
                row.saved_cpu_millis = Some(figure(saved_cpu_millis));
                row.delivered_bytes = Some(figure(delivered));
            }
            HistoryEvent::Explained(message) => drop(row.error_message.get_or_insert(storable(&message))),
            HistoryEvent::Waits(cause) => row.waited_for = Some(storable(&cause)),
            HistoryEvent::Waited(millis) => row.waited_millis = row.waited_millis.max(Some(millis)),
            HistoryEvent::Refused(started, error) => {
                describe(row, &started, kept);
                row.error_message = row.reason.clone();
                row.waited_millis = Some(0);
                row.ended = Some(at);
                row.outcome = Some("failed".to_owned());
                row.error_name = Some(error.to_owned());
            }
            HistoryEvent::Attempted(attempt) => {
                let Attempt { id, step, began, waited, owner, reason, failure } = *attempt;
                row.waited_millis = row.waited_millis.max(Some(waited.into()));
                let new = attempt::Model {
                    attempt_id: id.to_string(),
                    query_id: row.query_id.clone(),
                    began,
                    routing_group: short(&owner.group),
                    backend: short(owner.name()),
                    failure: None,
                    waited_millis: Some(waited.into()),
                };
                let known = attempts.entry(id).or_insert(new);
                known.failure = known.failure.take().or(failure);
                if let Some(reason) = reason {
                    row.step = Some(step.cast_signed());
                    row.reason = Some(storable(&reason));
                    place(row, &owner);
                }
            }
            HistoryEvent::Shadowed(shadowed) => {
                let Shadowed { began, group, backend, outcome, millis, rows, cpu_millis, comparison } =
                    *shadowed;
                let compared = comparison.as_ref();
                let new = shadow::Model {
                    query_id: row.query_id.clone(),
                    began,
                    millis,
                    routing_group: short(&group),
                    backend: short(&backend.unwrap_or_default()),
                    cpu_millis: cpu_millis.map(figure),
                    outcome: outcome.code().to_owned(),
                    error_name: if let Outcome::Failed(name) = outcome { Some(short(&name)) } else { None },
                    row_count: rows.map(u64::cast_signed),
                    verdict: compared.map(|it| it.verdict.code()),
                    // It may name the query's columns.
                    detail: compared
                        .and_then(|it| it.detail.as_deref())
                        .filter(|_| kept != KeptSql::None)
                        .map(short),
                    control_millis: compared.and_then(|it| it.control_millis),
                    control_cpu_millis: compared.and_then(|it| it.control_cpu_millis).map(figure),
                };
                shadows.insert(new.query_id.clone(), new);
            }
            HistoryEvent::Ended(outcome) if row.ended.is_none() => end(row, at, &outcome),
            HistoryEvent::Corrected(outcome) => {
                let mut correction = Row { query_id: row.query_id.clone(), ..Row::default() };
                end(&mut correction, at, &outcome);
                corrections.push(correction);
            }
            HistoryEvent::Ended(_) | HistoryEvent::Seen => {}
        }
    }
    Batch {
        rows: rows.into_values().collect(),
        corrections,
        errors,
        attempts: attempts.into_values().collect(),
        shadows: shadows.into_values().collect(),
    }
}

fn end(row: &mut Row, at: i64, outcome: &Outcome) {
    row.ended = Some(at);
    row.outcome = Some(outcome.code().to_owned());
    if let Outcome::Failed(name) = outcome {
        row.error_name = Some(short(name));
    }
}

/// A figure is kept far below the point at which a sum could overflow.
pub(super) fn figure(number: u64) -> i64 {
    number.min(1 << 53).cast_signed()
}

fn add_report(row: &mut Row, at: Millis, Reported { basis, report, delivered }: &Reported) {
    row.delivered_bytes = row.delivered_bytes.max(delivered.map(figure));
    let (rank, cost) = (Some((*basis as i64) << 48 | at), report.cost);
    if cost != Cost::default() && rank >= row.reported {
        row.reported = rank;
        row.queued_millis = cost.queued_millis.map(figure);
        row.running_millis =
            cost.elapsed_millis.map(|all| figure(all.saturating_sub(cost.queued_millis.unwrap_or(0))));
        row.cpu_millis = cost.cpu_millis.map(figure);
        row.processed_rows = cost.processed_rows.map(figure);
        row.processed_bytes = cost.processed_bytes.map(figure);
        row.peak_memory_bytes = cost.peak_memory_bytes.map(figure);
    }
}

fn describe(row: &mut Row, started: &Started, kept: KeptSql) {
    let client = ClientHeaders::new(&started.headers);
    let header = |name| client.text(name).as_deref().map(short);
    let json = |value: serde_json::Value| Some(value.to_string()).filter(|text| text.len() > 2);
    let mut texts = Texts {
        sql: String::from_utf8_lossy(&started.sql).into_owned(),
        session: client.session_properties(),
        prepared: client.prepared_statements(),
    };
    row.created = row.created.min(started.arrived);
    row.catalog_name = header(&client.names().catalog);
    row.schema_name = header(&client.names().schema);
    let facts = texts.facts(row.catalog_name.as_deref(), row.schema_name.as_deref());
    row.fingerprint = Some(started.fingerprint.unwrap_or(facts.fingerprint).cast_signed());
    let tables = facts.tables.iter().take(MAX_NAMES);
    row.table_names =
        json(tables.map(|parts| short(&parts.join(".").replace(char::is_control, "\u{fffd}"))).collect());
    row.is_masked = Some(texts.mask(kept) || texts.sql.as_bytes() != started.sql);
    row.kept = Some(if started.is_abridged { PART } else { WHOLE });
    row.transaction_digest = started.transaction.map(u64::cast_signed);
    row.query_text = Some(texts.sql);
    row.user_name = started.user.as_deref().map(short);
    row.login_name = started.login.as_deref().map(short);
    let label = |text: &str| short(&super::masking::label_without_secrets(text));
    row.source = client.text(&client.names().source).as_deref().map(label);
    row.time_zone = header(&client.names().time_zone);
    row.client_tags = json(client.client_tags().iter().take(MAX_TAGS).map(|tag| label(tag)).collect());
    row.session_properties = json(texts.session.into_iter().collect());
    row.prepared_statements = json(texts.prepared.into_iter().collect());
    let Ruling { fired, selector, refused_by, .. } = &started.ruling;
    let rules = json(fired.iter().take(MAX_NAMES - 1).chain(selector).map(|name| short(name)).collect());
    row.rule_names = rules.or(row.rule_names.take());
    row.refused_by = refused_by.as_deref().map(short);
    row.engine = started.family.map(|engine| engine.to_string());
    // An attempt says more of where the query went, and why.
    if row.step.is_none() {
        row.reason = Some(storable(&started.reason));
        row.routing_group = started.group.as_deref().map(short);
    }
    if let Some(owner) = &started.owner {
        row.waited_millis.get_or_insert(0);
        place(row, owner);
    }
}

fn place(row: &mut Row, owner: &Member) {
    row.routing_group = Some(short(&owner.group));
    row.backend = Some(short(owner.name()));
    row.backend_url = Some(owner.backend.url().to_string());
}

fn short(text: &str) -> String {
    storable(&text.chars().take(256).collect::<String>())
}

pub(in crate::store) fn parsed<T: serde::de::DeserializeOwned + Default>(json: Option<&str>) -> T {
    json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// A table is indexed by the last part of its name, so that a search may leave out the rest.
pub(super) fn table_digest(name: &str) -> i64 {
    crate::digest::short_digest(name.rsplit('.').next().unwrap_or(name).as_bytes()).cast_signed()
}

impl Row {
    /// The size of the fields that can be large.
    pub(super) fn text_size(&self) -> usize {
        [&self.query_text, &self.prepared_statements, &self.session_properties, &self.error_message]
            .into_iter()
            .flatten()
            .map(String::len)
            .sum()
    }

    /// The row with only the start of its statement, and no more of its session than is short.
    pub(super) fn abridged(&self) -> Self {
        let start = |text: &String| text[..text.floor_char_boundary(ABRIDGED_SIZE)].to_owned();
        let if_short =
            |text: &Option<String>| text.as_ref().filter(|text| text.len() <= ABRIDGED_SIZE).cloned();
        Self {
            query_text: self.query_text.as_ref().map(start),
            session_properties: if_short(&self.session_properties),
            prepared_statements: if_short(&self.prepared_statements),
            kept: Some(PART),
            ..self.clone()
        }
    }
}
