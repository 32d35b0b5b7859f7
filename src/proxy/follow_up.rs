//! Polls, heartbeats and cancels: requests to the URIs that a query's pages gave out.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use pingora::Result;
use pingora::http::RequestHeader;
use pingora::protocols::http::ServerSession;

use super::caller::Caller;
use super::calls::Calls;
use super::relay::{Mishap, Relay, note_failure};
use super::{Gateway, headers};
use crate::engine::request::{FollowUp, starts_query};
use crate::engine::{Engine, QueryId, translation};
use crate::fleet::Member;
use crate::inbound::reply::{respond_text, while_client_waits};
use crate::link::{BackendId, Link, UrlState, transaction};
use crate::query::{Answer, Clusters, Ending, NotLocated, Outcome, Poll, Stage, Trouble};
use crate::upstream::CallError;

/// A poll that hangs is given up after this, if probes find its backend down.
const HUNG: Duration = Duration::from_secs(5);

struct Request<'a> {
    id: QueryId,
    kind: FollowUp,
    header: &'a RequestHeader,
    link: Link<'a>,
    owner: &'a Arc<Member>,
    caller: &'a Caller,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost every poll an allocation")]
enum Served<'e> {
    Cluster(Relay<'e>),
    Segue(Box<Answer>),
}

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
        let link = Link::of(&uri);
        let owner = match self.owner(link.backend_id, id).await {
            Ok(owner) => owner,
            Err(miss) => return respond_not_located(session, miss).await,
        };
        // Watching for the client to leave needs the whole session, and a copy of its headers is costly.
        let header =
            std::mem::replace(session.req_header_mut(), http::Request::new(()).into_parts().0.into());
        let request = Request { id, kind, header: &header, link, owner: &owner, caller };
        let served = while_client_waits(session, self.serve(&request, &owner)).await;
        *session.req_header_mut() = header;
        match served? {
            Ok(Served::Cluster(relay)) => self.relay(session, relay, caller).await,
            Ok(Served::Segue(answer)) => Box::pin(self.answer(session, caller, *answer)).await,
            Err(cause) => {
                // Repeating the request is safe, and this is the status on which the most clients do.
                let message = format!("backend {} did not answer for query {id}: {cause}", owner.name());
                respond_text(session, StatusCode::SERVICE_UNAVAILABLE, message).await
            }
        }
    }

    async fn serve<'e>(
        &self,
        request: &Request<'_>,
        owner: &'e Arc<Member>,
    ) -> Result<Served<'e>, CallError> {
        // A stalled poll is one that may have reached the cluster before.
        if let UrlState { writes: true, stalled_since: None, .. } = request.link.url
            && request.kind == FollowUp::Poll
            && starts_query(request.header.uri.path())
            && let Some(answer) = Box::pin(self.dispatcher.cancelled_before_start(request.id)).await
        {
            let Request { id, header, caller, .. } = *request;
            Calls { gateway: self, caller }.cancel(owner, id, &caller.for_cluster(&header.headers));
            return Ok(Served::Segue(Box::new(answer)));
        }
        let reply = self.ask(request, owner).await;
        let is_plain = |relay: &Relay| {
            relay.status().is_success() && relay.page.as_ref().is_none_or(|page| page.mishap.is_none())
        };
        let served = match reply {
            Ok(relay) if is_plain(&relay) => Served::Cluster(relay),
            reply => Box::pin(self.look_into(request, owner, reply)).await?,
        };
        if let Served::Cluster(relay) = &served
            && relay.status().is_success()
        {
            self.take_note(request, relay);
        }
        Ok(served)
    }

    async fn ask<'e>(&self, request: &Request<'_>, owner: &'e Arc<Member>) -> Result<Relay<'e>, CallError> {
        let Request { kind, header, link, caller, .. } = request;
        let mut call = pin!(async {
            let headers = |forwarding| {
                let mut headers = caller.for_cluster(&header.headers);
                if let Some(engine) = link.url.translated_from.and_then(Engine::counterpart) {
                    headers = translation::translate(&headers, engine);
                }
                headers::for_backend(headers, caller, owner, forwarding)
            };
            let endpoint = owner.for_client();
            let reply =
                self.fleet.transport.send(endpoint, &header.method, &link.for_cluster, headers, b"").await?;
            match kind {
                FollowUp::Poll => self.open_page(reply, owner, caller, link.url).await,
                _ => Relay::plain(reply, owner),
            }
        });
        let is_down =
            || self.fleet.snapshot().by_id(owner.backend.id).is_some_and(|now| now.health.is_down());
        let reply = loop {
            match pingora::time::timeout(HUNG, &mut call).await {
                Ok(reply) => break reply,
                Err(_) if is_down() => break Err(CallError::TimedOut),
                Err(_) => {}
            }
        };
        // The client of a dead backend polls four times a second, and the log has heard of it.
        if let (Err(cause), None) = (&reply, link.url.stalled_since) {
            note_failure(owner, cause);
        }
        reply
    }

    /// For a reply that is not an ordinary page.
    async fn look_into<'e>(
        &self,
        request: &Request<'_>,
        owner: &'e Arc<Member>,
        mut reply: Result<Relay<'e>, CallError>,
    ) -> Result<Served<'e>, CallError> {
        let Request { id, kind, header, link, caller, .. } = request;
        if *kind != FollowUp::Poll || link.url.token.is_none() {
            return reply.map(Served::Cluster);
        }
        // An ingress with nothing behind it says 404 too.
        let mut is_coordinator = false;
        if reply.as_ref().is_ok_and(|relay| relay.status() == StatusCode::NOT_FOUND) {
            is_coordinator = self.fleet.prober(owner).info(HUNG).await.is_ok();
            reply = self.ask(request, owner).await;
        }
        let headers = caller.for_cluster(&header.headers);
        let poll = Poll { id: *id, owner, issued: link.issued, url: link.url, headers: &headers };
        let trouble = match &reply {
            Err(cause) => Some(Trouble::Unreachable(cause.clone())),
            Ok(relay) => {
                match (relay.status().as_u16(), relay.page.as_ref().and_then(|page| page.mishap.as_ref())) {
                    (404, _) if is_coordinator => Some(Trouble::Forgotten),
                    (404 | 502..=504, _) => Some(Trouble::Unreachable(CallError::Status(relay.status()))),
                    (_, Some(Mishap::Failed(name))) => Some(Trouble::Failed(name.clone())),
                    (_, Some(Mishap::OtherColumns)) => {
                        let answer = self.dispatcher.columns_differ(&poll, &Calls { gateway: self, caller });
                        return Ok(Served::Segue(Box::new(answer)));
                    }
                    _ => None,
                }
            }
        };
        if let Some(trouble) = trouble
            && let Some(answer) = self.dispatcher.rescue(&poll, &trouble).await
        {
            return Ok(Served::Segue(Box::new(answer)));
        }
        reply.map(Served::Cluster)
    }

    fn take_note(&self, request: &Request, relay: &Relay) {
        let Request { id, kind, owner, link: Link { url, .. }, caller, .. } = *request;
        owner.mark_used();
        let is_withdrawn = match (kind, &relay.page) {
            (FollowUp::Cancel, _) => return self.live.ended(id, owner, Outcome::Cancelled),
            (FollowUp::Heartbeat, _) => self.live.polled(id, owner, !url.retryable),
            (_, Some(page)) => {
                // Presto may run a query again by itself, under a new id.
                if page.id != id {
                    self.live.close(id, Ending::Superseded);
                }
                // Until this poll is answered and the next comes, the client may have to repeat it.
                self.live.polled(page.id, page.next.as_ref().unwrap_or(owner), !url.retryable)
            }
            _ => false,
        };
        if is_withdrawn {
            let headers = caller.for_cluster(&request.header.headers);
            Calls { gateway: self, caller }.cancel(owner, id, &headers);
        }
        if url.writes || url.transaction.is_some() {
            self.follow_transaction(relay.headers(), &url, owner.backend.id);
        }
    }

    fn follow_transaction(&self, reply: &HeaderMap, url: &UrlState, backend: BackendId) {
        url.transaction.iter().for_each(|digest| self.live.transaction_used(*digest));
        for names in Engine::ALL.map(Engine::headers) {
            if let Some(id) = reply.get(&names.started_transaction_id) {
                self.live.hold(Stage::Transaction, transaction::digest(id), backend, true);
            }
            if let Some(digest) = url.transaction.filter(|_| reply.contains_key(&names.clear_transaction_id))
            {
                self.live.hold(Stage::Transaction, digest, backend, false);
            }
        }
    }

    /// A URI with no id came from the gateway that Segue is replacing, or straight from the cluster.
    async fn owner(&self, backend_id: Option<BackendId>, id: QueryId) -> Result<Arc<Member>, NotLocated> {
        if let Some(backend_id) = backend_id
            && let Some(owner) = self.fleet.by_id(backend_id).await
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
