//! Which headers cross Segue in each direction, and how they change.

use http::header::{self, ACCEPT_ENCODING, LOCATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::engine::request::end_to_end;
use crate::engine::{BaseUrl, Engine, translation};
use crate::fleet::Member;
use crate::identity::Caller;
use crate::link::{UrlState, transaction};
use crate::upstream::Forwarding;

/// Completes the result of `for_cluster` for one backend.
pub fn for_backend(
    mut headers: HeaderMap,
    caller: &Caller,
    member: &Member,
    forwarding: Forwarding,
) -> HeaderMap {
    const GZIP: HeaderValue = HeaderValue::from_static("gzip");
    const IDENTITY: HeaderValue = HeaderValue::from_static("identity");
    headers.insert(ACCEPT_ENCODING, if member.gzip { GZIP } else { IDENTITY });
    if forwarding == Forwarding::Include {
        for (name, value) in &caller.forwarding_headers {
            headers.insert(*name, value.clone());
        }
    }
    headers
}

/// The headers of a backend's reply as the client gets them, but for the body's framing and encoding.
pub fn for_client(
    reply: &HeaderMap,
    caller: &Caller,
    member: &Member,
    translated_from: Option<Engine>,
) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(reply.len() + 4);
    for (name, value) in end_to_end(reply) {
        if name != header::CONTENT_ENCODING && name != header::DATE {
            headers
                .append(name, pointed_at_segue(name, value, caller, member).unwrap_or_else(|| value.clone()));
        }
    }
    match translated_from {
        Some(client) => translation::translate(&headers, client),
        None => headers,
    }
}

pub fn end_to_end_only(reply: &HeaderMap) -> HeaderMap {
    end_to_end(reply).map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// `None` for a header that needs no change.
pub fn pointed_at_segue(
    name: &HeaderName,
    value: &HeaderValue,
    caller: &Caller,
    member: &Member,
) -> Option<HeaderValue> {
    let backend_id = member.backend.id;
    let own_target = |uri| {
        let (authority, target) = BaseUrl::split(uri)?;
        let url = member.backend.url();
        (url.has_authority(authority) || caller.has_authority(authority)).then(|| url.without_prefix(target))
    };
    match *name {
        LOCATION => {
            let location = value.to_str().ok()?;
            let is_path =
                location.starts_with('/') && !location.starts_with("//") && caller.prefix().is_some();
            let own = is_path.then(|| member.backend.url().without_prefix(location));
            let own = own.or_else(|| own_target(location)).map(|target| [&caller.origin, target].concat());
            own.or_else(|| super::login::with_tagged_state(location, backend_id))?.parse().ok()
        }
        // A browser would not send the web UI's cookie back under the ingress's path.
        http::header::SET_COOKIE => {
            let (prefix, mut cookie) = (caller.prefix()?, cookie::Cookie::parse(value.to_str().ok()?).ok()?);
            let path = cookie.path().filter(|path| *path != "/")?;
            cookie.set_path([prefix, member.backend.url().without_prefix(path)].concat());
            cookie.to_string().parse().ok()
        }
        // Trino's OAuth 2 challenge quotes URLs that only this coordinator can answer.
        WWW_AUTHENTICATE => {
            let mut challenge = Vec::new();
            for part in value.to_str().ok()?.split_inclusive('"') {
                match part.strip_suffix('"').and_then(own_target) {
                    Some(target) => {
                        challenge.extend(caller.origin.bytes());
                        UrlState::default().append_to(target, Some(backend_id), &mut challenge);
                        challenge.push(b'"');
                    }
                    None => challenge.extend(part.bytes()),
                }
            }
            HeaderValue::try_from(challenge).ok()
        }
        _ if Engine::ALL.iter().any(|engine| name == engine.headers().started_transaction_id) => {
            transaction::tagged(value, backend_id)
        }
        _ => None,
    }
}
