//! Blocks.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::cancel::{Cancelled, cancel_matching};
use super::fields::{self, Fields};
use super::{ApiError, Reply, Routes, State};
use crate::clock::{self, millis};
use crate::config::{Name, duration};
use crate::fleet::policy::Block;
use crate::store::{Author, Described, StoreError};

/// By then the other instances have the block, and start no more of its queries.
const SHARED_WITHIN: Duration = Duration::from_millis(800);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(blocks, add_block)).routes(routes!(remove_block))
}

/// The blocks that have not expired, oldest first.
#[utoipa::path(get, path = "/api/v1/blocks", tag = "limits", responses((status = 200, body = [Block])))]
async fn blocks(admin: State) -> Json<Vec<Block>> {
    let mut blocks: Vec<_> = admin.fleet.snapshot().policy.blocks(clock::now()).cloned().collect();
    blocks.sort_by_key(|block| block.id);
    Json(blocks)
}

#[derive(Serialize, ToSchema)]
struct Added {
    #[serde(flatten)]
    block: Block,
    /// Only if `cancel` was set.
    #[serde(flatten)]
    cancelled: Option<Cancelled>,
}

/// Refuses the queries of a `user`, a `source` or a `fingerprint`. The body may also have a `message`, a duration in `for`, and `cancel` to stop those that run.
#[utoipa::path(post, path = "/api/v1/blocks", tag = "limits", request_body = Object, responses((status = 200, body = Added)))]
async fn add_block(admin: State, author: Author, body: Bytes) -> Reply<Json<Added>> {
    let now = clock::now();
    let name = |text: &str| match text.contains('*') {
        true => Err("expected a whole name; only a rule can match a pattern"),
        false => Name::check(text.trim()),
    };
    let (block, cancels) = Fields::parse(&body, |fields| {
        let block = Block {
            id: 0,
            user: fields.get("user", name)?,
            source: fields.get("source", name)?,
            fingerprint: fields
                .get("fingerprint", fields::fingerprint)?
                .map(|number| format!("{number:016x}")),
            message: fields.change("message", fields::text(1000))?.flatten(),
            author: author.name.clone(),
            created: now,
            expires: fields.get("for", duration)?.map(|length| now + millis(length)),
        };
        Ok((block, fields.get("cancel", fields::flag)?.unwrap_or(false)))
    })?;
    if block.subject().is_empty() {
        return Err(ApiError::bad_field("user", "expected user, source or fingerprint"));
    }
    let block = admin.store.add_block(&author, &block).await?;
    admin.sync.refresh().await?;
    let mut cancelled = None;
    if cancels {
        tokio::time::sleep(SHARED_WITHIN).await;
        let matches = |query: &crate::query::Query| {
            let details = query.steps().iter().find_map(|step| step.details.as_deref());
            details.is_some_and(|details| block.matches(&details.route.sender(Some(details.fingerprint))))
        };
        let described = Described::new(format!("Cancelled the queries of {}", block.subject()));
        cancelled = Some(cancel_matching(&admin, &author, (&block, described), matches).await);
    }
    Ok(Json(Added { block, cancelled }))
}

/// Lifts a block.
#[utoipa::path(delete, path = "/api/v1/blocks/{id}", tag = "limits", responses((status = 200)))]
async fn remove_block(admin: State, author: Author, Path(id): Path<String>) -> Reply<()> {
    let remove = |old: Option<Block>| {
        let old = old.ok_or_else(|| StoreError::NotFound(format!("there is no block with the id '{id}'")))?;
        Ok((
            None,
            Described::edit("", &old.terms(), &Value::Null)
                .saying(format!("Lifted the block of {}", old.subject())),
        ))
    };
    admin.store.edit_setting(&author, (id.trim(), None), remove).await?;
    Ok(admin.sync.refresh().await?)
}
