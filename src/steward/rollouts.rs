//! Tells `fleet::rollout` what is going on, and does what it decides.

use anyhow::Result;

use super::Steward;
use crate::clock;
use crate::fleet::rollout::{Facts, Rollout, Stage};
use crate::fleet::{Health, Member};

impl Steward<'_> {
    pub(super) async fn advance(&self, rollout: &Rollout) -> Result<()> {
        let named = |name: &str| self.driver.fleet.snapshot().named(name).cloned();
        for (name, active) in rollout.switches() {
            if let Some(member) = named(name).filter(|member| member.active != active) {
                self.controls.set_active(&member, active).await?;
            }
        }
        let (new, old) = (named(&rollout.new), named(&rollout.old));
        if new.as_ref().is_some_and(|new| new.health == Health::NotProbedYet) {
            return Ok(());
        }
        let facts = Facts {
            trouble: new.as_deref().map_or(Some("is not in the fleet".to_owned()), trouble),
            inactive_since: new.as_ref().map_or(Some(0), |new| new.backend.inactive_since()),
            is_old_gone: old.is_none(),
            evidence: self.controls.evidence(rollout).await?,
            is_old_drained: rollout.stage == Stage::Draining
                && old.as_ref().is_none_or(|old| self.is_drained(old, rollout.since())),
        };
        let Some(next) = rollout.advance(&facts, clock::now()) else { return Ok(()) };
        self.controls.save_rollout(rollout, &next).await?;
        let text = next.events.last().map_or("", |event| &event.text);
        tracing::info!(group = rollout.group, "rollout: {text}");
        let event = match next.stage {
            Stage::Undoing => "rollout_undone",
            Stage::Done => "rollout_done",
            _ => return Ok(()),
        };
        if let Some(member) = new.or(old) {
            self.controls.notify(&member, event, &format!("has news of its rollout. {text}"));
        }
        Ok(())
    }
}

fn trouble(member: &Member) -> Option<String> {
    if !member.active {
        Some("is deactivated".to_owned())
    } else if member.health != Health::Healthy {
        Some(format!("is {}", member.health))
    } else {
        member
            .backend
            .outliers
            .lock()
            .is_ejected()
            .then(|| "is ejected, after a run of failed queries".to_owned())
    }
}
