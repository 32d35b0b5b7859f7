//! What needs a backend without being a query. A drain waits for each.

use std::collections::BTreeSet;

use http::HeaderMap;
use parking_lot::Mutex;

use crate::clock::{self, Millis};
use crate::engine::Engine;
use crate::link::{BackendId, UrlState, transaction};
use crate::maps::{self, SharedMap};

/// Beyond this, holds go unlisted.
const CAPACITY: usize = 1_000_000;
/// Late news from another instance must not bring back a hold that has been released.
const KEEP_RELEASED: Millis = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldKind {
    /// A transaction, or a JDBC connection to Druid.
    Transaction,
    /// Spooled rows that their client has not acknowledged.
    Segment,
}

#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub kind: HoldKind,
    pub backend: BackendId,
    pub seen: Millis,
    pub is_released: bool,
}

struct Slot {
    hold: Hold,
    last_shared: Millis,
}

/// Each hold is known by a digest of its id.
pub struct Holds {
    slots: SharedMap<u64, Slot>,
    unshared: Mutex<BTreeSet<u64>>,
    abandoned_after: Millis,
}

impl Holds {
    pub(super) fn new(abandoned_after: Millis) -> Self {
        Self { slots: maps::shared(), unshared: Mutex::default(), abandoned_after }
    }

    pub fn take(&self, kind: HoldKind, digest: u64, backend: BackendId) {
        self.learn(digest, Hold { kind, backend, seen: clock::now(), is_released: false }, true);
    }

    pub fn release(&self, kind: HoldKind, digest: u64, backend: BackendId) {
        self.learn(digest, Hold { kind, backend, seen: clock::now(), is_released: true }, true);
    }

    /// Adds what another instance knows.
    pub fn merge(&self, digest: u64, news: Hold) {
        if clock::now() - news.seen < self.abandoned_after {
            self.learn(digest, news, false);
        }
    }

    fn learn(&self, digest: u64, news: Hold, is_own: bool) {
        if !self.slots.contains_key(&digest) && self.slots.len() >= CAPACITY {
            return;
        }
        let mut slot = self.slots.entry(digest).or_insert(Slot { hold: news, last_shared: 0 });
        let before = slot.hold;
        let latest = if news.seen >= before.seen { news } else { before };
        slot.hold = Hold { is_released: before.is_released || news.is_released, ..latest };
        let is_just_released = slot.hold.is_released && !before.is_released;
        let is_due =
            news.seen - slot.last_shared >= self.abandoned_after / 10 || latest.backend != before.backend;
        // The log must never end on this instance's word that a released hold is open.
        let was_shared = slot.last_shared > 0;
        if (is_own && (is_due || is_just_released)) || (was_shared && is_just_released) {
            slot.last_shared = news.seen;
            self.unshared.lock().insert(digest);
        }
    }

    /// Follows the transaction of a statement by the headers of a reply to its poll.
    pub fn follow_transaction(&self, reply: &HeaderMap, url: &UrlState, backend: BackendId) {
        if let Some(digest) = url.transaction.filter(|digest| self.slots.contains_key(digest)) {
            self.take(HoldKind::Transaction, digest, backend);
        }
        for names in Engine::ALL.map(Engine::headers) {
            if let Some(id) = reply.get(&names.started_transaction_id) {
                self.take(HoldKind::Transaction, transaction::digest(id), backend);
            }
            if let Some(digest) = url.transaction
                && reply.contains_key(&names.clear_transaction_id)
            {
                self.release(HoldKind::Transaction, digest, backend);
            }
        }
    }

    pub fn get(&self, digest: u64) -> Option<Hold> {
        self.slots.get(&digest).map(|slot| slot.hold)
    }

    pub fn for_each(&self, mut read: impl FnMut(u64, &Hold)) {
        self.slots.iter().for_each(|slot| read(*slot.key(), &slot.hold));
    }

    /// The holds that have changed since the last call. With `all`, also every one that is open.
    pub fn take_unshared(&self, all: bool) -> BTreeSet<u64> {
        let mut digests = std::mem::take(&mut *self.unshared.lock());
        if all {
            for mut slot in self.slots.iter_mut().filter(|slot| !slot.hold.is_released) {
                slot.last_shared = slot.hold.seen;
                digests.insert(*slot.key());
            }
        }
        digests
    }

    /// Other instances are to be told of these after all.
    pub fn still_unshared(&self, mut digests: BTreeSet<u64>) {
        digests.retain(|digest| self.slots.contains_key(digest));
        self.unshared.lock().append(&mut digests);
    }

    pub(super) fn expire(&self, now: Millis) {
        let unshared = self.unshared.lock().clone();
        self.slots.retain(|digest, Slot { hold, .. }| {
            let is_spent = hold.is_released && !unshared.contains(digest) && now - hold.seen >= KEEP_RELEASED;
            !is_spent && now - hold.seen < self.abandoned_after
        });
        self.still_unshared(self.take_unshared(false));
    }
}
