//! The two ways into the router.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use axum::Router;
use axum::body::Body;
use axum::http::{Request, Response, StatusCode};
use axum::response::IntoResponse;
use pingora::apps::ServerApp;
use pingora::protocols::Stream;
use pingora::protocols::http::ServerSession;
use pingora::server::ShutdownWatch;
use tokio::runtime::Handle;
use tower::ServiceExt;

use super::ApiError;
use super::access::Arrival;
use crate::config::{Config, Timeouts};
use crate::inbound::reply::{respond, respond_text};
use crate::inbound::{self, AdminRoutes, BodyError, Budget, MAX_ADMIN_BODY, MAX_HEAD};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// For the headers and bodies that are arriving at the admin listener. It is not the query port's budget, so
/// that an operator gets through while that port is flooded.
const MEMORY: usize = 32 << 20;

/// Serves the router from a Pingora listening service, whose socket an upgrade can hand over.
#[derive(Clone)]
pub struct AdminListener {
    router: Router,
    runtime: Handle,
    config: Arc<ArcSwap<Config>>,
    memory: Arc<Budget>,
}

impl AdminListener {
    /// Requests run on `runtime`, away from the threads that serve queries.
    pub fn new(router: Router, runtime: Handle, config: Arc<ArcSwap<Config>>) -> Self {
        let memory = Budget::new("32 MiB for the admin listener", MEMORY, MAX_HEAD.max(MAX_ADMIN_BODY));
        Self { router, runtime, config, memory }
    }

    async fn answer(
        &self,
        session: &mut ServerSession,
        memory: &Arc<Budget>,
        on_query_port: bool,
    ) -> pingora::Result<()> {
        let deadline = self.config.load().timeouts.client;
        let response = match inbound::read_body(session, MAX_ADMIN_BODY, deadline, memory).await {
            Ok(body) => {
                let mut request = Request::from_parts(
                    session.req_header().as_owned_parts(),
                    Body::from(body.bytes.clone()),
                );
                request
                    .extensions_mut()
                    .insert(Arrival { peer: inbound::peer_of_session(session), on_query_port });
                self.dispatch(request).await
            }
            Err(BodyError::Refused(refusal)) => {
                session.set_keepalive(None);
                ApiError::new(refusal.status(), refusal.to_string()).into_response()
            }
            Err(BodyError::Broken(error)) => return Err(error),
        };
        let (parts, body) = response.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        respond(session, parts.status, parts.headers, &body).await
    }

    /// An edit that has begun goes on to its end even if its caller leaves.
    async fn dispatch(&self, request: Request<Body>) -> Response<Body> {
        let router = self.router.clone();
        let answer = self.runtime.spawn(async move {
            let _in_flight = inbound::ACTIVITY.begin_request();
            tokio::time::timeout(REQUEST_TIMEOUT, router.oneshot(request)).await
        });
        match answer.await {
            Ok(Ok(Ok(response))) => response,
            _ => ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the request did not finish within 30 s")
                .into_response(),
        }
    }
}

#[async_trait]
impl ServerApp for AdminListener {
    async fn process_new(self: &Arc<Self>, mut stream: Stream, shutdown: &ShutdownWatch) -> Option<Stream> {
        let (mut is_first, mut timer) = (true, inbound::IdleTimer::default());
        loop {
            let timeouts @ Timeouts { client, idle, .. } = self.config.load().timeouts;
            let head = inbound::read_head(
                &mut stream,
                if is_first { client } else { idle },
                &mut timer,
                client,
                &self.memory,
            )
            .await?;
            let mut session = ServerSession::new_http1(stream);
            let share = head.give_to(&mut session);
            inbound::set_deadlines(&mut session, &timeouts);
            if !matches!(session.read_request().await, Ok(true)) {
                let _ = session.respond_error(StatusCode::BAD_REQUEST.as_u16()).await;
                return None;
            }
            if *shutdown.borrow() {
                session.set_keepalive(None);
            }
            let answering = self.answer(&mut session, &self.memory, false);
            let answered = match &share {
                Some(share) => share.serve(answering).await.ok()?,
                None => answering.await,
            };
            if answered.is_err() {
                if session.response_written().is_none() {
                    session.set_keepalive(None);
                    let message = "the request is malformed or incomplete";
                    let _ = respond_text(&mut session, StatusCode::BAD_REQUEST, message).await;
                }
                return None;
            }
            stream = session.finish().await.ok()??.into_parts().0;
            is_first = false;
        }
    }
}

#[async_trait]
impl AdminRoutes for AdminListener {
    async fn serve(&self, session: &mut ServerSession, body_memory: &Arc<Budget>) -> pingora::Result<()> {
        self.answer(session, body_memory, true).await
    }
}
