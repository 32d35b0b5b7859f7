//! The record of changes.

use axum::Json;
use axum::extract::Query;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::parameters::parameter;
use super::{Reply, Routes, State, fields};
use crate::store::{Change, ChangeSearch};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(changes))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filters {
    /// The last `id` of the page before.
    before: Option<String>,
    /// Part of the author, the summary or the values, in any letter case.
    text: Option<String>,
}

/// Who changed what: 200 changes, newest first.
#[utoipa::path(get, path = "/api/v1/changes", tag = "history", params(Filters), responses((status = 200, body = [Change])))]
async fn changes(admin: State, Query(filters): Query<Filters>) -> Reply<Json<Vec<Change>>> {
    let search = ChangeSearch {
        before: parameter("before", filters.before, fields::integer)?,
        text: parameter("text", filters.text, |text| fields::text(256)(text.trim()))?,
        limit: 200,
    };
    Ok(Json(admin.store.changes(search).await?))
}
