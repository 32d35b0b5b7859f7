//! The writes through all instances, as far as this one has heard of them.
//!
//! They are ordered by when this instance hears, so no two clocks are compared.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::{self, Millis};
use crate::engine::QueryId;
use crate::sql::{Changes, Slot};

/// Beyond this, the others are told that everything has changed.
const MAX_UNSHARED: usize = 10_000;

/// A moment in the order of writes.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(u64);

/// A write by the id of its run. With `QueryId::NONE` it is over already.
pub type Write = (QueryId, Changes);

#[derive(Default)]
pub struct Writes {
    state: Mutex<State>,
    /// There is news for the other instances.
    pub news: Notify,
}

#[derive(Default)]
struct State {
    now: Epoch,
    /// For each slot that has been written to: how many writes are open, and when the last one ended.
    slots: foldhash::HashMap<Slot, (u32, Epoch)>,
    /// Each with when this instance heard of it.
    open: BTreeMap<QueryId, (Changes, Millis)>,
    unshared: BTreeSet<Write>,
    /// Until then, no instance has a write that this one should have heard of by now.
    heard_until: Millis,
}

impl State {
    fn change(&mut self, changes: Changes, more_open: i32) {
        self.now.0 += 1;
        for slot in changes.slots() {
            let (open, changed) = self.slots.entry(slot).or_default();
            (*open, *changed) = (open.saturating_add_signed(more_open), self.now);
        }
    }
}

impl Writes {
    pub fn now(&self) -> Epoch {
        self.state.lock().now
    }

    /// Notes a write that another instance has told of. False if it is known already.
    pub fn hear(&self, (id, changes): Write) -> bool {
        let mut state = self.state.lock();
        let is_news = !state.open.contains_key(&id);
        if is_news {
            state.change(changes, (id != QueryId::NONE).into());
            state.open.extend((id != QueryId::NONE).then(|| (id, (changes, clock::now()))));
        }
        is_news
    }

    /// Notes a write, and has the other instances told.
    pub fn announce(&self, write: Write) {
        if self.hear(write) {
            self.still_unshared([write]);
            self.news.notify_one();
        }
    }

    pub fn end(&self, id: QueryId) {
        let mut state = self.state.lock();
        if let Some((changes, _)) = state.open.remove(&id) {
            state.change(changes, -1);
        }
    }

    /// Each with when this instance heard of it.
    pub fn open(&self) -> Vec<(QueryId, Millis)> {
        self.state.lock().open.iter().map(|(id, (_, since))| (*id, *since)).collect()
    }

    /// True if no write to these slots has been open at any time since then.
    pub fn are_unchanged(&self, slots: &[Slot], since: Epoch) -> bool {
        let state = self.state.lock();
        slots
            .iter()
            .filter_map(|slot| state.slots.get(slot))
            .all(|(open, changed)| *open == 0 && *changed <= since)
    }

    pub fn hears_all(&self) -> bool {
        clock::now() < self.state.lock().heard_until
    }

    pub fn set_heard_until(&self, until: Millis) {
        self.state.lock().heard_until = until;
    }

    /// The writes that have been announced since the last call. With `all`, also every one that is open.
    pub fn take_unshared(&self, all: bool) -> BTreeSet<Write> {
        let mut state = self.state.lock();
        let mut writes = std::mem::take(&mut state.unshared);
        writes.extend(state.open.iter().take_while(|_| all).map(|(id, (changes, _))| (*id, *changes)));
        writes
    }

    /// Other instances are to be told of these after all.
    pub fn still_unshared(&self, writes: impl IntoIterator<Item = Write>) {
        let State { unshared, open, .. } = &mut *self.state.lock();
        unshared.extend(writes);
        if unshared.len() > MAX_UNSHARED + open.len() {
            unshared.retain(|(id, _)| open.contains_key(id));
            unshared.insert((QueryId::NONE, Changes::EVERYTHING));
        }
    }
}
