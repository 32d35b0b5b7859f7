//! What history is told.

use std::sync::Arc;

use http::HeaderMap;

use super::Outcome;
use crate::clock::Millis;
use crate::engine::{Engine, QueryId};
use crate::fleet::Member;

/// It is told on the threads that serve queries, so it never waits.
pub trait Journal: Send + Sync {
    /// `id` is the one that the client saw first.
    fn record(&self, id: QueryId, event: Event);
}

pub enum Event {
    Started(Box<Started>),
    Attempted(Box<Attempt>),
    Shadowed(Box<Shadowed>),
    /// Its client is still polling.
    Seen,
    Ended(Outcome),
}

pub struct Started {
    pub sql: Vec<u8>,
    pub user: Option<String>,
    pub family: Option<Engine>,
    /// Without credentials.
    pub headers: HeaderMap,
    pub group: Option<String>,
    /// `None` if it waits, or Segue refused it.
    pub owner: Option<Arc<Member>>,
    /// Why it went where it did.
    pub reason: Option<String>,
}

/// A copy of the query, run on another group.
pub struct Shadowed {
    pub began: Millis,
    pub owner: Arc<Member>,
    pub outcome: Outcome,
    pub millis: Millis,
    pub rows: Option<u64>,
}

/// One run of a query that waited or was run again.
pub struct Attempt {
    pub id: QueryId,
    pub step: u32,
    pub began: Millis,
    pub owner: Arc<Member>,
    pub reason: Option<String>,
    pub failure: Option<String>,
}
