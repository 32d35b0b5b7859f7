//! Statements that may have to be sent later: in memory, and sealed for the database.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderMap, HeaderName, Method};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::clock::{self, Millis};
use crate::engine::Engine;
use crate::link::Token;

/// Sealed. It fits MySQL's smallest default packet.
const MAX_STORED: usize = 3 << 20;
/// A ticket is kept just before its entry is made.
const GRACE: Millis = 2000;
const HARMLESS_HEADERS: [&str; 5] = ["accept", "content-type", "traceparent", "tracestate", "user-agent"];

/// A statement as it goes to a cluster.
#[derive(Clone)]
pub struct Ticket {
    pub method: Method,
    pub target: String,
    pub headers: HeaderMap,
    pub sql: Bytes,
    /// Those of the headers that the external router set. No poll's header ever takes their place.
    pub set_by_router: Vec<HeaderName>,
}

#[derive(Serialize, Deserialize)]
struct Cover {
    target: String,
    headers: Vec<(String, Vec<u8>)>,
    withheld: Vec<String>,
    #[serde(default)]
    set_by_router: Vec<String>,
}

fn is_credential(name: &HeaderName) -> bool {
    name == AUTHORIZATION || Engine::ALL.iter().any(|engine| name == engine.headers().extra_credential)
}

impl Ticket {
    pub fn new(method: Method, target: String, headers: HeaderMap, sql: Bytes) -> Self {
        Self { method, target, headers, sql, set_by_router: Vec::new() }
    }

    /// A header of the client's that Segue does not know may be a secret, and its polls bring it again.
    fn may_store(&self, name: &HeaderName) -> bool {
        let is_engines = Engine::ALL.iter().any(|engine| name.as_str().starts_with(engine.header_prefix()));
        let is_known = is_engines || HARMLESS_HEADERS.contains(&name.as_str());
        (is_known || self.set_by_router.contains(name)) && !is_credential(name)
    }

    pub(super) fn names_set_by_router(&self) -> Vec<String> {
        self.set_by_router.iter().map(ToString::to_string).collect()
    }

    /// A token may have been renewed since the statement was sent.
    pub(super) fn with_login_of(mut self, poll: &HeaderMap) -> Self {
        self.copy_headers([AUTHORIZATION, COOKIE].into_iter(), poll);
        self
    }

    pub(super) fn from_parts(
        target: String,
        headers: &[(String, Vec<u8>)],
        set_by_router: &[String],
        sql: Bytes,
    ) -> Self {
        let headers =
            headers.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value[..].try_into().ok()?)));
        let set_by_router = set_by_router.iter().filter_map(|name| name.parse().ok()).collect();
        Self { method: Method::POST, target, headers: headers.collect(), sql, set_by_router }
    }

    fn copy_headers(&mut self, names: impl Iterator<Item = HeaderName>, poll: &HeaderMap) {
        for name in names.filter(|name| poll.contains_key(name) && !self.set_by_router.contains(name)) {
            self.headers.remove(&name);
            self.headers.extend(poll.get_all(&name).iter().map(|value| (name.clone(), value.clone())));
        }
    }

    fn size(&self) -> usize {
        512 + self.target.len()
            + self.sql.len()
            + self.headers.values().map(|value| 128 + value.len()).sum::<usize>()
    }

    fn seal(&self, token: &Token) -> Option<Vec<u8>> {
        let stored = self.headers.iter().filter(|(name, _)| self.may_store(name));
        let cover = Cover {
            target: self.target.clone(),
            set_by_router: self.names_set_by_router(),
            headers: stored.map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect(),
            withheld: self
                .headers
                .keys()
                .filter(|name| !self.may_store(name))
                .map(ToString::to_string)
                .collect(),
        };
        let plain = [&serde_json::to_vec(&cover).ok()?[..], b"\n", &self.sql].concat();
        Some(token.seal(zstd::bulk::compress(&plain, 1).ok()?)).filter(|sealed| sealed.len() <= MAX_STORED)
    }

    /// The headers that were not stored come from the poll. The error says what is missing.
    pub(super) fn open(sealed: Vec<u8>, token: &Token, poll: &HeaderMap) -> Result<Self, String> {
        let read = || {
            let plain = Bytes::from(zstd::decode_all(&token.open(sealed)?[..]).ok()?);
            let end = memchr::memchr(b'\n', &plain)?;
            Some((serde_json::from_slice::<Cover>(&plain[..end]).ok()?, plain.slice(end + 1..)))
        };
        let (cover, sql) = read().ok_or("its stored statement is damaged")?;
        let withheld = || cover.withheld.iter().filter_map(|name| name.parse::<HeaderName>().ok());
        let mut ticket = Self::from_parts(cover.target.clone(), &cover.headers, &cover.set_by_router, sql);
        ticket.copy_headers(withheld(), poll);
        if let Some(name) = withheld().find(|name| is_credential(name) && !ticket.headers.contains_key(name))
        {
            return Err(format!("it needs the header {name}, which only the instance that received it has"));
        }
        Ok(ticket)
    }
}

/// How many quarters of the budget may be in use for a ticket to be kept, so that the last is left
/// to those who need it most.
#[derive(Clone, Copy)]
pub(super) enum Claim {
    Running = 2,
    Unverified = 3,
    Waiting = 4,
}

pub(super) struct Tickets {
    budget: usize,
    state: Mutex<(HashMap<u64, Kept>, usize)>,
}

struct Kept {
    ticket: Arc<Ticket>,
    token: Token,
    since: Millis,
    awaits_storing: bool,
}

impl Tickets {
    pub fn new(budget: usize) -> Self {
        Self { budget, state: Mutex::default() }
    }

    /// False if there is no room.
    pub fn keep(&self, token: Token, proof: u64, ticket: &Ticket, claim: Claim) -> bool {
        // A clone of a header would keep the whole request's buffer alive.
        let headers = ticket.headers.iter();
        let headers =
            headers.filter_map(|(name, value)| Some((name.clone(), value.as_bytes().try_into().ok()?)));
        let ticket = Arc::new(Ticket { headers: headers.collect(), ..ticket.clone() });
        let (kept, used) = &mut *self.state.lock();
        let fits = *used + ticket.size() <= self.budget / 4 * claim as usize;
        if fits && !kept.contains_key(&proof) {
            *used += ticket.size();
            kept.insert(proof, Kept { ticket, token, since: clock::now(), awaits_storing: true });
        }
        fits
    }

    pub fn get(&self, proof: u64) -> Option<Ticket> {
        self.state.lock().0.get(&proof).map(|kept| Ticket::clone(&kept.ticket))
    }

    pub fn kept_since(&self, since: Millis) -> Vec<(Token, Arc<Ticket>)> {
        let state = self.state.lock();
        state
            .0
            .values()
            .filter(|kept| kept.since >= since)
            .map(|kept| (kept.token, kept.ticket.clone()))
            .collect()
    }

    pub fn discard(&self, proof: u64) {
        let (kept, used) = &mut *self.state.lock();
        *used -= kept.remove(&proof).map_or(0, |kept| kept.ticket.size());
    }

    pub fn keep_only(&self, needed: &HashSet<u64>, now: Millis) {
        let (kept, used) = &mut *self.state.lock();
        let spent = kept.extract_if(|proof, kept| !needed.contains(proof) && now - kept.since > GRACE);
        *used -= spent.map(|(_, kept)| kept.ticket.size()).sum::<usize>();
    }

    pub fn awaits_storing(&self, proof: u64) -> bool {
        self.state.lock().0.get(&proof).is_some_and(|kept| kept.awaits_storing)
    }

    /// Up to about `bytes` of those that are not stored yet, sealed.
    pub fn seal_unstored(&self, bytes: usize) -> Vec<(u64, Vec<u8>)> {
        let (state, mut size) = (self.state.lock(), 0);
        let unstored = state.0.iter().filter(|(_, kept)| kept.awaits_storing).take_while(|(_, kept)| {
            size += kept.ticket.size();
            size - kept.ticket.size() < bytes
        });
        let unstored: Vec<_> =
            unstored.map(|(proof, kept)| (*proof, kept.ticket.clone(), kept.token)).collect();
        drop(state);
        let seal = |(proof, ticket, token): (u64, Arc<Ticket>, Token)| {
            let sealed = ticket.seal(&token);
            if sealed.is_none() {
                self.stop_storing(proof);
            }
            Some((proof, sealed?))
        };
        unstored.into_iter().filter_map(seal).collect()
    }

    pub fn stop_storing(&self, proof: u64) {
        self.state.lock().0.entry(proof).and_modify(|kept| kept.awaits_storing = false);
    }
}
