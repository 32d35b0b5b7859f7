//! Draining a backend.

use axum::Json;
use axum::extract::Path;
use utoipa_axum::routes;

use super::{Reply, Routes, State, backends};
use crate::query::driver::drain::{self, Drain};
use crate::store::Author;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(progress, begin))
}

/// Deactivates a backend, and says what still stands in the way of stopping it.
#[utoipa::path(post, path = "/api/v1/backends/{name}/drain", tag = "backends", responses((status = 200, body = Drain)))]
async fn begin(admin: State, author: Author, Path(name): Path<String>) -> Reply<Json<Drain>> {
    backends::set_active(&admin, &author, name.clone(), false).await?;
    progress(admin, Path(name)).await
}

/// Says whether a backend can be stopped with nothing lost, and if not, why.
#[utoipa::path(get, path = "/api/v1/backends/{name}/drain", tag = "backends", responses((status = 200, body = Drain)))]
async fn progress(admin: State, Path(name): Path<String>) -> Reply<Json<Drain>> {
    let member = backends::member(&admin, &name)?;
    let on_cluster = admin.fleet.count_on(&member).await;
    Ok(Json(drain::progress(&admin.driver, &member, on_cluster).await))
}
