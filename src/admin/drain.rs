//! Draining a backend.

use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use utoipa_axum::routes;

use super::{ApiError, Reply, Routes, State, backends};
use crate::query::driver::drain::{self, Drain};
use crate::store::Author;
use crate::upstream::CallError;

const ASK_FOR: Duration = Duration::from_secs(4);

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
    let member = admin.fleet.snapshot().named(&name).cloned();
    let member = member
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("there is no backend named '{name}'")))?;
    let prober = admin.fleet.prober(&member);
    let on_cluster = match tokio::time::timeout(ASK_FOR, prober.load(&mut None)).await {
        _ if member.is_streaming() => Ok(0),
        Ok(Some((_, load))) => Ok(load.running.saturating_add(load.queued)),
        _ => match prober.info(ASK_FOR).await {
            Err(CallError::Refused) => Ok(0),
            Err(cause) => Err(format!("the cluster's own count, as it is not answering ({cause})")),
            Ok(_) => {
                Err("the cluster's own count, which it does not give; check the probes' credentials"
                    .to_owned())
            }
        },
    };
    Ok(Json(drain::progress(&admin.driver, &member, on_cluster).await))
}
