//! Polls, heartbeats and cancels: requests to the URIs that a query's pages gave out.

use std::pin::pin;
use std::sync::Arc;

use http::{HeaderMap, Method, StatusCode};
use pingora::Result;
use pingora::protocols::http::ServerSession;

use super::fetch::{Fetched, HUNG, fetch};
use super::{Gateway, answer, read_ahead};
use crate::engine::QueryId;
use crate::engine::request::FollowUp;
use crate::fleet::Member;
use crate::identity::Caller;
use crate::inbound::reply::{respond, respond_text, while_client_waits};
use crate::link::Link;
use crate::query::driver::polls::{self, Poll};
use crate::query::driver::{locate, rows};
use crate::query::{Answer, PollError};
use crate::upstream::CallError;

struct Request<'a, 'e> {
    gateway: &'a Gateway,
    kind: FollowUp,
    method: &'a Method,
    poll: Poll<'a>,
    /// The poll's, for as long as a reply from it is read.
    backend: &'e Arc<Member>,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost every poll an allocation")]
enum Served<'e> {
    Cluster(Fetched<'e>),
    Segue(Box<Answer>),
    /// Segue has cancelled it without its cluster.
    Cancelled,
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
        Ok(Served::Cluster(Fetched::Streaming(relay))) => {
            relay.send(gateway, session, caller, &link.state).await
        }
        Ok(Served::Cluster(Fetched::Whole(page))) => {
            page.send(&gateway.driver, session, caller, &link.state).await?;
            let headers = &session.req_header().headers;
            read_ahead::begin(gateway, &Poll { id, backend: &backend, link: &link, headers, caller }, page);
            Ok(())
        }
        Ok(Served::Cluster(Fetched::NotResumed(why))) => {
            let headers = &session.req_header().headers;
            let answer = rows::give_up(
                &gateway.driver,
                &Poll { id, backend: &backend, link: &link, headers, caller },
                &why,
            );
            Box::pin(answer::send(gateway, session, caller, answer)).await
        }
        Ok(Served::Segue(answer)) => Box::pin(answer::send(gateway, session, caller, *answer)).await,
        Ok(Served::Cancelled) => {
            Box::pin(respond(session, StatusCode::NO_CONTENT, HeaderMap::new(), b"")).await
        }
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
            && self.poll.needs_leave_to_start(&self.gateway.driver)
            && let Some(answer) = Box::pin(polls::before_start(&self.gateway.driver, &self.poll)).await
        {
            return Ok(Served::Segue(Box::new(answer)));
        }
        if self.kind == FollowUp::Cancel
            && self.gateway.driver.queries.cache.goes_on_without_client(&self.poll.link.state)
        {
            return Ok(Served::Cancelled);
        }
        let is_ordinary = |fetched: &Fetched| {
            fetched.status().is_success()
                && !fetched.page().is_some_and(|page| self.poll.needs_recovery(page))
        };
        let served = match self.ask().await {
            Ok(fetched) if is_ordinary(&fetched) => Served::Cluster(fetched),
            reply => Box::pin(self.recover(reply)).await?,
        };
        if let Served::Cluster(fetched) = &served
            && fetched.status().is_success()
        {
            self.tell_driver(fetched);
        }
        Ok(served)
    }

    async fn ask(&self) -> Result<Fetched<'e>, CallError> {
        if self.kind == FollowUp::Poll
            && let Some(page) = read_ahead::take(self.gateway, &self.poll).await
        {
            return Ok(Fetched::Whole(page));
        }
        fetch(&self.gateway.driver, &self.poll, self.backend, self.kind, self.method).await
    }

    /// For a reply that is not an ordinary page. This says what went wrong, and the driver what to do about it.
    async fn recover(&self, mut reply: Result<Fetched<'e>, CallError>) -> Result<Served<'e>, CallError> {
        let (driver, poll) = (&self.gateway.driver, &self.poll);
        let is_unanswered =
            reply.as_ref().map_or(true, |fetched| matches!(fetched.status().as_u16(), 502..=504));
        if self.kind == FollowUp::Cancel && is_unanswered && polls::cancel_failed(driver, poll).await {
            self.gateway.read_ahead.discard(poll.id);
            return Ok(Served::Cancelled);
        }
        if self.kind != FollowUp::Poll || poll.link.state.token.is_none() {
            return reply.map(Served::Cluster);
        }
        // An ingress with nothing behind it says 404 too.
        let mut is_coordinator = false;
        if reply.as_ref().is_ok_and(|fetched| fetched.status() == StatusCode::NOT_FOUND) {
            is_coordinator = self.gateway.fleet.prober(self.backend).info(HUNG).await.is_ok();
            reply = self.ask().await;
        }
        let (status, page) = match &mut reply {
            Ok(fetched) => (Ok(fetched.status()), fetched.page()),
            Err(cause) => (Err(cause.clone()), None),
        };
        let error = match status {
            Err(cause) => Some(PollError::Unreachable(cause)),
            Ok(StatusCode::NOT_FOUND) if is_coordinator => Some(PollError::Forgotten),
            Ok(StatusCode::GONE) if poll.link.state.may_be_overtaken() => Some(PollError::Overtaken),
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

    fn tell_driver(&self, fetched: &Fetched) {
        let (driver, poll) = (&self.gateway.driver, &self.poll);
        self.backend.mark_used();
        match (self.kind, fetched.page()) {
            (FollowUp::Cancel, _) => {
                self.gateway.read_ahead.discard(poll.id);
                polls::cancel_served(driver, poll);
            }
            (FollowUp::Heartbeat, _) => polls::heartbeat_served(driver, poll),
            (_, Some(page)) => polls::page_served(driver, poll, page),
            (_, None) => {}
        }
        let url = &poll.link.state;
        if let (true, Some(headers)) = (url.writes || url.transaction.is_some(), fetched.headers()) {
            driver.queries.holds.follow_transaction(headers, url, self.backend.backend.id);
        }
    }
}
