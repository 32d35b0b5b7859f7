//! The instances of Segue that share this one's database.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{ApiError, Reply, Routes, State, fields};
use crate::fleet::ReloadRequest;
use crate::replication::{Instance, NotForgotten};
use crate::store::{Author, Described};

const WAIT_FOR_RELOADS: Duration = Duration::from_secs(10);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_instances)).routes(routes!(forget_instance)).routes(routes!(reload))
}

impl From<NotForgotten> for ApiError {
    fn from(error: NotForgotten) -> Self {
        let status = match error {
            NotForgotten::Unknown(_) => StatusCode::NOT_FOUND,
            NotForgotten::Alive(_) | NotForgotten::Listening(..) => StatusCode::CONFLICT,
            NotForgotten::Database(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}

/// Every instance that a drain waits for.
#[utoipa::path(get, path = "/api/v1/instances", tag = "instances", responses((status = 200, body = [Instance])))]
async fn list_instances(admin: State) -> Reply<Json<Vec<Instance>>> {
    Ok(Json(admin.replicator.instances().await.map_err(NotForgotten::Database)?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Force {
    /// `true` forgets it even if something accepts connections at its address.
    force: Option<String>,
}

/// Stops drains from waiting for an instance that is gone for good. It gets 409 if the instance is alive, or still accepts connections.
#[utoipa::path(delete, path = "/api/v1/instances/{name}", tag = "instances", params(("name" = String, Path), Force), responses((status = 200)))]
async fn forget_instance(
    admin: State,
    author: Author,
    Path(name): Path<String>,
    Query(query): Query<Force>,
) -> Reply<()> {
    let force = query.force.as_deref().map(fields::flag).transpose();
    let force = force.map_err(|problem| ApiError::bad_field("force", problem))?.unwrap_or(false);
    admin.replicator.forget(&name, force).await?;
    let described = Described::new(format!("Forgot instance {name}"));
    Ok(admin.store.record_change(&author, &json!({"forgetInstance": name}), &described).await?)
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reloaded {
    pub name: String,
    pub is_applied: bool,
    pub message: String,
    pub files_differ: bool,
}

/// Has every instance read its file again, and gives each one's result.
#[utoipa::path(post, path = "/api/v1/reload", tag = "instances", responses((status = 200, body = [Reloaded])))]
async fn reload(admin: State, author: Author) -> Reply<Json<Vec<Reloaded>>> {
    let ask = |_| {
        Ok((
            Some(ReloadRequest { at: crate::clock::now() }),
            Described::new("Reloaded every instance's file".to_owned()),
        ))
    };
    let request = admin.store.edit_setting(&author, ("", None), ask).await?;
    admin.sync.refresh().await?;
    let answer =
        |instance: &Instance| instance.last_reload.clone().filter(|reload| reload.request >= request);
    let deadline = Instant::now() + WAIT_FOR_RELOADS;
    let instances = loop {
        let instances = admin.replicator.instances().await.map_err(NotForgotten::Database)?;
        let may_answer = |it: &Instance| it.state == "alive" && it.version.is_some() && answer(it).is_none();
        if !(instances.is_empty() || instances.iter().any(may_answer)) || Instant::now() > deadline {
            break instances;
        }
        sleep(Duration::from_millis(100)).await;
    };
    let result = |instance: Instance| {
        let (is_applied, message) = match answer(&instance) {
            Some(reload) => (reload.is_applied, reload.message),
            None if instance.version.is_none() => (false, "Segue 0.1.0 reloads only on a signal".to_owned()),
            None => (false, "it has not answered; it may be dead, or cut off from the database".to_owned()),
        };
        Reloaded { name: instance.name, is_applied, message, files_differ: instance.files_differ }
    };
    Ok(Json(instances.into_iter().map(result).collect()))
}
