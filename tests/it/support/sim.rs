//! A simulated coordinator that can be told to misbehave. This file is its server and its probe
//! endpoints; `sim_pages` is its statement protocol.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, Request, Response, StatusCode};
use axum::response::IntoResponse;
use bytes::Bytes;
use futures::StreamExt;
use hyper_util::rt::TokioIo;
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::sim_pages::SimQuery;
use super::{Engine, free_address, json};

/// Every slug holds this, so that a leak can be searched for.
pub const SLUG_MARK: &str = "5ec2e7";

#[derive(Clone, Debug)]
pub enum Fault {
    /// Closes the connection without an answer.
    Drop,
    Status(u16),
    Delay(Duration),
    /// Sends this many bytes of the body, and then closes the connection.
    CutAfter(usize),
    /// Sends the body a few bytes at a time.
    Trickle,
    Redirect(String),
}

#[derive(Clone)]
pub struct Seen {
    pub method: String,
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub has_certificate: bool,
}

#[derive(Default)]
pub struct State {
    pub starting: bool,
    pub shutting_down: bool,
    pub no_workers: bool,
    /// Added to the counts that it reports.
    pub other_queries: u32,
    pub queued: u32,
    pub refuses_statistics: bool,
    /// As Trino 451 and later do by default.
    pub refuses_forwarded: bool,
    /// The `Authorization` that all but `/v1/info` and polls need.
    pub login: Option<String>,
    pub always_gzip: bool,
    /// The error with which it fails a query at its next poll.
    pub fails_with: Option<&'static str>,
    pub has_other_columns: bool,
    pub reverses_rows: bool,
    pub catalogs: Vec<&'static str>,
    /// The origin of its URIs, instead of the request's `Host`.
    pub advertises: Option<String>,
    /// Each applies to requests whose method and target start so, a number of times.
    faults: Vec<(String, Fault, usize)>,
    pub seen: Vec<Seen>,
    /// The statements that were started, which only a poll does.
    pub started: Vec<String>,
    pub(super) suffix: String,
    pub(super) queries: HashMap<String, SimQuery>,
    pub(super) transactions: HashSet<String>,
}

pub struct Coordinator {
    pub name: String,
    pub engine: Engine,
    pub url: String,
    pub address: SocketAddr,
    state: Mutex<State>,
}

pub struct Sim {
    coordinator: Arc<Coordinator>,
    tls: Option<TlsAcceptor>,
    server: Mutex<Option<JoinHandle<()>>>,
}

impl std::ops::Deref for Sim {
    type Target = Coordinator;

    fn deref(&self) -> &Coordinator {
        &self.coordinator
    }
}

impl Sim {
    pub fn start(name: &str, engine: Engine) -> Self {
        Self::start_with(name, engine, None)
    }

    /// With `tls` it is reached by the name `localhost`.
    pub fn start_with(name: &str, engine: Engine, tls: Option<TlsAcceptor>) -> Self {
        let address = free_address();
        let url = if tls.is_some() {
            format!("https://localhost:{}", address.port())
        } else {
            format!("http://{address}")
        };
        let coordinator =
            Coordinator { name: name.to_owned(), engine, url, address, state: Mutex::default() };
        let sim = Self { coordinator: Arc::new(coordinator), tls, server: Mutex::new(None) };
        sim.boot();
        sim
    }

    /// Starts a new process, which knows nothing of the last one's queries.
    pub fn boot(&self) {
        let mut state = self.state();
        state.suffix = (0..5).map(|_| fastrand::lowercase()).collect();
        state.queries.clear();
        state.transactions.clear();
        self.reconnect();
    }

    pub async fn boot_again(&self) {
        self.stop().await;
        self.boot();
    }

    /// Listens again after `stop`, as the same process: the end of a partition.
    pub fn reconnect(&self) {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(self.address).unwrap();
        let listener = socket.listen(1024).unwrap();
        let (coordinator, tls) = (self.coordinator.clone(), self.tls.clone());
        *self.server.lock() = Some(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let (coordinator, tls) = (coordinator.clone(), tls.clone());
                connections.spawn(async move {
                    match tls {
                        None => coordinator.serve(stream, false).await,
                        Some(tls) => {
                            let stream = tls.accept(stream).await?;
                            let has_certificate = stream.get_ref().1.peer_certificates().is_some();
                            coordinator.serve(stream, has_certificate).await
                        }
                    }
                });
            }
        }));
    }

    /// Closes its port and every connection.
    pub async fn stop(&self) {
        let server = self.server.lock().take().unwrap();
        server.abort();
        assert!(server.await.unwrap_err().is_cancelled());
        tokio::task::yield_now().await;
    }
}

impl Coordinator {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn fault(&self, request: &str, fault: Fault, times: usize) {
        self.state().faults.insert(0, (request.to_owned(), fault, times));
    }

    pub fn faults_left(&self) -> usize {
        self.state().faults.iter().map(|(.., times)| times).sum()
    }

    /// The requests whose method and target start so.
    pub fn requests(&self, start: &str) -> Vec<Seen> {
        self.state().seen.iter().filter(|seen| seen.line().starts_with(start)).cloned().collect()
    }

    async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        has_certificate: bool,
    ) -> io::Result<()> {
        let service = hyper::service::service_fn(|request| self.handle(request, has_certificate));
        let mut http = hyper::server::conn::http1::Builder::new();
        http.max_buf_size(2 << 20).max_headers(300);
        http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
    }

    async fn handle(
        &self,
        request: Request<hyper::body::Incoming>,
        has_certificate: bool,
    ) -> io::Result<Response<Body>> {
        let (parts, body) = request.into_parts();
        let body = axum::body::to_bytes(Body::new(body), usize::MAX).await.map_err(io::Error::other)?;
        let seen = Seen {
            method: parts.method.to_string(),
            target: parts.uri.to_string(),
            headers: parts.headers,
            body,
            has_certificate,
        };
        let fault = {
            let mut state = self.state();
            state.seen.push(seen.clone());
            let fault = state
                .faults
                .iter_mut()
                .find(|(start, _, times)| *times > 0 && seen.line().starts_with(start));
            fault.map(|(_, fault, times)| {
                *times -= 1;
                fault.clone()
            })
        };
        match &fault {
            Some(Fault::Drop) => return Err(io::ErrorKind::ConnectionReset.into()),
            Some(Fault::Status(status)) => return Ok(StatusCode::from_u16(*status).unwrap().into_response()),
            Some(Fault::Redirect(to)) => return Ok(axum::response::Redirect::temporary(to).into_response()),
            Some(Fault::Delay(delay)) => tokio::time::sleep(*delay).await,
            _ => {}
        }
        let (mut parts, mut body) = self.answer(&seen).into_parts();
        let wants_gzip = seen.header("accept-encoding").contains("gzip") || self.state().always_gzip;
        if wants_gzip && parts.status == 200 && seen.target.starts_with("/v1/statement") {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&axum::body::to_bytes(body, usize::MAX).await.unwrap())?;
            body = encoder.finish()?.into();
            parts.headers.insert("content-encoding", "gzip".parse().unwrap());
        }
        if let Some(fault @ (Fault::Trickle | Fault::CutAfter(_))) = fault {
            let whole = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            let pieces: Vec<io::Result<Bytes>> = match fault {
                Fault::CutAfter(size) => {
                    vec![Ok(whole.slice(..size)), Err(io::ErrorKind::ConnectionReset.into())]
                }
                _ => whole.chunks(23).map(|piece| Ok(Bytes::copy_from_slice(piece))).collect(),
            };
            body = Body::from_stream(futures::stream::iter(pieces).then(async |piece| {
                tokio::time::sleep(Duration::from_millis(if piece.is_ok() { 1 } else { 200 })).await;
                piece
            }));
        }
        Ok(Response::from_parts(parts, body))
    }

    fn answer(&self, seen: &Seen) -> Response<Body> {
        let mut state = self.state();
        let path = seen.target.split('?').next().unwrap();
        // It sits behind an ingress that knows only its own name.
        if !seen.header("host").ends_with(&format!(":{}", self.address.port())) {
            return (StatusCode::BAD_REQUEST, "unknown host").into_response();
        }
        if state.refuses_forwarded
            && seen.headers.keys().any(|name| name.as_str().starts_with("x-forwarded-"))
        {
            return StatusCode::NOT_ACCEPTABLE.into_response();
        }
        let is_open =
            path.starts_with("/v1/info") || path.starts_with("/v1/statement/") || path.starts_with("/oauth2");
        if !is_open && state.login.as_ref().is_some_and(|login| login != seen.header("authorization")) {
            let challenge = format!(r#"Bearer x_token_server="{}/oauth2/token/t1", realm="x""#, self.url);
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)], "Unauthorized")
                .into_response();
        }
        let running =
            state.other_queries as usize + state.queries.values().filter(|query| query.is_running()).count();
        let workers = if state.no_workers { 0 } else { 2 };
        let is_trino = self.engine == Engine::Trino;
        match path {
            "/v1/info" => {
                let version = if is_trino { "434" } else { "0.284" };
                let info = json!({"nodeVersion": {"version": version}, "environment": self.name, "coordinator": true, "starting": state.starting});
                axum::Json(info).into_response()
            }
            "/v1/info/state" => {
                axum::Json(if state.shutting_down { "SHUTTING_DOWN" } else { "ACTIVE" }).into_response()
            }
            "/v1/cluster" | "/metrics" if state.refuses_statistics => StatusCode::FORBIDDEN.into_response(),
            "/v1/cluster" | "/ui/api/stats" if is_trino == path.starts_with("/ui") => axum::Json(
                json!({"runningQueries": running, "queuedQueries": state.queued, "activeWorkers": workers}),
            )
            .into_response(),
            "/metrics" if is_trino => format!(
                "trino_execution_name_QueryManager_RunningQueries {running}.0\n\
                 trino_execution_name_QueryManager_QueuedQueries 0.0\n\
                 trino_metadata_name_DiscoveryNodeManager_ActiveNodeCount {}.0\n",
                workers + 1
            )
            .into_response(),
            "/ui/login" => {
                let headers = [
                    ("location", format!("{}/ui/", self.url)),
                    ("set-cookie", "Trino-UI-Token=t; Path=/ui".into()),
                ];
                (StatusCode::SEE_OTHER, headers).into_response()
            }
            _ if path.starts_with("/ui/") || path.starts_with("/oauth2/") => {
                self.name.clone().into_response()
            }
            _ => self.answer_about_query(&mut state, seen, path),
        }
    }
}

impl Seen {
    fn line(&self) -> String {
        format!("{} {}", self.method, self.target)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}
