//! Tells `fleet::power` what is going on, and does what it decides.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Steward;
use crate::clock::{self, Millis};
use crate::fleet::power::{self, Phase, Power, Sleeper, Transition};
use crate::fleet::{Group, Health, Member};
use crate::link::BackendId;
use crate::query::driver::{Driver, drain};

#[derive(Default)]
pub(super) struct Memory {
    /// Every instance keeps this, so that one that takes over need not wait for `idle` again.
    needed_at: HashMap<BackendId, Millis>,
    /// What this instance has decided while the database was down.
    alone: HashMap<BackendId, Power>,
}

impl Memory {
    pub fn note_needs(&mut self, driver: &Driver) {
        let (uses, now, before) =
            (drain::last_uses(driver), clock::now(), std::mem::take(&mut self.needed_at));
        for group in driver.fleet.snapshot().groups.values() {
            let has_one_to_spare = has_one_to_spare(driver, group);
            for member in group.members.iter().filter(|member| member.power.is_some()) {
                let id = member.backend.id;
                let used = if member.share.is_some() {
                    Some(&now)
                } else {
                    uses.get(&id).filter(|_| !has_one_to_spare)
                };
                self.needed_at.insert(id, *before.get(&id).unwrap_or(&now).max(used.unwrap_or(&0)));
            }
        }
    }

    pub fn forget_lone_starts(&mut self, driver: &Driver) {
        let snapshot = driver.fleet.snapshot();
        for member in self.alone.drain().filter_map(|(id, _)| snapshot.by_id(id)) {
            member.backend.is_started_alone.store(false, Ordering::Relaxed);
        }
    }
}

/// A balancer spreads even a light load, so without this no backend of a busy group would ever be idle.
fn has_one_to_spare(driver: &Driver, group: &Group) -> bool {
    let admission = &driver.queries.admission;
    let running: u32 = group.members.iter().map(|member| admission.running_on(member.backend.id)).sum();
    let is_usable = |it: &&Arc<Member>| {
        it.takes_queries() && it.health == Health::Healthy && it.weight > 0 && it.share.is_none()
    };
    let rest = group.members.iter().filter(is_usable).count().saturating_sub(1) as u64;
    let fits = |limit: u32| u64::from(running) * 2 <= rest * u64::from(limit);
    rest > 0
        && admission.waiting_in(&group.name) == 0
        && group.settings.max_running_per_backend.is_some_and(fits)
}

impl Steward<'_> {
    /// `lease` is when this instance's ends. `None` means that the database is down, so nothing may be stopped.
    pub(super) async fn scale(&mut self, lease: Option<Millis>) {
        if lease.is_some() {
            self.scaling.forget_lone_starts(self.driver);
        }
        let (snapshot, wanted) =
            (self.driver.fleet.snapshot().clone(), self.driver.queries.admission.wanted_backends());
        for group in snapshot.groups.values() {
            let members = Vec::from_iter(group.members.iter().filter(|member| member.power.is_some()));
            let sleepers =
                Vec::from_iter(members.iter().map(|member| self.sleeper(member, group, &wanted, lease)));
            let Some(Transition { backend, mut power, what, notice }) =
                power::decide(&sleepers, &group.settings.scaling, clock::now())
            else {
                continue;
            };
            let member = members[backend];
            if lease.is_none() {
                if power.phase == Phase::Draining && power.failures == 0 {
                    continue;
                } else if power.phase == Phase::Draining {
                    power.phase = Phase::Asleep;
                }
                member.backend.is_started_alone.store(power.phase != Phase::Asleep, Ordering::Relaxed);
                self.scaling.alone.insert(member.backend.id, power);
            } else if let Err(error) = self.controls.save_power(member, &power, &what).await {
                tracing::debug!(backend = member.name(), "its state was not saved: {error:#}");
                continue;
            }
            match notice {
                Some(event) => {
                    tracing::warn!(backend = member.name(), "backend {what}");
                    self.controls.notify(member, event, &what);
                }
                None => tracing::info!(backend = member.name(), "backend {what}"),
            }
        }
    }

    /// Also begins the work that its phase calls for.
    fn sleeper(
        &self,
        member: &Arc<Member>,
        group: &Group,
        wanted: &[BackendId],
        lease: Option<Millis>,
    ) -> Sleeper {
        let id = member.backend.id;
        let power = self.scaling.alone.get(&id).or(member.power.as_ref()).cloned().unwrap_or_default();
        let (controls, backend, within) =
            (self.controls, member.clone(), group.settings.scaling.start_timeout);
        let hook = |kind, until: Millis| {
            self.jobs.result((id, kind, power.since), async move {
                let hook = backend
                    .hooks
                    .as_ref()
                    .and_then(|hooks| if kind == "start" { &hooks.start } else { &hooks.stop }.as_ref());
                match hook {
                    None => Ok(()),
                    // This process may have been suspended, and another may have woken the backend since.
                    Some(_) if clock::now() > until => {
                        Err("the instance that was to stop it lost its lease".to_owned())
                    }
                    Some(hook) => controls
                        .run_hook(hook, &backend, within)
                        .await
                        .map_err(|cause| format!("its {kind} hook {cause}")),
                }
            })
        };
        let work = match (power.phase, lease) {
            (Phase::Starting, _) => hook("start", Millis::MAX),
            (Phase::Draining, Some(_)) => self.is_drained(member, power.since).then_some(Ok(())),
            (Phase::Stopping, Some(until)) => hook("stop", until),
            _ => None,
        };
        Sleeper {
            power,
            work,
            health: member.health.clone(),
            is_active: member.active && member.weight > 0,
            is_wanted: wanted.contains(&id) || member.share.is_some(),
            needed_at: self.scaling.needed_at.get(&id).copied().unwrap_or_else(clock::now),
        }
    }
}
