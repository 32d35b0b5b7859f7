//! Probes every backend, all at once and each on its own clock, and tells the writer what it finds.

use std::sync::Arc;

use futures::future::join_all;
use tokio::time::Instant;

use super::catalogs::REGULARLY;
use super::{Fleet, Health, Member, unix_seconds};
use crate::upstream::Prober;

impl Fleet {
    /// Never returns.
    pub async fn monitor(self: Arc<Self>) {
        self.clone().start_discovery().await;
        let members = self.snapshot().members.clone();
        join_all(members.iter().map(|member| self.probe_decisively(member))).await;
        self.publish_findings();
        tokio::spawn(self.clone().keep_snapshot_fresh());
        join_all(members.iter().map(|member| self.learn_catalogs_if_due(member))).await;
        self.ready.send_replace(true);

        let mut next_round = Instant::now() + self.probes.load().interval;
        let mut published = self.subscribe();
        loop {
            let whole_round = tokio::select! {
                () = tokio::time::sleep_until(next_round) => true,
                _ = published.changed() => false,
            };
            if whole_round {
                tokio::spawn(self.clone().refresh_references());
                next_round = Instant::now() + self.probes.load().interval;
                self.update(|registry| registry.note_use(unix_seconds()));
            }
            let is_new = |member: &Member| !member.retired && member.health == Health::NotProbedYet;
            for member in self.snapshot().known().filter(|member| whole_round || is_new(member)) {
                tokio::spawn(self.clone().look_after(member.clone()));
            }
        }
    }

    /// For an operator who is waiting: returns with the backend's health known and published.
    pub async fn probe_now(&self, name: &str) {
        let Some(member) = self.snapshot().named(name).cloned() else { return };
        self.probe_decisively(&member).await;
        self.publish_findings();
        self.learn_catalogs_if_due(&member).await;
    }

    /// How many queries run or are queued on the cluster by its own count, or why that is not known.
    pub async fn count_on(&self, member: &Member) -> Result<u32, String> {
        const ASK_FOR: std::time::Duration = std::time::Duration::from_secs(4);
        let prober = self.prober(member);
        match tokio::time::timeout(ASK_FOR, prober.load(&mut None)).await {
            _ if member.is_streaming() || member.health == Health::Asleep => Ok(0),
            Ok(Some((_, load))) => Ok(load.running.saturating_add(load.queued)),
            _ => match prober.info(ASK_FOR).await {
                Err(crate::upstream::CallError::Refused) => Ok(0),
                Err(cause) => Err(format!("the cluster's own count, as it is not answering ({cause})")),
                Ok(_) => {
                    Err("the cluster's own count, which it does not give; check the probes' credentials"
                        .to_owned())
                }
            },
        }
    }

    async fn probe_decisively(&self, member: &Member) {
        let turn = member.backend.info_probe.lock().await;
        if self.probes.load_full().enabled && self.probe_info(member, true).await {
            drop(turn);
            self.probe_load(member).await;
        }
    }

    async fn learn_catalogs_if_due(&self, member: &Member) {
        self.learn_catalogs(member, &mut *member.backend.catalog_probe.lock().await, REGULARLY).await;
    }

    /// Publishes a finding at once, but spends at most a tenth of the time on snapshots. Never returns.
    async fn keep_snapshot_fresh(self: Arc<Self>) {
        let mut is_stale = self.is_stale.subscribe();
        while is_stale.wait_for(|is_stale| *is_stale).await.is_ok() {
            let began = Instant::now();
            self.publish_findings();
            tokio::time::sleep(began.elapsed() * 10).await;
        }
    }

    async fn look_after(self: Arc<Self>, member: Arc<Member>) {
        let probes = async {
            let Ok(turn) = member.backend.info_probe.try_lock() else { return };
            if self.probes.load_full().enabled && !member.retired && self.probe_info(&member, false).await {
                // Slow statistics must not delay the next check that it is alive.
                drop(turn);
                self.probe_load(&member).await;
            }
        };
        let catalogs = async {
            if let Ok(mut asked) = member.backend.catalog_probe.try_lock() {
                self.learn_catalogs(&member, &mut asked, REGULARLY).await;
            }
        };
        tokio::join!(member.backend.endpoint.refresh(), probes, catalogs);
    }

    /// True if it answered.
    async fn probe_info(&self, member: &Member, decisive: bool) -> bool {
        let backend = &member.backend;
        let result = self.prober(member).info(self.probes.load_full().timeout).await;
        let answered = result.is_ok();
        match &result {
            Ok(info) if !info.starting => backend.learn_coordinator(info.coordinator),
            _ => backend.endpoint.forget_forwarding_refusal(),
        }
        let mut is_down = false;
        self.record(backend.id, |entry| {
            entry.engine = result.as_ref().ok().and_then(|info| info.engine()).or(entry.engine);
            entry.seen.record_info(result, decisive);
            is_down = entry.seen.health().is_down();
        });
        if is_down {
            backend.report(None);
            backend.went_down.notify_waiters();
        }
        answered
    }

    async fn probe_load(&self, member: &Member) {
        let Ok(mut ui_login) = member.backend.load_probe.try_lock() else { return };
        // The probe before this one may just have found the engine.
        let engine = member.engine.or(self.writer.lock().engine_of(member.backend.id));
        let prober = Prober { engine, ..self.prober(member) };
        let answer = tokio::time::timeout(self.probes.load_full().timeout * 2, prober.load(&mut ui_login))
            .await
            .ok()
            .flatten();
        self.record(member.backend.id, |entry| {
            entry.engine = entry.engine.or(answer.map(|(engine, _)| engine));
            entry.seen.record_load(answer.map(|(_, load)| load));
            if answer.is_some() || entry.seen.load.is_none() {
                entry.backend.report(entry.seen.load);
            }
        });
    }
}
