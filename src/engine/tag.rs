//! The short mark on URIs and transaction ids that lets any instance find their backend.

use std::borrow::Cow;
use std::fmt;

use super::BaseUrl;

const PARAMETER: &str = "segue=";

/// Stands for a backend's name and URL together. It is a digest, never an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tag([u8; 12]);

impl Tag {
    pub fn new(name: &str, url: &BaseUrl) -> Self {
        let digest = ring::digest::digest(&ring::digest::SHA256, format!("{name}\n{url}").as_bytes());
        Self(std::array::from_fn(|index| b"0123456789abcdef"[usize::from(digest.as_ref()[index] & 0xf)]))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let digits: [u8; 12] = text.as_bytes().try_into().ok()?;
        digits.iter().all(u8::is_ascii_hexdigit).then_some(Self(digits))
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).expect("tags are ASCII")
    }

    /// Appends `target` with this tag as its last parameter. The path stays the engine's own, so a
    /// gateway that Segue is replacing can still serve the URI.
    pub fn append_to(&self, target: &str, out: &mut Vec<u8>) {
        let separator = if target.contains('?') { "&" } else { "?" };
        for part in [target, separator, PARAMETER, self.as_str()] {
            out.extend_from_slice(part.as_bytes());
        }
    }

    /// Splits a request target into its tag and the target that the cluster issued.
    pub fn take_from(target: &str) -> (Option<Self>, Cow<'_, str>) {
        let found = target.match_indices(['?', '&']).find_map(|(at, _)| {
            let (tag, rest) = target[at + 1..].strip_prefix(PARAMETER)?.split_at_checked(12)?;
            Some((&target[..at], Self::parse(tag)?, rest))
        });
        match found {
            None => (None, target.into()),
            Some((before, tag, "")) => (Some(tag), before.into()),
            Some((before, tag, rest)) => {
                // A client may add a parameter with either separator, expecting none of ours.
                let separator = if before.contains('?') { '&' } else { '?' };
                (Some(tag), format!("{before}{separator}{}", rest.trim_start_matches(['?', '&'])).into())
            }
        }
    }
}

impl fmt::Debug for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tag() -> Tag {
        Tag::new("a", &"http://a:8080/".parse().unwrap())
    }

    /// Running queries and open transactions carry tags across upgrades.
    #[test]
    fn the_digest_never_changes() {
        assert_eq!(tag().as_str(), "f308089a07a7");
    }

    #[test]
    fn a_tag_comes_off_with_the_clients_own_parameters_kept() {
        for (issued, added, expected) in [
            ("/q/1", "", "/q/1"),
            ("/q/1?slug=x", "", "/q/1?slug=x"),
            ("/q/1?slug=x", "&maxWait=1s", "/q/1?slug=x&maxWait=1s"),
            ("/q/1", "&maxWait=1s", "/q/1?maxWait=1s"),
            ("/q/1", "?maxWait=1s", "/q/1?maxWait=1s"),
        ] {
            let mut target = Vec::new();
            tag().append_to(issued, &mut target);
            let target = String::from_utf8(target).unwrap() + added;
            assert_eq!(Tag::take_from(&target), (Some(tag()), expected.into()));
        }
        assert_eq!(Tag::take_from("/q?segue=é").0, None);
    }
}
