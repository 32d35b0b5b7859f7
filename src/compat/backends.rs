//! The backend routes of presto-gateway and Trino Gateway.

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::admin::backends::{self, apply, set_active, url};
use crate::admin::fields::{self, Fields};
use crate::admin::{Admin, ApiError, Reply, Routes, State};
use crate::config::{MAX_WEIGHT, Name};
use crate::fleet::{Health, StoredBackend};
use crate::store::{Author, BackendEdit, BackendFields};

/// Fields that the replaced gateways accept or give out, and that mean nothing here.
const IGNORED: &[&str] = &[
    "localPort",
    "prefix",
    "trustAll",
    "preserveHost",
    "ssl",
    "keystorePath",
    "keystorePass",
    "forwardKeystore",
    "running",
    "queued",
    "status",
];

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(ping))
        .routes(routes!(all_backends))
        .routes(routes!(active_backends))
        .routes(routes!(public_backends))
        .routes(routes!(public_backend))
        .routes(routes!(backend_state))
        .routes(routes!(activate))
        .routes(routes!(deactivate))
        .routes(routes!(add_backend))
        .routes(routes!(update_backend))
        .routes(routes!(delete_backend))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backend {
    pub name: String,
    /// The coordinator's URL. Null only in a row that another gateway wrote.
    #[schema(required = true)]
    pub proxy_to: Option<String>,
    /// For links. Defaults to `proxyTo`.
    pub external_url: Option<String>,
    #[schema(required = false, default = true)]
    pub active: bool,
    /// Defaults to `routing.default_group`.
    #[schema(required = false)]
    pub routing_group: String,
    /// Accepted but never returned. Left out, it stays as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only, maximum = 1000)]
    pub weight: Option<u32>,
}

pub fn list(admin: &Admin) -> Vec<Backend> {
    backends::list(admin).into_iter().map(|row| describe(admin, row)).collect()
}

fn find(admin: &Admin, name: &str) -> Reply<Backend> {
    backends::find(admin, name).map(|row| describe(admin, row))
}

fn describe(admin: &Admin, row: StoredBackend) -> Backend {
    Backend {
        name: row.name,
        external_url: row.external_url.or_else(|| row.url.clone()),
        proxy_to: row.url,
        active: row.active,
        routing_group: row.group.unwrap_or_else(|| admin.config.load().routing.default_group.clone()),
        weight: None,
    }
}

pub async fn save(admin: &Admin, author: &Author, body: &[u8], may_replace: bool) -> Reply<Backend> {
    let (mut backend, left_out, weight, current) = Fields::parse(body, |fields| {
        let left_out = ["externalUrl", "routingGroup", "active"].map(|name| !fields.has(name));
        fields.ignore(IGNORED);
        let name = fields.require("name", Name::check)?;
        let proxy_to = fields.require("proxyTo", url)?;
        // presto-gateway's editor sends an empty one for "none".
        let external_url =
            fields.get("externalUrl", |text| (!text.is_empty()).then(|| url(text)).transpose())?.flatten();
        let backend = StoredBackend {
            name,
            external_url: external_url.or_else(|| Some(proxy_to.clone())),
            url: Some(proxy_to),
            group: fields
                .get("routingGroup", Name::check)?
                .or_else(|| Some(admin.config.load().routing.default_group.clone())),
            active: fields.get("active", fields::flag)?.unwrap_or(true),
        };
        let weight = fields.get("weight", crate::config::number(0..=MAX_WEIGHT))?;
        Ok((backend, left_out, weight, fields.optional_object("current", seen)?.map(Box::new)))
    })?;
    if may_replace && left_out.contains(&true) {
        // Another instance may just have deactivated it.
        admin.sync.refresh().await?;
        if let Some(old) = admin.fleet.stored().backends.into_iter().find(|old| old.name == backend.name) {
            let [lacks_link, lacks_group, lacks_active] = left_out;
            if lacks_link && old.external_url.is_some() && old.external_url != old.url {
                backend.external_url = old.external_url;
            }
            if lacks_group {
                backend.group = old.group;
            }
            if lacks_active {
                backend.active = old.active;
            }
        }
    }
    apply(admin, author, BackendEdit::Save { backend: backend.clone(), weight, may_replace, current })
        .await?;
    Ok(describe(admin, backend))
}

fn seen(fields: &mut Fields) -> Reply<BackendFields> {
    fields.ignore(IGNORED);
    fields.ignore(&["name"]);
    Ok(BackendFields {
        url: fields.get("proxyTo", str::parse)?,
        external_url: fields.get("externalUrl", str::parse)?,
        group: fields.get("routingGroup", str::parse)?,
        active: fields.get("active", fields::flag)?,
        weight: fields.get("weight", fields::integer)?,
    })
}

/// Answers `ok`.
#[utoipa::path(get, path = "/gateway", tag = "backends", responses((status = 200, body = String)))]
async fn ping() -> &'static str {
    "ok"
}

/// Every backend.
#[utoipa::path(get, path = "/gateway/backend/all", tag = "backends", responses((status = 200, body = [Backend])))]
async fn all_backends(admin: State) -> Json<Vec<Backend>> {
    Json(list(&admin))
}

/// The backends that are active, whatever their health.
#[utoipa::path(get, path = "/gateway/backend/active", tag = "backends", responses((status = 200, body = [Backend])))]
pub async fn active_backends(admin: State) -> Json<Vec<Backend>> {
    Json(list(&admin).into_iter().filter(|backend| backend.active).collect())
}

/// Every backend.
#[utoipa::path(get, path = "/api/public/backends", tag = "backends", responses((status = 200, body = [Backend])))]
async fn public_backends(admin: State) -> Json<Vec<Backend>> {
    Json(list(&admin))
}

/// One backend.
#[utoipa::path(get, path = "/api/public/backends/{name}", tag = "backends", responses((status = 200, body = Backend)))]
async fn public_backend(admin: State, Path(name): Path<String>) -> Reply<Json<Backend>> {
    find(&admin, &name).map(Json)
}

/// Lets a backend take new queries.
#[utoipa::path(post, path = "/gateway/backend/activate/{name}", tag = "backends", responses((status = 200)))]
async fn activate(admin: State, author: Author, Path(name): Path<String>) -> Reply<()> {
    set_active(&admin, &author, name, true).await
}

/// Stops new queries going to a backend. It still serves those that it has.
#[utoipa::path(post, path = "/gateway/backend/deactivate/{name}", tag = "backends", responses((status = 200)))]
async fn deactivate(admin: State, author: Author, Path(name): Path<String>) -> Reply<()> {
    set_active(&admin, &author, name, false).await
}

/// Adds a backend whose name is new.
#[utoipa::path(post, path = "/gateway/backend/modify/add", tag = "backends", request_body = Backend, responses((status = 200, body = Backend)))]
async fn add_backend(admin: State, author: Author, body: Bytes) -> Reply<Json<Backend>> {
    save(&admin, &author, &body, false).await.map(Json)
}

/// Changes a backend, or adds it. A field that is left out keeps its value. With `current`, the backend as it was read, it gets 409 if that has changed.
#[utoipa::path(post, path = "/gateway/backend/modify/update", tag = "backends", request_body = Backend, responses((status = 200, body = Backend)))]
async fn update_backend(admin: State, author: Author, body: Bytes) -> Reply<Json<Backend>> {
    save(&admin, &author, &body, true).await.map(Json)
}

/// Deletes the backend that the body names. It still serves the queries that it has.
#[utoipa::path(post, path = "/gateway/backend/modify/delete", tag = "backends", request_body = String, responses((status = 200)))]
async fn delete_backend(admin: State, author: Author, body: Bytes) -> Reply<()> {
    let body = String::from_utf8_lossy(&body);
    // Another gateway may have stored a name with spaces around it, or any other character.
    let name = match find(&admin, &body) {
        Ok(backend) => backend.name,
        Err(_) if body.trim_start().starts_with(['{', '"']) => {
            return Err(ApiError::bad_field("name", "the body must be the bare name, not JSON"));
        }
        Err(_) => Name::check(body.trim()).map_err(|problem| ApiError::bad_field("name", problem))?,
    };
    apply(&admin, &author, BackendEdit::Delete { name }).await
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct BackendState {
    cluster_id: String,
    running_query_count: u32,
    queued_query_count: u32,
    num_worker_nodes: u32,
    /// `PENDING`, `HEALTHY`, `UNHEALTHY` or `UNKNOWN`.
    trino_status: &'static str,
    proxy_to: Option<String>,
    external_url: Option<String>,
    routing_group: String,
    /// Always empty: Segue does not ask clusters for their users.
    user_queued_count: std::collections::BTreeMap<String, u32>,
}

/// One backend's health and load, in Trino Gateway's form.
#[utoipa::path(get, path = "/api/public/backends/{name}/state", tag = "backends", responses((status = 200, body = BackendState)))]
async fn backend_state(admin: State, Path(name): Path<String>) -> Reply<Json<BackendState>> {
    let backend = find(&admin, &name)?;
    let member = admin.fleet.snapshot().named(&name).cloned();
    let load = member.as_ref().and_then(|member| member.backend.reported_load());
    Ok(Json(BackendState {
        cluster_id: name,
        running_query_count: load.map_or(0, |load| load.running),
        queued_query_count: load.map_or(0, |load| load.queued),
        num_worker_nodes: load.and_then(|load| load.workers).unwrap_or(0),
        trino_status: match member.as_ref().map(|member| &member.health) {
            Some(Health::Healthy) => "HEALTHY",
            Some(Health::Starting | Health::Asleep | Health::Waking) => "PENDING",
            Some(Health::NotProbedYet) => "UNKNOWN",
            _ => "UNHEALTHY",
        },
        proxy_to: backend.proxy_to,
        external_url: backend.external_url,
        routing_group: backend.routing_group,
        user_queued_count: Default::default(),
    }))
}
