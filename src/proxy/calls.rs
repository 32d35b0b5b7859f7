//! The dispatcher's requests to clusters.

use std::sync::Arc;
use std::time::Duration;

use http::header::LOCATION;
use http::{HeaderMap, Method, StatusCode};

use super::caller::Caller;
use super::codec::PlainBody;
use super::relay::{MAX_HELD, NOT_A_PAGE, note_failure, target_on};
use super::{Gateway, headers};
use crate::engine::page::{Head, Opening, Tail};
use crate::engine::request::{Class, classify};
use crate::engine::{BaseUrl, QueryId, translation};
use crate::fleet::Member;
use crate::link::SENT_TO;
use crate::query::{Clusters, FirstPage, Posted, Ticket};
use crate::upstream::{CallError, Reply};

const MAX_REDIRECTS: usize = 3;
/// A coordinator that stays out of reach gives the query up by itself.
const SECONDS_BEFORE_CANCELS: [u64; 4] = [0, 2, 10, 30];

pub struct Calls<'a> {
    pub gateway: &'a Gateway,
    pub caller: &'a Caller,
}

impl Clusters for Calls<'_> {
    async fn post(&self, to: &Arc<Member>, ticket: &Ticket) -> Result<Posted, CallError> {
        let posted = tokio::select! {
            posted = self.follow_redirects(to.clone(), ticket) => posted,
            () = to.backend.went_down.notified() => Err(CallError::TimedOut),
        };
        posted.inspect_err(|cause| note_failure(to, cause))
    }

    fn forwarding(&self) -> HeaderMap {
        self.caller.forwarding()
    }

    fn cancel(&self, on: &Arc<Member>, id: QueryId, headers: &HeaderMap) {
        let (fleet, member, caller) = (self.gateway.fleet.clone(), on.clone(), self.caller.clone());
        let headers = translation::for_engine(headers.clone(), on.engine);
        tokio::spawn(async move {
            let (endpoint, target) = (member.for_client(), format!("/v1/query/{id}"));
            let headers = |forwarding| headers::for_backend(headers.clone(), &caller, &member, forwarding);
            for pause in SECONDS_BEFORE_CANCELS.map(Duration::from_secs) {
                tokio::time::sleep(pause).await;
                let sending = fleet.transport.send(endpoint, &Method::DELETE, &target, headers, b"");
                if let Ok(Ok(reply)) = tokio::time::timeout(Duration::from_secs(5), sending).await
                    && !reply.status.is_server_error()
                {
                    return;
                }
            }
        });
    }
}

impl Calls<'_> {
    async fn follow_redirects(&self, mut member: Arc<Member>, ticket: &Ticket) -> Result<Posted, CallError> {
        let Ticket { method, headers, sql, .. } = ticket;
        let mut target = ticket.target.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut headers = translation::for_engine(headers.clone(), member.engine);
            headers.append(&SENT_TO, member.backend.id.header_value());
            let headers =
                |forwarding| headers::for_backend(headers.clone(), self.caller, &member, forwarding);
            let transport = &self.gateway.fleet.transport;
            let reply = transport.send(member.for_client(), method, &target, headers, sql).await?;
            let redirect = match reply.status {
                StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
                    let location = reply.headers().get(LOCATION).and_then(|location| location.to_str().ok());
                    location.and_then(|location| self.redirect(method, location, &member))
                }
                // These speak of the backend, or of an ingress in front of it, rather than of the request.
                status @ (StatusCode::NOT_FOUND | StatusCode::TOO_MANY_REQUESTS) => {
                    return Err(CallError::Status(status));
                }
                status if status.is_server_error() || status.is_redirection() => {
                    return Err(CallError::Status(status));
                }
                _ => return self.read(reply, &member).await,
            };
            (member, target) = redirect
                .ok_or(CallError::Invalid("it redirects to an address that is not an active backend's"))?;
        }
        Err(CallError::Invalid("it redirects without end"))
    }

    fn redirect(&self, method: &Method, location: &str, from: &Arc<Member>) -> Option<(Arc<Member>, String)> {
        let authority = BaseUrl::split(location)?.0;
        let to = self.gateway.fleet.snapshot().at_authority(authority, from).filter(|to| to.active)?.clone();
        let target = target_on(&to, location).to_owned();
        let path = target.split_once('?').map_or(&*target, |(path, _)| path);
        (classify(method, path, None) == Class::Submit).then_some((to, target))
    }

    async fn read(&self, reply: Reply<'_>, from: &Arc<Member>) -> Result<Posted, CallError> {
        let (status, headers) = (reply.status, reply.headers().clone());
        let (mut plain, mut body) = (PlainBody::new(reply)?, Vec::new());
        while let Some(piece) = plain.read().await? {
            body.extend_from_slice(piece);
            if body.len() > MAX_HELD {
                return Err(CallError::Invalid("its answer is too large"));
            }
        }
        plain.reply.release().await;
        let page = (status == StatusCode::OK).then(|| self.first_page(&body, from)).transpose()?;
        Ok(Posted { from: from.clone(), status, headers, body, page })
    }

    fn first_page(&self, body: &[u8], from: &Arc<Member>) -> Result<FirstPage, CallError> {
        let (head, mut tail) = (Head::parse(body).map_err(|_| NOT_A_PAGE)?, Tail::default());
        tail.feed(body);
        if !tail.is_whole() {
            return Err(CallError::Dropped);
        }
        let next = head.next_uri().map(|uri| {
            let holder = self.gateway.leads_to(uri, from, self.caller);
            (holder.clone(), target_on(&holder, uri).to_owned())
        });
        let has_rows = Opening::default().finds_rows(body);
        Ok(FirstPage { id: head.id, next, has_rows, error_name: tail.error_name().map(Into::into) })
    }
}
