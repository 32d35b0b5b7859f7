//! Backends, with what probes have found.

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::fields::Fields;
use super::{ApiError, Reply, Routes, State, backends};
use crate::config::{MAX_WEIGHT, Name, number};
use crate::engine::{BaseUrl, Engine};
use crate::fleet::Member;
use crate::store::{Author, BackendEdit, BackendFields};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_statuses)).routes(routes!(change_backend))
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
    /// `healthy`, `unknown`, `starting`, `shutting_down`, `inactive`, `no_workers`, `not_a_coordinator`, `down`, `asleep`, `waking`, or `invalid`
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
    /// Null unless the file gives it `on_demand`.
    pub on_demand: Option<crate::fleet::power::Power>,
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
            on_demand: member.power.clone(),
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

/// Changes a backend's `weight`, `group`, `url` or `externalUrl`, and nothing else. `current` may have any of them as they were read. Of a backend in the file, only the weight can change.
#[utoipa::path(patch, path = "/api/v1/backends/{name}", tag = "backends", request_body = Object, responses((status = 200)))]
async fn change_backend(admin: State, author: Author, Path(name): Path<String>, body: Bytes) -> Reply<()> {
    let read = |fields: &mut Fields| {
        Ok(BackendFields {
            url: fields.get("url", backends::url)?,
            external_url: fields.get("externalUrl", backends::url)?,
            group: fields.get("group", Name::check)?,
            weight: fields.get("weight", number(0..=MAX_WEIGHT))?,
            active: None,
        })
    };
    let (fields, current) =
        Fields::parse(&body, |all| Ok((read(all)?, all.optional_object("current", read)?.map(Box::new))))?;
    let is_only_weight = [&fields.url, &fields.external_url, &fields.group] == [&None; 3];
    if is_only_weight && fields.weight.is_none() {
        return Err(ApiError::bad_field("weight", "expected weight, group, url or externalUrl"));
    }
    let declared = admin.config.load().backends.iter().find(|it| it.name == name).map(|it| it.weight);
    let declared_weight = declared.filter(|_| is_only_weight);
    backends::apply(&admin, &author, BackendEdit::Change { name, fields, declared_weight, current }).await
}
