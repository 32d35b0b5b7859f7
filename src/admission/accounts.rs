//! What each quota's accounts have in use: running queries, their rate and their CPU time.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use serde::{Deserialize, Serialize};

use super::places::{Blocked, Purpose};
use crate::clock::{self, Millis};
use crate::fleet::policy::{Claim, NamedQuota, Policy, Quota};
use crate::maps::{self, SharedMap};
use crate::routing::Route;

/// An instance that starts reads old news too, which its sender's own reckoning already includes.
const NEWS_FOR: Millis = 3000;
/// Statements that cannot wait spend a rate even when it is used up, but by no more than this many periods.
const MAX_DEBT: i64 = 2;

/// Microseconds since 1970.
type Micros = i64;

/// The quotas that apply to one query.
#[derive(Clone, Default)]
pub(super) struct Claims {
    /// That of the policy which they are from.
    pub stamp: i64,
    pub priority: i32,
    /// Only those that limit it.
    limits: Option<Arc<[Claim]>>,
    /// A query that runs again has paid already.
    is_rerun: bool,
}

impl Claims {
    pub fn of(route: &Route, policy: &Policy) -> Self {
        let mut claims = policy.claims(&route.sender(None));
        let priority = claims.iter().filter_map(|claim| claim.of.quota.priority).max().unwrap_or(0);
        claims.retain(|claim| claim.of.quota.has_limit());
        let limits = (!claims.is_empty()).then(|| claims.into());
        Self { stamp: policy.stamp, priority, limits, is_rerun: !route.need.avoid.is_empty() }
    }

    pub fn limits(&self) -> &[Claim] {
        self.limits.as_deref().unwrap_or_default()
    }
}

#[derive(Default)]
struct Account {
    /// This includes places that are reserved, and statements that are being sent.
    running: u32,
    /// Those of them that have not spent from the rate yet.
    starting: u32,
    /// At the quota's rate, the queries so far take until then.
    spent_until: Micros,
    /// How much of that this instance has spent since it last told the others.
    unshared: Micros,
}

/// What an instance tells the others of an account. Every release reads it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Spending {
    pub account: u64,
    spent: Micros,
    spent_until: Micros,
}

/// The CPU time of an account's queries in one period.
pub struct CpuSpent {
    pub quota: Arc<NamedQuota>,
    pub period_start: Millis,
    pub millis: i64,
}

/// Why an account can start no query.
pub(super) struct LimitReached<'c> {
    of: &'c NamedQuota,
    limit: Limit,
}

enum Limit {
    Running(u32),
    RateUntil(Millis),
    CpuUntil(Millis),
}

pub struct Accounts {
    accounts: SharedMap<u64, Account>,
    /// By account, as usage last had it.
    pub cpu: ArcSwap<HashMap<u64, CpuSpent>>,
    /// The earliest time at which a rate that holds a query up lets one start.
    next_start: AtomicI64,
}

/// How much of its time a query takes at the quota's rate, and how many may start at once.
fn pace(quota: &Quota) -> Option<(Micros, i64)> {
    let rate = quota.rate.as_ref()?;
    Some((rate.period * 1000 / rate.amount, quota.burst.map_or(rate.amount, i64::from)))
}

impl Accounts {
    pub(super) fn new() -> Self {
        Self { accounts: maps::shared(), cpu: ArcSwap::default(), next_start: Millis::MAX.into() }
    }

    fn obstacle(&self, claim: &Claim, account: &Account, is_rerun: bool) -> Option<Limit> {
        let (quota, now) = (&claim.of.quota, clock::now());
        if let Some(allowance) = quota.cpu.as_ref().filter(|_| !is_rerun)
            && let Some(spent) = self.cpu.load().get(&claim.account)
            && spent.period_start == allowance.period_start(now)
            && spent.millis >= allowance.amount
        {
            return Some(Limit::CpuUntil(spent.period_start + allowance.period));
        }
        if let Some((each, burst)) = pace(quota).filter(|_| !is_rerun) {
            let due = account.spent_until.max(now * 1000) + (i64::from(account.starting) + 1 - burst) * each;
            if due > now * 1000 {
                self.next_start.fetch_min(due / 1000 + 1, Ordering::Relaxed);
                return Some(Limit::RateUntil(due / 1000));
            }
        }
        quota.max_running.filter(|limit| account.running >= *limit).map(Limit::Running)
    }

    pub(super) fn check<'c>(&self, claims: &'c Claims) -> Result<(), LimitReached<'c>> {
        claims.limits().iter().try_for_each(|claim| {
            let known = self.accounts.get(&claim.account);
            let limit =
                self.obstacle(claim, known.as_deref().unwrap_or(&Account::default()), claims.is_rerun);
            limit.map_or(Ok(()), |limit| Err(LimitReached { of: &claim.of, limit }))
        })
    }

    /// Counts a query that is about to start against all of its quotas, or against none.
    pub(super) fn try_take<'c>(&self, claims: &'c Claims) -> Result<(), LimitReached<'c>> {
        for (taken, claim) in claims.limits().iter().enumerate() {
            let mut account = self.accounts.entry(claim.account).or_default();
            if let Some(limit) = self.obstacle(claim, &account, claims.is_rerun) {
                drop(account);
                self.count(&claims.limits()[..taken], Purpose::Send, -1);
                return Err(LimitReached { of: &claim.of, limit });
            }
            account.running += 1;
            account.starting += 1;
        }
        Ok(())
    }

    /// Adds to the counts, whatever the limits.
    pub(super) fn count(&self, claims: &[Claim], purpose: Purpose, change: i32) {
        for claim in claims {
            let mut account = self.accounts.entry(claim.account).or_default();
            account.running = account.running.saturating_add_signed(change);
            if purpose == Purpose::Send {
                account.starting = account.starting.saturating_add_signed(change);
            }
        }
    }

    pub(super) fn spend(&self, claims: &Claims) {
        for claim in claims.limits().iter().filter(|_| !claims.is_rerun) {
            let Some((each, _)) = pace(&claim.of.quota) else { continue };
            let (mut account, now) = (self.accounts.entry(claim.account).or_default(), clock::now() * 1000);
            account.spent_until = (account.spent_until.max(now) + each).min(now + most_debt(&claim.of.quota));
            account.unshared += each;
        }
    }

    /// What has been spent here since the last call. With `all`, every account that has not its whole burst.
    pub fn take_unshared(&self, all: bool) -> Vec<Spending> {
        let (mut news, now) = (Vec::new(), clock::now() * 1000);
        for mut entry in self.accounts.iter_mut() {
            let (account, spent) = (*entry.key(), std::mem::take(&mut entry.unshared));
            if spent > 0 || (all && entry.spent_until > now) {
                news.push(Spending { account, spent, spent_until: entry.spent_until });
            }
        }
        news
    }

    /// `sent` is when the other instance told of it.
    pub fn merge(&self, news: &Spending, sent: Millis) {
        let (mut account, now) = (self.accounts.entry(news.account).or_default(), clock::now());
        if news.spent > 0 && now - sent < NEWS_FOR {
            // They were spent within the last round or so, and the rate has made up for some since.
            account.spent_until =
                account.spent_until.max(sent * 1000 - news.spent).saturating_add(news.spent);
        }
        account.spent_until = account.spent_until.max(news.spent_until);
    }

    /// How long it is until a query that waits for a rate may start.
    pub(super) fn take_next_start(&self) -> Duration {
        let due = self.next_start.swap(Millis::MAX, Ordering::Relaxed);
        Duration::from_millis(due.saturating_sub(clock::now()).max(2).unsigned_abs())
    }

    /// Returns how many accounts are still in use.
    pub(super) fn forget_idle(&self) -> usize {
        let now = clock::now() * 1000;
        self.accounts
            .retain(|_, account| account.running > 0 || account.spent_until > now || account.unshared > 0);
        self.accounts.len()
    }
}

fn most_debt(quota: &Quota) -> Micros {
    pace(quota).map_or(0, |(each, burst)| MAX_DEBT.saturating_mul(each.saturating_mul(burst)).min(1 << 60))
}

impl From<LimitReached<'_>> for Blocked {
    fn from(LimitReached { of: NamedQuota { name, quota, .. }, limit }: LimitReached) -> Self {
        let wait = |until: Millis| {
            humantime::format_duration(Duration::from_secs(
                ((until - clock::now()) / 1000 + 1).max(1).unsigned_abs(),
            ))
        };
        let why = match (limit, &quota.rate, &quota.cpu) {
            (Limit::Running(limit), ..) => format!("(max_running: {limit}) until one of its queries ends"),
            (Limit::RateUntil(until), Some(rate), _) => {
                format!("(rate: {}) for at least {}", rate.written, wait(until))
            }
            (Limit::CpuUntil(until), _, Some(cpu)) => format!("(cpu: {}) for {}", cpu.written, wait(until)),
            _ => String::new(),
        };
        Self { is_by_quota: true, ..Self::by_limit(format!("quota '{name}' is used up {why}")) }
    }
}
