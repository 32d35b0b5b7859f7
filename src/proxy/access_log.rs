//! One line for each request. It says what kind of request it was, since the URL itself may be a secret.

use std::time::Instant;

use pingora::protocols::http::ServerSession;

use crate::engine::request::{Class, FollowUp, classify};
use crate::identity::Caller;
use crate::telemetry::ACCESS;

pub fn write(session: &ServerSession, caller: &Caller, began: Instant) {
    let request = session.req_header();
    let (kind, query) = match classify(&request.method, request.uri.path(), request.uri.query()) {
        Class::Submit => ("submit", None),
        Class::FollowUp(id, FollowUp::Poll | FollowUp::Heartbeat) => ("poll", Some(id)),
        Class::FollowUp(id, _) | Class::About { id, ends_it: true } => ("cancel", Some(id)),
        Class::Refused(id, _) => ("refused", Some(id)),
        Class::Waiting(id) => ("waiting", Some(id)),
        Class::About { id, .. } => ("status", Some(id)),
        Class::Segment { .. } => ("segment", None),
        Class::Login => ("login", None),
        Class::Cluster => ("cluster", None),
        Class::NotProxied => ("other", None),
    };
    let headers = caller.for_cluster(&request.headers);
    let user = crate::engine::ClientHeaders::new(&headers).user();
    tracing::info!(
        target: ACCESS,
        client = %caller.address,
        user = user.as_deref().map(|user| &user[..user.floor_char_boundary(256)]),
        method = %request.method,
        protocol = ?request.version,
        kind,
        query = query.as_ref().map(|id| id.as_str()),
        status = session.response_written().map(|response| response.status.as_u16()),
        bytes = session.body_bytes_sent(),
        ms = began.elapsed().as_millis() as u64,
        "request",
    );
}
