//! Polls, heartbeats and cancels: requests to the URIs that a query's pages gave out.

use std::sync::Arc;
use std::time::Instant;

use http::{Method, StatusCode};
use pingora::Result;
use pingora::protocols::http::ServerSession;

use super::caller::Caller;
use super::downstream::{respond, respond_json, respond_text, while_client_waits};
use super::relay::{Relay, note_failure};
use super::{Gateway, headers};
use crate::client::CallError;
use crate::engine::error_page::QueryError;
use crate::engine::request::FollowUp;
use crate::engine::{QueryId, Tag};
use crate::fleet::Member;
use crate::queries::{NotLocated, Outcome};

impl Gateway {
    pub(super) async fn follow_up(
        &self,
        session: &mut ServerSession,
        caller: &Caller,
        id: QueryId,
        kind: FollowUp,
    ) -> Result<()> {
        session.drain_request_body().await?;
        let uri = session.req_header().uri.clone();
        let (tag, target) = Tag::take_from(uri.path_and_query().map_or("", |target| target.as_str()));

        let owner = match self.owner(tag, id).await {
            Ok(owner) => owner,
            Err(miss) => return respond_not_located(session, miss).await,
        };
        // Watching for the client to leave needs the whole session, and a copy of its headers is costly.
        let request =
            std::mem::replace(session.req_header_mut(), http::Request::new(()).into_parts().0.into());
        let call = async {
            let headers = |forwarding| {
                headers::for_backend(
                    headers::for_cluster(&request.headers, &self.config.admin),
                    caller,
                    &owner,
                    forwarding,
                )
            };
            let reply = self
                .fleet
                .transport
                .send(&owner.backend.endpoint, &request.method, &target, headers, b"")
                .await?;
            match kind {
                FollowUp::Poll => self.open_page(reply, &owner, caller).await,
                _ => Relay::plain(reply, &owner),
            }
        };
        let answer = while_client_waits(session, call).await;
        *session.req_header_mut() = request;
        let relay = match answer? {
            Ok(relay) => relay,
            Err(cause) => {
                note_failure(&owner, &cause);
                // Repeating a poll is safe, and this is the status on which the most clients do.
                let message = format!("backend {} did not answer for query {id}: {cause}", owner.name());
                return respond_text(session, StatusCode::SERVICE_UNAVAILABLE, message).await;
            }
        };

        if relay.status().is_success() {
            owner.mark_used();
            match (kind, &relay.page) {
                (FollowUp::Cancel, _) => self.live.ended(id, &owner, &Outcome::Cancelled),
                (FollowUp::Heartbeat, _) => self.live.seen(id, &owner, Instant::now()),
                (_, Some(page)) => {
                    page.next.iter().for_each(|next| self.live.seen(page.id, next, Instant::now()))
                }
                _ => {}
            }
        }
        self.relay(session, relay, caller).await
    }

    /// A URI with no tag came from the gateway that Segue is replacing, or straight from the cluster.
    async fn owner(&self, tag: Option<Tag>, id: QueryId) -> Result<Arc<Member>, NotLocated> {
        if let Some(tag) = tag
            && let Some(owner) = self.fleet.tagged(tag).await
        {
            return Ok(owner);
        }
        Box::pin(self.planner.locator.locate(id)).await
    }
}

pub async fn respond_not_located(session: &mut ServerSession, miss: NotLocated) -> Result<()> {
    let status = match &miss {
        // Asking again would not change a refusal.
        NotLocated::Unsure { cause: CallError::Status(status), .. } if status.is_client_error() => {
            StatusCode::NOT_FOUND
        }
        NotLocated::Unknown(_) => StatusCode::NOT_FOUND,
        NotLocated::Unsure { .. } | NotLocated::Busy => StatusCode::SERVICE_UNAVAILABLE,
    };
    respond_text(session, status, miss).await
}

/// The first poll of a statement that Segue refused.
pub async fn answer_refused(
    session: &mut ServerSession,
    caller: &Caller,
    id: QueryId,
    error: Option<QueryError>,
) -> Result<()> {
    match error {
        None => respond_not_located(session, NotLocated::Unknown(id)).await,
        Some(_) if session.req_header().method == Method::DELETE => {
            respond(session, StatusCode::NO_CONTENT, Default::default(), b"").await
        }
        Some(error) => respond_json(session, &error.failed_page(id, &caller.origin)).await,
    }
}
