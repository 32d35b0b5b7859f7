//! The two families of protocol headers.

use std::borrow::Cow;

use encoding_rs::mem::{decode_latin1, encode_latin1_lossy, is_str_latin1};
use http::header::InvalidHeaderValue;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::engine::Engine;

macro_rules! header_names {
    ($($field:ident: $suffix:literal,)*) => {
        pub struct HeaderNames {
            $(pub $field: HeaderName,)*
        }
        static PRESTO: HeaderNames =
            HeaderNames { $($field: HeaderName::from_static(concat!("x-presto-", $suffix)),)* };
        static TRINO: HeaderNames =
            HeaderNames { $($field: HeaderName::from_static(concat!("x-trino-", $suffix)),)* };
    };
}

header_names! {
    user: "user",
    original_user: "original-user",
    source: "source",
    catalog: "catalog",
    schema: "schema",
    time_zone: "time-zone",
    client_tags: "client-tags",
    session: "session",
    prepared_statement: "prepared-statement",
    routing_group: "routing-group",
    transaction_id: "transaction-id",
    started_transaction_id: "started-transaction-id",
    clear_transaction_id: "clear-transaction-id",
    extra_credential: "extra-credential",
    data_encoding: "query-data-encoding",
}

impl Engine {
    pub fn headers(self) -> &'static HeaderNames {
        match self {
            Self::Presto => &PRESTO,
            _ => &TRINO,
        }
    }

    pub fn header_prefix(self) -> &'static str {
        match self {
            Self::Presto => "x-presto-",
            _ => "x-trino-",
        }
    }
}

/// The engines read headers and Basic logins as Latin-1. So does Segue, or the two would see different users.
pub fn header_text(value: &[u8]) -> Cow<'_, str> {
    decode_latin1(value)
}

/// The bytes that an engine reads as this text. What Latin-1 cannot hold stays UTF-8, as clients send it.
pub fn header_bytes(text: &str) -> Cow<'_, [u8]> {
    if is_str_latin1(text) { encode_latin1_lossy(text) } else { text.as_bytes().into() }
}

pub fn header_value(text: &str) -> Result<HeaderValue, InvalidHeaderValue> {
    HeaderValue::from_bytes(&header_bytes(text))
}

/// A statement's headers, read in the family that its client speaks.
#[derive(Clone, Copy)]
pub struct ClientHeaders<'a> {
    pub all: &'a HeaderMap,
    /// `None` when the headers don't tell: there are none, or a user is given in both families.
    pub family: Option<Engine>,
}

impl<'a> ClientHeaders<'a> {
    pub fn new(all: &'a HeaderMap) -> Self {
        let names_user = |engine: Engine| all.contains_key(&engine.headers().user);
        // The routing header is the gateway's own, and people send either spelling from any client.
        let speaks = |engine: &Engine| {
            all.keys().any(|name| {
                name.as_str().starts_with(engine.header_prefix()) && name != engine.headers().routing_group
            })
        };
        let family = match (names_user(Engine::Trino), names_user(Engine::Presto)) {
            (true, true) => None,
            (true, false) => Some(Engine::Trino),
            (false, true) => Some(Engine::Presto),
            (false, false) => Engine::ALL.into_iter().find(speaks),
        };
        Self { all, family }
    }

    pub fn names(&self) -> &'static HeaderNames {
        self.family.unwrap_or(Engine::Trino).headers()
    }

    /// The header's first value, unless it is blank.
    pub fn text(&self, name: &HeaderName) -> Option<Cow<'a, str>> {
        let value = self.all.get(name)?.as_bytes().trim_ascii();
        (!value.is_empty()).then(|| header_text(value))
    }

    /// No engine reads this header, and a group's name may have any letters. So it may also be UTF-8.
    pub fn routing_group(&self) -> Option<Cow<'a, str>> {
        let mut values =
            Engine::ALL.iter().filter_map(|engine| self.all.get(&engine.headers().routing_group));
        let value =
            values.find_map(|value| Some(value.as_bytes().trim_ascii()).filter(|value| !value.is_empty()))?;
        Some(str::from_utf8(value).map_or_else(|_| header_text(value), Cow::Borrowed))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn the_routing_header_does_not_decide_the_family() {
        let family = |pairs| ClientHeaders::new(&headers(pairs)).family;
        assert_eq!(family(&[("X-Presto-User", "a"), ("X-Trino-Routing-Group", "g")]), Some(Engine::Presto));
        assert_eq!(family(&[("X-Trino-Source", "a"), ("X-Presto-Routing-Group", "g")]), Some(Engine::Trino));
        assert_eq!(family(&[("X-Trino-Routing-Group", "g")]), None);
        assert_eq!(family(&[("X-Trino-User", "a"), ("X-Presto-User", "a")]), None);
    }
}
