//! The result cache: what it holds, clearing it, and what it would save.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Bytes;
use axum::extract::Query;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::fields::{self, Fields};
use super::parameters::{parameter, time};
use super::{ApiError, Reply, Routes, State};
use crate::clock::{self, Millis};
use crate::config::{CacheSettings, KeptSql, RoutingSettings};
use crate::engine::QueryId;
use crate::results::cache::estimate::{Effect, Past, Saving, savings};
use crate::sql::{self, Changes, Context};
use crate::store::{Author, Described, QueryRecord, Search};

const MINUTE: Millis = 60_000;
const AGES: [Millis; 5] = [MINUTE, 5 * MINUTE, 15 * MINUTE, 60 * MINUTE, 720 * MINUTE];
const MAX_QUERIES: usize = 100_000;
const READ_FOR: Duration = Duration::from_secs(8);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(status)).routes(routes!(clear)).routes(routes!(estimate))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CacheStatus {
    /// Those that have a cache.
    pub groups: Vec<String>,
    /// False while this instance cannot hear of every other one's writes. It serves no hits then.
    pub is_serving: bool,
    pub results: usize,
    pub bytes: usize,
    pub budget_bytes: usize,
    pub open_writes: usize,
}

/// What this instance's cache holds.
#[utoipa::path(get, path = "/api/v1/cache", tag = "cache", responses((status = 200, body = CacheStatus)))]
async fn status(admin: State) -> Json<CacheStatus> {
    let (cache, fleet) = (&admin.driver.queries.cache, admin.fleet.snapshot());
    let (results, bytes) = cache.contents();
    Json(CacheStatus {
        groups: fleet
            .groups
            .values()
            .filter(|group| group.settings.cache.is_some())
            .map(|group| group.name.clone())
            .collect(),
        is_serving: cache.writes.hears_all(),
        results,
        bytes,
        budget_bytes: admin.config.load().limits.cache_memory,
        open_writes: cache.writes.open().len(),
    })
}

/// Clears every instance's cache. With `table`, such as `hive.web.clicks`, only what reads that table, and metadata.
#[utoipa::path(post, path = "/api/v1/cache/clear", tag = "cache", request_body = Object, responses((status = 200)))]
async fn clear(admin: State, author: Author, body: Bytes) -> Reply<Json<serde_json::Value>> {
    let table = |text: &str| {
        let context = Context { catalog: Some(""), ..Context::NONE };
        let facts = sql::analyze(format!("DROP TABLE {}", fields::text(1000)(text)?).as_bytes(), &context);
        match &facts.targets[..] {
            [table] if sql::is_one_name(text.as_bytes()) => {
                Ok((text.to_owned(), Changes::to(table, table, true)))
            }
            _ => Err("expected SCHEMA.TABLE or CATALOG.SCHEMA.TABLE, as in SQL".to_owned()),
        }
    };
    let body = if body.is_empty() { Bytes::from("{}") } else { body };
    let (table, changes) = Fields::parse(&body, |fields| fields.get("table", table))?.unzip();
    admin.driver.queries.cache.writes.announce((QueryId::NONE, changes.unwrap_or(Changes::EVERYTHING)));
    // Without the database, the others serve no hits until they have heard.
    admin.driver.peers.exchange().await;
    let summary = format!(
        "Cleared the cache{}",
        table.as_ref().map(|table| format!(" of {table}")).unwrap_or_default()
    );
    if let Err(error) =
        admin.store.record_change(&author, &json!({"table": table}), &Described::new(summary.clone())).await
    {
        tracing::warn!("a clearing of the cache by {} is not in the record of changes: {error}", author.name);
    }
    Ok(Json(json!({"message": summary})))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Asked {
    /// As for a search; a day ago by default.
    from: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    /// The start of the history that was read. It is later than was asked if there are very many queries.
    pub from: Millis,
    pub savings: Vec<Saving>,
}

/// The hits and the CPU time that each `max_age` would have saved each group, by the latest 100,000 queries at most.
#[utoipa::path(get, path = "/api/v1/cache/estimate", tag = "cache", params(Asked), responses((status = 200, body = Estimate)))]
async fn estimate(admin: State, Query(asked): Query<Asked>) -> Reply<Json<Estimate>> {
    if admin.config.load().history.sql != KeptSql::Full {
        return Err(ApiError::new(
            StatusCode::CONFLICT,
            "an estimate needs the statements' literals, and so history.sql: full",
        ));
    }
    let mut from = parameter("from", asked.from, time)?.unwrap_or(clock::now() - 1440 * MINUTE);
    let (began, mut history, mut after) = (Instant::now(), Vec::new(), None);
    let failed = |_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "the estimate failed");
    loop {
        let page = admin
            .store
            .search_history(Search { from: Some(from), after, limit: 1000, ..Search::default() })
            .await?;
        let (routing, oldest) =
            (admin.fleet.snapshot().routing.clone(), page.queries.last().map(|record| record.created));
        let read =
            move || Vec::from_iter(page.queries.into_iter().filter_map(|record| past(record, &routing)));
        history.extend(tokio::task::spawn_blocking(read).await.map_err(failed)?);
        after = page.next.and_then(|next| next.parse().ok());
        if after.is_none() {
            break;
        } else if history.len() >= MAX_QUERIES || began.elapsed() > READ_FOR {
            from = oldest.unwrap_or(from);
            break;
        }
    }
    Ok(Json(Estimate {
        from,
        savings: tokio::task::spawn_blocking(move || savings(history, &AGES)).await.map_err(failed)?,
    }))
}

fn past(record: QueryRecord, routing: &Arc<RoutingSettings>) -> Option<Past> {
    let (sql, group) =
        (record.sql.as_deref()?, record.group.clone().filter(|_| record.reached_cluster || record.cached)?);
    let prepared = |name: &str| record.prepared_statements.get(name).cloned();
    let facts = sql::analyze(
        sql.as_bytes(),
        &Context {
            catalog: record.catalog.as_deref(),
            schema: record.schema.as_deref(),
            prepared: &prepared,
        },
    );
    let settings = routing.of_group(&group).cache.as_deref();
    let could_be_kept = record.outcome.as_deref() == Some("finished")
        && !(record.masked || record.truncated || record.transaction.is_some())
        && record.delivered_bytes.unwrap_or(0) as usize
            <= settings.map_or(CacheSettings::MAX_RESULT, |it| it.max_result);
    let who = json!([group, record.user, record.login, record.source, record.client_tags]);
    let how =
        json!([record.catalog, record.schema, record.time_zone, record.session_properties, record.engine]);
    let session = format!("{who}{how}");
    Some(Past {
        began: record.created,
        ended: record.ended.unwrap_or(record.created),
        cpu_millis: record.saved_cpu_millis.or(record.cpu_millis).unwrap_or(0),
        effect: Effect::of(sql, &facts, could_be_kept.then_some((&session, &record.client_tags)), settings),
        group,
    })
}
