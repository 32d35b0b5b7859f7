//! Admits queries, and offers each place that comes free.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::accounts::{Accounts, Claims};
use super::guards::{Occupancy, Permit, Waiting};
use super::places::{Blocked, Places, Purpose};
use super::queue::{Arrival, Queue};
use crate::clock::millis;
use crate::engine::{ErrorKind, QueryError, QueryId};
use crate::fleet::{Fleet, Member};
use crate::link::BackendId;
use crate::maps::{self, SharedMap};
use crate::routing::Route;
use crate::upstream::CallError;

/// Some obstacles, such as a back-off, pass with time alone.
const REVIEW_PERIOD: Duration = Duration::from_millis(200);
/// So many may wait for a preflight check, even in a group where no query may wait for a place.
const LEAST_IN_PREFLIGHT: usize = 100;

/// Each group has its own lock, and no thread ever holds two.
pub(super) type SharedQueue = Arc<Mutex<Queue>>;

pub struct Admission {
    pub(super) places: Places,
    queues: SharedMap<String, SharedQueue>,
    /// In all groups together.
    pub(super) waiting: AtomicUsize,
}

impl Admission {
    pub fn new(fleet: Arc<Fleet>) -> Arc<Self> {
        Arc::new(Self { places: Places::new(fleet), queues: maps::shared(), waiting: AtomicUsize::new(0) })
    }

    fn existing_queue(&self, group: &str) -> Option<SharedQueue> {
        self.queues.get(group).map(|queue| queue.clone())
    }

    fn queue(&self, group: &str) -> SharedQueue {
        self.existing_queue(group).unwrap_or_else(|| self.queues.entry(group.to_owned()).or_default().clone())
    }

    /// For a new query. It gets only a place that nobody in the queue can use.
    pub fn admit(
        self: &Arc<Self>,
        route: &Arc<Route>,
        tried: &[(BackendId, CallError)],
    ) -> Result<Permit, Blocked> {
        let (queue, claims) = (self.queue(&route.group), self.places.claims(route));
        let backend = {
            let mut queue = queue.lock();
            queue.review(&self.places);
            queue.take(route, &claims, tried, &self.places)?
        };
        Ok(self.permit(backend, queue, route, claims, None))
    }

    /// What `admit` would say. It takes nothing.
    pub fn preview(&self, route: &Route) -> Result<Arc<Member>, Blocked> {
        let queue = self.queue(&route.group);
        let mut queue = queue.lock();
        queue.review(&self.places);
        queue.check(route, &self.places.claims(route), &self.places)?;
        self.places.choose(route, &[], true)
    }

    /// For a statement that only one backend can run, and that no limit holds up.
    pub fn admit_to(self: &Arc<Self>, backend: Arc<Member>, route: &Arc<Route>) -> Permit {
        let queue = self.queue(&route.group);
        queue.lock().count(&route.principal);
        self.places.take(backend.backend.id, Purpose::Send);
        let claims = self.places.claims(route);
        self.places.accounts.count(claims.limits(), Purpose::Send, 1);
        self.permit(backend, queue, route, claims, None)
    }

    /// For a query in the queue. The error is `None` if others are only ahead of it.
    pub fn take_turn(
        self: &Arc<Self>,
        id: QueryId,
        route: &Arc<Route>,
        tried: &[(BackendId, CallError)],
    ) -> Result<Permit, Option<Blocked>> {
        let queue = self.queue(&route.group);
        let (backend, claims) = queue.lock().take_turn(id, tried, &self.places)?;
        Ok(self.permit(backend, queue, route, claims, Some(id)))
    }

    fn permit(
        self: &Arc<Self>,
        backend: Arc<Member>,
        queue: SharedQueue,
        route: &Arc<Route>,
        claims: Claims,
        waiter: Option<QueryId>,
    ) -> Permit {
        let occupancy = Occupancy {
            admission: self.clone(),
            backend: backend.backend.id,
            user: Some((queue, route.clone())),
            claims,
            purpose: Purpose::Send,
        };
        Permit { _load: backend.backend.count_query(), backend, occupancy, waiter }
    }

    /// Counts a query that is on a cluster, whichever instance sent it. Its route may not be known yet.
    pub fn occupy(self: &Arc<Self>, backend: BackendId, route: Option<&Arc<Route>>) -> Occupancy {
        self.places.take(backend, Purpose::Hold);
        let user = route.map(|route| {
            let queue = self.queue(&route.group);
            queue.lock().count(&route.principal);
            (queue, route.clone())
        });
        let claims = route.map(|route| self.places.claims(route)).unwrap_or_default();
        self.places.accounts.count(claims.limits(), Purpose::Hold, 1);
        Occupancy { admission: self.clone(), backend, user, claims, purpose: Purpose::Hold }
    }

    /// Refuses a query for which its group's queue has no room. `why` is what it would wait for.
    pub fn check_room(&self, route: &Route, is_unverified: bool, why: &Blocked) -> Result<(), QueryError> {
        let mut limit = self.places.fleet.snapshot().routing.of_group(&route.group).max_waiting as usize;
        if route.preflight.is_some() {
            limit = limit.max(LEAST_IN_PREFLIGHT);
        }
        let count = |queue: SharedQueue| {
            let queue = queue.lock();
            (queue.len(), queue.waiting_of(&route.principal))
        };
        let ((waiting, unverified), own) = self.existing_queue(&route.group).map(count).unwrap_or_default();
        let reached = match limit {
            0 => return Err(why.error.clone()),
            _ if waiting >= 2 * limit || (waiting >= limit && self.places.claims(route).priority <= 0) => {
                "max_waiting"
            }
            _ if why.is_by_quota && own >= limit.div_ceil(2) => {
                "half of max_waiting, for a user over a quota"
            }
            _ if is_unverified && unverified >= limit.div_ceil(4) => {
                "a quarter of max_waiting, for callers whose login no cluster can check"
            }
            _ => return Ok(()),
        };
        Err(Self::queue_is_full(&route.group, reached, &why.error))
    }

    pub fn queue_is_full(group: &str, limit: &str, why: &QueryError) -> QueryError {
        let message = format!("the queue of group '{group}' is full ({limit}), and {}", why.message);
        QueryError::new(ErrorKind::QueueFull, message)
    }

    /// Puts a query in its group's queue, whichever instance received it.
    pub fn join(self: &Arc<Self>, arrival: Arrival) -> Waiting {
        let (id, queue) = (arrival.id, self.queue(&arrival.route.group));
        self.waiting.fetch_add(1, Ordering::SeqCst);
        let claims = self.places.claims(&arrival.route);
        let queue_timeout =
            millis(self.places.fleet.snapshot().routing.of_group(&arrival.route.group).queue_timeout);
        queue.lock().join(arrival, claims.clone(), queue_timeout);
        Waiting { admission: self.clone(), queue, id, claims }
    }

    /// It rings when the query's turn comes, or when the query leaves the queue.
    pub fn bell(&self, id: QueryId, group: &str) -> Arc<Notify> {
        self.existing_queue(group).and_then(|queue| queue.lock().bell(id)).unwrap_or_default()
    }

    pub fn waiting_in(&self, group: &str) -> usize {
        self.existing_queue(group).map_or(0, |queue| queue.lock().len().0)
    }

    /// As `Permit::spend`, for a query whose permit is gone by the time that its cluster answers.
    pub fn spend(&self, route: &Route) {
        self.places.accounts.spend(&self.places.claims(route));
    }

    pub fn running_in(&self, group: &str) -> u32 {
        self.existing_queue(group).map_or(0, |queue| queue.lock().all_running())
    }

    pub fn accounts(&self) -> &Accounts {
        &self.places.accounts
    }

    /// The on-demand backends that waiting queries could use.
    pub fn wanted_backends(&self) -> Vec<BackendId> {
        let queues: Vec<_> = self.queues.iter().map(|queue| queue.clone()).collect();
        queues.iter().flat_map(|queue| queue.lock().sleepers(&self.places)).collect()
    }

    pub fn is_anyone_waiting(&self) -> bool {
        self.waiting.load(Ordering::SeqCst) > 0
    }

    pub fn running_on(&self, backend: BackendId) -> u32 {
        self.places.taken(backend)
    }

    /// The backends to which this instance is sending a statement.
    pub fn sending(&self) -> Vec<BackendId> {
        self.places.sending()
    }

    /// Offers a place that has come free to every group that could use it.
    pub(super) fn offer(&self, backend: BackendId, own: Option<&SharedQueue>, claims: &Claims) {
        if !self.is_anyone_waiting() {
            return;
        }
        if claims
            .limits()
            .iter()
            .any(|claim| claim.of.quota.group.is_none() && claim.of.quota.max_running.is_some())
        {
            return self.review_oldest_first(self.queues.iter().map(|queue| queue.clone()).collect());
        }
        let snapshot = self.places.fleet.snapshot();
        let mut queues: Vec<_> = own.into_iter().cloned().collect();
        if let Some(group) = snapshot.by_id(backend).and_then(|member| snapshot.group(&member.group))
            && group.settings.max_running_per_backend.is_some()
        {
            let names = [&group.name].into_iter().chain(&group.fallback_for);
            let others = names.filter_map(|name| self.existing_queue(name));
            queues.extend(others.filter(|queue| own.is_none_or(|own| !Arc::ptr_eq(own, queue))));
        }
        self.review_oldest_first(queues);
    }

    /// So a group that falls back to a busy one gets its share of the places there.
    fn review_oldest_first(&self, mut queues: Vec<SharedQueue>) {
        queues.sort_by_cached_key(|queue| queue.lock().first_asking());
        for queue in queues {
            queue.lock().review(&self.places);
        }
    }

    /// Takes every lock that a new query needs. Returns false if nothing is counted and nobody waits.
    pub fn upkeep(&self) -> bool {
        // A guard holds its queue, so one that nothing else holds can go.
        self.queues.retain(|_, queue| Arc::strong_count(queue) > 1 || !queue.lock().is_idle());
        let queues: Vec<_> =
            self.queues.iter().map(|queue| (queue.key().clone(), queue.value().clone())).collect();
        let is_in_use = self.places.forget_idle() + queues.len() > 0;
        let snapshot = self.places.fleet.snapshot();
        for (group, queue) in &queues {
            queue.lock().upkeep(snapshot.routing.of_group(group).max_running_per_user, &self.places);
        }
        self.review_oldest_first(queues.into_iter().map(|(_, queue)| queue).collect());
        is_in_use
    }

    /// Never returns.
    pub async fn run(&self) {
        let mut published = self.places.fleet.subscribe();
        loop {
            let _ = tokio::time::timeout(
                REVIEW_PERIOD.min(self.accounts().take_next_start()),
                published.changed(),
            )
            .await;
            self.upkeep();
        }
    }
}
