//! What counts as a credential.

use cookie::Cookie;
use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::engine::Engine;

/// A client signs in by these, and may renew them from one request to the next.
pub const LOGIN_HEADERS: [HeaderName; 2] = [AUTHORIZATION, COOKIE];
/// Cookies ignore ports, so a browser sends the admin listener's to the query port too.
const OWN_COOKIE_PREFIX: &str = "segue-";
const HARMLESS_HEADERS: [&str; 5] = ["accept", "content-type", "traceparent", "tracestate", "user-agent"];

/// A statement cannot run as its client meant it to without this header.
pub fn is_credential(name: &HeaderName) -> bool {
    name == AUTHORIZATION || Engine::ALL.iter().any(|engine| name == engine.headers().extra_credential)
}

/// A header that Segue does not know may be a secret, as for an ingress in front of a cluster.
pub fn may_be_secret(name: &HeaderName) -> bool {
    let is_engines = Engine::ALL.iter().any(|engine| name.as_str().starts_with(engine.header_prefix()));
    is_credential(name) || !(is_engines || HARMLESS_HEADERS.contains(&name.as_str()))
}

pub fn cookies(headers: &HeaderMap) -> impl Iterator<Item = Cookie<'_>> {
    let values = headers.get_all(COOKIE).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(Cookie::split_parse).flatten()
}

/// The other cookies must reach the cluster byte for byte, so they are not parsed.
pub(super) fn without_own_cookies(value: &HeaderValue) -> Option<HeaderValue> {
    let cookies = value.as_bytes().split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
    let kept: Vec<_> = cookies.filter(|cookie| !cookie.starts_with(OWN_COOKIE_PREFIX.as_bytes())).collect();
    HeaderValue::try_from(kept.join(&b"; "[..])).ok().filter(|value| !value.is_empty())
}
