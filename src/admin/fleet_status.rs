//! What probes have found.

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, State};
use crate::engine::{BaseUrl, Engine};
use crate::fleet::Member;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_statuses)).routes(routes!(groups))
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
    /// `healthy`, `unknown`, `starting`, `shutting_down`, `inactive`, `no_workers`, `not_a_coordinator`, `down`, or `invalid`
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
            health_detail: member.health_detail(),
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
    /// In its queue, on all instances.
    waiting: usize,
}

/// Every group.
#[utoipa::path(get, path = "/api/v1/groups", tag = "backends", responses((status = 200, body = [GroupStatus])))]
async fn groups(admin: State) -> Json<Vec<GroupStatus>> {
    let snapshot = admin.fleet.snapshot();
    let groups = snapshot.groups.values().map(|group| GroupStatus {
        name: group.name.clone(),
        is_default: group.name == snapshot.routing.default_group,
        balancer: group.settings.balancer.to_string(),
        waiting: admin.driver.queries.admission.waiting_in(&group.name),
    });
    Json(groups.collect())
}
