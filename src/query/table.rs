//! The live queries of all instances, as far as this one knows.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;

use super::line::Line;
use super::ticket::Tickets;
use super::{Ending, Entry, Event, HistorySink, Outcome, Stage};
use crate::clock::{self, Millis, millis};
use crate::config::Config;
use crate::engine::QueryId;
use crate::fleet::{CountedQuery, Fleet, Member};
use crate::link::BackendId;
use crate::telemetry::METRICS;

/// Beyond this, queries go unlisted. They still run: their URIs carry their backend's id.
const CAPACITY: usize = 1_000_000;
/// Late news from another instance must not reopen an ended query.
const KEEP_ENDED: Millis = 60_000;
/// Well within the time for which the line holds a place.
const RENEW_WAITING: Millis = 1500;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Here,
    Elsewhere,
}

#[derive(Default)]
struct Slot {
    entry: Entry,
    /// When it last changed, or was given to the other instances.
    renewed: Millis,
    journalled: Millis,
    unshared: bool,
    shared_as_open: bool,
    /// Only for a query submitted here; another instance counts its own.
    load: Option<CountedQuery>,
}

pub struct LiveQueries {
    slots: DashMap<QueryId, Slot>,
    /// `DashMap::len` would lock every shard.
    count: AtomicUsize,
    unshared: Mutex<Vec<QueryId>>,
    /// The later steps of each query that has any, by its first id.
    pub(super) steps: DashMap<QueryId, Vec<QueryId>>,
    pub(super) abandoned_after: Millis,
    pub(super) fleet: Arc<Fleet>,
    pub(super) tickets: Tickets,
    pub line: Arc<Line>,
    pub journal: Arc<dyn HistorySink>,
}

impl LiveQueries {
    pub fn new(config: &Config, fleet: Arc<Fleet>, journal: Arc<dyn HistorySink>) -> Self {
        Self {
            slots: DashMap::new(),
            count: AtomicUsize::new(0),
            unshared: Mutex::default(),
            steps: DashMap::new(),
            abandoned_after: millis(config.timeouts.abandoned_query),
            tickets: Tickets::new(config.limits.kept_statements),
            line: Arc::new(Line::new(fleet.clone())),
            fleet,
            journal,
        }
    }

    pub fn get(&self, id: QueryId) -> Option<Entry> {
        self.slots.get(&id).map(|slot| slot.entry.clone())
    }

    /// `read` must not use the table.
    pub fn for_each(&self, mut read: impl FnMut(QueryId, &Entry)) {
        self.slots.iter().for_each(|slot| read(*slot.key(), &slot.entry));
    }

    pub fn owner(&self, id: QueryId) -> Option<Arc<Member>> {
        let backend_id = self.slots.get(&id)?.entry.backend?;
        self.fleet.snapshot().by_id(backend_id).cloned()
    }

    /// Call before the reply reaches the client, which may act on it at once.
    pub(super) fn submitted(&self, id: QueryId, owner: &Member, entry: Entry) {
        METRICS.submitted.with_label_values(&[&owner.group, owner.name()]).inc();
        self.note(id, Entry { backend: Some(owner.backend.id), ..entry });
        if let Some(mut slot) = self.slots.get_mut(&id).filter(|slot| slot.entry.is_open()) {
            slot.load = Some(owner.backend.count_query());
        }
    }

    /// `owner` answered a poll of the query, which may have begun anywhere. True if it has been withdrawn.
    pub fn polled(&self, id: QueryId, owner: &Member, fixed: bool) -> bool {
        let (now, backend) = (clock::now(), Some(owner.backend.id));
        if let Some(mut slot) = self.slots.get_mut(&id) {
            let is_fresh = now - slot.journalled < self.abandoned_after / 10;
            let entry = &mut slot.entry;
            if is_fresh && entry.polled && entry.fixed >= fixed && entry.backend == backend {
                entry.seen = now;
                return entry.end == Some(Ending::Withdrawn);
            }
        }
        self.note(id, Entry { backend, polled: true, fixed, ..Entry::default() }).end
            == Some(Ending::Withdrawn)
    }

    pub fn ended(&self, id: QueryId, owner: &Member, outcome: Outcome) {
        let end = Some(Ending::Ended(outcome));
        self.note(id, Entry { backend: Some(owner.backend.id), end, ..Entry::default() });
    }

    pub fn transaction_used(&self, digest: u64) {
        let id = QueryId::internal('t', digest);
        if self.slots.contains_key(&id) {
            self.note(id, Entry::default());
        }
    }

    /// Something that needs its backend began or ended.
    pub fn hold(&self, stage: Stage, digest: u64, backend: BackendId, is_open: bool) {
        let end = (!is_open).then_some(Ending::Ended(Outcome::Finished));
        self.note(
            QueryId::internal('t', digest),
            Entry { stage, backend: Some(backend), end, ..Entry::default() },
        );
    }

    pub fn holder(&self, stage: Stage, digest: u64) -> Option<BackendId> {
        self.slots
            .get(&QueryId::internal('t', digest))
            .filter(|slot| slot.entry.stage == stage)?
            .entry
            .backend
    }

    pub fn close(&self, id: QueryId, ending: Ending) {
        self.note(id, Entry { end: Some(ending), ..Entry::default() });
    }

    /// Records what has just happened here, and returns all that is known of the entry.
    pub(super) fn note(&self, id: QueryId, news: Entry) -> Entry {
        self.learn(id, Entry { seen: clock::now(), ..news }, Source::Here)
    }

    pub(super) fn learn(&self, id: QueryId, news: Entry, source: Source) -> Entry {
        let now = clock::now();
        let mut slot = match self.slots.entry(id) {
            dashmap::Entry::Occupied(slot) => slot.into_ref(),
            _ if self.count.load(Ordering::Relaxed) >= CAPACITY || now - news.seen > self.abandoned_after => {
                return news;
            }
            dashmap::Entry::Vacant(slot) => {
                self.count.fetch_add(1, Ordering::Relaxed);
                slot.insert(Slot::default())
            }
        };
        let before = (slot.renewed != 0).then(|| slot.entry.clone());
        slot.entry.absorb(news);
        let after = slot.entry.clone();
        self.line.follow(id, before.as_ref(), Some(&after));

        let summary = |entry: &Entry| {
            (entry.origin.is_some(), entry.backend, entry.polled, entry.fixed, entry.end.clone())
        };
        let changed = before.as_ref().map(summary) != Some(summary(&after));
        let renew_after =
            if after.stage == Stage::Waiting { RENEW_WAITING } else { self.abandoned_after / 10 };
        let is_news = changed || now - slot.renewed >= renew_after;
        // The log must never end on this instance's word that an ended query is open.
        let must_share = (source == Source::Here && is_news) || (slot.shared_as_open && !after.is_open());
        if is_news {
            slot.renewed = now;
        }
        if must_share && !std::mem::replace(&mut slot.unshared, true) {
            self.unshared.lock().push(id);
        }
        let is_due = source == Source::Here && now - slot.journalled >= self.abandoned_after / 10;
        if is_due {
            slot.journalled = now;
        }
        if !after.is_open() {
            slot.load = None;
            if !after.is_segues_own() {
                slot.entry.origin = None;
            }
        }
        drop(slot);

        let first = after.origin.as_ref().map_or(id, |origin| origin.first);
        let is_just_submitted = before.is_none() && after.origin.is_some();
        if is_due && after.is_open() && after.stage.is_query() && !is_just_submitted {
            self.journal.record(first, Event::Seen);
        }
        if changed && after.stage.is_query() {
            self.draw_consequences(id, &before.unwrap_or_default(), &after, source);
            self.settle_steps(first, id, &after);
        }
        after
    }

    /// The entries that have changed since the last call; with `all`, also every open one.
    pub(super) fn take_unshared(&self, all: bool) -> Vec<QueryId> {
        let mut ids = std::mem::take(&mut *self.unshared.lock());
        if all {
            ids.reserve_exact(self.count.load(Ordering::Relaxed));
            self.for_each(|id, entry| ids.extend(entry.is_open().then_some(id)));
            ids.sort_unstable();
            ids.dedup();
        }
        ids
    }

    /// For an id from `take_unshared`.
    pub(super) fn share(&self, id: QueryId) -> Option<(QueryId, Entry)> {
        let mut slot = self.slots.get_mut(&id)?;
        (slot.unshared, slot.shared_as_open) = (false, slot.entry.is_open());
        slot.renewed = clock::now();
        Some((id, slot.entry.clone()))
    }

    /// The database did not take them.
    pub(super) fn still_unshared(&self, ids: Vec<QueryId>) {
        for id in ids {
            if self.slots.get_mut(&id).is_some_and(|mut slot| !std::mem::replace(&mut slot.unshared, true)) {
                self.unshared.lock().push(id);
            }
        }
    }

    /// The proofs of the queries whose statements may yet be sent.
    pub(super) fn needed_tickets(&self) -> HashSet<u64> {
        let mut needed = HashSet::new();
        self.for_each(|_, entry| {
            let origin = entry.origin.as_ref().filter(|_| entry.is_open() && !entry.fixed);
            needed.extend(origin.map(|origin| origin.proof));
        });
        needed
    }

    /// Forgets queries that ended a while ago, and those whose clients have gone.
    pub(super) fn expire(&self) {
        let now = clock::now();
        self.slots.retain(|id, slot| {
            let is_spent = !slot.entry.is_open() && !slot.entry.is_segues_own() && !slot.unshared;
            let keep = now - slot.entry.seen < self.abandoned_after
                && !(is_spent && now - slot.renewed > KEEP_ENDED);
            if !keep {
                self.line.follow(*id, Some(&slot.entry), None);
                self.count.fetch_sub(1, Ordering::Relaxed);
            }
            keep
        });
        let mut unshared = std::mem::take(&mut *self.unshared.lock());
        unshared.retain(|id| self.slots.contains_key(id));
        self.unshared.lock().append(&mut unshared);
        self.steps.retain(|_, steps| {
            steps.retain(|id| self.slots.contains_key(id));
            !steps.is_empty()
        });
        self.tickets.keep_only(&self.needed_tickets(), now);
    }

    /// Never returns.
    pub async fn expire_regularly(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_millis((self.abandoned_after / 10).clamp(10, 5000) as u64))
                .await;
            self.expire();
        }
    }
}
