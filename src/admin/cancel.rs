//! An operator's cancel, of one query or of many.

use axum::Json;
use axum::body::Bytes;
use axum::extract::Extension;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::access::{AnyAuthor, needs_admin};
use super::fields::{self, Fields};
use super::{Admin, ApiError, Reply, Routes, State};
use crate::config::{Grant, Role};
use crate::engine::QueryId;
use crate::query::Query;
use crate::query::driver::cancel;
use crate::store::{Author, Described};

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
#[serde(rename_all = "camelCase")]
pub(super) struct Cancelled {
    /// Those that no cluster had started, and those that their clusters say are cancelled.
    cancelled: usize,
    not_cancelled: Vec<NotCancelled>,
}

#[derive(Serialize, ToSchema)]
struct NotCancelled {
    id: String,
    reason: String,
}

impl Victims {
    fn described(&self) -> Described {
        let which = [
            Some(self.id.map_or("the queries".to_owned(), |id| format!("query {id}"))),
            self.user.as_ref().map(|user| format!("of {user}")),
            self.fingerprint.as_ref().map(|fingerprint| format!("with fingerprint {fingerprint}")),
        ];
        Described::new(format!("Cancelled {}", Vec::from_iter(which.into_iter().flatten()).join(" ")))
    }

    fn include(&self, query: &Query) -> bool {
        let details = query.steps().iter().find_map(|step| step.details.as_deref());
        let principal = details.map(|details| &details.route.principal);
        let names = principal.into_iter().flat_map(|it| [Some(&*it.user), it.login.as_deref()]).flatten();
        let fingerprint = || details.map(|details| format!("{:016x}", details.fingerprint));
        self.id.is_none_or(|id| id == query.id() || query.step(id).is_some())
            && self.user.as_deref().is_none_or(|user| names.clone().any(|name| name == user))
            && (self.fingerprint.is_none() || self.fingerprint == fingerprint())
    }
}

/// Cancels running and waiting queries, on all instances, and says which of them were not cancelled.
#[utoipa::path(post, path = "/api/v1/cancel", tag = "history", request_body = Victims, responses((status = 200, body = Cancelled)))]
async fn cancel(
    admin: State,
    Extension(grant): Extension<Grant>,
    AnyAuthor(author): AnyAuthor,
    body: Bytes,
) -> Reply<Json<Cancelled>> {
    if grant.role == Role::Viewer {
        return Err(needs_admin());
    }
    let mut victims = Fields::parse(&body, |fields| {
        Ok(Victims {
            id: fields.get("id", str::parse)?,
            user: fields.get("user", fields::text(256))?,
            fingerprint: fields
                .get("fingerprint", fields::fingerprint)?
                .map(|number| format!("{number:016x}")),
        })
    })?;
    if victims.id.is_none() && victims.user.is_none() && victims.fingerprint.is_none() {
        return Err(ApiError::bad_field("id", "expected id, user or fingerprint"));
    }
    if let Some(own) = super::history::own_user(&grant, victims.user.as_deref())? {
        victims.user = Some(own.to_owned());
    }
    let mut result =
        cancel_matching(&admin, &author, (&victims, victims.described()), |query| victims.include(query))
            .await;
    if let (Some(id), 0, []) = (victims.id, result.cancelled, &result.not_cancelled[..]) {
        result.not_cancelled.push(NotCancelled {
            id: id.to_string(),
            reason: "no such query is waiting or running".to_owned(),
        });
    }
    Ok(Json(result))
}

/// `asked` and `described` are for the record of changes.
pub(super) async fn cancel_matching(
    admin: &Admin,
    author: &Author,
    (asked, described): (&(impl Serialize + Sync), Described),
    matches: impl Fn(&Query) -> bool,
) -> Cancelled {
    let results = cancel::by_operator(&admin.driver, matches).await;
    if !results.is_empty()
        && let Err(error) = admin.store.record_change(author, asked, &described).await
    {
        tracing::warn!("a cancel by {} is not in the record of changes: {error}", author.name);
    }
    let cancelled = results.iter().filter(|(_, result)| result.is_ok()).count();
    let not_cancelled = results
        .into_iter()
        .filter_map(|(id, result)| Some(NotCancelled { id: id.to_string(), reason: result.err()? }));
    let unknown = admin.replicator.out_of_reach().into_iter().map(|name| NotCancelled {
        id: format!("any query that only {name} knows"),
        reason: "the database is down; cancel through that instance too".to_owned(),
    });
    Cancelled { cancelled, not_cancelled: not_cancelled.chain(unknown).collect() }
}
