//! The order of the queries that ask for a place in one group.
//!
//! Queries that need the same of a backend, and count against the same quotas, are of one kind.
//! If the first of a kind cannot run, nor can the rest.
//! A user at their limit is set aside with all their queries. So finding who is next looks at one query of each
//! kind, however long the queue is.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::accounts::Claims;
use crate::clock::Millis;
use crate::engine::QueryId;
use crate::identity::Principal;
use crate::routing::Need;

/// When the query arrived, less the head start of its priority, and its id.
pub type Position = (Millis, QueryId);

/// A query is passed only by those that come within this time after it. Two priorities differ by less than
/// `queue_timeout`, so none starves another.
pub fn head_start(priority: i32, queue_timeout: Millis) -> Millis {
    queue_timeout * 2 / 5 * Millis::from(priority) / (Millis::from(priority.abs()) + 3)
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub need: Arc<Need>,
    accounts: Arc<[u64]>,
}

impl Kind {
    pub fn of(need: &Need, claims: &Claims) -> Self {
        let mut need = need.clone();
        // Otherwise each query that runs again would be a kind of its own.
        for (_, until) in need.avoid.iter_mut().filter(|(_, until)| *until != Millis::MAX) {
            *until = 0;
        }
        Self { need: Arc::new(need), accounts: claims.limits().iter().map(|claim| claim.account).collect() }
    }
}

#[derive(Default)]
pub struct Order(BTreeMap<Kind, Users>);

#[derive(Default)]
struct Users {
    queries: HashMap<Principal, BTreeSet<Position>>,
    /// The first query of each user who is not set aside.
    firsts: BTreeSet<Position>,
}

impl Order {
    pub fn insert(&mut self, kind: &Kind, user: &Principal, position: Position) {
        let users = self.0.entry(kind.clone()).or_default();
        let queries = users.queries.entry(user.clone()).or_default();
        if let Some(first) = queries.first() {
            users.firsts.remove(first);
        }
        queries.insert(position);
        users.firsts.extend(queries.first());
    }

    pub fn remove(&mut self, kind: &Kind, user: &Principal, position: Position) {
        let Some(users) = self.0.get_mut(kind) else { return };
        let Some(queries) = users.queries.get_mut(user) else { return };
        queries.remove(&position);
        if users.firsts.remove(&position) {
            users.firsts.extend(queries.first());
        }
        if queries.is_empty() {
            users.queries.remove(user);
        }
        if users.queries.is_empty() {
            self.0.remove(kind);
        }
    }

    /// The earliest query of this kind.
    pub fn first_of(&self, kind: &Kind) -> Option<Position> {
        self.0.get(kind)?.firsts.first().copied()
    }

    /// The earliest query of each kind.
    pub fn firsts(&self) -> BTreeSet<Position> {
        self.0.values().filter_map(|users| users.firsts.first().copied()).collect()
    }

    /// Passes over the user whose first query of this kind is at `position`, until `resume`.
    pub fn set_aside(&mut self, kind: &Kind, position: Position) {
        if let Some(users) = self.0.get_mut(kind) {
            users.firsts.remove(&position);
        }
    }

    pub fn resume(&mut self, user: &Principal) {
        for users in self.0.values_mut() {
            users.firsts.extend(users.queries.get(user).and_then(BTreeSet::first));
        }
    }

    pub fn resume_all(&mut self) {
        for users in self.0.values_mut() {
            users.firsts.extend(users.queries.values().filter_map(BTreeSet::first));
        }
    }
}
