//! presto-gateway's one route for every kind of object.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::resource_groups::{Target, UseSchema};
use super::{backends, resource_group_bodies as bodies};
use crate::admin::{ApiError, Reply, Routes, State};
use crate::store::Author;
use crate::store::resource_groups::Edit;

const TYPES: [&str; 3] = ["GATEWAY_BACKEND", "RESOURCE_GROUP", "SELECTOR"];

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
#[utoipa::path(get, path = "/entity/{entityType}", tag = "entities", params(("entityType" = String, Path), UseSchema), responses((status = 200, body = [Object])))]
async fn list_entities(admin: State, target: Target, Path(kind): Path<String>) -> Reply<Response> {
    match kind.as_str() {
        "GATEWAY_BACKEND" => Ok(Json(backends::list(&admin)).into_response()),
        "RESOURCE_GROUP" => Ok(Json(target.read().await?.groups).into_response()),
        "SELECTOR" => Ok(Json(target.read().await?.selectors).into_response()),
        _ => Err(unknown_type()),
    }
}

/// Replaces an object, or adds it.
#[utoipa::path(post, path = "/entity", tag = "entities", params(Kind, UseSchema), request_body = Object, responses((status = 200)))]
async fn save_entity(
    admin: State,
    target: Target,
    author: Author,
    Query(kind): Query<Kind>,
    body: Bytes,
) -> Reply<()> {
    match kind.entity_type.as_deref() {
        Some("GATEWAY_BACKEND") => backends::save(&admin, &author, &body, true).await.map(drop),
        Some("RESOURCE_GROUP") => {
            target.edit_by(&author, &body, |fields| bodies::group(fields, true)).await.map(drop)
        }
        Some("SELECTOR") => target
            .edit_by(&author, &body, |fields| bodies::row(fields).map(Edit::SetSelector))
            .await
            .map(drop),
        _ => Err(unknown_type()),
    }
}
