//! Probes every backend, all at once and each on its own clock, and tells the writer what it finds.

use std::sync::Arc;

use futures::future::join_all;
use tokio::time::Instant;

use super::catalogs::REGULARLY;
use super::{Fleet, Health, Member, unix_seconds};

impl Fleet {
    /// Never returns.
    pub async fn monitor(self: Arc<Self>) {
        let members = self.snapshot().members.clone();
        join_all(members.iter().map(|member| self.probe_now(member.name()))).await;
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
        let turn = member.backend.info_probe.lock().await;
        if self.probes.load_full().enabled && self.probe_info(&member, true).await {
            drop(turn);
            self.probe_load(&member).await;
        }
        self.learn_catalogs(&member, &mut *member.backend.catalog_probe.lock().await, REGULARLY).await;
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
        self.update(|registry| {
            registry.observe(backend.tag, |entry| {
                entry.engine = result.as_ref().ok().and_then(|info| info.engine()).or(entry.engine);
                entry.seen.record_info(result, decisive);
                is_down = entry.seen.health().is_down();
            })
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
        let Some(member) = self.snapshot().tagged(member.backend.tag).cloned() else { return };
        let prober = self.prober(&member);
        let answer = tokio::time::timeout(self.probes.load_full().timeout * 2, prober.load(&mut ui_login))
            .await
            .ok()
            .flatten();
        self.update(|registry| {
            registry.observe(member.backend.tag, |entry| {
                entry.engine = entry.engine.or(answer.map(|(engine, _)| engine));
                entry.seen.record_load(answer.map(|(_, load)| load));
                if answer.is_some() || entry.seen.load.is_none() {
                    entry.backend.report(entry.seen.load);
                }
            })
        });
    }
}
