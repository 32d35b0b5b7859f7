//! From the events of queries to their rows.

use std::collections::BTreeMap;

use super::masking::{Texts, storable};
use crate::engine::{ClientHeaders, QueryId};
use crate::fleet::Member;
use crate::query::{ABRIDGED_SIZE, Attempt, HistoryEvent, Outcome, Shadowed, Started};
pub(super) use crate::store::entities::query::Model as Row;
use crate::store::entities::{attempt, shadow};

/// The values of `Row::kept`. A row takes the texts of another that has more.
pub(super) const PART: i32 = 1;
const WHOLE: i32 = 2;
/// A page of history shows the tags of up to 1,000 queries.
const MAX_TAGS: usize = 64;

#[derive(Default)]
pub(super) struct Batch {
    pub rows: Vec<Row>,
    /// Only their ids and their ends are set.
    pub corrections: Vec<Row>,
    pub attempts: Vec<attempt::Model>,
    pub shadows: Vec<shadow::Model>,
}

/// One row for each query that the events speak of. The rows are in order of id, so that two
/// instances lock them in the same order.
pub(super) fn rows_of(events: Vec<(QueryId, i64, HistoryEvent)>) -> Batch {
    let (mut rows, mut attempts, mut shadows) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let mut corrections = Vec::new();
    for (id, at, event) in events {
        let id = id.as_str().to_owned();
        let row =
            rows.entry(id.clone()).or_insert_with(|| Row { query_id: id, created: at, ..Row::default() });
        row.seen_at = at;
        match event {
            HistoryEvent::Started(started) => describe(row, &started),
            HistoryEvent::Refused(started, error) => {
                describe(row, &started);
                (row.ended, row.outcome, row.error_name) =
                    (Some(at), Some("failed".to_owned()), Some(error.to_owned()));
            }
            HistoryEvent::Attempted(attempt) => {
                let Attempt { id, step, began, owner, reason, failure } = *attempt;
                let new = attempt::Model {
                    attempt_id: id.to_string(),
                    query_id: row.query_id.clone(),
                    began,
                    routing_group: short(&owner.group),
                    backend: short(owner.name()),
                    failure: None,
                };
                let known = attempts.entry(id).or_insert(new);
                known.failure = known.failure.take().or(failure);
                if let Some(reason) = reason {
                    (row.step, row.reason) = (Some(step.cast_signed()), Some(storable(&reason)));
                    place(row, &owner);
                }
            }
            HistoryEvent::Shadowed(shadowed) => {
                let Shadowed { began, owner, outcome, millis, rows } = *shadowed;
                let new = shadow::Model {
                    query_id: row.query_id.clone(),
                    began,
                    millis,
                    routing_group: short(&owner.group),
                    backend: short(owner.name()),
                    outcome: outcome.code().to_owned(),
                    error_name: if let Outcome::Failed(name) = outcome { Some(short(&name)) } else { None },
                    row_count: rows.map(u64::cast_signed),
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
        attempts: attempts.into_values().collect(),
        shadows: shadows.into_values().collect(),
    }
}

fn end(row: &mut Row, at: i64, outcome: &Outcome) {
    (row.ended, row.outcome) = (Some(at), Some(outcome.code().to_owned()));
    if let Outcome::Failed(name) = outcome {
        row.error_name = Some(short(name));
    }
}

fn describe(row: &mut Row, started: &Started) {
    let client = ClientHeaders::new(&started.headers);
    let header = |name| client.text(name).as_deref().map(short);
    let json = |value: serde_json::Value| Some(value.to_string()).filter(|text| text.len() > 2);
    let mut texts = Texts {
        sql: String::from_utf8_lossy(&started.sql).into_owned(),
        session: client.session_properties(),
        prepared: client.prepared_statements(),
    };
    row.fingerprint = Some(started.fingerprint.unwrap_or_else(|| texts.fingerprint()).cast_signed());
    row.is_masked = Some(texts.mask() || texts.sql.as_bytes() != started.sql);
    row.kept = Some(if started.is_abridged { PART } else { WHOLE });
    row.transaction_digest = started.transaction.map(u64::cast_signed);
    row.query_text = Some(texts.sql);
    row.user_name = started.user.as_deref().map(short);
    let label = |text: &str| short(&super::masking::label_without_secrets(text));
    row.source = client.text(&client.names().source).as_deref().map(label);
    row.catalog_name = header(&client.names().catalog);
    row.schema_name = header(&client.names().schema);
    row.time_zone = header(&client.names().time_zone);
    row.client_tags = json(client.client_tags().iter().take(MAX_TAGS).map(|tag| label(tag)).collect());
    row.session_properties = json(texts.session.into_iter().collect());
    row.prepared_statements = json(texts.prepared.into_iter().collect());
    row.engine = started.family.map(|engine| engine.to_string());
    // An attempt says more of where the query went, and why.
    if row.step.is_none() {
        row.reason = Some(storable(&started.reason));
        row.routing_group = started.group.as_deref().map(short);
    }
    if let Some(owner) = &started.owner {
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

impl Row {
    /// The size of the fields that can be large.
    pub(super) fn text_size(&self) -> usize {
        [&self.query_text, &self.prepared_statements, &self.session_properties]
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
