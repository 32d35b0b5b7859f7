//! The two ways into the router.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use axum::body::Body;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Request, Response, StatusCode};
use axum::response::IntoResponse;
use bytes::Bytes;
use hyper_util::rt::{TokioIo, TokioTimer};
use pingora::apps::ServerApp;
use pingora::protocols::Stream;
use pingora::server::ShutdownWatch;
use tokio::runtime::Handle;
use tower::ServiceExt;

use super::ApiError;
use super::access::Arrival;
use crate::proxy::AdminRoutes;
use crate::telemetry::METRICS;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Runs a request on `runtime`, away from the threads that serve queries. An edit that has begun goes
/// on to its end there even if its caller leaves.
async fn dispatch(
    router: Router,
    runtime: &Handle,
    mut request: Request<Body>,
    arrival: Arrival,
) -> Response<Body> {
    request.extensions_mut().insert(arrival);
    let answer = runtime.spawn(async move {
        let _in_flight = METRICS.begin_request();
        tokio::time::timeout(REQUEST_TIMEOUT, router.oneshot(request)).await
    });
    match answer.await {
        Ok(Ok(Ok(response))) => response,
        _ => ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the request did not finish in time")
            .into_response(),
    }
}

/// Serves the router from a Pingora listening service, whose socket an upgrade can hand over.
pub struct AdminListener {
    pub router: Router,
    pub runtime: Handle,
}

#[async_trait]
impl ServerApp for AdminListener {
    async fn process_new(self: &Arc<Self>, stream: Stream, shutdown: &ShutdownWatch) -> Option<Stream> {
        let peer = stream
            .get_socket_digest()
            .and_then(|socket| Some(socket.peer_addr()?.as_inet()?.ip().to_canonical()));
        let arrival = Arrival { peer: peer.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), on_query_port: false };
        let service = hyper::service::service_fn(|request: Request<hyper::body::Incoming>| {
            let response = dispatch(self.router.clone(), &self.runtime, request.map(Body::new), arrival);
            async {
                let mut response = response.await;
                if *shutdown.borrow() {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, std::convert::Infallible>(response)
            }
        });
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIMEOUT * 4);
        let _ = builder.serve_connection(TokioIo::new(stream), service).await;
        None
    }
}

pub struct QueryPortRoutes(pub AdminListener);

#[async_trait]
impl AdminRoutes for QueryPortRoutes {
    async fn call(&self, request: Request<Bytes>, peer: IpAddr) -> Response<Bytes> {
        let arrival = Arrival { peer, on_query_port: true };
        let (parts, body) =
            dispatch(self.0.router.clone(), &self.0.runtime, request.map(Body::from), arrival)
                .await
                .into_parts();
        Response::from_parts(parts, axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default())
    }
}
