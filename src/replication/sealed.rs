//! A statement as the database holds it. Only its query's token opens it, and it has no credentials.

use bytes::Bytes;
use http::{HeaderMap, HeaderName};
use serde::{Deserialize, Serialize};

use crate::engine::Statement;
use crate::identity::credentials::{is_credential, may_be_secret};
use crate::link::Token;

/// It fits MySQL's smallest default packet.
const MAX_SEALED: usize = 3 << 20;

pub(super) type Headers = Vec<(String, Vec<u8>)>;

/// The first line. The SQL follows it.
#[derive(Serialize, Deserialize)]
struct Cover {
    target: String,
    headers: Headers,
    /// The names of the headers that were left out. The client's polls bring them again.
    withheld: Vec<String>,
    #[serde(default)]
    set_by_router: Vec<String>,
}

pub(super) fn headers_of(statement: &Statement, wanted: impl Fn(&HeaderName) -> bool) -> Headers {
    let headers = statement.headers.iter().filter(|(name, _)| wanted(name));
    headers.map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect()
}

pub(super) fn set_by_router(statement: &Statement) -> Vec<String> {
    statement.set_by_router.iter().map(ToString::to_string).collect()
}

pub(super) fn from_parts(
    target: String,
    headers: &Headers,
    set_by_router: &[String],
    sql: Bytes,
) -> Statement {
    let headers =
        headers.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value[..].try_into().ok()?)));
    let set_by_router = set_by_router.iter().filter_map(|name| name.parse().ok()).collect();
    Statement { target, set_by_router, ..Statement::post(headers.collect(), sql) }
}

/// `None` if it is too large to store.
pub(super) fn seal(statement: &Statement, token: &Token) -> Option<Vec<u8>> {
    // No poll could bring a header of the router's again.
    let may_store = |name: &HeaderName| {
        !may_be_secret(name) || (statement.set_by_router.contains(name) && !is_credential(name))
    };
    let cover = Cover {
        target: statement.target.clone(),
        headers: headers_of(statement, may_store),
        withheld: statement.headers.keys().filter(|name| !may_store(name)).map(ToString::to_string).collect(),
        set_by_router: set_by_router(statement),
    };
    let plain = [&serde_json::to_vec(&cover).ok()?[..], b"\n", &statement.sql].concat();
    let sealed = token.seal(zstd::bulk::compress(&plain, 1).ok()?);
    (sealed.len() <= MAX_SEALED).then_some(sealed)
}

/// The headers that were withheld come from `poll`. The error says what is missing.
pub(super) fn open(sealed: Vec<u8>, token: &Token, poll: &HeaderMap) -> Result<Statement, String> {
    let read = || {
        let plain = Bytes::from(zstd::decode_all(&token.open(sealed)?[..]).ok()?);
        let end = memchr::memchr(b'\n', &plain)?;
        Some((serde_json::from_slice::<Cover>(&plain[..end]).ok()?, plain.slice(end + 1..)))
    };
    let (cover, sql) = read().ok_or("its stored statement is damaged")?;
    let withheld: Vec<HeaderName> = cover.withheld.iter().filter_map(|name| name.parse().ok()).collect();
    let mut statement = from_parts(cover.target, &cover.headers, &cover.set_by_router, sql);
    statement.take_headers(withheld.clone(), poll);
    match withheld.iter().find(|name| is_credential(name) && !statement.headers.contains_key(*name)) {
        Some(name) => {
            Err(format!("it needs the header {name}, which only the instance that received it has"))
        }
        None => Ok(statement),
    }
}
