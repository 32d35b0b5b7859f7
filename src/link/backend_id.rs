//! The short id on URIs and transaction ids that lets any instance find their backend.

use std::fmt;

use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use crate::engine::BaseUrl;

/// Probes and statements carry their backend's id in this header. If one comes back in with it, that backend's
/// address is Segue's own.
pub static SENT_TO: HeaderName = HeaderName::from_static("x-segue-sent-to");

/// Stands for a backend's name and URL together. It is a digest, never an address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BackendId([u8; 12]);

impl BackendId {
    pub fn new(name: &str, url: &BaseUrl) -> Self {
        let digest = ring::digest::digest(&ring::digest::SHA256, format!("{name}\n{url}").as_bytes());
        Self(std::array::from_fn(|index| b"0123456789abcdef"[usize::from(digest.as_ref()[index] & 0xf)]))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let digits: [u8; 12] = text.as_bytes().try_into().ok()?;
        digits.iter().all(u8::is_ascii_hexdigit).then_some(Self(digits))
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).expect("ids are ASCII")
    }

    pub fn header_value(&self) -> HeaderValue {
        HeaderValue::from_bytes(&self.0).expect("ids are ASCII")
    }
}

impl TryFrom<String> for BackendId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("expected twelve hexadecimal digits")
    }
}

impl From<BackendId> for String {
    fn from(backend_id: BackendId) -> Self {
        backend_id.as_str().to_owned()
    }
}

impl fmt::Debug for BackendId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Running queries and open transactions carry ids across upgrades.
    #[test]
    fn the_digest_never_changes() {
        assert_eq!(BackendId::new("a", &"http://a:8080/".parse().unwrap()).as_str(), "f308089a07a7");
    }
}
