//! Transaction ids, which carry their backend's id while the client holds them.

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use super::BackendId;
use crate::digest::short_digest;
use crate::engine::{ClientHeaders, Engine};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transaction {
    Autocommit,
    /// It did not begin through Segue.
    Untagged,
    Tagged {
        backend: BackendId,
        id: HeaderValue,
    },
}

impl Transaction {
    /// `None` if there is a backend's id and no UUID behind it, which would let any statement choose its backend.
    pub fn of(headers: &ClientHeaders) -> Option<Self> {
        let value = headers.text(&headers.names().transaction_id).unwrap_or_default();
        let Some((backend_id, id)) = value.split_once('.') else {
            // The engine may read the other family.
            let ids = Engine::ALL.iter().filter_map(|engine| headers.text(&engine.headers().transaction_id));
            let is_open = ids.into_iter().any(|id| !id.eq_ignore_ascii_case("none"));
            return Some(if is_open { Self::Untagged } else { Self::Autocommit });
        };
        Some(Self::Tagged {
            backend: BackendId::parse(backend_id)?,
            id: id.parse().ok().filter(|_| is_uuid(id))?,
        })
    }

    pub fn digest(&self) -> Option<u64> {
        let Self::Tagged { id, .. } = self else { return None };
        Some(digest(id))
    }

    /// Gives the cluster its own id, in every family that it might read: one that saw no id would run
    /// the statement outside the transaction.
    pub fn untag(&self, headers: &mut HeaderMap, backend: Option<Engine>) {
        let Self::Tagged { id, .. } = self else { return };
        for family in Engine::ALL {
            let names = family.headers();
            // Trino can take the user from the credentials alone.
            let by_login = family == Engine::Trino && backend != Some(Engine::Presto);
            if headers.contains_key(&names.user)
                || headers.contains_key(&names.transaction_id)
                || (by_login && headers.contains_key(AUTHORIZATION))
            {
                headers.insert(&names.transaction_id, id.clone());
            }
        }
    }
}

/// For a statement that goes to another backend than its client's transaction is on.
pub fn leave(headers: &mut HeaderMap) {
    for engine in Engine::ALL {
        if let Some(id) = headers.get_mut(&engine.headers().transaction_id) {
            *id = HeaderValue::from_static("NONE");
        }
    }
}

/// The value that the client gets for a transaction that `backend` has started.
pub fn tagged(id: &HeaderValue, backend: BackendId) -> Option<HeaderValue> {
    format!("{}.{}", backend.as_str(), id.to_str().ok()?).parse().ok()
}

/// Stands for a transaction without giving its id away.
pub fn digest(id: &HeaderValue) -> u64 {
    short_digest(&id.as_bytes().to_ascii_lowercase())
}

/// Only in the hyphenated form, which is the only one of this length.
fn is_uuid(text: &str) -> bool {
    text.len() == Hyphenated::LENGTH && Uuid::try_parse(text).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::request::headers::tests::headers;

    const UUID: &str = "0b9e2f0c-6d1c-4b5e-9a57-3f1f6f6f8a11";

    #[test]
    fn a_tag_needs_a_uuid_behind_it() {
        let of = |value: &str| {
            Transaction::of(&ClientHeaders::new(&headers(&[("x-trino-transaction-id", value)])))
        };
        for none in ["NONE", "none", ""] {
            assert_eq!(of(none), Some(Transaction::Autocommit));
        }
        assert_eq!(of(UUID), Some(Transaction::Untagged));
        assert_eq!(of("0123456789ab.NONE"), None);
        assert_eq!(of("0123456789ab."), None);
        assert!(of(&format!("0123456789ab.{}", UUID.to_uppercase())).is_some());
        for other in
            [UUID.replace('-', ""), UUID.replace('-', "0"), format!("{{{UUID}}}"), format!("urn:uuid:{UUID}")]
        {
            assert_eq!(of(&format!("0123456789ab.{other}")), None, "{other}");
        }
    }

    #[test]
    fn the_other_family_cannot_hide_the_transaction_from_the_engine() {
        let tagged = format!("0123456789ab.{UUID}");
        let mut sent = headers(&[
            ("x-presto-user", "ann"),
            ("x-presto-transaction-id", &tagged),
            ("authorization", "Basic YW5uOg=="),
        ]);
        Transaction::of(&ClientHeaders::new(&sent)).unwrap().untag(&mut sent, Some(Engine::Trino));
        assert_eq!(
            (&sent["x-presto-transaction-id"], &sent["x-trino-transaction-id"]),
            (&UUID.parse().unwrap(), &UUID.parse::<HeaderValue>().unwrap())
        );
    }
}
