//! What a query's URIs carry after their tag, so that any instance can serve the next poll.

use std::borrow::Cow;
use std::io::Write;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};

use super::{Engine, Tag};
use crate::clock::Millis;

const PARAMETER: &str = "segue=";

/// Shows that a caller is the query's own client. Its id is public, and a dead coordinator checks no slug.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Token([u8; 32]);

impl Token {
    pub fn generate() -> Self {
        Self(random().map(|byte: u8| b"0123456789abcdef"[usize::from(byte & 0xf)]))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let digits: [u8; 32] = text.as_bytes().try_into().ok()?;
        digits.iter().all(u8::is_ascii_hexdigit).then_some(Self(digits))
    }

    /// What may be stored of it.
    pub fn proof(&self) -> u64 {
        short_digest(&[b"proof", &self.0[..]].concat())
    }

    /// Makes bytes unreadable to anyone without the token, which is never stored.
    pub fn seal(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] = random();
        let sealing = self.key().seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::empty(),
            &mut bytes,
        );
        sealing.expect("statements are far below the cipher's limit");
        bytes.extend(nonce);
        bytes
    }

    pub fn open(&self, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = sealed.split_off(sealed.len().checked_sub(NONCE_LEN)?);
        let nonce = Nonce::try_assume_unique_for_key(&nonce).ok()?;
        let size = self.key().open_in_place(nonce, Aad::empty(), &mut sealed).ok()?.len();
        sealed.truncate(size);
        Some(sealed)
    }

    fn key(&self) -> LessSafeKey {
        let key = digest(&SHA256, &[b"key", &self.0[..]].concat());
        LessSafeKey::new(
            UnboundKey::new(&CHACHA20_POLY1305, key.as_ref()).expect("a digest is a key's length"),
        )
    }
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system gives random numbers");
    bytes
}

pub fn short_digest(bytes: &[u8]) -> u64 {
    digest(&SHA256, bytes).as_ref()[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark {
    pub token: Option<Token>,
    /// The query may be run again: it only reads, and no row has gone out.
    pub movable: bool,
    pub writes: bool,
    /// Another group takes it after any error, and not only after its cluster's fault.
    pub has_second_chance: bool,
    /// The client's engine, if it is not the backend's.
    pub crossed_from: Option<Engine>,
    /// Its pages may link to segments.
    pub spools: bool,
    /// A digest of the columns that the client has seen, while the query is movable.
    pub columns: Option<u64>,
    /// A digest of its transaction's id, which some clients leave out of their polls.
    pub transaction: Option<u64>,
    /// Since when its polls have not been served.
    pub stalled_since: Option<Millis>,
}

impl Mark {
    /// Appends `target` with the tag and this mark as its last parameter. The path stays the engine's own,
    /// so a gateway that Segue is replacing can still serve the URI.
    pub fn append_to(&self, target: &str, tag: Option<Tag>, out: &mut Vec<u8>) {
        let separator = if target.contains('?') { "&" } else { "?" };
        for part in [target, separator, PARAMETER, tag.as_ref().map_or("", Tag::as_str)] {
            out.extend_from_slice(part.as_bytes());
        }
        if let Some(Token(digits)) = &self.token {
            out.extend_from_slice(b".k");
            out.extend_from_slice(digits);
        }
        for (field, is_set) in [
            (b".m", self.movable),
            (b".w", self.writes),
            (b".j", self.has_second_chance),
            (b".d", self.spools),
            (b".p", self.crossed_from == Some(Engine::Presto)),
            (b".r", self.crossed_from == Some(Engine::Trino)),
        ] {
            out.extend_from_slice(if is_set { field } else { b"" });
        }
        let stalled_since = self.stalled_since.map(Millis::cast_unsigned);
        for (letter, number) in [('c', self.columns), ('t', self.transaction), ('s', stalled_since)] {
            if let Some(number) = number {
                let _ = write!(out, ".{letter}{number:x}");
            }
        }
    }

    pub fn on(&self, target: &str, tag: Option<Tag>) -> String {
        let mut out = Vec::new();
        self.append_to(target, tag, &mut out);
        String::from_utf8_lossy(&out).into_owned()
    }

    fn read_field(&mut self, field: &str) {
        let (letter, value) = field.split_at_checked(1).unwrap_or_default();
        let number = || u64::from_str_radix(value, 16).ok();
        match letter {
            "k" => self.token = Token::parse(value),
            "m" => self.movable = true,
            "w" => self.writes = true,
            "j" => self.has_second_chance = true,
            "d" => self.spools = true,
            "p" => self.crossed_from = Some(Engine::Presto),
            "r" => self.crossed_from = Some(Engine::Trino),
            "c" => self.columns = number(),
            "t" => self.transaction = number(),
            "s" => self.stalled_since = number().and_then(|since| since.try_into().ok()),
            // A newer instance wrote it.
            _ => {}
        }
    }
}

/// A request target, split into what Segue added and what the cluster issued.
pub struct Marked<'a> {
    pub tag: Option<Tag>,
    pub mark: Mark,
    pub issued: &'a str,
    /// `issued`, with any parameters that the client added.
    pub for_cluster: Cow<'a, str>,
}

impl<'a> Marked<'a> {
    pub fn of(uri: &'a http::Uri) -> Self {
        Self::parse(uri.path_and_query().map_or("", |target| target.as_str()))
    }

    pub fn parse(target: &'a str) -> Self {
        let mut mark = Mark::default();
        let found = memchr::memchr2_iter(b'?', b'&', target.as_bytes())
            .find_map(|at| Some((&target[..at], target[at + 1..].strip_prefix(PARAMETER)?)));
        let Some((issued, rest)) = found else {
            return Self { tag: None, mark, issued: target, for_cluster: target.into() };
        };
        // A client may add a parameter with either separator, expecting none of ours.
        let (own, added) = rest.split_at(memchr::memchr2(b'?', b'&', rest.as_bytes()).unwrap_or(rest.len()));
        let mut fields = own.split('.');
        let tag = fields.next().and_then(Tag::parse);
        fields.for_each(|field| mark.read_field(field));
        let for_cluster = match added.get(1..) {
            None => issued.into(),
            Some(added) => [issued, if issued.contains('?') { "&" } else { "?" }, added].concat().into(),
        };
        Self { tag, mark, issued, for_cluster }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_mark_comes_off_with_the_clients_own_parameters_kept() {
        let tag = Tag::parse("0123456789ab");
        for (issued, added, expected) in [
            ("/q/1", "", "/q/1"),
            ("/q/1?slug=x", "", "/q/1?slug=x"),
            ("/q/1?slug=x", "&maxWait=1s", "/q/1?slug=x&maxWait=1s"),
            ("/q/1", "&maxWait=1s", "/q/1?maxWait=1s"),
            ("/q/1", "?maxWait=1s", "/q/1?maxWait=1s"),
        ] {
            let target = Mark { writes: true, ..Mark::default() }.on(issued, tag) + added;
            let marked = Marked::parse(&target);
            assert_eq!((marked.tag, marked.issued, &*marked.for_cluster), (tag, issued, expected));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_properties())]

        #[test]
        fn every_mark_reads_back(movable: bool, writes: bool, columns: Option<u64>, transaction: Option<u64>, since: Option<u32>) {
            let (token, stalled_since) = (Some(Token::generate()), since.map(Into::into));
            let mark = Mark { token, movable, writes, has_second_chance: writes != movable, spools: !writes, crossed_from: Engine::ALL.get(usize::from(writes) + usize::from(movable)).copied(), columns, transaction, stalled_since };
            prop_assert!(Marked::parse(&mark.on("/q/1", None)).mark == mark);
        }

        #[test]
        fn a_token_is_exactly_32_hexadecimal_digits(digits in "[0-9a-f]{30,33}", odd in "[gé ]?") {
            let target = format!("/q?segue=.k{digits}{odd}.m");
            prop_assert_eq!(Marked::parse(&target).mark.token.is_some(), digits.len() == 32 && odd.is_empty());
        }
    }
}
