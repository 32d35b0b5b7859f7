//! What both listeners share: the limits on a client's connections, headers and bodies, and writing replies.
//!
//! docs/limits.md states each limit.

mod activity;
mod body;
mod budget;
mod buffered;
mod connections;
mod head;
mod http2;
pub mod reply;
mod wrapped;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use http::StatusCode;
use pingora::protocols::http::ServerSession;

pub use activity::{ACTIVITY, Counted};
pub use body::{Body, BodyError, read_body};
pub use budget::{Budget, FREE, Share};
pub use buffered::Buffered;
pub use connections::ConnectionLimit;
pub use head::{Head, HeadScanner, IdleTimer, MAX_HEAD, check_head, read_head};
pub use http2::{FrameScanner, serve_http2};

use crate::clock;
use crate::config::Timeouts;
use crate::telemetry::METRICS;

/// The most that an admin route accepts, on either listener.
pub const MAX_ADMIN_BODY: usize = 1 << 20;
/// How long a refused request may go on sending. Closing at once would reset the connection before its
/// client has read the refusal.
const LINGER: Duration = Duration::from_secs(5);

/// A request that is past a limit, and so is not served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the request is not HTTP; this port may not use TLS")]
    NotHttp,
    #[error("the request has more than the limit of 256 headers")]
    TooManyHeaders,
    #[error("the request's headers are larger than the limit of 1 MiB")]
    HeadersTooLarge,
    #[error("the request's Connection header is longer than the limit of 256 bytes")]
    ConnectionHeaderTooLong,
    #[error("the request's body is larger than the limit of {0} bytes")]
    BodyTooLarge(usize),
    #[error("the request took too long to arrive (timeouts.client)")]
    TooSlow,
    #[error("too many large requests are arriving at once ({0}); try again")]
    NoMemory(&'static str),
    #[error("too many connections are open, in all or from this address ({0}); try again")]
    TooManyConnections(&'static str),
}

impl Refusal {
    pub fn status(self) -> StatusCode {
        match self {
            Self::NotHttp => StatusCode::BAD_REQUEST,
            Self::TooManyHeaders | Self::HeadersTooLarge | Self::ConnectionHeaderTooLong => {
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE
            }
            Self::BodyTooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::NoMemory(_) | Self::TooManyConnections(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// Counts it. The log gets at most one line a second for each status, so that a client cannot flood it.
    pub fn report(self, client: IpAddr) {
        static LOGGED_AT: [AtomicI64; 32] = [const { AtomicI64::new(0) }; 32];
        let status = self.status();
        METRICS.requests_refused.with_label_values(&[status.as_str()]).inc();
        let second = clock::now() / 1000;
        if LOGGED_AT[usize::from(status.as_u16()) % 32].swap(second, Ordering::Relaxed) != second {
            tracing::warn!(%client, status = status.as_u16(), "a request was refused: {self}");
        }
    }
}

pub fn set_deadlines(session: &mut ServerSession, timeouts: &Timeouts) {
    session.set_read_timeout(Some(timeouts.client));
    session.set_write_timeout(Some(timeouts.client));
    session.set_total_drain_timeout(Some(LINGER));
}

pub fn peer_of_session(session: &ServerSession) -> IpAddr {
    ip(session.client_addr())
}

pub fn peer_of_stream(stream: &pingora::protocols::Stream) -> IpAddr {
    ip(stream.get_socket_digest().as_ref().and_then(|socket| socket.peer_addr()))
}

fn ip(peer: Option<&pingora::protocols::l4::socket::SocketAddr>) -> IpAddr {
    peer.and_then(|peer| peer.as_inet()).map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip().to_canonical())
}

/// Answers the query port's paths that are not a cluster's, where presto-gateway's scripts expect its API.
#[async_trait::async_trait]
pub trait AdminRoutes: Send + Sync {
    async fn serve(&self, session: &mut ServerSession, body_memory: &Arc<Budget>) -> pingora::Result<()>;
}
