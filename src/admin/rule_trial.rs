//! Tries new rules on recent history, beside those in force.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Admin, ApiError, Reply};
use crate::clock::{self, Millis};
use crate::engine::{Engine, header_value};
use crate::routing::{self, Decision, Rules, Submission};
use crate::store::{QueryRecord, Search};

const RECENT: Millis = 7 * 86_400_000;
const MAX_QUERIES: u64 = 5000;
const MAX_TIME: Duration = Duration::from_secs(10);
const MAX_DIFFERENCES: usize = 200;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Trial {
    /// How many were tried: the latest 5,000 at most, of the last 7 days.
    pub queries: usize,
    /// When the oldest of them arrived.
    pub since: Option<Millis>,
    /// How many of them would fare otherwise.
    pub changed: usize,
    /// The 200 commonest at most.
    pub differences: Vec<Difference>,
}

/// The queries of one user that would change in the same way.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Difference {
    pub user: Option<String>,
    /// A group's name, or `refused: ` and why.
    pub before: String,
    pub after: String,
    pub queries: usize,
    /// The id of the latest.
    pub example: String,
}

pub(super) async fn run(admin: &Arc<Admin>, rules: Arc<Rules>) -> Reply<Trial> {
    let kept = admin.config.load().history.sql;
    let search = Search { kept, from: Some(clock::now() - RECENT), limit: MAX_QUERIES, ..Search::default() };
    let (records, admin) = (admin.store.search_history(search).await?.queries, admin.clone());
    let trial = tokio::task::spawn_blocking(move || compare(&admin, records, &rules)).await;
    trial.map_err(|_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "the rules could not be tried"))
}

/// Both sets of rules see the same request, so what history lacks of it makes no false difference.
fn compare(admin: &Admin, records: Vec<QueryRecord>, rules: &Rules) -> Trial {
    let (router, snapshot, began) =
        (admin.driver.planner.router(), admin.fleet.snapshot().clone(), Instant::now());
    let (in_force, rules) = (router.rules(), Some(rules).filter(|rules| rules.names().next().is_some()));
    let mut trial = Trial { queries: 0, since: None, changed: 0, differences: Vec::new() };
    let mut differences = BTreeMap::new();
    for record in records.into_iter().take_while(|_| began.elapsed() < MAX_TIME) {
        let Some(submission) = submission(admin, &record) else { continue };
        let fate = |decision: Decision| match (decision.refusal, &record.transaction) {
            (Some(message), _) => format!("refused: {message}"),
            (None, Some(_)) => "its transaction's backend".to_owned(),
            (None, None) => routing::find_group(&snapshot, decision.group.as_deref())
                .map_or_else(|error| format!("refused: {}", error.message), |group| group.name.clone()),
        };
        let facts = submission.facts();
        let [before, after] =
            [in_force.as_deref(), rules].map(|rules| fate(router.try_rules(&submission, &facts, rules)));
        trial.queries += 1;
        trial.since = Some(record.created);
        if before != after {
            trial.changed += 1;
            differences.entry((record.user, before, after)).or_insert((0, record.id)).0 += 1;
        }
    }
    let difference =
        |((user, before, after), (queries, example))| Difference { user, before, after, queries, example };
    trial.differences = differences.into_iter().map(difference).collect();
    trial.differences.sort_by_key(|difference| Reverse(difference.queries));
    trial.differences.truncate(MAX_DIFFERENCES);
    trial
}

/// As much of the request as history has.
fn submission(admin: &Admin, record: &QueryRecord) -> Option<Submission> {
    let engine = Engine::ALL
        .into_iter()
        .find(|engine| record.engine == Some(engine.to_string()))
        .unwrap_or(Engine::Trino);
    let pairs = |all: &BTreeMap<String, String>| {
        let encoded =
            |text: &String| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        Some(Vec::from_iter(all.iter().map(|(name, value)| format!("{name}={}", encoded(value)))).join(","))
    };
    let had_header = record.reason.as_ref().is_some_and(|reason| reason.starts_with("the routing header"));
    let names = engine.headers();
    let texts = [
        (&names.user, record.user.clone()),
        (&names.source, record.source.clone()),
        (&names.catalog, record.catalog.clone()),
        (&names.schema, record.schema.clone()),
        (&names.time_zone, record.time_zone.clone()),
        (&names.client_tags, Some(record.client_tags.join(","))),
        (&names.session, pairs(&record.session_properties)),
        (&names.prepared_statement, pairs(&record.prepared_statements)),
        (&names.routing_group, record.group.clone().filter(|_| had_header)),
    ];
    let header = |(name, text): (&axum::http::HeaderName, Option<String>)| {
        Some((name.clone(), header_value(&text.filter(|text| !text.is_empty())?).ok()?))
    };
    let headers = HeaderMap::from_iter(texts.into_iter().filter_map(header));
    super::route::submission(
        admin,
        std::net::Ipv4Addr::UNSPECIFIED.into(),
        headers,
        record.sql.clone().unwrap_or_default(),
    )
    .ok()
}
