//! What probes have found.

use axum::Json;
use axum::extract::Path;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::backends::find;
use super::{Reply, Routes, State};
use crate::engine::{BaseUrl, Engine};
use crate::fleet::{Health, Member};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_statuses)).routes(routes!(groups)).routes(routes!(backend_state))
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackendStatus {
    pub name: String,
    pub url: String,
    pub external_url: Option<String>,
    pub group: String,
    pub weight: u32,
    pub active: bool,
    /// `healthy`, `unknown`, `starting`, `shutting_down`, `no_workers`, `not_a_coordinator`, `down`, or `invalid`
    /// for a stored row whose URL is no good.
    pub health: String,
    /// The same for people, with its cause.
    pub health_detail: String,
    /// After a run of queries that failed by its fault, until a trial query finishes.
    pub ejected: bool,
    #[schema(value_type = Option<String>)]
    pub engine: Option<Engine>,
    pub version: Option<String>,
    /// Null, like the next two, if the backend does not say.
    pub running: Option<u32>,
    pub queued: Option<u32>,
    pub workers: Option<u32>,
    /// Null unless they are declared, or its group matches catalogs.
    pub catalogs: Option<Vec<String>>,
    /// The file or flag that declares it; null for a backend in the database.
    pub declared_in: Option<String>,
}

impl From<&Member> for BackendStatus {
    fn from(member: &Member) -> Self {
        let load = member.backend.reported_load();
        Self {
            name: member.name().to_owned(),
            url: member.backend.url().to_string(),
            external_url: member.external_url.clone(),
            group: member.group.clone(),
            weight: member.weight,
            active: member.active,
            health: member.health.code().to_owned(),
            health_detail: member.health.to_string(),
            ejected: member.backend.outliers.lock().is_ejected(),
            engine: member.engine,
            version: member.version.clone(),
            running: load.map(|load| load.running),
            queued: load.map(|load| load.queued),
            workers: load.and_then(|load| load.workers),
            catalogs: member.catalogs().map(|names| names.iter().cloned().collect()),
            declared_in: member.declared_in.clone(),
        }
    }
}

/// Every backend with its health and load.
#[utoipa::path(get, path = "/api/v1/backends", tag = "backends", responses((status = 200, body = [BackendStatus])))]
async fn list_statuses(admin: State) -> Json<Vec<BackendStatus>> {
    let (snapshot, stored) = (admin.fleet.snapshot(), admin.fleet.stored());
    let mut statuses: Vec<BackendStatus> =
        snapshot.members.iter().map(|member| member.as_ref().into()).collect();
    for row in stored.backends.into_iter().filter(|row| snapshot.named(&row.name).is_none()) {
        let url = row.url.unwrap_or_default();
        let Err(problem) = url.parse::<BaseUrl>() else { continue };
        let weight = stored.overrides.iter().find(|set| set.name == row.name).and_then(|set| set.weight);
        statuses.push(BackendStatus {
            url: crate::sql::property_without_secrets("", &url).into_owned(),
            group: row.group.unwrap_or_else(|| snapshot.routing.default_group.clone()),
            weight: weight.unwrap_or(1),
            active: row.active,
            health: "invalid".to_owned(),
            health_detail: format!("invalid (its URL is no good: {problem})"),
            name: row.name,
            ..BackendStatus::default()
        });
    }
    statuses.sort_by(|one, other| one.name.cmp(&other.name));
    Json(statuses)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct GroupStatus {
    name: String,
    is_default: bool,
    balancer: String,
    /// In its line, on all instances.
    waiting: u32,
}

/// Every group.
#[utoipa::path(get, path = "/api/v1/groups", tag = "backends", responses((status = 200, body = [GroupStatus])))]
async fn groups(admin: State) -> Json<Vec<GroupStatus>> {
    let snapshot = admin.fleet.snapshot();
    let groups = snapshot.groups.values().map(|group| GroupStatus {
        name: group.name.clone(),
        is_default: group.name == snapshot.routing.default_group,
        balancer: group.settings.balancer.to_string(),
        waiting: admin.live.line.waiting(&group.name).0,
    });
    Json(groups.collect())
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
            Some(Health::Starting) => "PENDING",
            Some(Health::NotProbedYet) => "UNKNOWN",
            _ => "UNHEALTHY",
        },
        proxy_to: backend.proxy_to,
        external_url: backend.external_url,
        routing_group: backend.routing_group,
        user_queued_count: Default::default(),
    }))
}
