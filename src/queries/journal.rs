//! What must outlive the process.

use std::sync::Arc;

use http::HeaderMap;

use super::Outcome;
use crate::engine::{Engine, QueryId};
use crate::fleet::Member;

/// It is told on the threads that serve queries, so it never waits.
pub trait Journal: Send + Sync {
    fn record(&self, id: QueryId, event: Event);
}

pub enum Event {
    Started(Box<Started>),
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
    /// `None` if Segue refused it.
    pub owner: Option<Arc<Member>>,
    /// Why it went where it did.
    pub reason: Option<String>,
}

#[cfg(test)]
impl Journal for parking_lot::Mutex<Vec<Event>> {
    fn record(&self, _: QueryId, event: Event) {
        self.lock().push(event);
    }
}
