//! The live queries of all instances, as far as this one knows, with what each holds here.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use dashmap::Entry;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::clusters::Access;
use super::driver::reports::Schedule;
use super::machine::{Action, Event, Query, State, Step};
use crate::admission::{Admission, Arrival, Occupancy, Waiting};
use crate::clock::Millis;
use crate::engine::{QueryError, QueryId};
use crate::fleet::CountedQuery;
use crate::maps::{self, SharedMap};
use crate::routing::Verdict;

/// Beyond this, queries go unlisted. They still run, since their URIs carry their backend's id.
const CAPACITY: usize = 1_000_000;

/// It has a value once the preflight has ended.
pub type PendingVerdict = watch::Receiver<Option<Result<Verdict, QueryError>>>;

pub struct Table {
    slots: SharedMap<QueryId, Slot>,
    /// `DashMap::len` would lock every shard.
    count: AtomicUsize,
    /// The queries of which other instances are still to be told.
    unshared: Mutex<Vec<QueryId>>,
    admission: Arc<Admission>,
    abandoned_after: Millis,
}

enum Slot {
    /// Under the id that the client saw first.
    Query(Live),
    /// A later step of the query with this first id.
    StepOf(QueryId),
}

struct Live {
    query: Query,
    /// One for each of its steps.
    held: Vec<Held>,
    is_unshared: bool,
    /// How many of its steps were closed when this instance last said that any was open.
    closed_when_shared: Option<usize>,
    /// Ticks pass it over until then. Most queries in the table have ended, and only wait to be forgotten.
    idle_until: Millis,
}

/// What one step holds on this instance. Dropping a part gives it back.
#[derive(Default)]
pub struct Held {
    place: Place,
    /// Only for a query that was submitted here. Other instances count their own.
    pub load: Option<CountedQuery>,
    pub access: Option<Arc<Access>>,
    /// It has been counted as resumed.
    pub has_resumed: bool,
    pub reports: Schedule,
    /// History has been told what it waits for.
    pub has_told_cause: bool,
    pub preflight: Option<Box<(PendingVerdict, AbortOnDropHandle<()>)>>,
}

#[derive(Default)]
enum Place {
    #[default]
    None,
    /// With the time at which the queue last heard of its client.
    InQueue(Box<Waiting>, Millis),
    OnBackend(Occupancy),
}

impl Table {
    pub fn new(admission: Arc<Admission>, abandoned_after: Millis) -> Self {
        Self {
            slots: maps::shared(),
            count: AtomicUsize::new(0),
            unshared: Mutex::default(),
            admission,
            abandoned_after,
        }
    }

    /// Reads the query that has a step with this id. `read` must not use the table.
    pub fn read<T>(&self, id: QueryId, read: impl FnOnce(&Query) -> T) -> Option<T> {
        self.with_live(id, |live| read(&live.query))
    }

    /// `read` must not use the table.
    pub fn for_each(&self, mut read: impl FnMut(&Query)) {
        for slot in &self.slots {
            if let Slot::Query(live) = &*slot {
                read(&live.query);
            }
        }
    }

    /// The same for the queries that have an open step. It is much quicker.
    pub fn for_each_open(&self, mut read: impl FnMut(&Query)) {
        for slot in &self.slots {
            if let Slot::Query(live @ Live { idle_until: 0, .. }) = &*slot {
                read(&live.query);
            }
        }
    }

    /// Gives `use_held` what a step holds, unless it has an outcome or is closed.
    pub fn with_held<T>(&self, id: QueryId, use_held: impl FnOnce(&mut Held) -> T) -> Option<T> {
        self.with_live(id, |live| live.held_by(id).map(use_held))?
    }

    fn with_live<T>(&self, id: QueryId, work: impl FnOnce(&mut Live) -> T) -> Option<T> {
        let first = match &mut *self.slots.get_mut(&id)? {
            Slot::Query(live) => return Some(work(live)),
            Slot::StepOf(first) => *first,
        };
        match &mut *self.slots.get_mut(&first)? {
            Slot::Query(live) => Some(work(live)),
            Slot::StepOf(_) => None,
        }
    }

    /// Changes the query that has a step with this id, or a new one. Returns its first id, with the actions.
    /// `hold` is then given what that step holds.
    pub fn change(
        &self,
        id: QueryId,
        change: impl FnOnce(&mut Query) -> Vec<Action>,
        hold: impl FnOnce(&mut Held),
    ) -> (QueryId, Vec<Action>) {
        let mut first = id;
        let mut entry = self.slots.entry(id);
        if let Entry::Occupied(slot) = &entry
            && let Slot::StepOf(of) = slot.get()
        {
            first = *of;
            drop(entry);
            entry = self.slots.entry(first);
        }
        let work = |live: &mut Live| {
            let actions = change(&mut live.query);
            self.follow(live, &actions);
            if let Some(held) = live.held_by(id) {
                hold(held);
            }
            actions
        };
        let actions = match entry {
            Entry::Occupied(mut slot) => match slot.get_mut() {
                Slot::Query(live) => work(live),
                Slot::StepOf(_) => work(&mut self.new_live(first)),
            },
            Entry::Vacant(slot) => {
                let mut live = self.new_live(first);
                let actions = work(&mut live);
                if !live.held.is_empty() && self.count.load(Ordering::Relaxed) < CAPACITY {
                    self.count.fetch_add(1, Ordering::Relaxed);
                    slot.insert(Slot::Query(live));
                }
                actions
            }
        };
        (first, actions)
    }

    fn new_live(&self, id: QueryId) -> Live {
        let query = Query::new(id, self.abandoned_after);
        Live { query, held: Vec::new(), is_unshared: false, closed_when_shared: None, idle_until: 0 }
    }

    /// Files a step under its query's first id. Returns what was known of the step while it stood alone.
    pub fn file_under(&self, step: QueryId, first: QueryId) -> Option<Query> {
        if step == first {
            return None;
        }
        match self.slots.insert(step, Slot::StepOf(first)) {
            Some(Slot::Query(live)) => Some(live.query),
            Some(Slot::StepOf(_)) => None,
            None => {
                self.count.fetch_add(1, Ordering::Relaxed);
                None
            }
        }
    }

    /// Keeps what a query holds in step with its states. It runs under the query's lock, so changes keep their order.
    fn follow(&self, live: &mut Live, actions: &[Action]) {
        let steps = live.query.steps();
        live.idle_until = if steps.iter().any(Step::is_open) { 0 } else { live.query.forgotten_at() };
        live.held.reserve_exact(steps.len() - live.held.len());
        live.held.resize_with(steps.len(), Held::default);
        for (step, held) in steps.iter().zip(&mut live.held) {
            held.follow(step, &self.admission);
        }
        // The log must never end on this instance's word that a closed step is open.
        let has_closed_more =
            live.closed_when_shared.is_some_and(|closed| closed < closed_steps(&live.query));
        if has_closed_more || actions.iter().any(|action| matches!(action, Action::Share)) {
            self.mark_unshared(live);
        }
    }

    fn mark_unshared(&self, live: &mut Live) {
        if !std::mem::replace(&mut live.is_unshared, true) {
            self.unshared.lock().push(live.query.id());
        }
    }

    /// Counts each open query under the quotas of these settings, if it is counted under others.
    pub fn recount(&self, stamp: i64) {
        let is_outdated = |held: &Held| match &held.place {
            Place::None => false,
            Place::InQueue(waiting, _) => waiting.stamp() != stamp,
            Place::OnBackend(occupancy) => occupancy.stamp() != stamp,
        };
        for mut slot in self.slots.iter_mut() {
            let Slot::Query(live @ Live { idle_until: 0, .. }) = &mut *slot else { continue };
            for (step, held) in
                live.query.steps().iter().zip(&mut live.held).filter(|(_, held)| is_outdated(held))
            {
                // A run keeps its old place until it has the new, so that no other query takes it meanwhile.
                let old = Some(std::mem::take(&mut held.place))
                    .filter(|place| matches!(place, Place::OnBackend(_)));
                held.follow(step, &self.admission);
                drop(old);
            }
        }
    }

    /// The queries that have changed since the last call. With `all`, also every one that is open.
    pub fn take_unshared(&self, all: bool) -> Vec<QueryId> {
        let mut ids = std::mem::take(&mut *self.unshared.lock());
        if all {
            self.for_each_open(|query| ids.push(query.id()));
            ids.sort_unstable();
            ids.dedup();
        }
        ids
    }

    /// Reads a query from `take_unshared`, to tell other instances of it.
    pub fn share(&self, id: QueryId, read: impl FnOnce(&Query)) {
        self.with_live(id, |live| {
            let closed = closed_steps(&live.query);
            live.is_unshared = false;
            live.closed_when_shared = (closed < live.query.steps().len()).then_some(closed);
            read(&live.query);
        });
    }

    /// Other instances are to be told of these after all.
    pub fn still_unshared(&self, ids: &[QueryId]) {
        for id in ids {
            self.with_live(*id, |live| self.mark_unshared(live));
        }
    }

    /// Gives every query a tick, and forgets those that are over.
    pub fn tick(&self, now: Millis, mut act: impl FnMut(Action)) {
        let mut later_steps = Vec::new();
        self.slots.retain(|id, slot| match slot {
            Slot::StepOf(first) => {
                later_steps.push((*id, *first));
                true
            }
            Slot::Query(live) if now < live.idle_until => true,
            Slot::Query(live) => {
                // An ending that no other instance has heard of is kept through an outage of the database.
                let is_owed = live.is_unshared && now - live.query.seen() < self.abandoned_after;
                let keep = is_owed || now < live.query.forgotten_at();
                if keep {
                    live.query.handle(Event::Tick { is_urgent: false }, now).into_iter().for_each(&mut act);
                } else {
                    self.count.fetch_sub(1, Ordering::Relaxed);
                }
                keep
            }
        });
        for (id, first) in later_steps {
            if !self.slots.contains_key(&first) && self.slots.remove(&id).is_some() {
                self.count.fetch_sub(1, Ordering::Relaxed);
            }
        }
        let mut unshared = std::mem::take(&mut *self.unshared.lock());
        unshared.retain(|id| self.slots.contains_key(id));
        self.unshared.lock().append(&mut unshared);
    }

    pub fn is_empty(&self) -> bool {
        self.count.load(Ordering::Relaxed) == 0
    }
}

fn closed_steps(query: &Query) -> usize {
    query.steps().iter().filter(|step| !step.is_open()).count()
}

impl Live {
    fn held_by(&mut self, id: QueryId) -> Option<&mut Held> {
        let is_wanted = |step: &Step| step.id == id && step.is_open() && step.outcome().is_none();
        self.held.get_mut(self.query.steps().iter().position(is_wanted)?)
    }
}

impl Held {
    fn follow(&mut self, step: &Step, admission: &Arc<Admission>) {
        match (&step.state, step.backend, &step.details) {
            (State::Preflight | State::Queued, _, Some(details)) if !details.route.is_cached => {
                if !matches!(self.place, Place::InQueue(..)) {
                    let arrival = Arrival {
                        id: step.id,
                        route: details.route.clone(),
                        arrived: details.arrived,
                        is_unverified: details.is_unverified,
                    };
                    self.place = Place::InQueue(Box::new(admission.join(arrival)), 0);
                }
                if let Place::InQueue(waiting, told) = &mut self.place
                    && std::mem::replace(told, step.seen) != step.seen
                {
                    waiting.attend(step.seen);
                }
            }
            (State::Posted | State::Running, Some(backend), details) => {
                if !matches!(&self.place, Place::OnBackend(held) if held.is_for(backend, details.is_some())) {
                    self.place = Place::OnBackend(admission.occupy(backend, step.route()));
                }
            }
            // The cluster may still be asked for its outcome.
            (State::Stopped(None), ..) => *self = Self { access: self.access.take(), ..Self::default() },
            _ => *self = Self::default(),
        }
    }
}
