//! Finds the rows that a client has among those of a new run, in any order, and holds the others.

use std::sync::Arc;

use bytes::Bytes;
use siphasher::sip128::SipHasher13;

use super::Share;
use super::delivered::Delivered;
use super::spool::{NotKept, Space, Spool};
use crate::engine::page::each_row;
use crate::link::{Position, random};

/// The rows that are held go to the client in pages of about this size.
const BATCH: usize = 1 << 20;
/// The digests get their memory in steps of so many.
const DIGESTS_A_STEP: usize = 1 << 12;
const UNMATCHED: u128 = 1;

pub(super) struct Matcher {
    hasher: SipHasher13,
    /// A keyed digest of each row that the client has, sorted. Its lowest bit is set until the new run has produced
    /// that row. Equal rows are matched from the first on, so the list stays sorted.
    digests: Vec<u128>,
    memory: Share,
    unmatched: usize,
    is_unordered: bool,
    batch: Vec<u8>,
    held: Spool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Match {
    Incomplete,
    /// The new run has produced every row that the client has, as often as the client has it.
    Complete,
    /// The result is ordered, and a row that the client lacks has come before one that it has.
    OutOfOrder,
}

impl Matcher {
    /// For a client at this position. It blocks.
    pub fn new(
        delivered: &Delivered,
        position: Position,
        is_unordered: bool,
        space: &Arc<Space>,
    ) -> Result<Self, NotKept> {
        let mut matcher = Self {
            hasher: SipHasher13::new_with_key(&random()),
            digests: Vec::new(),
            memory: space.memory.empty_share(),
            unmatched: 0,
            is_unordered,
            batch: Vec::new(),
            held: Spool::new(space),
        };
        let pages = delivered.rows_up_to(position)?;
        for rows in pages {
            for row in each_row(&rows?) {
                if matcher.digests.len().is_multiple_of(DIGESTS_A_STEP)
                    && !matcher.memory.grow(DIGESTS_A_STEP * size_of::<u128>())
                {
                    return Err(NotKept::Memory);
                }
                matcher.digests.push(matcher.digest(row));
            }
        }
        matcher.digests.sort_unstable();
        matcher.unmatched = matcher.digests.len();
        Ok(matcher)
    }

    fn digest(&self, row: &[u8]) -> u128 {
        self.hasher.hash(row).as_u128() | UNMATCHED
    }

    /// Takes the rows of the new run's next page. It blocks.
    pub fn feed(&mut self, rows: &[u8]) -> Result<Match, NotKept> {
        for row in each_row(rows) {
            if self.unmatched > 0 && self.take(row) {
                continue;
            }
            if self.unmatched > 0 && !self.is_unordered {
                return Ok(Match::OutOfOrder);
            }
            if self.batch.len() >= BATCH {
                self.hold_batch()?;
            }
            self.batch.extend((!self.batch.is_empty()).then_some(b','));
            self.batch.extend_from_slice(row);
            if !self.memory.grow_to(self.digests.len() * size_of::<u128>() + self.batch.len()) {
                return Err(NotKept::Memory);
            }
        }
        if self.unmatched > 0 {
            return Ok(Match::Incomplete);
        }
        self.hold_batch()?;
        self.digests = Vec::new();
        self.memory.shrink_to(0);
        Ok(Match::Complete)
    }

    /// True if the client has this row, more often than the new run has produced it so far.
    fn take(&mut self, row: &[u8]) -> bool {
        let digest = self.digest(row);
        let at = self.digests.partition_point(|other| *other < digest);
        let Some(found) = self.digests.get_mut(at).filter(|found| **found == digest) else { return false };
        *found &= !UNMATCHED;
        self.unmatched -= 1;
        true
    }

    fn hold_batch(&mut self) -> Result<(), NotKept> {
        self.held.push(std::mem::take(&mut self.batch).into_boxed_slice().into()).map(drop)
    }

    /// Once the match is complete: a batch of the other rows, and whether it is the last. It blocks.
    pub fn held_batch(&self, number: u32) -> Result<(Bytes, bool), NotKept> {
        Ok((self.held.get(number as usize)?, number as usize + 1 == self.held.len()))
    }
}
