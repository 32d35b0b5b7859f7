//! presto-gateway's one route for every kind of object.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{ApiError, Reply, Routes, State, backends};

const TYPES: [&str; 1] = ["GATEWAY_BACKEND"];

pub fn routes() -> Routes {
    Routes::new().routes(routes!(entity_types, save_entity)).routes(routes!(list_entities))
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct Kind {
    #[param(required = true)]
    entity_type: Option<String>,
}

fn unknown_type() -> ApiError {
    ApiError::bad_field("entityType", format!("expected one of {}", TYPES.join(", ")))
}

/// The names of the types.
#[utoipa::path(get, path = "/entity", tag = "entities", responses((status = 200, body = [String])))]
async fn entity_types() -> Json<&'static [&'static str]> {
    Json(&TYPES)
}

/// Every object of a type.
#[utoipa::path(get, path = "/entity/{entityType}", tag = "entities", params(("entityType" = String, Path)), responses((status = 200, body = [Object])))]
async fn list_entities(admin: State, Path(kind): Path<String>) -> Reply<Response> {
    match kind.as_str() {
        "GATEWAY_BACKEND" => Ok(Json(backends::list(&admin)).into_response()),
        _ => Err(unknown_type()),
    }
}

/// Replaces an object, or adds it.
#[utoipa::path(post, path = "/entity", tag = "entities", params(Kind), request_body = Object, responses((status = 200)))]
async fn save_entity(admin: State, Query(kind): Query<Kind>, body: Bytes) -> Reply<()> {
    match kind.entity_type.as_deref() {
        Some("GATEWAY_BACKEND") => backends::save(&admin, &body, true).await.map(drop),
        _ => Err(unknown_type()),
    }
}
