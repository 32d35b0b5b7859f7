//! What a statement's headers say about its user and session.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;

use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName};

use crate::engine::{ClientHeaders, Engine, header_text};

/// The most that one request's compressed statements may unpack to. The engines take a million characters.
const MAX_UNPACKED: usize = 4 << 20;

/// Of session properties, client tags and prepared statements together.
const MAX_ITEMS: usize = 10_000;

impl<'a> ClientHeaders<'a> {
    /// Says why a statement with these headers is refused: Segue and a cluster could read them differently, or
    /// they list too much.
    pub fn problem(&self) -> Option<String> {
        let [trino, presto] = Engine::ALL.map(Engine::headers);
        let values =
            |name: &HeaderName| self.all.get_all(name).into_iter().map(|value| value.as_bytes().trim_ascii());
        let differ = |one, other| {
            self.all.contains_key(one) && self.all.contains_key(other) && values(one).ne(values(other))
        };
        if differ(&trino.user, &presto.user) {
            return Some("X-Trino-User and X-Presto-User name different users".to_owned());
        }
        // With a user in both families, each engine reads its own.
        let pairs = [
            (&trino.catalog, &presto.catalog),
            (&trino.schema, &presto.schema),
            (&trino.prepared_statement, &presto.prepared_statement),
        ];
        if let Some((one, other)) =
            pairs.into_iter().find(|(one, other)| self.family.is_none() && differ(one, other))
        {
            return Some(format!("the headers {one} and {other} differ"));
        }
        let names = self.names();
        for name in [&AUTHORIZATION, &names.user, &names.original_user, &names.transaction_id] {
            if values(name).skip(1).any(|value| Some(value) != values(name).next()) {
                return Some(format!("the header {name} is sent twice, with different values"));
            }
        }
        let mut items = [&names.session, &names.client_tags, &names.prepared_statement]
            .into_iter()
            .flat_map(|name| self.items(name));
        if items.nth(MAX_ITEMS).is_some() {
            return Some(
                "it has more than the limit of 10,000 session properties, tags and prepared statements"
                    .to_owned(),
            );
        }
        let content_type = self.text(&CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
        let mut charsets =
            content_type.split("charset").skip(1).map(|rest| rest.trim_start_matches(['=', '"', ' ']));
        let is_like_ascii = |charset: &str| {
            ["utf-8", "utf8", "us-ascii", "iso-8859-", "latin1", "windows-125"]
                .iter()
                .any(|name| charset.starts_with(name))
        };
        (!charsets.all(is_like_ascii))
            .then(|| "its Content-Type names a charset that Segue cannot read; send UTF-8".to_owned())
    }

    /// True if its prepared statements may be far larger than the headers that hold them.
    pub fn has_packed_statements(&self) -> bool {
        self.all.get_all(&self.names().prepared_statement).iter().any(|value| {
            let decoded = Cow::from(percent_encoding::percent_decode(value.as_bytes()));
            memchr::memmem::find(&decoded, b"$zstd:").is_some()
        })
    }

    pub fn has_client_tag(&self, tag: &str) -> bool {
        self.items(&self.names().client_tags).any(|item| header_text(item) == tag)
    }

    /// As the client claims. Only the cluster checks it.
    pub fn user(&self) -> Option<Cow<'a, str>> {
        let names = self.names();
        self.text(&names.user)
            .or_else(|| self.basic_user().map(Into::into))
            // A Trino that checks no login runs the query as this user, if nothing else names one.
            .or_else(|| self.text(&names.original_user).filter(|_| !self.all.contains_key(AUTHORIZATION)))
    }

    /// Whom the credentials name: a Basic login, or the subject of a JWT.
    pub fn login(&self) -> Option<String> {
        self.basic_user()
            .or_else(|| jwt_claim(self.all.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?.1, "sub"))
    }

    fn basic_user(&self) -> Option<String> {
        Some(header_text(&basic_login(self.all)?).split_once(':')?.0.to_owned())
    }

    pub fn client_tags(&self) -> Vec<String> {
        self.items(&self.names().client_tags).map(|tag| header_text(tag).into_owned()).collect()
    }

    pub fn session_properties(&self) -> BTreeMap<String, String> {
        self.pairs(&self.names().session).map(|(name, value)| (name, item_decoded(value))).collect()
    }

    /// One that cannot be unpacked stays as it was sent.
    pub fn prepared_statements(&self) -> BTreeMap<String, String> {
        let mut room = MAX_UNPACKED;
        let statements = self.pairs(&self.names().prepared_statement).map(|(name, value)| {
            let text = item_decoded(value);
            (name, unpacked(&text, &mut room).unwrap_or(text))
        });
        statements.collect()
    }

    /// As in the engines, the last of a name wins. Names that differ only in case give nothing.
    pub fn prepared_statement(&self, name: &str) -> Option<String> {
        let named: Vec<_> = self
            .pairs(&self.names().prepared_statement)
            .filter(|(key, _)| key.eq_ignore_ascii_case(name))
            .collect();
        let (_, value) = named.last().filter(|(last, _)| named.iter().all(|(key, _)| key == last))?;
        unpacked(&item_decoded(value), &mut { MAX_UNPACKED })
    }

    /// Gives `read` what these headers add to the text of their statement.
    pub fn with_context<T>(&self, read: impl FnOnce(&crate::sql::Context) -> T) -> T {
        let (catalog, schema) = (self.text(&self.names().catalog), self.text(&self.names().schema));
        let prepared = |name: &str| self.prepared_statement(name);
        read(&crate::sql::Context {
            catalog: catalog.as_deref(),
            schema: schema.as_deref(),
            prepared: &prepared,
        })
    }

    /// The headers that describe the session. No credential is among them.
    pub fn without_credentials(&self) -> HeaderMap {
        let names = self.names();
        let kept = [
            &names.source,
            &names.catalog,
            &names.schema,
            &names.time_zone,
            &names.client_tags,
            &names.session,
            &names.prepared_statement,
        ];
        let headers = self.all.iter().filter(|(name, _)| kept.contains(name));
        // A clone would keep the whole request's buffer alive.
        headers.filter_map(|(name, value)| Some((name.clone(), value.as_bytes().try_into().ok()?))).collect()
    }

    fn items(&self, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let items =
            self.all.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
        items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
    }

    fn pairs(&self, name: &HeaderName) -> impl Iterator<Item = (String, &'a [u8])> + use<'a> {
        self.items(name).filter_map(|item| {
            let at = memchr::memchr(b'=', item)?;
            Some((item_decoded(item[..at].trim_ascii()), item[at + 1..].trim_ascii()))
        })
    }
}

/// The user and password of `Authorization: Basic`, with a colon between them.
pub fn basic_login(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

/// The token is not verified.
pub fn jwt_claim(token: &str, field: &str) -> Option<String> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    Some(crate::engine::outline::outline(&claims, &[field])?[field].as_str()?.to_owned())
}

fn item_decoded(item: &[u8]) -> String {
    url_decoded(header_text(item).as_bytes())
}

pub(in crate::engine) fn url_decoded(text: &[u8]) -> String {
    let spaced: Vec<u8> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    percent_encoding::percent_decode(&spaced).decode_utf8_lossy().into_owned()
}

fn unpacked(text: &str, room: &mut usize) -> Option<String> {
    let Some(encoded) = text.strip_prefix("$zstd:") else { return Some(text.to_owned()) };
    let packed = BASE64_URL_SAFE_NO_PAD.decode(encoded.trim_end_matches('=')).ok()?;
    let mut decoder = zstd::Decoder::new(&packed[..]).ok()?;
    decoder.window_log_max(23).ok()?;
    let mut plain = Vec::new();
    let read = decoder.take(*room as u64).read_to_end(&mut plain);
    *room -= plain.len();
    (read.is_ok() && *room > 0).then(|| String::from_utf8_lossy(&plain).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::request::headers::tests::headers;

    #[test]
    fn a_basic_login_names_the_user_if_no_header_does() {
        let headers = headers(&[("Authorization", "basic Ym9iOmh1bnRlcjI=")]);
        assert_eq!(ClientHeaders::new(&headers).user().as_deref(), Some("bob"));
    }

    #[test]
    fn headers_that_a_cluster_could_read_otherwise_are_a_problem() {
        let problem =
            |pairs: &[(&str, &str)]| ClientHeaders::new(&headers(pairs)).problem().unwrap_or_default();
        let both = [("X-Trino-User", "ann"), ("X-Presto-User", "ann ")];
        assert_eq!(problem(&[both[0], both[1], ("Content-Type", "text/plain; charset=UTF-8")]), "");
        let prepared =
            [("X-Trino-Prepared-Statement", "p=SELECT+1"), ("X-Presto-Prepared-Statement", "p=DROP+TABLE+t")];
        for (pairs, part) in [
            (&[("X-Trino-User", ""), ("X-Presto-User", "ann")][..], "different users"),
            (&[("X-Trino-User", "ann"), ("X-Trino-User", "bob")], "sent twice"),
            (&[both, prepared].concat(), "prepared-statement differ"),
            (&[("Content-Type", "text/plain; charset=utf-16")], "charset"),
            (&[("X-Trino-Client-Tags", &"a,".repeat(10_001))], "10,000"),
        ] {
            assert!(problem(pairs).contains(part), "{part}");
        }
    }

    #[test]
    fn prepared_statements_are_decoded_and_a_bomb_is_not() {
        let packed =
            |text: &str| BASE64_URL_SAFE_NO_PAD.encode(zstd::encode_all(text.as_bytes(), 1).unwrap());
        let sent = format!(
            "a=SELECT+%3F%2C1, b=%24zstd%3A{},c=$zstd:{}",
            packed("SELECT 2"),
            packed(&" ".repeat(5 << 20))
        );
        let headers = headers(&[("X-Trino-Prepared-Statement", &sent)]);
        let found = ["A", "b", "c"].map(|name| ClientHeaders::new(&headers).prepared_statement(name));
        assert_eq!(found, [Some("SELECT ?,1".to_owned()), Some("SELECT 2".to_owned()), None]);
    }
}
