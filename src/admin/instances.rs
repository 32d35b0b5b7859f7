//! The instances of Segue that share this one's database.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{ApiError, Reply, Routes, State, fields};
use crate::replication::{Instance, NotForgotten};
use crate::store::{Author, Described};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_instances)).routes(routes!(forget_instance))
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
