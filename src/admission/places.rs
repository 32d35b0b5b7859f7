//! How many queries each backend has. Groups share a backend through `fallback`, so these counts belong to none.

use std::sync::Arc;

use super::accounts::{Accounts, Claims};
use crate::clock;
use crate::engine::{ErrorKind, QueryError};
use crate::fleet::{Fleet, Member};
use crate::link::BackendId;
use crate::maps::{self, SharedMap};
use crate::routing::{self, Route, Wanted};
use crate::upstream::CallError;

/// A chosen place can go to another group, or its backend be deactivated, before it is taken.
const TRIES: usize = 8;

/// Why a query cannot run now.
pub struct Blocked {
    pub error: QueryError,
    /// False if waiting would not help.
    pub is_transient: bool,
    /// A limit holds it up, rather than an outage.
    pub is_full: bool,
    pub is_by_quota: bool,
}

impl Blocked {
    pub fn by_limit(message: String) -> Self {
        Self {
            error: QueryError::new(ErrorKind::QueueFull, message),
            is_transient: true,
            is_full: true,
            is_by_quota: false,
        }
    }

    pub(super) fn for_good(error: QueryError) -> Self {
        Self { error, is_transient: false, is_full: false, is_by_quota: false }
    }
}

#[derive(Default)]
struct Count {
    /// This includes places that are reserved, and statements that are being sent.
    taken: u32,
    sending: u32,
}

/// What a place is taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// For a query that is on a cluster, or whose turn has come.
    Hold,
    /// For a statement that this instance is sending. A drain waits for it.
    Send,
}

pub(super) struct Places {
    pub fleet: Arc<Fleet>,
    pub accounts: Accounts,
    counts: SharedMap<BackendId, Count>,
}

impl Places {
    pub fn new(fleet: Arc<Fleet>) -> Self {
        Self { fleet, accounts: Accounts::new(), counts: maps::shared() }
    }

    pub fn claims(&self, route: &Route) -> Claims {
        Claims::of(route, &self.fleet.snapshot().policy)
    }

    pub fn taken(&self, backend: BackendId) -> u32 {
        self.counts.get(&backend).map_or(0, |count| count.taken)
    }

    pub fn sending(&self) -> Vec<BackendId> {
        self.counts.iter().filter(|count| count.sending > 0).map(|count| *count.key()).collect()
    }

    /// A `dry_run` takes no turn of the balancer's.
    pub fn choose(
        &self,
        route: &Route,
        tried: &[(BackendId, CallError)],
        dry_run: bool,
    ) -> Result<Arc<Member>, Blocked> {
        let snapshot = self.fleet.snapshot();
        let group = routing::find_group(&snapshot, Some(&route.group)).map_err(Blocked::for_good)?;
        let running = |backend| self.taken(backend);
        let wanted = Wanted { tried, running: Some(&running), dry_run, ..route.wanted(clock::now()) };
        match routing::choose(&snapshot, group, &wanted, &mut fastrand::Rng::new()) {
            Ok(member) => Ok(member.clone()),
            Err(none) => Err(Blocked {
                is_transient: none.is_transient(),
                is_full: none.reasons.iter().any(|(_, why)| why.is_worth_waiting_for()),
                is_by_quota: false,
                error: none.into(),
            }),
        }
    }

    pub fn sleepers(&self, route: &Route) -> Vec<BackendId> {
        let (snapshot, running) = (self.fleet.snapshot(), |backend| self.taken(backend));
        let wanted = Wanted { running: Some(&running), dry_run: true, ..route.wanted(clock::now()) };
        snapshot
            .group(&route.group)
            .map(|group| routing::sleepers(&snapshot, group, &wanted))
            .unwrap_or_default()
    }

    pub fn choose_and_take(
        &self,
        route: &Route,
        tried: &[(BackendId, CallError)],
        purpose: Purpose,
    ) -> Result<Arc<Member>, Blocked> {
        for _ in 0..TRIES {
            let member = self.choose(route, tried, purpose == Purpose::Hold)?;
            let taken = self.take(member.backend.id, purpose);
            // The fleet is read again after the count, so a drain either sees the count or is seen here.
            let snapshot = self.fleet.snapshot();
            let is_active = snapshot.by_id(member.backend.id).is_some_and(|member| member.takes_queries());
            let limit =
                snapshot.group(&member.group).and_then(|group| group.settings.max_running_per_backend);
            if is_active && limit.is_none_or(|limit| taken <= limit) {
                return Ok(member);
            }
            self.release(member.backend.id, purpose);
        }
        Err(Blocked::by_limit("other groups' queries took every place that came free".to_owned()))
    }

    /// Returns how many places are then taken.
    pub fn take(&self, backend: BackendId, purpose: Purpose) -> u32 {
        let mut count = self.counts.entry(backend).or_default();
        count.taken += 1;
        count.sending += u32::from(purpose == Purpose::Send);
        count.taken
    }

    pub fn release(&self, backend: BackendId, purpose: Purpose) {
        if let Some(mut count) = self.counts.get_mut(&backend) {
            count.taken -= 1;
            count.sending -= u32::from(purpose == Purpose::Send);
        }
    }

    /// Returns how many backends and accounts still have a count.
    pub fn forget_idle(&self) -> usize {
        self.counts.retain(|_, count| count.taken > 0);
        self.counts.len() + self.accounts.forget_idle()
    }
}
