//! Requests that the driver answers by itself, and its answers as HTTP.

use std::sync::Arc;

use http::{HeaderMap, Method, StatusCode};
use pingora::Result;
use pingora::protocols::http::ServerSession;
use serde_json::json;

use super::relay::pointed_at_segue;
use super::{Gateway, headers};
use crate::clock;
use crate::engine::page::{Head, add_wait, failed_page, finished_page, queued_page};
use crate::engine::{QueryError, QueryId};
use crate::identity::Caller;
use crate::inbound::reply::{respond, respond_json, respond_text, while_client_waits};
use crate::link::{Link, UrlState};
use crate::query::driver::cancel::{self, NotCancelled};
use crate::query::driver::locate::NotLocated;
use crate::query::driver::waiting;
use crate::query::{Answer, Posted, Step};
use crate::upstream::CallError;

pub async fn send(
    gateway: &Gateway,
    session: &mut ServerSession,
    caller: &Caller,
    answer: Answer,
) -> Result<()> {
    let age = |id| {
        let arrived =
            gateway.driver.queries.table.read(id, |query| Some(query.current()?.details.as_ref()?.arrived));
        arrived.flatten().map_or(0, |arrived| clock::now() - arrived)
    };
    let page = match answer {
        Answer::Cluster(posted, url) => return pass_on(session, caller, *posted, &url).await,
        Answer::Cached(page) => {
            let age = age(page.id);
            return Box::pin(super::cached::send(session, caller, page, age)).await;
        }
        Answer::Adopt(_, answer) => return Box::pin(send(gateway, session, caller, *answer)).await,
        Answer::NotFound(id) => return not_located(session, NotLocated::Unknown(id)).await,
        Answer::Queued { id, next, note } => queued_page(id, &caller.origin, age(id), &next, note.as_deref()),
        Answer::Failed(id, error) => failed_page(id, &caller.origin, age(id), &error),
        Answer::Finished(id) => finished_page(id, &caller.origin),
    };
    respond_json(session, &page).await
}

pub async fn not_located(session: &mut ServerSession, miss: NotLocated) -> Result<()> {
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

/// A request to the URL of a query that waits in Segue.
pub async fn serve_waiting(
    gateway: &Gateway,
    session: &mut ServerSession,
    caller: &Arc<Caller>,
    id: QueryId,
) -> Result<()> {
    session.drain_request_body().await?;
    let request = session.req_header();
    let url = Link::of(&request.uri).state;
    match request.method {
        Method::DELETE => {
            let cancelled = cancel::by_token(&gateway.driver, id, url.token).await;
            answer_cancel(session, caller, id, cancelled).await
        }
        Method::HEAD => respond(session, StatusCode::OK, HeaderMap::new(), b"").await,
        _ => {
            let headers = caller.for_cluster(&request.headers);
            let poll = async {
                match waiting::poll(&gateway.driver, id, url, &headers, caller).await {
                    Answer::Adopt(adoption, answer) => {
                        Box::pin(super::cached::adopt(&gateway.driver, caller, headers, adoption)).await;
                        *answer
                    }
                    answer => answer,
                }
            };
            let answer = while_client_waits(session, poll).await?;
            send(gateway, session, caller, answer).await
        }
    }
}

/// A cancel, by a bare id, of a query that no cluster has started.
pub async fn serve_cancel(
    gateway: &Gateway,
    session: &mut ServerSession,
    caller: &Caller,
    id: QueryId,
) -> Result<()> {
    let headers = caller.for_cluster(&session.req_header().headers);
    let cancelled = cancel::by_id(&gateway.driver, id, &headers, caller).await;
    answer_cancel(session, caller, id, cancelled).await
}

/// The status of a query that no cluster has started.
pub async fn serve_status(session: &mut ServerSession, step: &Step) -> Result<()> {
    let id = step.details.as_ref().map_or(step.id, |details| details.first);
    let state = match step.outcome() {
        Some(crate::query::Outcome::Finished) => "FINISHED",
        _ if step.is_open() => "QUEUED",
        _ => "FAILED",
    };
    let path = session.req_header().uri.path();
    if path.ends_with(".html") || path == "/ui/" {
        return respond_text(session, StatusCode::OK, format!("query {id} is {state}, and on no cluster"))
            .await;
    }
    respond_json(session, &json!({"queryId": id, "state": state, "scheduled": false}).to_string()).await
}

async fn pass_on(session: &mut ServerSession, caller: &Caller, posted: Posted, url: &UrlState) -> Result<()> {
    let head = posted.page.as_ref().and_then(|_| Head::parse(&posted.body).ok());
    let mut rewritten = head.map(|head| pointed_at_segue(&head, &posted.body, posted.holder(), caller, url));
    if let (Some(page), Some(waited)) = (&mut rewritten, url.waited) {
        add_wait(page, waited);
    }
    let headers = headers::for_client(&posted.headers, caller, &posted.from, url.translated_from);
    respond(session, posted.status, headers, rewritten.as_ref().unwrap_or(&posted.body)).await
}

async fn answer_cancel(
    session: &mut ServerSession,
    caller: &Caller,
    id: QueryId,
    cancelled: Result<(), NotCancelled>,
) -> Result<()> {
    match cancelled {
        Ok(()) => respond(session, StatusCode::NO_CONTENT, HeaderMap::new(), b"").await,
        Err(NotCancelled::NotFound) => not_located(session, NotLocated::Unknown(id)).await,
        Err(NotCancelled::Login(posted)) => pass_on(session, caller, *posted, &UrlState::default()).await,
        Err(NotCancelled::Forbidden(why)) => respond_text(session, StatusCode::FORBIDDEN, why).await,
    }
}

/// The first poll of a statement that Segue refused.
pub async fn serve_refused(
    session: &mut ServerSession,
    caller: &Caller,
    id: QueryId,
    error: Option<QueryError>,
) -> Result<()> {
    match error {
        None => not_located(session, NotLocated::Unknown(id)).await,
        Some(_) if session.req_header().method == Method::DELETE => {
            respond(session, StatusCode::NO_CONTENT, HeaderMap::new(), b"").await
        }
        Some(error) => respond_json(session, &failed_page(id, &caller.origin, 0, &error)).await,
    }
}
