//! The result cache. A cached answer is one that the same credentials and session really got, within `max_age`, and no
//! write through Segue to what it reads has ended since.

mod entry;
pub mod estimate;
mod fill;
mod key;
mod shelves;
mod writes;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

pub use entry::{Entry, KeptRows};
pub use fill::{Adoption, Fill, NextPage, Stage};
pub use key::{Cacheable, Key, Keys};
pub use writes::{Epoch, Write, Writes};

use super::Budget;
use crate::clock::{self, Millis};
use crate::engine::page::Closing;
use crate::engine::{QueryId, Sources, Statement};
use crate::identity::Caller;
use crate::link::{CacheRole, UrlState};
use crate::sql::Changes;
use fill::SILENT_AFTER;
use shelves::{Item, Shelves};

/// Of each: runs that are being collected, and queries that read from the cache. More simply run.
const MAX_IN_FLIGHT: usize = 100_000;
/// A client whose reply was lost asks again within this time.
const KEEP_READER: Millis = 150_000;
/// A cluster gives up a query whose client has been silent for so long.
const KEEP_FILL: Millis = 300_000;

pub struct Cache {
    pub keys: Keys,
    pub writes: Writes,
    /// For the rows of runs that have not ended.
    memory: Arc<Budget>,
    state: Mutex<State>,
}

struct State {
    shelves: Shelves,
    /// The latest fill of each key.
    joinable: HashMap<Key, Arc<Fill>>,
    /// These two are by the proof of their query's token.
    fills: BTreeMap<u64, Arc<Fill>>,
    readers: BTreeMap<u64, (Reader, Millis)>,
}

/// Where a query gets its result.
#[derive(Clone)]
pub enum Found {
    Kept(Arc<Entry>),
    /// An identical query is in flight.
    Running(Arc<Fill>),
    /// It is to run, and to fill the cache.
    Missing(Arc<Fill>),
    /// It is to run.
    Nothing,
}

/// A query that has no run of its own.
#[derive(Clone)]
pub struct Reader {
    pub id: QueryId,
    pub cacheable: Arc<Cacheable>,
    pub found: Found,
    /// It has waited for a run that was lost.
    pub has_lost_one: bool,
    pub has_rows: bool,
}

/// What time has left to be done.
#[derive(Default)]
pub struct Upkeep {
    /// The queries whose clients have all the rows, and never asked for the last page.
    pub finished: Vec<QueryId>,
    /// The runs that their clients have cancelled, and for which nobody waits any more.
    pub unwanted: Vec<QueryId>,
}

impl Cache {
    pub fn new(budget: usize, memory: Arc<Budget>) -> Self {
        let state = State {
            shelves: Shelves::new(budget),
            joinable: HashMap::new(),
            fills: BTreeMap::new(),
            readers: BTreeMap::new(),
        };
        Self { keys: Keys::default(), writes: Writes::default(), memory, state: state.into() }
    }

    /// True if the entry may be sent now.
    pub fn is_fresh(&self, entry: &Entry, cacheable: &Cacheable) -> bool {
        clock::now() - entry.got_at <= cacheable.max_age(entry.slots.contains(&Changes::DEFINITIONS))
            && self.writes.hears_all()
            && self.writes.are_unchanged(&entry.slots, entry.began)
    }

    /// `proof` is that of the token of the query that asks.
    pub fn find(&self, cacheable: &Arc<Cacheable>, proof: u64) -> Found {
        let (mut state, now, slots) = (self.state.lock(), clock::now(), cacheable.named_slots());
        let began = self.writes.now();
        let is_full = state.fills.len().max(state.readers.len()) >= MAX_IN_FLIGHT;
        if is_full || !self.writes.hears_all() || !self.writes.are_unchanged(&slots, began) {
            return Found::Nothing;
        }
        match state.shelves.get(&cacheable.principal, &cacheable.key) {
            Some(Item { entry: Some(entry), .. }) if self.is_fresh(&entry, cacheable) => {
                return Found::Kept(entry);
            }
            Some(Item { entry: None, expires }) if now < expires => return Found::Nothing,
            _ => {}
        }
        let may_join = |fill: &&Arc<Fill>| {
            let patience = if matches!(fill.current(), Stage::Offered) {
                SILENT_AFTER
            } else {
                cacheable.max_age(false)
            };
            let progress = fill.progress.lock();
            now - progress.client_seen.max(progress.follower_seen) < patience
                && self.writes.are_unchanged(&slots, fill.began)
        };
        if let Some(fill) = state.joinable.get(&cacheable.key).filter(may_join) {
            return Found::Running(fill.clone());
        }
        let fill = Fill::new(cacheable.clone(), proof, began, self.memory.empty_share());
        state.joinable.insert(cacheable.key, fill.clone());
        state.fills.insert(proof, fill.clone());
        Found::Missing(fill)
    }

    /// Keeps a reader, and notes that its client is there.
    pub fn attend(&self, proof: u64, reader: Reader) {
        if let Found::Running(fill) = &reader.found {
            fill.progress.lock().follower_seen = clock::now();
        }
        self.state.lock().readers.insert(proof, (reader, clock::now()));
    }

    pub fn reader(&self, proof: u64) -> Option<Reader> {
        self.state.lock().readers.get(&proof).map(|(reader, _)| reader.clone())
    }

    pub fn take_reader(&self, proof: u64) -> Option<Reader> {
        self.state.lock().readers.remove(&proof).map(|(reader, _)| reader)
    }

    /// The fill of the query that has this link, while it collects rows.
    pub fn fill_of(&self, url: &UrlState) -> Option<Arc<Fill>> {
        let proof =
            url.token.filter(|_| matches!(url.cache, Some(CacheRole::Fills | CacheRole::Adopts)))?.proof();
        let fill = self.state.lock().fills.get(&proof).cloned();
        fill.filter(|fill| matches!(fill.current(), Stage::Offered | Stage::Running))
    }

    /// A cluster has taken the fill's statement.
    pub fn run_began(
        &self,
        fill: &Fill,
        run: QueryId,
        (statement, caller): (&Statement, &Caller),
        next: Option<NextPage>,
    ) {
        // A poll may have brought other credentials, whose result is not this key's.
        let is_same = self.keys.session(statement, caller) == fill.cacheable.session;
        let Some((next, position)) =
            next.and_then(|next| next.2.delivered.map(|position| (next, position))).filter(|_| is_same)
        else {
            return self.end(fill, Stage::Failed);
        };
        let mut progress = fill.progress.lock();
        if position.bytes == 0 {
            (progress.position, progress.pages, progress.last_rows) = Default::default();
            progress.memory.shrink_to(0);
        }
        progress.run = run;
        progress.next = next.for_followers();
        progress.client_seen = clock::now();
        if position != progress.position {
            drop(progress);
            self.end(fill, Stage::Lost);
        }
    }

    /// Adds the rows of a page, which a poll with the state `polled` has fetched. False unless they are the next ones.
    pub fn add_page(
        &self,
        fill: &Fill,
        run: QueryId,
        polled: &UrlState,
        rows: &Bytes,
        next: Option<NextPage>,
    ) -> bool {
        let (mut progress, now) = (fill.progress.lock(), clock::now());
        if polled.cache == Some(CacheRole::Fills) {
            progress.client_seen = now;
            progress.pages_ahead = 0;
            progress.client_has_rows = !rows.is_empty() || polled.resumes_from().is_some();
        } else {
            progress.pages_ahead += 1;
        }
        let Some(from) =
            polled.delivered.filter(|from| run == progress.run && from.bytes >= progress.position.bytes)
        else {
            return false;
        };
        let to = next.as_ref().map_or(Some(from), |next| next.2.delivered);
        let fits = progress.memory.bytes() + rows.len() <= fill.cacheable.settings.max_result;
        let has_room = rows.is_empty() || (self.memory.is_half_free() && progress.memory.grow(rows.len()));
        if let (Some(to), true) = (to, from == progress.position && fits && has_room) {
            progress.position = to;
            progress.next = next.and_then(|next| next.for_followers());
            if !rows.is_empty() {
                progress.pages.push(rows.clone());
                progress.last_rows = Some(now);
            }
            return true;
        }
        let is_gap = from != progress.position;
        drop(progress);
        match () {
            () if is_gap => self.end(fill, Stage::Lost),
            () if fits && to.is_some() => self.end(fill, Stage::Failed),
            () => self.rule_out(fill),
        }
        false
    }

    /// The fill has had its last page. Returns its rows, unless another copy of that page came first.
    pub fn complete(&self, fill: &Fill) -> Option<Vec<Bytes>> {
        let is_first = fill.stage.send_if_modified(|stage| {
            matches!(stage, Stage::Running).then(|| *stage = Stage::Complete).is_some()
        });
        let mut progress = fill.progress.lock();
        progress.last_rows.get_or_insert(clock::now());
        is_first.then(|| std::mem::take(&mut progress.pages))
    }

    /// Keeps the result of a complete fill, unless its run read what may not be kept, or overlapped a write.
    pub fn keep(&self, fill: &Fill, sources: &Sources, rows: KeptRows, closing: Closing, cpu_millis: u64) {
        let Some(slots) = fill.cacheable.real_slots(sources) else { return self.rule_out(fill) };
        if !self.writes.are_unchanged(&slots, fill.began) {
            return self.end(fill, Stage::Failed);
        }
        let (filled_by, got_at) = {
            let progress = fill.progress.lock();
            (progress.first, progress.last_rows.unwrap_or(0))
        };
        let expires = got_at + fill.cacheable.max_age(slots.contains(&Changes::DEFINITIONS));
        let entry =
            Arc::new(Entry { rows, closing, filled_by, cpu_millis, got_at, began: fill.began, slots });
        self.shelve(&fill.cacheable, Item { entry: Some(entry.clone()), expires });
        self.end(fill, Stage::Kept(entry));
    }

    /// Ends a fill whose statement gives a result that cannot be kept. For a while nobody waits for it again.
    pub fn rule_out(&self, fill: &Fill) {
        self.shelve(
            &fill.cacheable,
            Item { entry: None, expires: clock::now() + fill.cacheable.max_age(false) },
        );
        self.end(fill, Stage::Failed);
    }

    fn shelve(&self, cacheable: &Cacheable, item: Item) {
        self.state.lock().shelves.insert(&cacheable.principal, cacheable.key, item);
    }

    pub fn end(&self, fill: &Fill, end: Stage) {
        let mut state = self.state.lock();
        if state.joinable.get(&fill.cacheable.key).is_some_and(|latest| std::ptr::eq(&**latest, fill)) {
            state.joinable.remove(&fill.cacheable.key);
        }
        let mut progress = fill.progress.lock();
        (progress.pages, progress.next) = Default::default();
        progress.memory.shrink_to(0);
        // A run that was cancelled stays listed, until the upkeep has stopped it.
        if !progress.is_cancelled {
            state.fills.remove(&fill.proof);
        }
        drop(progress);
        fill.stage.send_if_modified(|stage| (!stage.is_over()).then(|| *stage = end).is_some());
    }

    /// The run's own client cancels it. True if it goes on, for others.
    pub fn goes_on_without_client(&self, url: &UrlState) -> bool {
        let Some(fill) = self.fill_of(url) else { return false };
        let mut progress = fill.progress.lock();
        progress.is_cancelled |=
            progress.next.is_some() && clock::now() - progress.follower_seen < SILENT_AFTER;
        let goes_on = progress.is_cancelled;
        drop(progress);
        if !goes_on {
            self.end(&fill, Stage::Lost);
        }
        goes_on
    }

    /// Forgets what is over. `is_open` says whether a query has an open step.
    pub fn upkeep(&self, is_open: impl Fn(QueryId) -> bool) -> Upkeep {
        let (mut upkeep, now) = (Upkeep::default(), clock::now());
        let (fills, readers) = {
            let mut state = self.state.lock();
            let is_fresh = |entry: &Arc<Entry>| self.writes.are_unchanged(&entry.slots, entry.began);
            state.shelves.retain(|item| now <= item.expires && item.entry.as_ref().is_none_or(is_fresh));
            let idle = state.readers.iter().filter(|(_, (_, seen))| now - seen >= SILENT_AFTER);
            let idle = idle.map(|(proof, (reader, seen))| (*proof, reader.id, *seen));
            (Vec::from_iter(state.fills.values().cloned()), Vec::from_iter(idle))
        };
        for (proof, id, seen) in readers {
            if now - seen >= KEEP_READER || !is_open(id) {
                upkeep.finished.extend(self.take_reader(proof).filter(|reader| reader.has_rows).map(|_| id));
            }
        }
        for fill in fills {
            let (first, run, seen, is_cancelled) = {
                let it = fill.progress.lock();
                (it.first, it.run, it.client_seen.max(it.follower_seen), it.is_cancelled)
            };
            let is_spent = match fill.current() {
                stage if stage.is_over() => true,
                Stage::Running if is_cancelled || !is_open(first) => now - seen >= SILENT_AFTER,
                _ => now - seen >= KEEP_FILL,
            };
            if is_spent {
                self.end(&fill, Stage::Lost);
                self.state.lock().fills.remove(&fill.proof);
                upkeep.unwanted.extend(is_cancelled.then_some(run));
            }
        }
        upkeep
    }

    /// How many results are kept, and their size.
    pub fn contents(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.shelves.results(), state.shelves.bytes())
    }
}
