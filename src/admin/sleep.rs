//! Waking an on-demand backend, and telling an autoscaler whether it should run.

use axum::Json;
use axum::extract::Path;
use http::StatusCode;
use serde::Serialize;
use utoipa_axum::routes;

use super::{ApiError, Reply, Routes, State, backends};
use crate::clock;
use crate::fleet::Health;
use crate::fleet::power::{Phase, Power};
use crate::store::{Author, Described, StoreError};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(wake)).routes(routes!(wanted))
}

/// Starts an on-demand backend now. It sleeps again once it has been idle.
#[utoipa::path(post, path = "/api/v1/backends/{name}/wake", tag = "backends", responses((status = 200)))]
async fn wake(admin: State, author: Author, Path(name): Path<String>) -> Reply<()> {
    let member = backends::member(&admin, &name)?;
    if member.power.is_none() {
        return Err(ApiError::new(
            StatusCode::CONFLICT,
            format!("backend '{name}' has no on_demand in the file"),
        ));
    }
    if !member.active {
        return Err(ApiError::new(
            StatusCode::CONFLICT,
            format!("backend '{name}' is deactivated; activate it first"),
        ));
    }
    let change = |old: Option<Power>| {
        let old = old.unwrap_or_default();
        let new = match old.phase {
            Phase::Stopping => {
                return Err(StoreError::Conflict(format!(
                    "backend '{name}' is being stopped; wake it once it is asleep"
                )));
            }
            Phase::Starting => old,
            _ if member.health == Health::Healthy => old.entering(Phase::Awake, clock::now()),
            _ => old.entering(Phase::Starting, clock::now()),
        };
        Ok((Some(new), Described::new(format!("Woke backend {name}"))))
    };
    admin.store.edit_setting(&author, (&name, None), change).await?;
    Ok(admin.sync.refresh().await?)
}

#[derive(Serialize, utoipa::ToSchema)]
struct Wanted {
    /// 1 or 0.
    wanted: u32,
}

/// Says whether a backend's cluster should be running, as a number for KEDA's `metrics-api` trigger.
#[utoipa::path(get, path = "/api/v1/backends/{name}/wanted", tag = "backends", responses((status = 200, body = Wanted)))]
async fn wanted(admin: State, Path(name): Path<String>) -> Reply<Json<Wanted>> {
    if !admin.fleet.is_ready() {
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the first probes have not ended"));
    }
    Ok(Json(Wanted { wanted: backends::member(&admin, &name)?.is_wanted().into() }))
}
