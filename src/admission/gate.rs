//! Admits queries, and hands out guards that give their places back when they are dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::places::{Blocked, Places, Purpose};
use super::queue::{Arrival, Queue};
use crate::clock::Millis;
use crate::engine::{ErrorKind, QueryError, QueryId};
use crate::fleet::{CountedQuery, Fleet, Member};
use crate::link::BackendId;
use crate::maps::{self, SharedMap};
use crate::routing::Route;
use crate::upstream::CallError;

/// Some obstacles, such as a back-off, pass with time alone.
const REVIEW_PERIOD: Duration = Duration::from_millis(200);
/// So many may wait for a preflight check, even in a group where no query may wait for a place.
const LEAST_IN_PREFLIGHT: u32 = 100;

/// Each group has its own lock, and no thread ever holds two.
type SharedQueue = Arc<Mutex<Queue>>;

pub struct Admission {
    places: Places,
    queues: SharedMap<String, SharedQueue>,
    /// In all groups together.
    waiting: AtomicUsize,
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
        let queue = self.queue(&route.group);
        let backend = {
            let mut queue = queue.lock();
            queue.review(&self.places);
            queue.take(route, tried, &self.places)?
        };
        Ok(self.permit(backend, queue, route, None))
    }

    /// What `admit` would say. It takes nothing.
    pub fn preview(&self, route: &Route) -> Result<Arc<Member>, Blocked> {
        let queue = self.queue(&route.group);
        let mut queue = queue.lock();
        queue.review(&self.places);
        queue.check_user_limit(route, &self.places)?;
        self.places.choose(route, &[], true)
    }

    /// For a statement that only one backend can run, and that no limit holds up.
    pub fn admit_to(self: &Arc<Self>, backend: Arc<Member>, route: &Arc<Route>) -> Permit {
        let queue = self.queue(&route.group);
        queue.lock().count(&route.principal);
        self.places.take(backend.backend.id, Purpose::Send);
        self.permit(backend, queue, route, None)
    }

    /// For a query in the queue. The error is `None` if others are only ahead of it.
    pub fn take_turn(
        self: &Arc<Self>,
        id: QueryId,
        route: &Arc<Route>,
        tried: &[(BackendId, CallError)],
    ) -> Result<Permit, Option<Blocked>> {
        let queue = self.queue(&route.group);
        let backend = queue.lock().take_turn(id, tried, &self.places)?;
        Ok(self.permit(backend, queue, route, Some(id)))
    }

    fn permit(
        self: &Arc<Self>,
        backend: Arc<Member>,
        queue: SharedQueue,
        route: &Arc<Route>,
        waiter: Option<QueryId>,
    ) -> Permit {
        let occupancy = Occupancy {
            admission: self.clone(),
            backend: backend.backend.id,
            user: Some((queue, route.clone())),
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
        Occupancy { admission: self.clone(), backend, user, purpose: Purpose::Hold }
    }

    /// Refuses a query for which its group's queue has no room. `why` is what it would wait for.
    pub fn check_room(&self, route: &Route, is_unverified: bool, why: &QueryError) -> Result<(), QueryError> {
        let mut limit = self.places.fleet.snapshot().routing.of_group(&route.group).max_waiting;
        if route.preflight.is_some() {
            limit = limit.max(LEAST_IN_PREFLIGHT);
        }
        let (waiting, unverified) =
            self.existing_queue(&route.group).map_or((0, 0), |queue| queue.lock().len());
        let reached = match limit as usize {
            0 => return Err(why.clone()),
            limit if waiting >= limit => "max_waiting",
            limit if is_unverified && unverified >= limit.div_ceil(4) => {
                "a quarter of max_waiting, for callers whose login no cluster can check"
            }
            _ => return Ok(()),
        };
        Err(Self::queue_is_full(&route.group, reached, why))
    }

    pub fn queue_is_full(group: &str, limit: &str, why: &QueryError) -> QueryError {
        let message = format!("the queue of group '{group}' is full ({limit}), and {}", why.message);
        QueryError::new(ErrorKind::QueueFull, message)
    }

    /// Puts a query in its group's queue, whichever instance received it.
    pub fn join(self: &Arc<Self>, arrival: Arrival) -> Waiting {
        let (id, queue) = (arrival.id, self.queue(&arrival.route.group));
        self.waiting.fetch_add(1, Ordering::SeqCst);
        queue.lock().join(arrival);
        Waiting { admission: self.clone(), queue, id }
    }

    /// It rings when the query's turn comes, or when the query leaves the queue.
    pub fn bell(&self, id: QueryId, group: &str) -> Arc<Notify> {
        self.existing_queue(group).and_then(|queue| queue.lock().bell(id)).unwrap_or_default()
    }

    pub fn waiting_in(&self, group: &str) -> usize {
        self.existing_queue(group).map_or(0, |queue| queue.lock().len().0)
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
    fn offer(&self, backend: BackendId, own: Option<&SharedQueue>) {
        if !self.is_anyone_waiting() {
            return;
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
            let _ = tokio::time::timeout(REVIEW_PERIOD, published.changed()).await;
            self.upkeep();
        }
    }
}

/// One place on a backend, and one of a user's.
pub struct Occupancy {
    admission: Arc<Admission>,
    backend: BackendId,
    user: Option<(SharedQueue, Arc<Route>)>,
    purpose: Purpose,
}

impl Occupancy {
    pub fn is_for(&self, backend: BackendId, has_route: bool) -> bool {
        self.backend == backend && self.user.is_some() == has_route
    }
}

impl Drop for Occupancy {
    fn drop(&mut self) {
        self.admission.places.release(self.backend, self.purpose);
        if let Some((queue, route)) = &self.user {
            queue.lock().uncount(&route.principal);
        }
        self.admission.offer(self.backend, self.user.as_ref().map(|(queue, _)| queue));
    }
}

/// The right to send one statement to a backend.
pub struct Permit {
    pub backend: Arc<Member>,
    occupancy: Occupancy,
    /// The waiting query whose turn this is.
    waiter: Option<QueryId>,
    /// Counted at admission, so that queries in a burst see one another's load.
    _load: CountedQuery,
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
    admission: Arc<Admission>,
    queue: SharedQueue,
    id: QueryId,
}

impl Waiting {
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
            self.admission.offer(backend, Some(&self.queue));
        }
    }
}
