//! An operator's cancel, of one query or of many.

use std::collections::HashSet;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use futures::StreamExt;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::fields::{self, Fields};
use super::{ApiError, Reply, Routes, State};
use crate::engine::QueryId;
use crate::store::Author;

const AT_ONCE: usize = 16;
const ASK_FOR: Duration = Duration::from_secs(10);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(cancel))
}

/// Every field that is set must match.
#[derive(Serialize, ToSchema)]
struct Victims {
    #[schema(value_type = Option<String>)]
    id: Option<QueryId>,
    user: Option<String>,
    fingerprint: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Cancelled {
    cancelled: usize,
}

/// Cancels running and waiting queries, on all instances.
#[utoipa::path(post, path = "/api/v1/cancel", tag = "history", request_body = Victims, responses((status = 200, body = Cancelled)))]
async fn cancel(admin: State, author: Author, body: Bytes) -> Reply<Json<Cancelled>> {
    let victims = Fields::parse(&body, |fields| {
        Ok(Victims {
            id: fields.get("id", str::parse)?,
            user: fields.get("user", fields::text(256))?,
            fingerprint: fields.get("fingerprint", fields::text(16))?,
        })
    })?;
    if victims.id.is_none() && victims.user.is_none() && victims.fingerprint.is_none() {
        return Err(ApiError::bad_field("id", "expected id, user or fingerprint"));
    }
    let (dispatcher, mut steps) = (&admin.planner.dispatcher, Vec::new());
    dispatcher.sharing.round().await;
    admin.live.for_each(|id, entry| {
        let origin = entry.origin.as_deref();
        let first = origin.map_or(id, |origin| origin.first);
        let matches = victims.id.is_none_or(|named| named == id || named == first)
            && victims
                .user
                .as_ref()
                .is_none_or(|user| origin.is_some_and(|origin| origin.account.user == *user))
            && victims.fingerprint.as_ref().is_none_or(|wanted| {
                origin.is_some_and(|origin| format!("{:016x}", origin.fingerprint) == *wanted)
            });
        steps.extend((matches && entry.is_open()).then_some((first, id)));
    });
    steps.iter().for_each(|(_, id)| admin.live.withdraw(*id));
    let cancelled = steps.iter().map(|(first, _)| first).collect::<HashSet<_>>().len();
    // If a cluster refuses Segue's own login, the client's next poll cancels the query with its own.
    let tell_clusters = futures::stream::iter(steps).for_each_concurrent(AT_ONCE, |(_, id)| {
        let admin = admin.0.clone();
        async move {
            if let Some(owner) = admin.live.owner(id).filter(|owner| !owner.is_streaming()) {
                let _ = admin.fleet.prober(&owner).cancel(id).await;
            }
        }
    });
    let (_, _, recorded) = tokio::join!(
        tokio::time::timeout(ASK_FOR, tell_clusters),
        dispatcher.sharing.round(),
        admin.store.record_change(&author, &victims)
    );
    if let Err(error) = recorded {
        tracing::warn!("a cancel by {} is not in the record of changes: {error}", author.name);
    }
    Ok(Json(Cancelled { cancelled }))
}
