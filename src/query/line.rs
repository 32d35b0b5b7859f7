//! Who may run now: the counts behind the limits, and the order of those who wait.
//!
//! Every instance keeps the whole line and holds places for all in it, so they agree without a leader.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Account, Entry, Origin, Stage};
use crate::clock::{self, Millis};
use crate::engine::{ErrorKind, QueryError, QueryId};
use crate::fleet::{CountedQuery, Fleet, Member};
use crate::link::BackendId;
use crate::routing::{self, Wanted};
use crate::upstream::CallError;

/// A place is held only for a client that polled this recently. One that returns keeps its position.
const PRESENT_FOR: Millis = 5000;
/// Some obstacles pass with time alone.
const REVIEW_PERIOD: Duration = Duration::from_millis(200);

type Position = (Millis, QueryId);

pub struct Line {
    fleet: Arc<Fleet>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// These two include the places that are held or taken.
    by_backend: HashMap<BackendId, u32>,
    by_account: HashMap<Account, u32>,
    /// Statements on their way to each backend.
    sending: HashMap<BackendId, u32>,
    last_end: HashMap<BackendId, Millis>,
    waiters: BTreeMap<Position, Waiter>,
    /// By group, and by whether they are unverified.
    waiting: HashMap<(String, bool), u32>,
}

struct Waiter {
    origin: Arc<Origin>,
    seen: Millis,
    held: Option<BackendId>,
    is_being_sent: bool,
    wake: Arc<Notify>,
}

/// Why a query cannot run now.
pub struct Blocked {
    pub error: QueryError,
    /// False if waiting would not help.
    pub is_transient: bool,
    /// By a limit, rather than an outage.
    pub is_full: bool,
    is_for_the_user: bool,
}

/// The right to send one statement. It counts against the limits until it is dropped.
pub struct Place {
    pub member: Arc<Member>,
    line: Arc<Line>,
    account: Account,
    waiter: Option<Position>,
    /// Or a burst would all see the same load.
    _load: CountedQuery,
}

fn count<K: Eq + Hash + Clone>(counts: &mut HashMap<K, u32>, key: &K, change: i32) {
    match counts.get_mut(key) {
        Some(count) if count.saturating_add_signed(change) > 0 => {
            *count = count.saturating_add_signed(change)
        }
        Some(_) => drop(counts.remove(key)),
        None if change > 0 => drop(counts.insert(key.clone(), 1)),
        None => {}
    }
}

impl Line {
    pub(super) fn new(fleet: Arc<Fleet>) -> Self {
        Self { fleet, state: Mutex::default() }
    }

    /// For a new query, which gets only what nobody in the line can use.
    pub(super) fn admit(
        self: &Arc<Self>,
        origin: &Origin,
        tried: &[(BackendId, CallError)],
    ) -> Result<Place, Blocked> {
        let mut state = self.state.lock();
        state.review(&self.fleet);
        let member = state.choose(&self.fleet, origin, tried, false)?;
        Ok(self.place(&mut state, member, &origin.account, None))
    }

    /// For a statement that only one backend can run, and that no limit holds up.
    pub(super) fn admit_to(self: &Arc<Self>, member: Arc<Member>, account: &Account) -> Place {
        self.place(&mut self.state.lock(), member, account, None)
    }

    /// For a query in the line. The error, if any, is `None` when others are only ahead of it.
    pub(super) fn take_turn(
        self: &Arc<Self>,
        id: QueryId,
        origin: &Origin,
        tried: &[(BackendId, CallError)],
    ) -> Result<Place, Option<Blocked>> {
        let (mut state, position) = (self.state.lock(), (origin.arrived, id));
        let waiter = state.waiters.get_mut(&position).filter(|waiter| !waiter.is_being_sent).ok_or(None)?;
        let Some(held) = waiter.held.take() else {
            return Err(state.choose(&self.fleet, origin, tried, true).err());
        };
        state.count(Some(held), Some(&origin.account), -1);
        let member = state.choose(&self.fleet, origin, tried, false)?;
        state.waiters.entry(position).and_modify(|waiter| waiter.is_being_sent = true);
        Ok(self.place(&mut state, member, &origin.account, Some(position)))
    }

    fn place(
        self: &Arc<Self>,
        state: &mut State,
        member: Arc<Member>,
        account: &Account,
        waiter: Option<Position>,
    ) -> Place {
        state.count(Some(member.backend.id), Some(account), 1);
        count(&mut state.sending, &member.backend.id, 1);
        let _load = member.backend.count_query();
        Place { member, line: self.clone(), account: account.clone(), waiter, _load }
    }

    /// Rings when the query's turn comes, or it leaves the line.
    pub(super) fn bell(&self, id: QueryId, origin: &Origin) -> Arc<Notify> {
        self.state
            .lock()
            .waiters
            .get(&(origin.arrived, id))
            .map(|waiter| waiter.wake.clone())
            .unwrap_or_default()
    }

    /// Keeps in step with one entry of the table.
    pub(super) fn follow(&self, id: QueryId, before: Option<&Entry>, after: Option<&Entry>) {
        let open = |stage| move |entry: &&Entry| entry.is_open() && entry.stage == stage;
        let mut state = self.state.lock();
        let (ran, runs) = (before.filter(open(Stage::Running)), after.filter(open(Stage::Running)));
        for (entry, change) in [(runs, 1), (ran, -1)] {
            if let Some(entry) = entry {
                state.count(entry.backend, entry.origin.as_ref().map(|origin| &origin.account), change);
            }
        }
        let has_ended = before.is_some_and(Entry::is_open) && !after.is_some_and(Entry::is_open);
        if let Some(backend_id) = before.and_then(|entry| entry.backend).filter(|_| has_ended) {
            state.last_end.insert(backend_id, clock::now());
        }
        let in_line = |entry: Option<&Entry>| {
            entry.filter(open(Stage::Waiting)).and_then(|entry| Some((entry.origin.clone()?, entry.seen)))
        };
        let may_change_turns = match (in_line(before), in_line(after)) {
            (_, Some((origin, seen))) => state.attend(id, origin, seen),
            (Some((origin, _)), None) => state.leave(id, &origin),
            (None, None) => has_ended,
        };
        if may_change_turns {
            state.review(&self.fleet);
        }
    }

    /// How many wait in the group, and how many of those are unverified.
    pub fn waiting(&self, group: &str) -> (u32, u32) {
        let state = self.state.lock();
        let count = |unverified| state.waiting.get(&(group.to_owned(), unverified)).copied().unwrap_or(0);
        (count(false) + count(true), count(true))
    }

    pub fn has_queries_on(&self, backend: BackendId) -> bool {
        self.state.lock().by_backend.contains_key(&backend)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.lock().waiters.is_empty()
    }

    #[cfg(test)]
    pub(super) fn counts_nothing(&self) -> bool {
        let State { by_backend, by_account, sending, waiters, waiting, .. } = &*self.state.lock();
        [by_backend.len(), by_account.len(), sending.len(), waiters.len(), waiting.len()] == [0; 5]
    }

    pub(super) fn sending(&self) -> Vec<BackendId> {
        self.state.lock().sending.keys().copied().collect()
    }

    pub(super) fn last_end(&self, backend: BackendId) -> Millis {
        self.state.lock().last_end.get(&backend).copied().unwrap_or(0)
    }

    /// Never returns.
    pub async fn review_regularly(self: Arc<Self>) {
        let mut published = self.fleet.subscribe();
        loop {
            let _ = tokio::time::timeout(REVIEW_PERIOD, published.changed()).await;
            let (mut state, snapshot) = (self.state.lock(), self.fleet.snapshot());
            state.last_end.retain(|backend_id, _| snapshot.by_id(*backend_id).is_some());
            state.review(&self.fleet);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let (mut state, backend_id) = (self.line.state.lock(), self.member.backend.id);
        state.count(Some(backend_id), Some(&self.account), -1);
        count(&mut state.sending, &backend_id, -1);
        if let Some(waiter) = self.waiter.and_then(|position| state.waiters.get_mut(&position)) {
            waiter.is_being_sent = false;
        }
        state.review(&self.line.fleet);
    }
}

impl State {
    fn count(&mut self, backend: Option<BackendId>, account: Option<&Account>, change: i32) {
        backend.iter().for_each(|backend_id| count(&mut self.by_backend, backend_id, change));
        account.into_iter().for_each(|account| count(&mut self.by_account, account, change));
    }

    /// True if it is new, or back after an absence.
    fn attend(&mut self, id: QueryId, origin: Arc<Origin>, seen: Millis) -> bool {
        let waiter = self.waiters.entry((origin.arrived, id)).or_insert_with(|| {
            count(&mut self.waiting, &(origin.account.group.clone(), origin.unverified), 1);
            Waiter { origin, seen: 0, held: None, is_being_sent: false, wake: Arc::default() }
        });
        clock::now() - std::mem::replace(&mut waiter.seen, seen) >= PRESENT_FOR
    }

    /// True if that frees a place.
    fn leave(&mut self, id: QueryId, origin: &Origin) -> bool {
        let Some(waiter) = self.waiters.remove(&(origin.arrived, id)) else { return false };
        count(&mut self.waiting, &(origin.account.group.clone(), origin.unverified), -1);
        waiter.wake.notify_one();
        waiter.held.inspect(|held| self.count(Some(*held), Some(&origin.account), -1)).is_some()
    }

    /// Holds a place, in order of arrival, for each who can have one.
    fn review(&mut self, fleet: &Fleet) {
        if self.waiters.is_empty() {
            return;
        }
        let (mut waiters, now) = (std::mem::take(&mut self.waiters), clock::now());
        for waiter in waiters.values_mut().filter(|waiter| now - waiter.seen >= PRESENT_FOR) {
            if let Some(held) = waiter.held.take() {
                self.count(Some(held), Some(&waiter.origin.account), -1);
            }
        }
        let (mut unmet, mut at_limit) = (HashSet::new(), HashSet::new());
        for Waiter { origin, seen, held, is_being_sent, wake } in waiters.values_mut() {
            let Origin { account, need, .. } = &**origin;
            let is_asking =
                origin.vetting.is_none() && held.is_none() && !*is_being_sent && now - *seen < PRESENT_FOR;
            if !is_asking || unmet.contains(&(&account.group, need)) || at_limit.contains(account) {
                continue;
            }
            match self.choose(fleet, origin, &[], true) {
                Ok(member) => {
                    *held = Some(member.backend.id);
                    self.count(*held, Some(account), 1);
                    wake.notify_one();
                }
                Err(blocked) if blocked.is_for_the_user => drop(at_limit.insert(account)),
                Err(_) => drop(unmet.insert((&account.group, need))),
            }
        }
        self.waiters = waiters;
    }

    fn choose(
        &self,
        fleet: &Fleet,
        origin: &Origin,
        tried: &[(BackendId, CallError)],
        dry_run: bool,
    ) -> Result<Arc<Member>, Blocked> {
        let (snapshot, Account { group, user, .. }) = (fleet.snapshot(), &origin.account);
        let blocked =
            |error, is_transient| Blocked { error, is_transient, is_full: false, is_for_the_user: false };
        let group = routing::find_group(&snapshot, Some(group)).map_err(|error| blocked(error, false))?;
        let running = self.by_account.get(&origin.account).copied().unwrap_or(0);
        if let Some(limit) = group.settings.max_running_per_user.filter(|limit| running >= *limit) {
            let message =
                format!("{user} is running {limit} queries in group '{}' (max_running_per_user)", group.name);
            return Err(Blocked {
                is_full: true,
                is_for_the_user: true,
                ..blocked(QueryError::new(ErrorKind::QueueFull, message), true)
            });
        }
        let wanted =
            Wanted { tried, running: Some(&self.by_backend), dry_run, ..origin.wanted(clock::now()) };
        routing::choose(&snapshot, group, &wanted, &mut fastrand::Rng::new()).cloned().map_err(|none| {
            let (is_transient, is_full) = (
                none.is_transient(),
                none.reasons.iter().any(|(_, why)| matches!(why, routing::Ineligible::Full(_))),
            );
            Blocked { is_full, ..blocked(none.into(), is_transient) }
        })
    }
}
