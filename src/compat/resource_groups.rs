//! The resource-group routes of presto-gateway and Trino Gateway.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequestParts, OriginalUri, Path, Query};
use axum::http::request::Parts;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::resource_group_bodies::{self as bodies, SelectorUpdate};
use crate::admin::fields::{self, Fields};
use crate::admin::{Admin, ApiError, Reply, Routes};
use crate::engine::Engine;
use crate::store::Author;
use crate::store::resource_groups::{Edit, Exact, Group, Property, Reader, Readers, Selector, Tables};

pub fn routes() -> Routes {
    let routes = || {
        Routes::new()
            .routes(routes!(create_group))
            .routes(routes!(all_groups))
            .routes(routes!(table_fields))
            .routes(routes!(one_group))
            .routes(routes!(update_group))
            .routes(routes!(delete_group))
            .routes(routes!(create_selector))
            .routes(routes!(all_selectors))
            .routes(routes!(selectors_of_group))
            .routes(routes!(update_selector))
            .routes(routes!(delete_selector))
            .routes(routes!(create_property))
            .routes(routes!(all_properties))
            .routes(routes!(one_property))
            .routes(routes!(update_property))
            .routes(routes!(delete_property))
            .routes(routes!(create_exact))
            .routes(routes!(all_exact))
            // What the documented calls become when their last part is left out.
            .route("/resourcegroup/read/", get(all_groups))
            .route("/selector/read/", get(all_selectors))
            .route("/selector/delete/", post(delete_selector))
            .route("/globalproperty/read/", get(all_properties))
    };
    Routes::new().nest("/presto", routes()).nest("/trino", routes())
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct UseSchema {
    /// Another database on the same server.
    use_schema: Option<String>,
    /// `true` allows an edit that would make a cluster fail queries, such as deleting its last selector.
    force: Option<String>,
}

/// The tables that a request is about.
pub struct Target {
    admin: Arc<Admin>,
    schema: Option<String>,
    force: bool,
    assumed: &'static [Engine],
}

impl FromRequestParts<Arc<Admin>> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, admin: &Arc<Admin>) -> Reply<Self> {
        let query = Query::<UseSchema>::try_from_uri(&parts.uri)
            .map_err(|error| ApiError::bad_field("useSchema", error))?;
        // presto-gateway's paths are used for either engine.
        let is_trino =
            parts.extensions.get::<OriginalUri>().is_some_and(|uri| uri.path().starts_with("/trino/"));
        let force = fields::flag(query.force.as_deref().unwrap_or("false"))
            .map_err(|problem| ApiError::bad_field("force", problem))?;
        let schema = query.0.use_schema.filter(|name| !name.is_empty());
        Ok(Self {
            admin: admin.clone(),
            schema,
            force,
            assumed: if is_trino { &[Engine::Trino] } else { &Engine::ALL },
        })
    }
}

impl Target {
    pub async fn read(&self) -> Reply<Tables> {
        Ok(self.admin.store.resource_groups(self.schema.as_deref()).await?)
    }

    /// Returns what it has saved.
    async fn edit(&self, author: &Author, edit: Edit) -> Reply<Json<Value>> {
        let members = self.admin.fleet.snapshot().members.clone();
        let fleet = members.iter().filter_map(|member| {
            let engine = member.engine.filter(|engine| engine.streaming().is_none())?;
            Some(Reader::new(engine, member.version.as_deref(), member.environment.clone()))
        });
        let readers = Readers { fleet: fleet.collect(), assumed: self.assumed };
        let editing = self.admin.store.edit_resource_groups(
            self.schema.as_deref(),
            (&edit, self.force),
            &readers,
            author,
        );
        // Unboxed, the future is nested too deeply for the compiler.
        Ok(Json(Box::pin(editing).await?))
    }

    pub async fn edit_by(
        &self,
        author: &Author,
        body: &[u8],
        read: impl FnOnce(&mut Fields) -> Reply<Edit>,
    ) -> Reply<Json<Value>> {
        self.edit(author, Fields::parse(body, read)?).await
    }
}

fn group_id(text: &str) -> Reply<i64> {
    fields::integer(text).map_err(|problem| ApiError::bad_field("resourceGroupId", problem))
}

/// Adds a group. With no id the database chooses one, which the answer has.
#[utoipa::path(post, path = "/resourcegroup/create", tag = "resource groups", params(UseSchema), request_body = Group, responses((status = 200, body = Group)))]
async fn create_group(target: Target, author: Author, body: Bytes) -> Reply<Json<Value>> {
    target.edit_by(&author, &body, |fields| bodies::group(fields, false)).await
}

#[derive(serde::Serialize, utoipa::ToSchema)]
struct TableFields {
    group: Vec<String>,
    selector: Vec<String>,
}

/// The fields that these tables have columns for. There are none until the tables exist.
#[utoipa::path(get, path = "/resourcegroup/fields", tag = "resource groups", params(UseSchema), responses((status = 200, body = TableFields)))]
async fn table_fields(target: Target) -> Reply<Json<TableFields>> {
    let layout = target.read().await?.layout;
    let [group, selector] =
        [layout.groups, layout.selectors].map(|table| table.fields().map(Into::into).collect());
    Ok(Json(TableFields { group, selector }))
}

/// Every group.
#[utoipa::path(get, path = "/resourcegroup/read", tag = "resource groups", params(UseSchema), responses((status = 200, body = [Group])))]
async fn all_groups(target: Target) -> Reply<Json<Vec<Group>>> {
    Ok(Json(target.read().await?.groups))
}

/// A list of that group, or an empty one.
#[utoipa::path(get, path = "/resourcegroup/read/{id}", tag = "resource groups", params(UseSchema), responses((status = 200, body = [Group])))]
async fn one_group(target: Target, Path(id): Path<String>) -> Reply<Json<Vec<Group>>> {
    let id = group_id(&id)?;
    Ok(Json(target.read().await?.groups.into_iter().filter(|group| group.resource_group_id == id).collect()))
}

/// Changes the fields that the body names, or adds the group. With `current`, the group as it was read, it gets 409
/// if that has changed.
#[utoipa::path(post, path = "/resourcegroup/update", tag = "resource groups", params(UseSchema), request_body = Group, responses((status = 200, body = Group)))]
async fn update_group(target: Target, author: Author, body: Bytes) -> Reply<Json<Value>> {
    target.edit_by(&author, &body, |fields| bodies::group(fields, true)).await
}

/// Deletes a group that has no subgroups and no selectors.
#[utoipa::path(post, path = "/resourcegroup/delete/{id}", tag = "resource groups", params(UseSchema), responses((status = 200)))]
async fn delete_group(target: Target, author: Author, Path(id): Path<String>) -> Reply<()> {
    target.edit(&author, Edit::DeleteGroup(group_id(&id)?)).await.map(drop)
}

/// Adds a selector.
#[utoipa::path(post, path = "/selector/create", tag = "resource groups", params(UseSchema), request_body = Selector, responses((status = 200, body = Selector)))]
async fn create_selector(target: Target, author: Author, body: Bytes) -> Reply<Json<Value>> {
    target.edit_by(&author, &body, |fields| bodies::row(fields).map(Edit::AddSelector)).await
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct OfGroup {
    resource_group_id: Option<String>,
}

/// Every selector, or those of one group.
#[utoipa::path(get, path = "/selector/read", tag = "resource groups", params(UseSchema, OfGroup), responses((status = 200, body = [Selector])))]
async fn all_selectors(target: Target, Query(of): Query<OfGroup>) -> Reply<Json<Vec<Selector>>> {
    match of.resource_group_id {
        Some(id) => selectors_of_group(target, Path(id)).await,
        None => Ok(Json(target.read().await?.selectors)),
    }
}

/// The selectors of one group.
#[utoipa::path(get, path = "/selector/read/{id}", tag = "resource groups", params(UseSchema), responses((status = 200, body = [Selector])))]
async fn selectors_of_group(target: Target, Path(id): Path<String>) -> Reply<Json<Vec<Selector>>> {
    let id = group_id(&id)?;
    Ok(Json(
        target
            .read()
            .await?
            .selectors
            .into_iter()
            .filter(|selector| selector.resource_group_id == id)
            .collect(),
    ))
}

/// Changes the selector that equals `current`, in the fields that `update` names.
#[utoipa::path(post, path = "/selector/update", tag = "resource groups", params(UseSchema), request_body = SelectorUpdate, responses((status = 200, body = Selector)))]
async fn update_selector(target: Target, author: Author, body: Bytes) -> Reply<Json<Value>> {
    target.edit_by(&author, &body, bodies::selector_update).await
}

/// Deletes the selectors that equal this one.
#[utoipa::path(post, path = "/selector/delete", tag = "resource groups", params(UseSchema), request_body = Selector, responses((status = 200)))]
async fn delete_selector(target: Target, author: Author, body: Bytes) -> Reply<()> {
    target.edit_by(&author, &body, |fields| bodies::row(fields).map(Edit::DeleteSelector)).await.map(drop)
}

/// Adds a global property.
#[utoipa::path(post, path = "/globalproperty/create", tag = "resource groups", params(UseSchema), request_body = Property, responses((status = 200, body = Property)))]
async fn create_property(target: Target, author: Author, body: Bytes) -> Reply<Json<Value>> {
    target.edit_by(&author, &body, |fields| bodies::property(fields, false)).await
}

/// Every global property.
#[utoipa::path(get, path = "/globalproperty/read", tag = "resource groups", params(UseSchema), responses((status = 200, body = [Property])))]
async fn all_properties(target: Target) -> Reply<Json<Vec<Property>>> {
    Ok(Json(target.read().await?.properties))
}

/// A list of that property, or an empty one.
#[utoipa::path(get, path = "/globalproperty/read/{name}", tag = "resource groups", params(UseSchema), responses((status = 200, body = [Property])))]
async fn one_property(target: Target, Path(name): Path<String>) -> Reply<Json<Vec<Property>>> {
    Ok(Json(target.read().await?.properties.into_iter().filter(|property| property.name == name).collect()))
}

/// Replaces a global property, or adds it.
#[utoipa::path(post, path = "/globalproperty/update", tag = "resource groups", params(UseSchema), request_body = Property, responses((status = 200, body = Property)))]
async fn update_property(target: Target, author: Author, body: Bytes) -> Reply<Json<Value>> {
    target.edit_by(&author, &body, |fields| bodies::property(fields, true)).await
}

/// Deletes a global property.
#[utoipa::path(post, path = "/globalproperty/delete/{name}", tag = "resource groups", params(UseSchema), responses((status = 200)))]
async fn delete_property(target: Target, author: Author, Path(name): Path<String>) -> Reply<()> {
    target.edit(&author, Edit::DeleteProperty(name)).await.map(drop)
}

/// Adds an exact-match selector.
#[utoipa::path(post, path = "/exactmatchsourceselector/create", tag = "resource groups", params(UseSchema), request_body = Exact, responses((status = 200, body = Exact)))]
async fn create_exact(target: Target, author: Author, body: Bytes) -> Reply<Json<Value>> {
    target.edit_by(&author, &body, |fields| bodies::exact(fields).map(Edit::AddExact)).await
}

/// Every exact-match selector.
#[utoipa::path(post, path = "/exactmatchsourceselector/read", tag = "resource groups", params(UseSchema), responses((status = 200, body = [Exact])))]
async fn all_exact(target: Target) -> Reply<Json<Vec<Exact>>> {
    Ok(Json(target.read().await?.exact))
}
