//! Which requests have the same result.

use std::sync::Arc;

use http::HeaderName;
use ring::hmac;

use crate::clock::{Millis, millis};
use crate::config::CacheSettings;
use crate::engine::{Engine, Sources, Statement};
use crate::identity::{Caller, Principal};
use crate::sql::{self, Changes, Facts, Reusable, Slot};

pub const SKIPPING_TAG: &str = "no-cache";
/// Any other header may be a credential, or part of the session.
const NO_MATTER: [&str; 16] = [
    "accept",
    "content-length",
    "user-agent",
    "traceparent",
    "tracestate",
    "baggage",
    "b3",
    "sentry-trace",
    "uber-trace-id",
    "x-request-id",
    "x-request-start",
    "x-correlation-id",
    "x-amzn-trace-id",
    "x-cloud-trace-context",
    "x-envoy-expected-rq-timeout-ms",
    "x-envoy-attempt-count",
];

pub type Key = [u8; 32];

/// A statement whose result may be kept.
pub struct Cacheable {
    pub key: Key,
    /// Of all but the statement.
    pub(super) session: Key,
    pub principal: Principal,
    pub group: String,
    pub(super) settings: Arc<CacheSettings>,
    pub(super) named: Vec<[String; 3]>,
    is_metadata: bool,
    /// It is `SHOW` or `DESCRIBE`, which reads no rows of the tables that it names.
    pub only_describes: bool,
}

/// The key of the digests. It never leaves the process.
pub struct Keys(hmac::Key);

impl Default for Keys {
    fn default() -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, &crate::link::random::<32>()))
    }
}

fn matters(name: &HeaderName) -> bool {
    let name = name.as_str();
    match Engine::ALL.iter().find_map(|engine| name.strip_prefix(engine.header_prefix())) {
        // The statement that runs is part of the key.
        Some(suffix) => !["prepared-statement", "trace-token"].contains(&suffix),
        None => !NO_MATTER.contains(&name) && !name.starts_with("x-b3-") && !name.starts_with("x-datadog-"),
    }
}

impl Keys {
    fn digest<'p>(&self, parts: impl IntoIterator<Item = &'p [u8]>) -> Key {
        let mut digest = hmac::Context::with_key(&self.0);
        for part in parts {
            digest.update(&part.len().to_le_bytes());
            digest.update(part);
        }
        digest.sign().as_ref().try_into().expect("SHA-256 has 32 bytes")
    }

    pub(super) fn session(&self, statement: &Statement, caller: &Caller) -> Key {
        let mut headers: Vec<_> = statement.headers.iter().filter(|(name, _)| matters(name)).collect();
        // It is stable, and the order of one header's values matters.
        headers.sort_by_key(|(name, _)| name.as_str());
        let headers = headers.iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
        // Trino checks passwords only over TLS.
        let scheme = caller.forwarding_headers[1].1.as_bytes();
        self.digest([scheme, statement.target.as_bytes()].into_iter().chain(headers))
    }

    /// `None` if the statement's result may not be kept.
    pub fn cacheable(
        &self,
        (statement, facts): (&Statement, &Facts),
        caller: &Caller,
        (group, settings): (&str, &Arc<CacheSettings>),
    ) -> Option<Cacheable> {
        let client = statement.client();
        if client.client_tags().iter().any(|tag| tag.eq_ignore_ascii_case(SKIPPING_TAG)) {
            return None;
        }
        let Reusable { text, is_metadata } =
            Reusable::of(&statement.sql, facts, |catalog| settings.lists(catalog))?;
        let session = self.session(statement, caller);
        let catalogs = settings.catalogs.iter().map(String::as_bytes);
        Some(Cacheable {
            key: self.digest([&session[..], group.as_bytes(), &text].into_iter().chain(catalogs)),
            session,
            principal: Principal::of(&client),
            group: group.to_owned(),
            settings: settings.clone(),
            named: facts.tables.iter().cloned().collect(),
            is_metadata,
            only_describes: facts.kind.category == sql::Category::Describe,
        })
    }
}

/// The slots in which a write invalidates a result that reads these tables.
pub(super) fn slots_of<'t>(tables: impl IntoIterator<Item = &'t [String; 3]>) -> Vec<Slot> {
    let slot = |table| if sql::is_metadata(table) { Changes::DEFINITIONS } else { Changes::slot_of(table) };
    tables.into_iter().map(slot).chain([Changes::ALL]).collect()
}

impl Cacheable {
    pub(super) fn max_age(&self, reads_definitions: bool) -> Millis {
        millis(if self.is_metadata || reads_definitions {
            self.settings.metadata_max_age
        } else {
            self.settings.max_age
        })
    }

    /// By the statement alone, which does not show what its views read.
    pub(super) fn named_slots(&self) -> Vec<Slot> {
        if self.only_describes { vec![Changes::ALL, Changes::DEFINITIONS] } else { slots_of(&self.named) }
    }

    /// By what the cluster says too, if it has said. `None` if that shows that the result may not be kept.
    pub(super) fn real_slots(&self, sources: &Sources) -> Option<Vec<Slot>> {
        if self.only_describes {
            return Some(self.named_slots());
        }
        let is_steady =
            sources.tables.iter().all(|table| sql::may_keep(table, |catalog| self.settings.lists(catalog)))
                && !sources.functions.iter().any(|name| sql::is_volatile_function(name));
        // A name that the plan scans is no view.
        let is_table = |name| sql::is_metadata(name) || sources.tables.contains(name);
        let mut slots = slots_of(self.named.iter().chain(&sources.tables));
        slots
            .extend((!sources.is_complete && !self.named.iter().all(is_table)).then_some(Changes::ANY_TABLE));
        is_steady.then_some(slots)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::config::tests::config;
    use crate::engine::request::headers::tests::headers;

    /// No two mean the same, though many are alike once they are joined, folded or stripped of comments.
    const EXPRESSIONS: [&str; 14] = [
        "a",
        "A",
        "\"a \"",
        "'a'",
        "'A'",
        "'a '",
        "'a  '",
        "'a /* b */'",
        "'a -- b'",
        "a b",
        "ab",
        "x'61'",
        "x '61'",
        "1.0",
    ];
    const HEADERS: [&str; 16] = [
        "authorization",
        "cookie",
        "x-api-key",
        "x-trino-user",
        "x-trino-original-user",
        "x-trino-role",
        "x-trino-path",
        "x-trino-time-zone",
        "x-trino-language",
        "x-trino-session",
        "x-trino-extra-credential",
        "x-trino-source",
        "x-trino-client-tags",
        "x-trino-client-capabilities",
        "x-trino-query-data-encoding",
        "x-presto-session-function",
    ];

    #[derive(Clone, Debug, PartialEq)]
    struct Request {
        expression: &'static str,
        /// The expression is in the text, in a prepared statement, or an argument.
        form: usize,
        group: &'static str,
        scheme: &'static str,
        headers: std::collections::BTreeMap<&'static str, Vec<&'static str>>,
    }

    fn requests() -> impl Strategy<Value = Request> {
        let values = prop::collection::vec(select(&["a", "A", "ab", "b", ""][..]), 1..3);
        let headers = prop::collection::btree_map(select(&HEADERS[..]), values, 0..4);
        (
            select(&EXPRESSIONS[..]),
            0..3_usize,
            select(&["g", "ga"][..]),
            select(&["http", "https"][..]),
            headers,
        )
            .prop_map(|(expression, form, group, scheme, headers)| Request {
                expression,
                form,
                group,
                scheme,
                headers,
            })
    }

    /// `noise` goes wherever it cannot change the result.
    fn key(keys: &Keys, request: &Request, noise: u8) -> Key {
        let (expression, gap) = (request.expression, format!(" /* {noise} */\n"));
        let (sql, prepared) = match request.form {
            0 => (format!("SELECT{gap}{expression} FROM c.s.t"), String::new()),
            1 => (format!("EXECUTE p{noise}"), format!("SELECT {expression} FROM c.s.t")),
            _ => (format!("EXECUTE p{noise} USING{gap}{expression}"), "SELECT ? FROM c.s.t".to_owned()),
        };
        let prepared = format!(
            "p{noise}={}",
            String::from_iter(url::form_urlencoded::byte_serialize(prepared.as_bytes()))
        );
        let noise = noise.to_string();
        let mut pairs = vec![
            ("x-trino-prepared-statement", &*prepared),
            ("traceparent", &noise),
            ("x-trino-trace-token", &noise),
        ];
        pairs.extend(
            request.headers.iter().flat_map(|(name, values)| values.iter().map(|value| (*name, *value))),
        );
        let statement = Statement::post(headers(&pairs), sql.into());
        let facts = statement.client().with_context(|context| sql::analyze(&statement.sql, context));
        let config = Arc::new(config("groups: {g: {cache: {max_age: 1m, catalogs: [c]}}}"));
        let caller =
            Caller::direct(format!("{}://segue", request.scheme), [10, 0, 0, 1].into(), &config).unwrap();
        let settings = config.routing.of_group("g").cache.as_ref().unwrap();
        keys.cacheable((&statement, &facts), &caller, (request.group, settings)).unwrap().key
    }

    proptest! {
        #![proptest_config(crate::seeded_properties())]

        #[test]
        fn two_requests_have_one_key_only_if_nothing_that_matters_differs(one in requests(), donor in requests()) {
            let keys = Keys::default();
            let mut others = vec![
                one.clone(),
                Request { expression: donor.expression, ..one.clone() },
                Request { form: donor.form, ..one.clone() },
                Request { group: donor.group, ..one.clone() },
                Request { scheme: donor.scheme, ..one.clone() },
            ];
            for (name, values) in &donor.headers {
                for name in one.headers.keys().chain([name]) {
                    let mut other = one.clone();
                    other.headers.insert(name, values.clone());
                    others.push(other);
                }
            }
            for other in others {
                prop_assert_eq!(key(&keys, &one, 1) == key(&keys, &other, 2), one == other, "{:?}", other);
            }
        }
    }
}
