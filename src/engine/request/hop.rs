//! Headers that describe one connection, and so never cross a proxy.

use http::header::{self, CONNECTION};
use http::{HeaderMap, HeaderName, HeaderValue};

/// All the other headers.
pub fn end_to_end(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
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
