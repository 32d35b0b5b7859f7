//! Headers that describe one connection, and so never cross a proxy.

use http::header::{self, CONNECTION};
use http::{HeaderMap, HeaderName, HeaderValue};

/// All the other headers.
pub fn end_to_end(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    let listed = headers.get(CONNECTION).and_then(|value| value.to_str().ok()).unwrap_or_default();
    // Nearly every message has this, which would otherwise be split once for each header.
    let listed =
        Some(listed).filter(|listed| !listed.is_empty() && !listed.eq_ignore_ascii_case("keep-alive"));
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
            let lists_it =
                |listed: &str| listed.split(',').any(|item| item.trim().eq_ignore_ascii_case(name));
            !matches!(name, "keep-alive" | "proxy-connection" | "http2-settings")
                && !listed.is_some_and(lists_it)
        }
    })
}
