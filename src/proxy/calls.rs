//! The driver's requests to clusters.

use std::sync::Arc;

use http::header::LOCATION;
use http::{Method, StatusCode};

use super::codec::PlainBody;
use super::headers;
use super::relay::{MAX_HELD, NOT_A_PAGE, leads_to, note_failure, target_on};
use crate::engine::page::{Head, Opening, Tail};
use crate::engine::request::{Class, classify};
use crate::engine::{BaseUrl, QueryId, QueryStatus, Report, Sources, Statement, translation};
use crate::fleet::{Fleet, Member};
use crate::identity::Caller;
use crate::link::SENT_TO;
use crate::query::{Access, Clusters, FirstPage, Posted};
use crate::upstream::{CallError, Reply};

const MAX_REDIRECTS: usize = 3;
/// A query's status holds its whole plan.
const MAX_STATUS: usize = 16 << 20;

pub struct Calls {
    pub fleet: Arc<Fleet>,
}

#[async_trait::async_trait]
impl Clusters for Calls {
    async fn post(
        &self,
        to: &Arc<Member>,
        statement: &Statement,
        caller: &Caller,
    ) -> Result<Posted, CallError> {
        let posted = tokio::select! {
            biased;
            posted = self.follow_redirects(to.clone(), statement, caller) => posted,
            () = to.backend.went_down.notified() => Err(CallError::TimedOut),
        };
        posted.inspect_err(|cause| note_failure(to, None, cause))
    }

    async fn cancel(&self, on: &Member, id: QueryId, access: Option<&Access>) -> Result<(), CallError> {
        // Whoever has a query's own URI may cancel it, whatever the cluster's access control says.
        if let Some(target) = access.and_then(|access| access.target.as_deref())
            && self.call(on, &Method::DELETE, target, access).await?.status.is_success()
        {
            return Ok(());
        }
        match self.call(on, &Method::DELETE, &format!("/v1/query/{id}"), access).await?.status {
            status if status.is_success() => Ok(()),
            status => Err(CallError::Status(status)),
        }
    }

    async fn status(
        &self,
        on: &Member,
        id: QueryId,
        access: Option<&Access>,
    ) -> Result<(QueryStatus, Report), CallError> {
        let reply = self.call(on, &Method::GET, &format!("/v1/query/{id}"), access).await?;
        let (status, body) = (reply.status, read_body(reply, MAX_STATUS).await?);
        match status {
            StatusCode::OK => {
                let status = crate::blocking::run(body.len(), move || QueryStatus::parse(&body)).await;
                status.flatten().ok_or(CallError::Invalid("its answer is not a query's status"))
            }
            StatusCode::GONE => Ok((QueryStatus::Unknown, Report::default())),
            status => Err(CallError::Status(status)),
        }
    }

    async fn sources(&self, on: &Member, id: QueryId, access: &Access) -> Result<Sources, CallError> {
        let reply = self.call(on, &Method::GET, &format!("/v1/query/{id}"), Some(access)).await?;
        let (status, body) = (reply.status, read_body(reply, MAX_STATUS).await?);
        let sources = crate::blocking::run(body.len(), move || Sources::parse(&body)).await;
        sources.flatten().filter(|_| status == StatusCode::OK).ok_or(CallError::Status(status))
    }
}

async fn read_body(reply: Reply<'_>, limit: usize) -> Result<Vec<u8>, CallError> {
    let (mut plain, mut body) = (PlainBody::new(reply)?, Vec::new());
    while let Some(piece) = plain.read().await? {
        body.extend_from_slice(piece);
        if body.len() > limit {
            return Err(CallError::Invalid("its answer is too large"));
        }
    }
    plain.reply.release().await;
    Ok(body)
}

impl Calls {
    /// Calls as the query's client, or else on Segue's own account.
    async fn call<'a>(
        &'a self,
        on: &'a Member,
        method: &Method,
        target: &str,
        access: Option<&Access>,
    ) -> Result<Reply<'a>, CallError> {
        let Some(access) = access else { return self.fleet.prober(on).send(method, target, None).await };
        let login = translation::for_engine(access.headers(), on.engine);
        let headers = |forwarding| headers::for_backend(login.clone(), &access.caller, on, forwarding);
        self.fleet.transport.send(on.for_client(), method, target, headers, b"").await
    }

    async fn follow_redirects(
        &self,
        mut member: Arc<Member>,
        statement: &Statement,
        caller: &Caller,
    ) -> Result<Posted, CallError> {
        let Statement { method, headers, sql, .. } = statement;
        let mut target = statement.target.clone();
        for _ in 0..=MAX_REDIRECTS {
            let headers = |forwarding| {
                let mut headers = translation::for_engine(headers.clone(), member.engine);
                headers.append(&SENT_TO, member.backend.id.header_value());
                headers::for_backend(headers, caller, &member, forwarding)
            };
            let reply = self.fleet.transport.send(member.for_client(), method, &target, headers, sql).await?;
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
                _ => return self.read(reply, &member, caller).await,
            };
            (member, target) = redirect
                .ok_or(CallError::Invalid("it redirects to an address that is not an active backend's"))?;
        }
        Err(CallError::Invalid("it redirects without end"))
    }

    fn redirect(&self, method: &Method, location: &str, from: &Arc<Member>) -> Option<(Arc<Member>, String)> {
        let authority = BaseUrl::split(location)?.0;
        let to = self
            .fleet
            .snapshot()
            .at_authority(authority, from)
            .filter(|to| to.takes_queries() && !to.is_hidden())?
            .clone();
        let target = target_on(&to, location).to_owned();
        let path = target.split_once('?').map_or(&*target, |(path, _)| path);
        (classify(method, path, None) == Class::Submit).then_some((to, target))
    }

    async fn read(&self, reply: Reply<'_>, from: &Arc<Member>, caller: &Caller) -> Result<Posted, CallError> {
        let (status, headers) = (reply.status, reply.headers().clone());
        let body = read_body(reply, MAX_HELD).await?;
        let page = (status == StatusCode::OK).then(|| self.first_page(&body, from, caller)).transpose()?;
        Ok(Posted { from: from.clone(), status, headers, body, page })
    }

    fn first_page(&self, body: &[u8], from: &Arc<Member>, caller: &Caller) -> Result<FirstPage, CallError> {
        let (head, tail) = (Head::parse(body).map_err(|_| NOT_A_PAGE)?, Tail::of(body));
        if !tail.is_whole() {
            return Err(CallError::Dropped);
        }
        let next = head.next_uri().map(|uri| {
            let holder = leads_to(&self.fleet, uri, from, caller);
            (holder.clone(), target_on(&holder, uri).to_owned())
        });
        let has_rows = Opening::default().finds_rows(body);
        let report = next.is_none().then(|| Box::new(tail.into_report()));
        Ok(FirstPage { id: head.id, next, has_rows, report })
    }
}
