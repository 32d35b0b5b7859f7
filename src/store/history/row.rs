//! A query as an event, as a row and as the API shows it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::engine::{ClientHeaders, QueryId};
use crate::fleet::Member;
use crate::queries::{Attempt, Event, Outcome, Shadowed, Started};
use crate::sql::{self, Context};
pub(super) use crate::store::entities::query::Model as Row;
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
    /// The same for statements that differ only in their literals. Only a single query's record has it.
    pub fingerprint: Option<String>,
    /// The copy that ran on another group, if it was sampled.
    pub shadow: Option<shadow::Model>,
    /// Null, and the next two empty, for a caller who may not see SQL.
    pub sql: Option<String>,
    pub session_properties: BTreeMap<String, String>,
    pub prepared_statements: BTreeMap<String, String>,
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
            backend_url: row.backend_url,
            reason: row.reason,
            attempts: Vec::new(),
            fingerprint: None,
            shadow: None,
            sql: row.query_text,
            session_properties: parsed(row.session_properties),
            prepared_statements: parsed(row.prepared_statements),
        }
    }

    pub fn with_fingerprint(self) -> Self {
        let prepared = |name: &str| {
            self.prepared_statements
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, text)| text.clone())
        };
        let facts = self
            .sql
            .as_ref()
            .map(|text| sql::analyze(text.as_bytes(), &Context { prepared: &prepared, ..Context::NONE }));
        Self { fingerprint: facts.map(|facts| format!("{:016x}", facts.fingerprint)), ..self }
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

#[derive(Default)]
pub(super) struct Batch {
    pub rows: Vec<Row>,
    pub attempts: Vec<attempt::Model>,
    pub shadows: Vec<shadow::Model>,
}

/// One row for each query that the events speak of. The rows are in order of id, so that two
/// instances lock them in the same order.
pub(super) fn rows_of(events: Vec<(QueryId, i64, Event)>) -> Batch {
    let (mut rows, mut attempts, mut shadows) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for (id, at, event) in events {
        let id = id.as_str().to_owned();
        let row =
            rows.entry(id.clone()).or_insert_with(|| Row { query_id: id, created: at, ..Row::default() });
        row.seen_at = at;
        match event {
            Event::Started(started) => describe(row, &started),
            Event::Attempted(attempt) => {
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
            Event::Shadowed(shadowed) => {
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
            Event::Ended(outcome) if row.ended.is_none() => {
                (row.ended, row.outcome) = (Some(at), Some(outcome.code().to_owned()));
                if let Outcome::Failed(name) = outcome {
                    row.error_name = Some(short(&name));
                }
            }
            Event::Ended(_) | Event::Seen => {}
        }
    }
    Batch {
        rows: rows.into_values().collect(),
        attempts: attempts.into_values().collect(),
        shadows: shadows.into_values().collect(),
    }
}

fn describe(row: &mut Row, started: &Started) {
    let client = ClientHeaders::new(&started.headers);
    let header = |name| client.text(name).as_deref().map(short);
    let json = |value: serde_json::Value| Some(value.to_string()).filter(|text| text.len() > 2);
    let mut prepared = client.prepared_statements();
    prepared.values_mut().for_each(|text| *text = without_secrets(text.as_bytes(), &Context::NONE));

    row.query_text = Some(client.with_context(|context| without_secrets(&started.sql, context)));
    row.user_name = started.user.as_deref().map(short);
    row.source = header(&client.names().source);
    row.catalog_name = header(&client.names().catalog);
    row.schema_name = header(&client.names().schema);
    row.time_zone = header(&client.names().time_zone);
    row.client_tags = json(client.client_tags().into());
    row.session_properties = json(client.session_properties().into_iter().collect());
    row.prepared_statements = json(prepared.into_iter().collect());
    row.engine = started.family.map(|engine| engine.to_string());
    row.reason = started.reason.as_deref().map(storable);
    row.routing_group = started.group.as_deref().map(short);
    started.owner.iter().for_each(|owner| place(row, owner));
}

fn place(row: &mut Row, owner: &Member) {
    row.routing_group = Some(short(&owner.group));
    row.backend = Some(short(owner.name()));
    row.backend_url = Some(owner.backend.url().to_string());
}

fn without_secrets(text: &[u8], context: &Context) -> String {
    let masked = sql::analyze(text, context).may_hold_secrets.then(|| sql::mask_literals(text));
    storable(&String::from_utf8_lossy(masked.as_deref().unwrap_or(text)))
}

/// PostgreSQL cannot store a NUL.
pub(super) fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

fn short(text: &str) -> String {
    storable(text).chars().take(256).collect()
}

impl Row {
    pub(super) fn long_fields(&mut self) -> [&mut Option<String>; 4] {
        [
            &mut self.query_text,
            &mut self.prepared_statements,
            &mut self.session_properties,
            &mut self.client_tags,
        ]
    }
}
