//! Listing and editing backends, for every route that does so.

use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::middleware::Next;
use axum::response::Response;

use super::{Admin, ApiError, Reply, State};
use crate::engine::BaseUrl;
use crate::fleet::StoredBackend;
use crate::store::{Author, BackendEdit};

const CATCH_UP_WITHIN: Duration = Duration::from_secs(1);

/// Reads the fleet again for a caller who may just have changed it through another instance. If the database does
/// not answer, the fleet as last read is the best that is known.
pub async fn catch_up(admin: State, request: Request, next: Next) -> Response {
    if request.headers().get(CACHE_CONTROL).is_some_and(|value| value == "no-cache") {
        let _ = tokio::time::timeout(CATCH_UP_WITHIN, admin.sync.refresh()).await;
    }
    next.run(request).await
}

/// The file's backends and the table's rows, even those whose URL is no good.
pub fn list(admin: &Admin) -> Vec<StoredBackend> {
    let snapshot = admin.fleet.snapshot();
    let declared =
        snapshot.members.iter().filter(|member| member.declared_in.is_some()).map(|member| StoredBackend {
            name: member.name().to_owned(),
            url: Some(member.backend.url().to_string()),
            external_url: member.external_url.clone(),
            group: Some(member.group.clone()),
            active: member.active,
        });
    let stored =
        admin.fleet.stored().backends.into_iter().filter(|row| declared_in(admin, &row.name).is_none());
    let mut backends: Vec<_> = declared.chain(stored).collect();
    backends.sort_by(|one, other| one.name.cmp(&other.name));
    backends
}

pub fn find(admin: &Admin, name: &str) -> Reply<StoredBackend> {
    let found = list(admin).into_iter().find(|backend| backend.name == name);
    found.ok_or_else(|| unknown(name))
}

pub fn member(admin: &Admin, name: &str) -> Reply<std::sync::Arc<crate::fleet::Member>> {
    admin.fleet.snapshot().named(name).cloned().ok_or_else(|| unknown(name))
}

fn unknown(name: &str) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, format!("there is no backend named '{name}'"))
}

/// A URL as the table is to have it.
pub fn url(text: &str) -> Result<String, String> {
    super::fields::text(256)(text.parse::<BaseUrl>()?.as_str())
        .map(|_| text.trim().trim_end_matches('/').to_owned())
}

fn declared_in(admin: &Admin, name: &str) -> Option<String> {
    admin.fleet.snapshot().named(name)?.declared_in.clone()
}

/// Returns with the edit in force, and the backend probed.
pub async fn apply(admin: &Admin, author: &Author, edit: BackendEdit) -> Reply<()> {
    let name = edit.name();
    let is_switch =
        matches!(edit, BackendEdit::SetActive { .. } | BackendEdit::Change { declared_weight: Some(_), .. });
    if let Some(source) = declared_in(admin, name).filter(|_| !is_switch) {
        let message = format!(
            "backend '{name}' is declared in {source}; the API can only activate it, deactivate it and set its weight"
        );
        return Err(ApiError::new(StatusCode::CONFLICT, message));
    }
    admin.store.edit_backend(&edit, author).await?;
    admin.sync.refresh().await?;
    if !matches!(edit, BackendEdit::SetActive { active: false, .. }) {
        admin.fleet.probe_now(name).await;
    }
    Ok(())
}

pub async fn set_active(admin: &Admin, author: &Author, name: String, active: bool) -> Reply<()> {
    let in_file = declared_in(admin, &name).is_some();
    apply(admin, author, BackendEdit::SetActive { name, active, in_file }).await
}
