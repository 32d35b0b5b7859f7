//! Completes the document that the routes' own annotations make.

use axum::http::StatusCode;
use serde_json::{Value, json};
use utoipa::PartialSchema;

use super::ApiError;

pub const PATH: &str = "/api/v1/openapi.json";

pub fn document(routes: &utoipa::openapi::OpenApi) -> Value {
    let mut document = json!(routes);
    document["info"] = json!({"title": "Segue admin API", "version": env!("CARGO_PKG_VERSION")});
    document["security"] = json!([{"token": []}, {"user": []}, {}]);
    document["components"]["securitySchemes"] =
        json!({"token": {"type": "http", "scheme": "bearer"}, "user": {"type": "http", "scheme": "basic"}});
    document["components"]["schemas"]["ApiError"] = json!(ApiError::schema());
    document["paths"][PATH] = json!({"get": {"summary": "This document.", "responses": {"200": {}}}});

    let refusal =
        json!({"content": {"application/json": {"schema": {"$ref": "#/components/schemas/ApiError"}}}});
    for (path, methods) in document["paths"].as_object_mut().into_iter().flatten() {
        let in_path = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let in_path: Vec<_> = in_path
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}))
            .collect();
        for (method, operation) in methods.as_object_mut().into_iter().flatten() {
            // One handler may serve several paths, so its name would not be unique.
            operation["operationId"] =
                format!("{method}{}", path.replace(['/', '-', '.'], "_").replace(['{', '}'], "")).into();
            let others = operation["parameters"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|other| other["in"] != "path");
            operation["parameters"] = in_path.iter().chain(others).cloned().collect();
            operation["responses"]["default"] = refusal.clone();
            for (status, response) in operation["responses"].as_object_mut().into_iter().flatten() {
                let reason = status.parse().ok().and_then(|status: StatusCode| status.canonical_reason());
                response["description"] = reason.unwrap_or("A refusal").into();
            }
        }
    }
    document
}
