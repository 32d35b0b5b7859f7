//! Starts and stops on-demand backends, and takes rollouts through their steps. One instance does so at a time.
//!
//! All that it has decided is in the database before it acts, and every action is safe to repeat. So another
//! instance can take over at any point.

mod hooks;
mod jobs;
mod live;
mod rollouts;
mod scaling;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
pub use live::Live;

use self::jobs::Jobs;
use crate::clock::{self, Millis};
use crate::config::Hook;
use crate::fleet::Member;
use crate::fleet::evidence::Evidence;
use crate::fleet::power::Power;
use crate::fleet::rollout::Rollout;
use crate::link::BackendId;
use crate::query::driver::{Driver, drain};

const PERIOD: Duration = Duration::from_millis(500);
const LEASE: Millis = 5000;
const SLOW_DRAIN: Millis = 15_000;

/// All that the steward does to the world. Each edit returns with the fleet read again.
#[async_trait::async_trait]
pub trait Controls: Send + Sync {
    /// False if another instance has the lease. If true, the fleet has been read since.
    async fn hold_lease(&self, until: Millis) -> Result<bool>;
    /// Like the next, it fails if the database no longer has the old value.
    async fn save_power(&self, member: &Member, new: &Power, what: &str) -> Result<()>;
    async fn save_rollout(&self, old: &Rollout, new: &Rollout) -> Result<()>;
    async fn set_active(&self, member: &Member, active: bool) -> Result<()>;
    async fn evidence(&self, rollout: &Rollout) -> Result<Evidence>;
    async fn run_hook(&self, hook: &Hook, member: &Member, within: Duration) -> Result<(), String>;
    async fn count_on(&self, member: &Member) -> Result<u32, String>;
    fn notify(&self, member: &Member, event: &'static str, what: &str);
}

struct Steward<'a> {
    driver: &'a Driver,
    controls: &'a dyn Controls,
    jobs: Jobs<'a>,
    scaling: scaling::Memory,
    /// When the last drain began that the log has been told of.
    slow_drains: parking_lot::Mutex<HashMap<BackendId, Millis>>,
}

/// Never returns.
pub async fn run(driver: &Driver, controls: &dyn Controls) {
    let (jobs, working) = Jobs::new();
    let mut steward =
        Steward { driver, controls, jobs, scaling: Default::default(), slow_drains: Default::default() };
    let deciding = async {
        driver.fleet.wait_until_ready().await;
        loop {
            steward.look_after_fleet().await;
            tokio::time::sleep(PERIOD).await;
        }
    };
    futures::future::join(deciding, working).await;
}

impl Steward<'_> {
    fn open_rollouts(&self) -> Vec<Rollout> {
        self.driver.fleet.snapshot().settings.rollouts().into_iter().filter(|it| !it.has_ended()).collect()
    }

    async fn look_after_fleet(&mut self) {
        let has_sleepers = self.driver.fleet.snapshot().members.iter().any(|member| member.power.is_some());
        if !has_sleepers && self.open_rollouts().is_empty() {
            return;
        }
        if has_sleepers {
            self.scaling.note_needs(self.driver);
        }
        let until = clock::now() + LEASE;
        match self.controls.hold_lease(until).await {
            Ok(true) => {
                self.scale(Some(until)).await;
                for rollout in self.open_rollouts() {
                    if let Err(error) = self.advance(&rollout).await {
                        tracing::warn!(group = rollout.group, "the rollout cannot go on for now: {error:#}");
                    }
                }
            }
            Ok(false) => self.scaling.forget_lone_starts(self.driver),
            Err(_) => self.scale(None).await,
        }
        self.jobs.forget_unasked();
    }

    /// `since` tells this drain from an earlier one of the same backend.
    fn is_drained(&self, member: &Arc<Member>, since: Millis) -> bool {
        let (driver, controls, backend) = (self.driver, self.controls, member.clone());
        let key = (member.backend.id, "drain", since);
        let result = self.jobs.result(key, async move {
            // A cluster that has not come up gives no count, and runs nothing.
            let never_ran = backend.power.as_ref().is_some_and(|power| power.failures > 0);
            let count =
                controls.count_on(&backend).await.or_else(|cause| if never_ran { Ok(0) } else { Err(cause) });
            let drain = drain::progress(driver, &backend, count).await;
            drain.drained.then_some(()).ok_or_else(|| drain.waiting_for.join("; "))
        });
        if let Some(Err(obstacles)) = &result {
            self.jobs.forget(key);
            if clock::now() - since > SLOW_DRAIN
                && self.slow_drains.lock().insert(member.backend.id, since) != Some(since)
            {
                tracing::warn!(backend = member.name(), "its drain is waiting for {obstacles}");
            }
        }
        result == Some(Ok(()))
    }
}
