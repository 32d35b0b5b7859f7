//! One request to a backend, and its reply.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, HOST};
use http::{HeaderMap, Method, StatusCode};
use pingora::ErrorType;
use pingora::connectors::TransportConnector;
use pingora::http::RequestHeader;
use pingora::protocols::Stream;
use pingora::protocols::http::v1::client::HttpSession;
use pingora::upstreams::peer::HttpPeer;

use super::Endpoint;
use crate::config::Timeouts;

/// Why a backend gave no usable answer. The text is safe to log and to show a client, which
/// Pingora's own is not: that can quote headers.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("its name does not resolve")]
    Unresolved,
    #[error("connection refused")]
    Refused,
    #[error("no connection could be made")]
    Unreachable,
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("it did not answer in time")]
    TimedOut,
    #[error("it closed the connection")]
    Dropped,
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("it failed with {0}")]
    Failed(String),
    #[error("{0}")]
    Invalid(&'static str),
}

impl CallError {
    /// As from a backend that is restarting, overloaded or cut off, rather than set up wrongly.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Status(status) => matches!(status.as_u16(), 429 | 502..=504),
            Self::Tls(_) | Self::Invalid(_) => false,
            _ => true,
        }
    }
}

impl From<Box<pingora::Error>> for CallError {
    fn from(error: Box<pingora::Error>) -> Self {
        match error.etype() {
            ErrorType::ConnectRefused => Self::Refused,
            ErrorType::ConnectTimedout
            | ErrorType::TLSHandshakeTimedout
            | ErrorType::ReadTimedout
            | ErrorType::WriteTimedout => Self::TimedOut,
            ErrorType::TLSHandshakeFailure | ErrorType::InvalidCert | ErrorType::HandshakeError => {
                // Pingora keeps rustls's reason only as text, inside its own context.
                let context = error.to_string();
                let reason = context.split(", SNI:").next().and_then(|text| text.rsplit("cause: ").next());
                Self::Tls(reason.unwrap_or_default().trim().to_owned())
            }
            ErrorType::ConnectNoRoute | ErrorType::ConnectError | ErrorType::SocketError => Self::Unreachable,
            ErrorType::InvalidHTTPHeader => {
                Self::Invalid("its headers are not HTTP, or exceed 256 fields or 1 MiB")
            }
            _ => Self::Dropped,
        }
    }
}

/// Whether a request should carry `X-Forwarded-*`, which Trino 451 and later refuse by default.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Forwarding {
    Include,
    Omit,
}

/// On whose behalf a request is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Client,
    Segue,
}

/// One on which nothing has been sent.
pub struct Connection(Stream, SocketAddr);

pub struct Transport {
    connector: TransportConnector,
    connect_timeout: Duration,
    io_timeout: Duration,
}

impl Transport {
    pub fn new(timeouts: &Timeouts) -> Self {
        Self {
            connector: TransportConnector::new(None),
            connect_timeout: timeouts.connect,
            io_timeout: timeouts.backend,
        }
    }

    pub fn peer(&self, endpoint: &Endpoint, address: SocketAddr, role: Role) -> HttpPeer {
        let mut peer = HttpPeer::new(address, endpoint.url.tls, endpoint.url.host.clone());
        peer.options.total_connection_timeout = Some(self.connect_timeout);
        peer.options.read_timeout = Some(self.io_timeout);
        peer.options.write_timeout = Some(self.io_timeout);
        peer.options.idle_timeout = Some(Duration::from_secs(25));
        if endpoint.url.tls {
            let tls = endpoint.tls.load();
            peer.options.ca = tls.ca.clone();
            peer.group_key = tls.digest;
            peer.client_cert_key =
                tls.identity.clone().filter(|_| role == Role::Segue || tls.identity_on_queries);
        }
        peer
    }

    /// Returns once the reply's headers are in. The request may be sent twice, so it must be one that
    /// is safe to repeat, as every request of the statement protocol is.
    pub async fn send<'e>(
        &self,
        (endpoint, role): (&'e Endpoint, Role),
        method: &Method,
        target: &str,
        headers: impl Fn(Forwarding) -> HeaderMap,
        body: &[u8],
    ) -> Result<Reply<'e>, CallError> {
        let mut forwarding =
            if endpoint.takes_forwarding_headers() { Forwarding::Include } else { Forwarding::Omit };
        let tls_digest = endpoint.tls_digest();
        let mut idle = endpoint.take_idle(role, tls_digest);
        let mut refused_forwarding = false;
        loop {
            let reused = idle.is_some();
            let (stream, address) = match idle.take() {
                Some(connection) => connection,
                None => Box::pin(self.connect(endpoint, role)).await?,
            };
            let mut session = self.session(stream);
            let request = request(endpoint, method, target, headers(forwarding), body.len())?;
            match exchange(&mut session, request, body).await {
                Err(CallError::Dropped) if reused => {}
                Err(error) => return Err(error),
                Ok(StatusCode::NOT_ACCEPTABLE) if forwarding == Forwarding::Include => {
                    forwarding = Forwarding::Omit;
                    refused_forwarding = true;
                }
                Ok(status) => {
                    // A client can earn a 406 with its Accept header, which proves nothing.
                    if refused_forwarding && status != StatusCode::NOT_ACCEPTABLE {
                        endpoint.refuses_forwarding.store(true, Ordering::Relaxed);
                    }
                    return Ok(Reply { status, session, endpoint, address, made_with: (role, tls_digest) });
                }
            }
        }
    }

    pub async fn connect_for_client(&self, endpoint: &Endpoint) -> Result<Connection, CallError> {
        self.connect(endpoint, Role::Client).await.map(|(stream, address)| Connection(stream, address))
    }

    /// For a request that must not be repeated. An idle connection could be closing just as it is used.
    pub async fn send_once<'e>(
        &self,
        Connection(stream, address): Connection,
        endpoint: &'e Endpoint,
        method: &Method,
        target: &str,
        headers: HeaderMap,
        body: &[u8],
    ) -> Result<Reply<'e>, CallError> {
        let mut session = self.session(stream);
        let status =
            exchange(&mut session, request(endpoint, method, target, headers, body.len())?, body).await?;
        Ok(Reply { status, session, endpoint, address, made_with: (Role::Client, endpoint.tls_digest()) })
    }

    fn session(&self, stream: Stream) -> Box<HttpSession> {
        let mut session = Box::new(HttpSession::new(stream));
        session.read_timeout = Some(self.io_timeout);
        session.write_timeout = Some(self.io_timeout);
        session
    }

    async fn connect(&self, endpoint: &Endpoint, role: Role) -> Result<(Stream, SocketAddr), CallError> {
        let addresses = tokio::time::timeout(self.connect_timeout, endpoint.addresses()).await;
        let mut failure = CallError::Unresolved;
        for address in addresses.map_err(|_| CallError::Unresolved)?? {
            match self.connector.new_stream(&self.peer(endpoint, address, role)).await {
                Ok(stream) => return Ok((stream, address)),
                Err(error) => failure = error.into(),
            }
        }
        Err(failure)
    }
}

fn request(
    endpoint: &Endpoint,
    method: &Method,
    target: &str,
    mut headers: HeaderMap,
    body_size: usize,
) -> Result<Box<RequestHeader>, CallError> {
    headers.insert(HOST, endpoint.url.authority.clone());
    if body_size > 0 || method == Method::POST || method == Method::PUT {
        headers.insert(CONTENT_LENGTH, body_size.into());
    }
    let (mut parts, ()) = http::Request::new(()).into_parts();
    parts.method = method.clone();
    parts.headers = headers;
    parts.uri = http::Uri::try_from([&endpoint.url.prefix, target].concat())
        .map_err(|_| CallError::Invalid("the request's path is not valid"))?;
    Ok(Box::new(parts.into()))
}

async fn exchange(
    session: &mut HttpSession,
    request: Box<RequestHeader>,
    body: &[u8],
) -> Result<StatusCode, CallError> {
    let mut sent = session.write_request_header(request).await.map(drop);
    if sent.is_ok() && !body.is_empty() {
        sent = session.write_body(body).await.map(drop);
    }
    // After any other failure to write, an early refusal (401, 431) may be waiting to be read.
    if let Err(CallError::TimedOut) = sent.map_err(CallError::from) {
        return Err(CallError::TimedOut);
    }
    loop {
        session.read_response().await?;
        match session.get_status() {
            Some(status) if !status.is_informational() => return Ok(status),
            _ => {}
        }
    }
}

/// A reply whose body is still to be read. Dropping it closes the connection.
pub struct Reply<'e> {
    pub status: StatusCode,
    /// Boxed, or moving a reply would copy a kilobyte.
    session: Box<HttpSession>,
    endpoint: &'e Endpoint,
    address: SocketAddr,
    made_with: (Role, u64),
}

impl Reply<'_> {
    pub fn headers(&self) -> &HeaderMap {
        &self.session.resp_header().expect("a Reply is made from a response that was read").headers
    }

    /// The next piece of the body, which may be empty. An early end is an error.
    pub async fn read(&mut self) -> Result<Option<&[u8]>, CallError> {
        Ok(self.session.read_body_ref().await?)
    }

    pub fn is_done(&mut self) -> bool {
        self.session.is_body_done()
    }

    pub fn bytes_received(&self) -> usize {
        self.session.body_bytes_received()
    }

    pub async fn read_to_end(mut self, limit: usize) -> Result<Vec<u8>, CallError> {
        let mut body = Vec::new();
        while let Some(piece) = self.read().await? {
            if body.len() + piece.len() > limit {
                return Err(CallError::Invalid("its answer is too large"));
            }
            body.extend_from_slice(piece);
        }
        self.release().await;
        Ok(body)
    }

    /// Keeps the connection for another request, if the body was read to its end.
    pub async fn release(mut self) {
        self.session.respect_keepalive();
        if let Some(stream) = self.session.reuse().await {
            self.endpoint.keep_idle(stream, self.address, self.made_with);
        }
    }
}
