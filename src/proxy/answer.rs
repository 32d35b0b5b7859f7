//! Requests that the dispatcher answers, and its answers as HTTP.

use http::{HeaderMap, Method, StatusCode};
use pingora::Result;
use pingora::protocols::http::ServerSession;
use serde_json::json;

use super::caller::Caller;
use super::calls::Calls;
use super::follow_up::respond_not_located;
use super::relay::pointed_at_segue;
use super::{Gateway, headers};
use crate::engine::page::{Head, failed_page, finished_page, queued_page};
use crate::engine::{QueryError, QueryId};
use crate::inbound::reply::{respond, respond_json, respond_text, while_client_waits};
use crate::link::{Link, UrlState};
use crate::query::{Answer, Entry, NotCancelled, NotLocated, Posted};

impl Gateway {
    pub(super) async fn answer(
        &self,
        session: &mut ServerSession,
        caller: &Caller,
        answer: Answer,
    ) -> Result<()> {
        let page = match answer {
            Answer::Cluster(posted, url) => return pass_on(session, caller, *posted, &url).await,
            Answer::NotFound(id) => return respond_not_located(session, NotLocated::Unknown(id)).await,
            Answer::Queued { id, next, note } => queued_page(id, &caller.origin, &next, note.as_deref()),
            Answer::Failed(id, error) => failed_page(id, &caller.origin, &error),
            Answer::Finished(id) => finished_page(id, &caller.origin),
        };
        respond_json(session, &page).await
    }

    /// A request to the URL of a query in the line.
    pub(super) async fn serve_waiting(
        &self,
        session: &mut ServerSession,
        caller: &Caller,
        id: QueryId,
    ) -> Result<()> {
        session.drain_request_body().await?;
        let request = session.req_header();
        let url = Link::of(&request.uri).url;
        match request.method {
            Method::DELETE => {
                let cancelled = self.dispatcher.cancel_by_token(id, url.token).await;
                answer_cancel(session, caller, id, cancelled).await
            }
            Method::HEAD => respond(session, StatusCode::OK, HeaderMap::new(), b"").await,
            _ => {
                let (poll, calls) = (caller.for_cluster(&request.headers), Calls { gateway: self, caller });
                let answer =
                    while_client_waits(session, self.dispatcher.resume(id, url, &poll, &calls)).await?;
                self.answer(session, caller, answer).await
            }
        }
    }

    /// A status request or a cancel, by a bare id, for a query that no cluster has started.
    pub(super) async fn answer_about(
        &self,
        session: &mut ServerSession,
        caller: &Caller,
        (id, entry): (QueryId, Entry),
        ends_it: bool,
    ) -> Result<()> {
        if ends_it {
            let headers = caller.for_cluster(&session.req_header().headers);
            let cancelled =
                self.dispatcher.cancel_by_id(id, &headers, &Calls { gateway: self, caller }).await;
            return answer_cancel(session, caller, id, cancelled).await;
        }
        let (id, state) = (
            entry.origin.as_ref().map_or(id, |origin| origin.first),
            if entry.is_open() { "QUEUED" } else { "FAILED" },
        );
        if session.req_header().uri.path().ends_with(".html") {
            return respond_text(
                session,
                StatusCode::OK,
                format!("query {id} is {state}, and on no cluster"),
            )
            .await;
        }
        respond_json(session, &json!({"queryId": id, "state": state, "scheduled": false}).to_string()).await
    }
}

async fn pass_on(session: &mut ServerSession, caller: &Caller, posted: Posted, url: &UrlState) -> Result<()> {
    let Posted { from, status, headers, body, page } = posted;
    let rewritten = page.zip(Head::parse(&body).ok()).map(|(page, head)| {
        pointed_at_segue(&head, &body, page.next.as_ref().map_or(&from, |(holder, _)| holder), caller, url)
    });
    respond(
        session,
        status,
        headers::for_client(&headers, caller, &from, url.translated_from),
        rewritten.as_ref().unwrap_or(&body),
    )
    .await
}

async fn answer_cancel(
    session: &mut ServerSession,
    caller: &Caller,
    id: QueryId,
    cancelled: Result<(), NotCancelled>,
) -> Result<()> {
    match cancelled {
        Ok(()) => respond(session, StatusCode::NO_CONTENT, HeaderMap::new(), b"").await,
        Err(NotCancelled::NotFound) => respond_not_located(session, NotLocated::Unknown(id)).await,
        Err(NotCancelled::Login(posted)) => pass_on(session, caller, *posted, &UrlState::default()).await,
        Err(NotCancelled::Forbidden(why)) => respond_text(session, StatusCode::FORBIDDEN, why).await,
    }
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
            respond(session, StatusCode::NO_CONTENT, HeaderMap::new(), b"").await
        }
        Some(error) => respond_json(session, &failed_page(id, &caller.origin, &error)).await,
    }
}
