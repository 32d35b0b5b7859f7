//! The steward's controls in a real process.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::{Controls, hooks};
use crate::clock::Millis;
use crate::config::Hook;
use crate::fleet::evidence::Evidence;
use crate::fleet::power::Power;
use crate::fleet::rollout::Rollout;
use crate::fleet::{Fleet, Member, SettingKind};
use crate::notifications::Notifier;
use crate::store::{Author, BackendEdit, Described, FleetSync, Store, StoreError};

pub struct Live {
    /// It tells this process from the others.
    pub holder: i64,
    pub fleet: Arc<Fleet>,
    pub store: Arc<Store>,
    pub sync: Arc<FleetSync>,
    pub notifier: Arc<Notifier>,
    pub listeners: Vec<RawFd>,
}

impl Live {
    async fn replace<T>(&self, name: &str, (old, new): (&T, &T), summary: String) -> Result<()>
    where
        T: SettingKind + Clone + Default + PartialEq + Send + Sync,
    {
        let change = |stored: Option<T>| match stored.unwrap_or_default() == *old {
            true => Ok((Some(new.clone()), Described::new(summary.clone()))),
            false => Err(StoreError::Conflict("an operator has changed it meanwhile".to_owned())),
        };
        self.store.edit_setting(&Author::segue(T::KIND), (name, None), change).await?;
        // It is saved whether or not it can be read back now.
        let _ = self.sync.refresh().await;
        Ok(())
    }
}

#[async_trait::async_trait]
impl Controls for Live {
    async fn hold_lease(&self, until: Millis) -> Result<bool> {
        let has_it = self.store.hold_lease(self.holder, until).await?;
        if has_it {
            self.sync.refresh().await?;
        }
        Ok(has_it)
    }

    async fn save_power(&self, member: &Member, new: &Power, what: &str) -> Result<()> {
        let old = member.power.clone().unwrap_or_default();
        self.replace(member.name(), (&old, new), format!("Backend {} {what}", member.name())).await
    }

    async fn save_rollout(&self, old: &Rollout, new: &Rollout) -> Result<()> {
        let text = new.events.last().map_or("", |event| &event.text);
        self.replace(&old.group, (old, new), format!("Rollout in {}: {text}", old.group)).await
    }

    async fn set_active(&self, member: &Member, active: bool) -> Result<()> {
        let edit = BackendEdit::SetActive {
            name: member.name().to_owned(),
            active,
            in_file: member.declared_in.is_some(),
        };
        self.store.edit_backend(&edit, &Author::segue(Rollout::KIND)).await?;
        Ok(self.sync.refresh().await?)
    }

    async fn evidence(&self, rollout: &Rollout) -> Result<Evidence> {
        let snapshot = self.fleet.snapshot().clone();
        Ok(self.store.evidence(rollout, &snapshot).await?)
    }

    async fn run_hook(&self, hook: &Hook, member: &Member, within: Duration) -> Result<(), String> {
        hooks::run(hook, member, within, &self.listeners).await.map_err(|error| format!("{error:#}"))
    }

    async fn count_on(&self, member: &Member) -> Result<u32, String> {
        self.fleet.count_on(member).await
    }

    fn notify(&self, member: &Member, event: &'static str, what: &str) {
        self.notifier.post(member, event, what);
    }
}
