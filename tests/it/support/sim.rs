//! A simulated coordinator that can be told to misbehave. This file is its server. `sim_cluster` has its probe
//! endpoints and web UI, and `sim_pages` its statement protocol.
//!
//! It plays Presto 0.284, Trino 434 or Trino 483. `SIMULATED_TRINO=483` makes that release the one for all tests.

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
use super::{Engine, free_address};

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
    pub is_inactive: bool,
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
    /// It gives rows as segments, to a client that can read them.
    pub spools: bool,
    /// Its `query.info-url-template`, up to the query's id.
    pub info_url: Option<&'static str>,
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
    pub(super) segments: HashMap<String, String>,
    pub(super) transactions: HashSet<String>,
}

pub struct Coordinator {
    pub name: String,
    pub engine: Engine,
    pub is_483: bool,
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
        let is_483 = engine == Engine::Trino && std::env::var("SIMULATED_TRINO").as_deref() == Ok("483");
        Self::new(name, engine, is_483, tls)
    }

    /// For a test of what that release does, whatever `SIMULATED_TRINO` says.
    pub fn trino(name: &str, release: u32) -> Self {
        Self::new(name, Engine::Trino, release == 483, None)
    }

    fn new(name: &str, engine: Engine, is_483: bool, tls: Option<TlsAcceptor>) -> Self {
        let address = free_address();
        let url = if tls.is_some() {
            format!("https://localhost:{}", address.port())
        } else {
            format!("http://{address}")
        };
        let state = Mutex::new(State { refuses_forwarded: is_483, ..State::default() });
        let coordinator = Coordinator { name: name.to_owned(), engine, is_483, url, address, state };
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
        let is_open = ["/v1/info", "/v1/statement/", "/v1/spooled/", "/oauth2"]
            .iter()
            .any(|start| path.starts_with(start));
        if !is_open && state.login.as_ref().is_some_and(|login| login != seen.header("authorization")) {
            let challenge = format!(r#"Bearer x_token_server="{}/oauth2/token/t1", realm="x""#, self.url);
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)], "Unauthorized")
                .into_response();
        }
        self.answer_about_cluster(&state, seen, path)
            .unwrap_or_else(|| self.answer_about_query(&mut state, seen, path))
    }
}

impl Seen {
    fn line(&self) -> String {
        format!("{} {}", self.method, self.target)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap_or("not ASCII"))
    }
}
