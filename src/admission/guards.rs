//! What a query holds of the limits. Each guard gives that back when it is dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::accounts::Claims;
use super::gate::{Admission, SharedQueue};
use super::places::Purpose;
use crate::clock::Millis;
use crate::engine::QueryId;
use crate::fleet::{CountedQuery, Member};
use crate::link::BackendId;
use crate::routing::Route;

/// One place on a backend, one of a user's and one of each quota's.
pub struct Occupancy {
    pub(super) admission: Arc<Admission>,
    pub(super) backend: BackendId,
    pub(super) user: Option<(SharedQueue, Arc<Route>)>,
    pub(super) claims: Claims,
    pub(super) purpose: Purpose,
}

impl Occupancy {
    /// That of the settings under which it was taken.
    pub fn stamp(&self) -> i64 {
        self.claims.stamp
    }

    pub fn is_for(&self, backend: BackendId, has_route: bool) -> bool {
        self.backend == backend && self.user.is_some() == has_route
    }
}

impl Drop for Occupancy {
    fn drop(&mut self) {
        self.admission.places.release(self.backend, self.purpose);
        self.admission.places.accounts.count(self.claims.limits(), self.purpose, -1);
        if let Some((queue, route)) = &self.user {
            queue.lock().uncount(&route.principal);
        }
        self.admission.offer(self.backend, self.user.as_ref().map(|(queue, _)| queue), &self.claims);
    }
}

/// The right to send one statement to a backend.
pub struct Permit {
    pub backend: Arc<Member>,
    pub(super) occupancy: Occupancy,
    /// The waiting query whose turn this is.
    pub(super) waiter: Option<QueryId>,
    /// Counted at admission, so that queries in a burst see one another's load.
    pub(super) _load: CountedQuery,
}

impl Permit {
    /// Call it once a cluster has accepted the statement's caller, so that a wrong password costs nobody's rate.
    pub fn spend(&self) {
        self.occupancy.admission.places.accounts.spend(&self.occupancy.claims);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let (Some(id), Some((queue, _))) = (self.waiter, &self.occupancy.user) {
            queue.lock().end_turn(id, &self.occupancy.admission.places);
        }
    }
}

/// A query's position in a queue.
pub struct Waiting {
    pub(super) admission: Arc<Admission>,
    pub(super) queue: SharedQueue,
    pub(super) id: QueryId,
    pub(super) claims: Claims,
}

impl Waiting {
    /// That of the settings under which it was taken.
    pub fn stamp(&self) -> i64 {
        self.claims.stamp
    }

    /// The query's client polled at this time, on any instance.
    pub fn attend(&self, seen: Millis) {
        self.queue.lock().attend(self.id, seen, &self.admission.places);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let freed = self.queue.lock().leave(self.id, &self.admission.places);
        self.admission.waiting.fetch_sub(1, Ordering::SeqCst);
        if let Some(backend) = freed {
            self.admission.offer(backend, Some(&self.queue), &self.claims);
        }
    }
}
