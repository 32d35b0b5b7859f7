//! Trino's OAuth 2 login, every leg of which must reach the coordinator that began it.
//!
//! The driver and the browser share no cookie. So the backend's id rides on the challenge's URLs, on the
//! link that the driver polls, and in the `state` that the identity provider sends back.

use http::header::ACCEPT_ENCODING;
use http::{HeaderValue, StatusCode};
use pingora::Result;
use pingora::protocols::http::ServerSession;

use super::relay::target_on;
use super::{Gateway, headers};
use crate::identity::Caller;
use crate::inbound::reply::{respond, respond_text};
use crate::link::{BackendId, Link, UrlState};
use crate::upstream::CallError;

const MAX_ANSWER: usize = 1 << 20;
const STATE: &str = "state=";
const TAGGED_STATE: &str = "state=segue.";

/// For a redirect to an identity provider.
pub fn with_tagged_state(location: &str, backend_id: BackendId) -> Option<String> {
    let at = ["?", "&"].iter().find_map(|before| location.find(&[before, STATE].concat()))? + 1;
    let tagged =
        [&location[..at], TAGGED_STATE, backend_id.as_str(), ".", &location[at + STATE.len()..]].concat();
    location.contains("oauth2%2Fcallback").then_some(tagged)
}

/// The id in a callback's target, and the target without it.
pub fn take_tagged_state(target: &str) -> Option<(BackendId, String)> {
    let (before, after) =
        target.split_once(TAGGED_STATE).filter(|_| target.starts_with("/oauth2/callback?"))?;
    let (backend_id, state) = after.split_once('.')?;
    Some((BackendId::parse(backend_id)?, [before, STATE, state].concat()))
}

/// A driver asks whether its user has logged in yet.
pub(super) async fn poll(gateway: &Gateway, session: &mut ServerSession, caller: &Caller) -> Result<()> {
    let request = session.req_header();
    let Some(member) = super::passthrough::any_backend(gateway, request) else {
        return respond_text(session, StatusCode::SERVICE_UNAVAILABLE, "no backend is healthy").await;
    };
    let headers = |forwarding| {
        let mut headers =
            headers::for_backend(caller.for_cluster(&request.headers), caller, &member, forwarding);
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers
    };
    let exchange = async {
        let target = Link::of(&request.uri).for_cluster;
        let reply =
            gateway.fleet.transport.send(member.for_client(), &request.method, &target, headers, b"").await?;
        let (status, headers) = (reply.status, headers::for_client(reply.headers(), caller, &member, None));
        Ok::<_, CallError>((status, headers, reply.read_to_end(MAX_ANSWER).await?))
    };
    match exchange.await {
        Ok((status, headers, mut body)) => {
            let mut answer: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
            if let Some(next) = answer["nextUri"].as_str() {
                let target = UrlState::default().on(target_on(&member, next), Some(member.backend.id));
                answer["nextUri"] = [caller.origin.clone(), target].concat().into();
                body = answer.to_string().into();
            }
            respond(session, status, headers, &body).await
        }
        Err(cause) => {
            let message = format!("backend {} did not answer: {cause}", member.name());
            respond_text(session, StatusCode::SERVICE_UNAVAILABLE, message).await
        }
    }
}
