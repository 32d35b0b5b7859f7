//! Whether this instance can expect all of a run's polls.
//!
//! Once the next page has been fetched, only this instance can answer a repeat of the last poll. So it must not
//! read ahead behind a balancer that spreads a query's polls.

use std::sync::atomic::{AtomicI64, Ordering};

use crate::clock::{self, Millis};
use crate::link::random;

/// One poll that has changed instances stops reading ahead for this long.
const WARY_FOR: Millis = 60_000;

pub struct Affinity {
    /// It stands for this process in links.
    pub tag: u32,
    last_stray: AtomicI64,
}

impl Default for Affinity {
    fn default() -> Self {
        Self { tag: u32::from_le_bytes(random()), last_stray: AtomicI64::new(0) }
    }
}

impl Affinity {
    /// Takes the tag of a poll that this instance has served, and returns the tag for the next link.
    pub fn follow(&self, tag: Option<u32>) -> Option<u32> {
        if tag? != self.tag {
            self.last_stray.store(clock::now(), Ordering::Relaxed);
            return None;
        }
        tag
    }

    /// For the link that the client has just been sent.
    pub fn allows_reading_ahead(&self, tag: Option<u32>) -> bool {
        tag == Some(self.tag) && clock::now() - self.last_stray.load(Ordering::Relaxed) >= WARY_FOR
    }
}
