//! Which headers cross Segue in each direction, and how they change.

use http::header::{self, ACCEPT_ENCODING, CONNECTION, COOKIE, LOCATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::caller::{Caller, is_forwarding_header};
use crate::config::AdminSettings;
use crate::engine::{BaseUrl, Engine, translation};
use crate::fleet::Member;
use crate::link::{UrlState, transaction};
use crate::upstream::Forwarding;

/// Cookies ignore ports, so a browser sends the admin listener's here too.
const OWN_COOKIE_PREFIX: &str = "segue-";

/// The request's headers that go on to any cluster. The body's framing and encoding are not among them.
fn for_cluster(request: &HeaderMap, admin: &AdminSettings) -> HeaderMap {
    // With room for `for_backend` and `Host`.
    let mut headers = HeaderMap::with_capacity(request.len() + 4);
    for (name, value) in end_to_end(request) {
        match *name {
            header::HOST | header::EXPECT | header::ACCEPT_ENCODING => {}
            header::AUTHORIZATION if admin.token_in(value.as_bytes()).is_some() => {}
            COOKIE => headers.extend(without_own_cookies(value).map(|value| (COOKIE, value))),
            // That one makes Presto wrap its URIs in base64.
            _ if is_forwarding_header(name) || name.as_str() == "x-presto-prefix-url" => {}
            _ => drop(headers.append(name, value.clone())),
        }
    }
    headers
}

impl Caller {
    pub fn for_cluster(&self, request: &HeaderMap) -> HeaderMap {
        for_cluster(request, &self.config.admin)
    }
}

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
            let own = own_target(location).map(|target| [&caller.origin, target].concat());
            own.or_else(|| super::login::with_tagged_state(location, backend_id))?.parse().ok()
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

fn end_to_end(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    let listed = headers.get(CONNECTION).and_then(|value| value.to_str().ok()).unwrap_or_default();
    headers.iter().filter(move |(name, _)| match **name {
        CONNECTION
        | header::CONTENT_LENGTH
        | header::TRANSFER_ENCODING
        | header::TE
        | header::TRAILER
        | header::UPGRADE
        | header::PROXY_AUTHORIZATION
        | header::PROXY_AUTHENTICATE => false,
        _ => {
            let name = name.as_str();
            let is_listed = || listed.split(',').any(|item| item.trim().eq_ignore_ascii_case(name));
            !matches!(name, "keep-alive" | "proxy-connection" | "http2-settings") && !is_listed()
        }
    })
}

fn without_own_cookies(value: &HeaderValue) -> Option<HeaderValue> {
    let cookies = value.as_bytes().split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
    let kept: Vec<_> = cookies.filter(|cookie| !cookie.starts_with(OWN_COOKIE_PREFIX.as_bytes())).collect();
    HeaderValue::try_from(kept.join(&b"; "[..])).ok().filter(|value| !value.is_empty())
}
