//! Decides which rows of a new run go to a client that has rows of an earlier one.
//!
//! No row goes out until the new run has produced all that the client has. If it begins with the very same rows, the
//! digest in the URL shows that to any instance. Otherwise this instance must have the pages that the client was sent.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Mutex, Semaphore};

use super::delivered::Delivered;
use super::matcher::{Match, Matcher};
use super::spool::{NotKept, Space};
use super::{Affinity, Budget, SentPage, Share};
use crate::blocking;
use crate::clock::{self, Millis};
use crate::config::Limits;
use crate::engine::QueryId;
use crate::link::{Position, Resuming, Token};
use crate::maps::{self, SharedMap};
use crate::telemetry::METRICS;

/// Reading a large result back takes seconds, so only a few are matched at once.
static MATCHING: Semaphore = Semaphore::const_new(2);
static WRITING: Semaphore = Semaphore::const_new(16);
/// The engines hold a poll for as long.
const HOLD_POLL: Duration = Duration::from_secs(1);
/// An instance may serve a query's first polls before it has heard of the query.
const GRACE: Millis = 30_000;
const READ_COST: usize = 512;

pub struct Results {
    space: Arc<Space>,
    /// Each is known by the proof of its query's token.
    reads: SharedMap<u64, Entry>,
    pub affinity: Affinity,
}

struct Entry {
    read: Arc<Mutex<Read>>,
    since: Millis,
    _memory: Share,
}

struct Read {
    delivered: Result<Delivered, NotKept>,
    matching: Option<Box<Matching>>,
}

struct Matching {
    run: QueryId,
    step: u32,
    /// The client has all that was held for it.
    is_over: bool,
    /// How much of the run the matcher has had, and what it said then.
    fed: Position,
    latest: Result<Match, NotKept>,
    matcher: Option<Matcher>,
}

/// A page of the new run, with what the poll that fetched it says.
#[derive(Clone)]
pub struct NewRun {
    pub token: Token,
    pub id: QueryId,
    /// Its number among the steps of its query, or 0 if that is not known.
    pub step: u32,
    pub is_unordered: bool,
    pub delivered: Position,
    pub resuming: Resuming,
    pub rows: Bytes,
    pub is_last_page: bool,
}

/// What the client gets in place of a page's rows.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Passage {
    pub rows: Bytes,
    /// `None` once the rest of the run can go to the client as it is.
    pub resuming: Option<Resuming>,
    /// The client is to poll the same page of the run again. That keeps the run alive meanwhile.
    pub polls_again: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotResumed {
    #[error("its result has changed: the new run lacks rows that were already delivered")]
    Lacking,
    #[error("its result has changed: the new run does not begin with the rows that were already delivered")]
    OutOfOrder,
    #[error("its result has changed or has come in another order, and the rows cannot be matched, as {0}")]
    NotKept(#[from] NotKept),
    #[error("a page of the new run is too large for limits.result_memory, or does not list its rows")]
    PageNotHeld,
    #[error("its columns differ")]
    OtherColumns,
    /// An earlier poll has been told why.
    #[error("it could not be resumed")]
    AlreadyFailed,
    #[error("it was cancelled")]
    Cancelled,
}

impl NotResumed {
    /// For the metric of failed reads, if this counts as one.
    pub fn label(&self) -> Option<&'static str> {
        match self {
            Self::Lacking | Self::OutOfOrder | Self::OtherColumns => Some("changed"),
            Self::NotKept(_) | Self::PageNotHeld => Some("rows_not_kept"),
            Self::AlreadyFailed | Self::Cancelled => None,
        }
    }
}

impl Results {
    pub fn new(limits: &Limits, folder: &Path) -> Self {
        let (memory, disk) = (Budget::new(limits.result_memory), Budget::new(limits.result_disk));
        let space = Arc::new(Space { memory, disk, folder: folder.to_owned() });
        Self { space, reads: maps::shared(), affinity: Affinity::default() }
    }

    pub fn memory(&self) -> &Arc<Budget> {
        &self.space.memory
    }

    pub fn disk(&self) -> &Budget {
        &self.space.disk
    }

    /// Keeps a page before it is sent. If it does not fit, none of the read's pages is kept.
    pub async fn keep(&self, token: &Token, page: SentPage, from: Position, to: Position) {
        let Some(read) = self.read(token.proof(), from.bytes == 0) else { return };
        let mut read = read.lock_owned().await;
        let Ok(delivered) = &read.delivered else { return };
        let stays_in_memory = delivered.stays_in_memory(page.body.len());
        let add = move || {
            if let Ok(Err(why)) = read.delivered.as_mut().map(|delivered| delivered.add(page, from, to)) {
                if why != NotKept::Elsewhere {
                    note_not_kept(&why);
                }
                read.delivered = Err(why);
            }
        };
        if stays_in_memory {
            add();
        } else {
            blocking::in_turn(&WRITING, add).await;
        }
    }

    fn read(&self, proof: u64, may_begin: bool) -> Option<Arc<Mutex<Read>>> {
        if !may_begin {
            return self.reads.get(&proof).map(|entry| entry.read.clone());
        }
        let begin = || {
            let mut memory = self.space.memory.empty_share();
            if !memory.grow(READ_COST) {
                note_not_kept(&NotKept::Memory);
                return Err(());
            }
            let read = Read { delivered: Ok(Delivered::new(&self.space)), matching: None };
            Ok(Entry { read: Arc::new(read.into()), since: clock::now(), _memory: memory })
        };
        Some(self.reads.entry(proof).or_try_insert_with(begin).ok()?.read.clone())
    }

    /// A repeated poll gets the same rows.
    pub async fn catch_up(&self, run: NewRun) -> Result<Passage, NotResumed> {
        let hold_back =
            |resuming, polls_again| Passage { rows: Bytes::new(), resuming: Some(resuming), polls_again };
        let mut produced = None;
        if let Resuming::CatchingUp(before) = run.resuming {
            if let Some(rows) = run.rest_in_same_order(before) {
                self.end_matching(&run.token);
                return Ok(Passage { rows, ..Passage::default() });
            }
            if run.rows.is_empty() {
                return if run.is_last_page {
                    Err(NotResumed::Lacking)
                } else {
                    Ok(hold_back(run.resuming, false))
                };
            }
            produced = Some(before.after(&run.rows, &run.token));
        }
        let Ok(matched) = tokio::time::timeout(HOLD_POLL, self.match_rows(run.clone(), produced)).await
        else {
            return Ok(hold_back(run.resuming, true));
        };
        let Some(produced) = produced else { return matched?.ok_or(NotResumed::Lacking) };
        match matched {
            Ok(Some(passage)) => return Ok(passage),
            // The digest may yet show the same order.
            Err(NotResumed::NotKept(_)) if produced.bytes < run.delivered.bytes => {}
            Err(why) => return Err(why),
            Ok(None) => {}
        }
        if run.is_last_page {
            Err(NotResumed::Lacking)
        } else {
            Ok(hold_back(Resuming::CatchingUp(produced), false))
        }
    }

    /// `None` if rows are still missing. Once the work has begun it goes on, even if the poll does not wait for it.
    async fn match_rows(
        &self,
        run: NewRun,
        produced: Option<Position>,
    ) -> Result<Option<Passage>, NotResumed> {
        let read = self.read(run.token.proof(), false).ok_or(NotKept::Elsewhere)?;
        let (mut read, space) = (read.lock_owned().await, self.space.clone());
        let is_small = run.delivered.bytes.saturating_add(run.rows.len() as u64) <= blocking::SMALL as u64
            && read.delivered.as_ref().is_ok_and(|delivered| delivered.stays_in_memory(0))
            && read.matching.as_ref().is_none_or(|matching| matching.fed.bytes <= blocking::SMALL as u64);
        let mut work = move || read.match_rows(&run, produced, &space);
        if is_small {
            return work();
        }
        blocking::in_turn(&MATCHING, work).await.ok_or(NotKept::Io(std::io::ErrorKind::Other))?
    }

    /// The client has gone past the rows that were held for it.
    pub fn end_matching(&self, token: &Token) {
        if let Some(Ok(mut read)) = self.read(token.proof(), false).map(Mutex::try_lock_owned) {
            read.matching.iter_mut().for_each(|matching| (matching.is_over, matching.matcher) = (true, None));
        }
    }

    /// The query has ended. If rows that were held went out with its last page, they stay for a repeat of that poll.
    pub fn discard(&self, proof: u64) {
        self.reads.remove_if_mut(&proof, |_, entry| {
            let Ok(mut read) = entry.read.try_lock() else { return true };
            read.delivered = Err(NotKept::Elsewhere);
            entry.since = clock::now();
            !read
                .matching
                .as_ref()
                .is_some_and(|matching| !matching.is_over && matching.latest == Ok(Match::Complete))
        });
    }

    pub fn keep_only(&self, needed: &HashSet<u64>, now: Millis) {
        self.reads.retain(|proof, entry| needed.contains(proof) || now - entry.since < GRACE);
    }
}

pub fn note_not_kept(why: &dyn std::fmt::Display) {
    METRICS.results_not_kept.inc();
    tracing::warn!("the rows of a read are not kept, so it may fail with its coordinator: {why}");
}

impl NewRun {
    /// The rest of this page, if the run's rows up to there are exactly those that the client has.
    fn rest_in_same_order(&self, before: Position) -> Option<Bytes> {
        let missing = usize::try_from(self.delivered.bytes.checked_sub(before.bytes)?).ok()?;
        let (known, rest) = self.rows.split_at_checked(missing.checked_sub(1)?)?;
        let rest = if rest.is_empty() { rest } else { rest.strip_prefix(b",")? };
        (before.after(known, &self.token) == self.delivered).then(|| self.rows.slice_ref(rest))
    }
}

impl Read {
    /// `produced` is the run's position after this page, unless the match is known to be complete.
    fn match_rows(
        &mut self,
        run: &NewRun,
        produced: Option<Position>,
        space: &Arc<Space>,
    ) -> Result<Option<Passage>, NotResumed> {
        if self.matching.as_ref().is_some_and(|matching| matching.has_passed(run, produced)) {
            return Ok(Some(Passage {
                resuming: Some(run.resuming),
                polls_again: true,
                ..Passage::default()
            }));
        }
        let is_known = self.matching.as_ref().is_some_and(|matching| matching.run == run.id);
        if !is_known && run.resuming == Resuming::CatchingUp(Position::default()) {
            self.matching = None;
            let delivered = self.delivered.as_ref().map_err(NotKept::clone);
            let matcher =
                delivered.and_then(|pages| Matcher::new(pages, run.delivered, run.is_unordered, space));
            let latest = matcher.as_ref().map(|_| Match::Incomplete).map_err(NotKept::clone);
            let fed = Position::default();
            self.matching = Some(Box::new(Matching {
                run: run.id,
                step: run.step,
                is_over: false,
                fed,
                latest,
                matcher: matcher.ok(),
            }));
        }
        let matching = self.matching.as_mut().filter(|it| it.run == run.id).ok_or(NotKept::Elsewhere)?;
        let batch = match run.resuming {
            Resuming::Releasing(batch) => batch,
            Resuming::CatchingUp(before) => {
                matching.feed(before, &run.rows, produced)?;
                0
            }
        };
        match (matching.latest.clone()?, &matching.matcher) {
            (Match::Complete, Some(matcher)) => {
                let (rows, is_last) = matcher.held_batch(batch)?;
                let resuming = (!is_last).then(|| Resuming::Releasing(batch + 1));
                Ok(Some(Passage { rows, resuming, polls_again: !is_last }))
            }
            (Match::OutOfOrder, _) => Err(NotResumed::OutOfOrder),
            _ => Ok(None),
        }
    }
}

impl Matching {
    /// True for a poll that its client has given up, and gone beyond. It must change nothing.
    fn has_passed(&self, run: &NewRun, produced: Option<Position>) -> bool {
        if run.id != self.run {
            return run.step < self.step;
        }
        self.is_over || produced.is_some_and(|produced| produced.bytes < self.fed.bytes)
    }

    /// The matcher must have each page of the run once, in order.
    fn feed(&mut self, before: Position, rows: &[u8], after: Option<Position>) -> Result<(), NotKept> {
        match (&mut self.matcher, after) {
            (Some(matcher), Some(after)) if self.fed == before && self.latest == Ok(Match::Incomplete) => {
                self.fed = after;
                self.latest = matcher.feed(rows);
                if self.latest.is_err() {
                    self.matcher = None;
                }
            }
            (Some(_), _) if after != Some(self.fed) => return Err(NotKept::Elsewhere),
            _ => {}
        }
        Ok(())
    }
}
