//! What a statement's headers say about its user and session.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;

use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};

use super::ClientHeaders;

/// The most that one request's compressed statements may unpack to. The engines take a million characters.
const MAX_UNPACKED: usize = 4 << 20;

impl<'a> ClientHeaders<'a> {
    /// As the client claims. Only the cluster checks it.
    pub fn user(&self) -> Option<Cow<'a, str>> {
        self.text(&self.names().user).or_else(|| Some(basic_login(self.all)?.0.into()))
    }

    /// Whom the credentials name: a Basic login, or the subject of a JWT.
    pub fn login(&self) -> Option<String> {
        basic_login(self.all)
            .map(|(login, _)| login)
            .or_else(|| jwt_claim(self.all.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?.1, "sub"))
    }

    pub fn client_tags(&self) -> Vec<String> {
        self.items(&self.names().client_tags).map(|tag| String::from_utf8_lossy(tag).into_owned()).collect()
    }

    pub fn session_properties(&self) -> BTreeMap<String, String> {
        self.pairs(&self.names().session).map(|(name, value)| (name, url_decoded(value))).collect()
    }

    /// One that cannot be unpacked stays as it was sent.
    pub fn prepared_statements(&self) -> BTreeMap<String, String> {
        let mut room = MAX_UNPACKED;
        let statements = self.pairs(&self.names().prepared_statement).map(|(name, value)| {
            let text = url_decoded(value);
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
        unpacked(&url_decoded(value), &mut { MAX_UNPACKED })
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
            Some((url_decoded(item[..at].trim_ascii()), item[at + 1..].trim_ascii()))
        })
    }
}

/// The user and password of `Authorization: Basic`.
pub fn basic_login(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded =
        BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let text = String::from_utf8_lossy(&decoded);
    text.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

/// The token is not verified.
pub fn jwt_claim(token: &str, field: &str) -> Option<String> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    Some(serde_json::from_slice::<serde_json::Value>(&claims).ok()?[field].as_str()?.to_owned())
}

fn url_decoded(text: &[u8]) -> String {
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
    use crate::engine::headers::tests::headers;

    #[test]
    fn a_basic_login_names_the_user_if_no_header_does() {
        let headers = headers(&[("Authorization", "basic Ym9iOmh1bnRlcjI=")]);
        assert_eq!(ClientHeaders::new(&headers).user().as_deref(), Some("bob"));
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
