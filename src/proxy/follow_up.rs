//! Polls, heartbeats and cancels: requests to the URIs that a query's pages gave out.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use pingora::Result;
use pingora::protocols::http::ServerSession;
use tokio::time::Instant;

use super::relay::{Relay, note_failure};
use super::{Gateway, answer, headers};
use crate::engine::request::FollowUp;
use crate::engine::{Engine, QueryId, translation};
use crate::identity::Caller;
use crate::inbound::reply::{respond_text, while_client_waits};
use crate::link::Link;
use crate::query::driver::locate;
use crate::query::driver::polls::{self, Poll};
use crate::query::{Answer, PollError};
use crate::upstream::CallError;

/// A poll that hangs is given up after this, if probes find its backend down.
const HUNG: Duration = Duration::from_secs(5);

struct Request<'a, 'e> {
    gateway: &'a Gateway,
    kind: FollowUp,
    method: &'a Method,
    poll: Poll<'a>,
    backend: &'e Arc<crate::fleet::Member>,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost every poll an allocation")]
enum Served<'e> {
    Cluster(Relay<'e>),
    Segue(Box<Answer>),
}

pub async fn serve(
    gateway: &Gateway,
    session: &mut ServerSession,
    caller: &Arc<Caller>,
    id: QueryId,
    kind: FollowUp,
) -> Result<()> {
    session.drain_request_body().await?;
    let uri = session.req_header().uri.clone();
    let link = Link::of(&uri);
    let mut backend = None;
    if let Some(backend_id) = link.backend_id {
        backend = gateway.fleet.by_id(backend_id).await;
    }
    let backend = match backend {
        Some(backend) => backend,
        // The URI came from the gateway that Segue is replacing, or straight from the cluster.
        None => match Box::pin(locate::backend(&gateway.driver, id)).await {
            Ok(backend) => backend,
            Err(miss) => return Box::pin(answer::not_located(session, miss)).await,
        },
    };
    // Watching for the client to leave needs the whole session, and a copy of its headers is costly.
    let header = std::mem::replace(session.req_header_mut(), http::Request::new(()).into_parts().0.into());
    let poll = Poll { id, backend: &backend, link: &link, headers: &header.headers, caller };
    let request = Request { gateway, kind, method: &header.method, poll, backend: &backend };
    let served = while_client_waits(session, pin!(request.serve())).await;
    *session.req_header_mut() = header;
    match served? {
        Ok(Served::Cluster(relay)) => relay.send(gateway, session, caller).await,
        Ok(Served::Segue(answer)) => Box::pin(answer::send(session, caller, *answer)).await,
        Err(cause) => {
            // Repeating the request is safe, and this is the status on which the most clients do.
            let message = format!("backend {} did not answer for query {id}: {cause}", backend.name());
            Box::pin(respond_text(session, StatusCode::SERVICE_UNAVAILABLE, message)).await
        }
    }
}

impl<'e> Request<'_, 'e> {
    async fn serve(&self) -> Result<Served<'e>, CallError> {
        // Trino 434 and Presto treat a HEAD as a GET, so a heartbeat can start a query too.
        if matches!(self.kind, FollowUp::Poll | FollowUp::Heartbeat)
            && self.poll.starts_write()
            && let Some(answer) = Box::pin(polls::before_start(&self.gateway.driver, &self.poll)).await
        {
            return Ok(Served::Segue(Box::new(answer)));
        }
        let is_ordinary = |relay: &Relay| {
            relay.status().is_success()
                && !relay.page.as_ref().is_some_and(|page| self.poll.needs_recovery(page))
        };
        let served = match self.ask().await {
            Ok(relay) if is_ordinary(&relay) => Served::Cluster(relay),
            reply => Box::pin(self.recover(reply)).await?,
        };
        if let Served::Cluster(relay) = &served
            && relay.status().is_success()
        {
            self.tell_driver(relay);
        }
        Ok(served)
    }

    async fn ask(&self) -> Result<Relay<'e>, CallError> {
        let (Poll { link, caller, .. }, fleet, backend) = (&self.poll, &self.gateway.fleet, self.backend);
        let call = pin!(async {
            let headers = |forwarding| {
                let mut headers = caller.for_cluster(self.poll.headers);
                if let Some(engine) = link.state.translated_from.and_then(Engine::counterpart) {
                    headers = translation::translate(&headers, engine);
                }
                headers::for_backend(headers, caller, backend, forwarding)
            };
            let reply = fleet
                .transport
                .send(backend.for_client(), self.method, &link.for_cluster, headers, b"")
                .await?;
            let mut relay = Relay::plain(reply, backend)?;
            if self.kind == FollowUp::Poll && relay.status() == StatusCode::OK {
                relay.open_page(self.gateway, caller, &link.state).await?;
            }
            Ok(relay)
        });
        let began = Instant::now();
        let is_hung = async {
            loop {
                backend.backend.went_down.notified().await;
                Box::pin(tokio::time::sleep_until(began + HUNG)).await;
                if fleet.snapshot().by_id(backend.backend.id).is_some_and(|now| now.health.is_down()) {
                    return;
                }
            }
        };
        let reply = tokio::select! {
            biased;
            reply = call => reply,
            () = is_hung => Err(CallError::TimedOut),
        };
        // The client of a dead backend polls four times a second, and the log has heard of it.
        if let (Err(cause), None) = (&reply, link.state.stalled_since) {
            note_failure(backend, cause);
        }
        reply
    }

    /// For a reply that is not an ordinary page. This says what went wrong, and the driver what to do about it.
    async fn recover(&self, mut reply: Result<Relay<'e>, CallError>) -> Result<Served<'e>, CallError> {
        let (driver, poll) = (&self.gateway.driver, &self.poll);
        if self.kind != FollowUp::Poll || poll.link.state.token.is_none() {
            return reply.map(Served::Cluster);
        }
        // An ingress with nothing behind it says 404 too.
        let mut is_coordinator = false;
        if reply.as_ref().is_ok_and(|relay| relay.status() == StatusCode::NOT_FOUND) {
            is_coordinator = self.gateway.fleet.prober(self.backend).info(HUNG).await.is_ok();
            reply = self.ask().await;
        }
        let (status, page) = match &mut reply {
            Ok(relay) => (Ok(relay.status()), relay.page.as_ref()),
            Err(cause) => (Err(cause.clone()), None),
        };
        let error = match status {
            Err(cause) => Some(PollError::Unreachable(cause)),
            Ok(StatusCode::NOT_FOUND) if is_coordinator => Some(PollError::Forgotten),
            Ok(status) if matches!(status.as_u16(), 404 | 502..=504) => {
                Some(PollError::Unreachable(CallError::Status(status)))
            }
            Ok(_) => None,
        };
        let answer = match (error, page) {
            (Some(error), _) => polls::recover(driver, poll, &error).await,
            (None, Some(page)) if poll.needs_recovery(page) => polls::recover_page(driver, poll, page).await,
            _ => None,
        };
        match answer {
            Some(answer) => Ok(Served::Segue(Box::new(answer))),
            None => reply.map(Served::Cluster),
        }
    }

    fn tell_driver(&self, relay: &Relay) {
        let (driver, poll) = (&self.gateway.driver, &self.poll);
        self.backend.mark_used();
        match (self.kind, &relay.page) {
            (FollowUp::Cancel, _) => polls::cancel_served(driver, poll),
            (FollowUp::Heartbeat, _) => polls::heartbeat_served(driver, poll),
            (_, Some(page)) => polls::page_served(driver, poll, page),
            (_, None) => {}
        }
        let url = &poll.link.state;
        if url.writes || url.transaction.is_some() {
            driver.queries.holds.follow_transaction(relay.headers(), url, self.backend.backend.id);
        }
    }
}
