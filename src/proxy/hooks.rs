//! Pingora's hooks. They classify a request, and hand it to the file that serves its kind.

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use http::StatusCode;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::modules::http::HttpModules;
use pingora::protocols::http::ServerSession;
use pingora::proxy::{FailToProxy, ProxyHttp, Session};
use pingora::upstreams::peer::HttpPeer;
use pingora::{Error, ErrorSource, ErrorType, OrErr, Result};

use super::passthrough::{self, Passthrough};
use super::relay::note_failure;
use super::whole_page::WholePage;
use super::{answer, follow_up, login, streaming, submit};
use crate::config::Config;
use crate::engine::QueryError;
use crate::engine::request::{Class, classify};
use crate::fleet::Fleet;
use crate::identity::Caller;
use crate::identity::certificate::TokenIssuer;
use crate::inbound::reply::{refuse, respond_text};
use crate::inbound::{
    self, ACTIVITY, AdminRoutes, BodyError, Budget, Counted, MAX_ADMIN_BODY, MAX_HEAD, Refusal,
};
use crate::link::{BackendId, SENT_TO};
use crate::query::Driver;
use crate::results::ReadAhead;
use crate::upstream::{CallError, Role};

/// For a login form, or the reason for a kill. It is the most that Pingora keeps for sending on.
const MAX_PASSED_BODY: usize = 64 * 1024;

pub struct Gateway {
    pub(super) config: Arc<ArcSwap<Config>>,
    pub(super) fleet: Arc<Fleet>,
    pub(super) driver: Arc<Driver>,
    pub(super) header_memory: Arc<Budget>,
    pub(super) body_memory: Arc<Budget>,
    pub(super) read_ahead: ReadAhead<Arc<WholePage>>,
    tokens: TokenIssuer,
    admin: Box<dyn AdminRoutes>,
}

pub struct Context {
    /// Kept from one request on a connection to the next.
    caller: Option<Arc<Caller>>,
    passthrough: Option<Box<Passthrough>>,
    /// Only for the access log.
    began: Option<Instant>,
    _in_flight: Counted,
}

#[async_trait]
impl ProxyHttp for Gateway {
    type CTX = Context;

    fn new_ctx(&self) -> Context {
        Context { caller: None, passthrough: None, began: None, _in_flight: ACTIVITY.begin_request() }
    }

    /// Leaves out Pingora's compression module, which would cost every request an allocation.
    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn request_filter(&self, session: &mut Session, context: &mut Context) -> Result<bool> {
        let session = session.as_downstream_mut();
        inbound::set_deadlines(session, &self.config.load().timeouts);
        let share = match self.admit(session) {
            Ok(share) => share,
            Err(refusal) => {
                refusal.report(inbound::peer_of_session(session));
                return refuse(session, refusal).await.map(|()| true);
            }
        };
        match share {
            None => self.serve_request(session, context).await,
            Some(share) => {
                let served = Box::pin(share.serve(self.serve_request(session, context))).await;
                served.or_err(ErrorType::ReadTimedout, "its memory is needed").map_err(Error::into_down)?
            }
        }
    }

    fn persist_connection_context(
        &self,
        _: &Session,
        context: &Context,
    ) -> Option<Box<dyn Any + Send + Sync>> {
        Some(Box::new(context.caller.clone()?))
    }

    fn on_connection_reuse(&self, _: &mut Session, context: &mut Context, kept: Box<dyn Any + Send + Sync>) {
        context.caller = kept.downcast().ok().map(|caller| *caller);
    }

    async fn upstream_peer(&self, _: &mut Session, context: &mut Context) -> Result<Box<HttpPeer>> {
        let endpoint = &context.passthrough()?.member.backend.endpoint;
        let address = endpoint.address().await.or_err(ErrorType::ConnectNoRoute, "resolving");
        Ok(Box::new(self.fleet.transport.peer(endpoint, address.map_err(Error::into_up)?, Role::Client)))
    }

    async fn upstream_request_filter(
        &self,
        _: &mut Session,
        request: &mut RequestHeader,
        context: &mut Context,
    ) -> Result<()> {
        context.passthrough()?.adapt_request(request)
    }

    async fn response_filter(
        &self,
        session: &mut Session,
        response: &mut ResponseHeader,
        context: &mut Context,
    ) -> Result<()> {
        let passthrough = context.passthrough()?;
        if response.status.is_success() {
            passthrough.note_success(&self.driver, session.req_header());
        }
        passthrough.adapt_response(session.req_header(), response)
    }

    async fn fail_to_proxy(
        &self,
        session: &mut Session,
        error: &Error,
        context: &mut Context,
    ) -> FailToProxy {
        let (status, message) = match (error.esource(), &context.passthrough) {
            (ErrorSource::Upstream, Some(passthrough)) => {
                let cause = CallError::from(Error::new(error.etype().clone()));
                note_failure(&passthrough.member, passthrough.query(), &cause);
                if let Some(id) = passthrough.own_read.filter(|_| session.response_written().is_none()) {
                    session.set_keepalive(None);
                    let session = session.as_downstream_mut();
                    let _ =
                        Box::pin(super::answer::serve_cancel(self, session, &passthrough.caller, id)).await;
                    let error_code = session.response_written().map_or(0, |written| written.status.as_u16());
                    return FailToProxy { error_code, can_reuse_downstream: false };
                }
                (
                    StatusCode::BAD_GATEWAY,
                    format!("backend {} did not answer: {cause}", passthrough.member.name()),
                )
            }
            (ErrorSource::Internal, _) => {
                tracing::error!("a request failed inside Segue: {}", error.etype().as_str());
                (StatusCode::INTERNAL_SERVER_ERROR, error.etype().as_str().to_owned())
            }
            _ if error.etype() == &ErrorType::ReadTimedout => {
                (StatusCode::REQUEST_TIMEOUT, Refusal::TooSlow.to_string())
            }
            _ => (StatusCode::BAD_REQUEST, "the request is malformed or incomplete".to_owned()),
        };
        if session.response_written().is_none_or(|written| written.status.is_informational()) {
            session.set_keepalive(None);
            let _ = respond_text(session.as_downstream_mut(), status, message).await;
        }
        FailToProxy { error_code: status.as_u16(), can_reuse_downstream: false }
    }

    async fn logging(&self, session: &mut Session, _: Option<&Error>, context: &mut Context) {
        if let (Some(began), Some(caller)) = (context.began, &context.caller) {
            super::access_log::write(session.as_downstream(), caller, began);
        }
    }

    /// Pingora's own lines would hold the URI, whose slug is a secret, and report every client that leaves.
    fn suppress_error_log(&self, _: &Session, _: &Context, _: &Error) -> bool {
        true
    }

    fn request_summary(&self, session: &Session, _: &Context) -> String {
        session.req_header().method.to_string()
    }
}

impl Context {
    fn passthrough(&self) -> Result<&Passthrough> {
        self.passthrough.as_deref().ok_or_else(|| Error::new_in(ErrorType::InternalError))
    }
}

impl Gateway {
    pub fn new(config: Arc<ArcSwap<Config>>, driver: Arc<Driver>, admin: Box<dyn AdminRoutes>) -> Self {
        let limits = config.load().limits;
        let largest_body = limits.statement_size.max(MAX_ADMIN_BODY);
        Self {
            header_memory: Budget::new("limits.header_memory", limits.header_memory, MAX_HEAD),
            body_memory: Budget::new("limits.statement_memory", limits.statement_memory, largest_body),
            config,
            fleet: driver.fleet.clone(),
            driver,
            read_ahead: ReadAhead::default(),
            tokens: TokenIssuer::default(),
            admin,
        }
    }

    /// Returns the share of memory that the large headers of an HTTP/2 request take. Those of HTTP/1 have theirs
    /// before they are parsed.
    fn admit(&self, session: &ServerSession) -> Result<Option<inbound::Share>, Refusal> {
        let headers = &session.req_header().headers;
        inbound::check_head(headers)?;
        if !session.is_http2() {
            return Ok(None);
        }
        let target = session.req_header().uri.path_and_query().map_or(0, |target| target.as_str().len());
        let size =
            target + headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>();
        (size > inbound::FREE).then(|| self.header_memory.share(MAX_HEAD).take_at_once(size)).transpose()
    }

    /// True if this Segue, or another instance of it, sent the request to one of its backends.
    fn has_come_round(&self, headers: &http::HeaderMap) -> bool {
        let mut backend_ids = headers
            .get_all(&SENT_TO)
            .into_iter()
            .filter_map(|backend_id| BackendId::parse(backend_id.to_str().ok()?));
        backend_ids.any(|backend_id| self.fleet.snapshot().by_id(backend_id).is_some())
    }

    /// Only the query protocol has this login. The clusters' web UI, Druid and the admin routes have their own.
    fn take_certificate(
        &self,
        session: &mut ServerSession,
        caller: &Caller,
    ) -> Result<(), (StatusCode, String)> {
        let request = session.req_header();
        if !request.uri.path().starts_with("/v1/") || request.uri.path().starts_with("/v1/info") {
            return Ok(());
        }
        let presented = session.digest().and_then(|digest| digest.ssl_digest.as_ref()?.extension.get());
        for (name, value) in self.tokens.sign_in(presented, &request.headers, caller)? {
            let request = session.req_header_mut();
            match value {
                Some(value) => request
                    .insert_header(name, value)
                    .map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?,
                None => drop(request.remove_header(name)),
            }
        }
        Ok(())
    }

    /// True if the request has been answered, and false if Pingora is to pass it on.
    async fn serve_request(&self, session: &mut ServerSession, context: &mut Context) -> Result<bool> {
        let Some(caller) = self.receive(session, context) else {
            respond_text(session, StatusCode::BAD_REQUEST, "the Host header is missing or not valid").await?;
            return Ok(true);
        };
        if let Some(uri) = caller.without_prefix(&session.req_header().uri) {
            session.req_header_mut().set_uri(uri);
        }
        if caller.config.identity.is_some()
            && let Err((status, message)) = self.take_certificate(session, &caller)
        {
            return respond_text(session, status, message).await.map(|()| true);
        }
        let request = session.req_header();
        let class = classify(&request.method, request.uri.path(), request.uri.query());
        // Only probes and statements say where they were sent.
        if !matches!(class, Class::FollowUp(..)) && self.has_come_round(&request.headers) {
            let message = "this address is a backend of this Segue, so the request has come round in a loop";
            return respond_text(session, StatusCode::LOOP_DETECTED, message).await.map(|()| true);
        }
        match class {
            Class::FollowUp(id, kind) => follow_up::serve(self, session, &caller, id, kind).await?,
            // The rest are boxed so that a poll doesn't pay for the size of their futures.
            Class::Submit => Box::pin(submit::serve(self, session, &caller)).await?,
            Class::Refused(id, error) => {
                let error = QueryError::decode(error);
                Box::pin(answer::serve_refused(session, &caller, id, error)).await?;
            }
            Class::Waiting(id) => Box::pin(answer::serve_waiting(self, session, &caller, id)).await?,
            Class::About { id, ends_it } => {
                context.passthrough = Box::pin(passthrough::about(self, session, caller, id, ends_it)).await?
            }
            Class::Segment { .. } => {
                context.passthrough = Box::pin(passthrough::segment(self, session, caller)).await?
            }
            Class::Login => Box::pin(login::poll(self, session, &caller)).await?,
            Class::Cluster => {
                Box::pin(self.fleet.wait_until_ready()).await;
                match passthrough::any_backend(self, session.req_header()) {
                    Some(member) => context.passthrough = Some(Passthrough::to(member, caller)),
                    None => Box::pin(passthrough::without_backend(self, session)).await?,
                }
            }
            Class::NotProxied => {
                if !Box::pin(streaming::serve(self, session, &caller)).await? {
                    self.admin.serve(session, &self.body_memory).await?;
                }
            }
        }
        if let Some(passthrough) = &context.passthrough
            && !Box::pin(self.may_pass_on(session, passthrough)).await?
        {
            context.passthrough = None;
        }
        Ok(context.passthrough.is_none())
    }

    /// Reads the request's body, so that a slow client holds no connection to a cluster. False if the request has
    /// been refused.
    async fn may_pass_on(&self, session: &mut ServerSession, passthrough: &Passthrough) -> Result<bool> {
        if passthrough.member.ignores_passwords()
            && passthrough.caller.sends_login(&session.req_header().headers)
        {
            let message = format!(
                "backend {} {}",
                passthrough.member.name(),
                crate::routing::Ineligible::IgnoresPasswords
            );
            return respond_text(session, StatusCode::FORBIDDEN, message).await.map(|()| false);
        }
        if session.is_body_empty() {
            return Ok(true);
        }
        session.enable_retry_buffering();
        let deadline = passthrough.caller.config.timeouts.client;
        match inbound::read_body(session, MAX_PASSED_BODY, deadline, &self.body_memory).await {
            Ok(_) => Ok(true),
            Err(BodyError::Refused(refusal)) => refuse(session, refusal).await.map(|()| false),
            Err(BodyError::Broken(error)) => Err(error),
        }
    }

    fn receive(&self, session: &mut ServerSession, context: &mut Context) -> Option<Arc<Caller>> {
        let config = self.config.load();
        // HTTP/2 names the host in the URI.
        if let Some(host) =
            session.req_header().uri.authority().filter(|_| session.is_http2()).map(ToString::to_string)
        {
            session.req_header_mut().insert_header(http::header::HOST, host).ok()?;
        }
        context.began = config.log.access.then(Instant::now);
        let known =
            context.caller.take().filter(|caller| caller.also_sent(&session.req_header().headers, &config));
        context.caller = known.or_else(|| {
            Caller::of(&session.req_header().headers, inbound::peer_of_session(session), &config)
                .map(Arc::new)
        });
        context.caller.clone()
    }
}
