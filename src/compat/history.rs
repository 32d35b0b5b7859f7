//! Query history, in the form of presto-gateway and Trino Gateway.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Extension;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::backends;
use crate::admin::history::{PREVIEW, find};
use crate::admin::{Reply, Routes, State};
use crate::config::Grant;
use crate::store::Search;

const OLD_PAGE: u64 = 2000;

pub fn routes() -> Routes {
    let routes =
        || Routes::new().routes(routes!(old_history)).routes(routes!(distribution)).routes(routes!(active));
    routes().nest("/trino-gateway", routes())
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct OldQuery {
    query_id: String,
    query_text: Option<String>,
    user: Option<String>,
    source: Option<String>,
    backend_url: String,
    capture_time: i64,
    routing_group: Option<String>,
    external_url: String,
}

/// The latest 2,000 queries that reached a backend.
#[utoipa::path(get, path = "/api/queryHistory", tag = "history", responses((status = 200, body = [OldQuery])))]
async fn old_history(admin: State, Extension(grant): Extension<Grant>) -> Reply<Json<Vec<OldQuery>>> {
    let search = Search { limit: OLD_PAGE, preview: Some(10 * PREVIEW), ..Search::default() };
    let backends = backends::list(&admin);
    let rows = find(&admin, &grant, search).await?.queries.into_iter().filter_map(|record| {
        let backend = backends.iter().find(|backend| backend.proxy_to == record.backend_url);
        let backend_url = record.backend_url?;
        Some(OldQuery {
            query_id: record.id,
            query_text: record.sql,
            user: record.user,
            source: record.source,
            capture_time: record.created,
            routing_group: record.group,
            external_url: record
                .external_url
                .or_else(|| backend.and_then(|backend| backend.external_url.clone()))
                .unwrap_or_else(|| backend_url.clone()),
            backend_url,
        })
    });
    Ok(Json(rows.collect()))
}

/// How many of those each backend had.
#[utoipa::path(get, path = "/api/queryHistoryDistribution", tag = "history", responses((status = 200, body = BTreeMap<String, u32>)))]
async fn distribution(
    admin: State,
    Extension(grant): Extension<Grant>,
) -> Reply<Json<BTreeMap<String, u32>>> {
    let backends = backends::list(&admin);
    let mut counts = BTreeMap::new();
    for record in
        find(&admin, &grant, Search { limit: OLD_PAGE, preview: Some(0), ..Search::default() }).await?.queries
    {
        let Some(url) = record.backend_url else { continue };
        let backend = backends.iter().find(|backend| backend.proxy_to.as_ref() == Some(&url));
        *counts.entry(backend.map_or(url, |backend| backend.name.clone())).or_default() += 1;
    }
    Ok(Json(counts))
}

/// The backends that are active, whatever their health.
#[utoipa::path(get, path = "/api/activeBackends", tag = "backends", responses((status = 200, body = [backends::Backend])))]
async fn active(admin: State) -> Json<Vec<backends::Backend>> {
    backends::active_backends(admin).await
}
