//! Mirrors a sample of a group's reads to another group, or to a rollout's new backend. A client never waits for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::shadow_runs::{Pair, Ran};
use crate::clock;
use crate::config::ShadowSettings;
use crate::engine::{ErrorKind, Statement};
use crate::fleet::{Member, Snapshot};
use crate::query::{Details, HistoryEvent, Outcome, Queries, Query, Shadowed};
use crate::routing::{self, Wanted};
use crate::telemetry::METRICS;
use futures::FutureExt;

const QUEUE: usize = 64;
const MAX_STATEMENT: usize = 1 << 20;
/// A rollout shadows every read for which it has room.
const OF_ROLLOUT: ShadowSettings =
    ShadowSettings { group: String::new(), sample: 1.0, max_running: 4, timeout: Duration::from_secs(600) };
/// A shadow is cancelled this soon after its query.
const WATCH_PERIOD: Duration = Duration::from_millis(200);

pub(super) struct Shadows {
    sender: mpsc::Sender<Shadow>,
    queue: tokio::sync::Mutex<mpsc::Receiver<Shadow>>,
    running: TaskTracker,
    stopping: CancellationToken,
}

struct Shadow {
    details: Arc<Details>,
    settings: ShadowSettings,
    /// The backend that has the live query.
    control: Arc<Member>,
    /// A rollout's new backend, which then stands in for `settings.group`.
    test: Option<Arc<Member>>,
    /// With no user and no credential.
    session: HeaderMap,
    sql: Bytes,
}

impl Default for Shadows {
    fn default() -> Self {
        let (sender, queue) = mpsc::channel(QUEUE);
        Self { sender, queue: queue.into(), running: TaskTracker::new(), stopping: CancellationToken::new() }
    }
}

impl Shadows {
    /// Call once a cluster has accepted the statement's caller.
    pub fn offer(
        &self,
        fleet: &Snapshot,
        details: &Arc<Details>,
        statement: &Statement,
        control: &Arc<Member>,
    ) {
        let Some(group) = fleet.group(&details.route.group) else { return };
        let (test, of_rollout) = (group.shadowed_to.as_ref(), OF_ROLLOUT);
        let Some(settings) = test.map(|_| &of_rollout).or(group.settings.shadow.as_ref()) else { return };
        if details.route.writes || !details.may_be_shadowed || fastrand::f64() >= settings.sample {
            return;
        }
        match self.sender.try_reserve() {
            Ok(place) if statement.sql.len() <= MAX_STATEMENT => place.send(Shadow {
                details: details.clone(),
                settings: settings.clone(),
                control: control.clone(),
                test: test.cloned(),
                session: statement.client().without_credentials(),
                sql: statement.sql.clone(),
            }),
            _ => METRICS.shadows_dropped.with_label_values(&[&details.route.group]).inc(),
        }
    }

    /// Never returns.
    pub async fn run(&self, queries: &Arc<Queries>) {
        let mut queue = self.queue.lock().await;
        // Each running shadow holds a clone of its group's value.
        let mut places = HashMap::<String, Arc<()>>::new();
        while let Some(shadow) = queue.recv().await {
            let group = &shadow.details.route.group;
            let place = places.entry(group.clone()).or_default();
            let has_room =
                Arc::strong_count(place) <= shadow.settings.max_running && !self.stopping.is_cancelled();
            let backend = shadow.backend(&queries.fleet.snapshot());
            if backend.is_none() {
                shadow.record_no_backend(queries);
            }
            let Some(backend) = backend.filter(|_| has_room) else {
                METRICS.shadows_dropped.with_label_values(&[group]).inc();
                continue;
            };
            let (place, queries, stopping) = (place.clone(), queries.clone(), self.stopping.clone());
            self.running.spawn(async move {
                shadow.run(&queries, backend, stopping).await;
                drop(place);
            });
        }
    }

    /// Returns once every shadow has been cancelled.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.running.close();
        self.running.wait().await;
    }
}

impl Shadow {
    /// A shadow does not fall back to another group.
    fn backend(&self, fleet: &Snapshot) -> Option<Arc<Member>> {
        if self.test.is_some() {
            return self.test.clone();
        }
        let wanted = Wanted {
            is_probe: true,
            has_login: false,
            avoid: &[],
            ..self.details.route.wanted(clock::now())
        };
        let group = fleet.group(&self.settings.group).filter(|group| group.settings.pause.is_none())?;
        let member = routing::choose(fleet, group, &wanted, &mut fastrand::Rng::new()).ok()?;
        member.group.eq_ignore_ascii_case(&group.name).then(|| member.clone())
    }

    /// Otherwise shadowing to a dead group would look as if it were off.
    fn record_no_backend(&self, queries: &Queries) {
        let shadowed = Shadowed {
            began: clock::now(),
            group: self.settings.group.clone(),
            backend: None,
            outcome: Outcome::of_error(Some(ErrorKind::NoNodes.name())),
            millis: 0,
            rows: None,
            cpu_millis: None,
            comparison: None,
        };
        queries.history.record(self.details.first, HistoryEvent::Shadowed(Box::new(shadowed)));
    }

    async fn run(&self, queries: &Queries, backend: Arc<Member>, stopping: CancellationToken) {
        let began = clock::now();
        let stop = async {
            tokio::select! {
            () = tokio::time::sleep(self.settings.timeout) => {}
            () = stopping.cancelled() => {}
            () = self.until_query_is_cancelled(queries) => {}
            }
        };
        let pair = Pair {
            fleet: &queries.fleet,
            session: &self.session,
            sql: &self.sql,
            control: &self.control,
            test: &backend,
            stop: stop.boxed().shared(),
        };
        let (Ran { outcome, millis, cpu_millis, answer, .. }, comparison) = pair.run().boxed().await;
        let labels = [self.details.route.group.as_str(), outcome.code()];
        METRICS.shadow_time.with_label_values(&labels).observe(millis as f64 / 1000.0);
        METRICS.shadow_verdicts.with_label_values(&[labels[0], &comparison.verdict.code()]).inc();
        let shadowed = Shadowed {
            began,
            group: backend.group.clone(),
            backend: Some(backend.name().to_owned()),
            rows: (outcome == Outcome::Finished).then_some(answer.rows),
            outcome,
            millis,
            cpu_millis,
            comparison: Some(comparison),
        };
        queries.history.record(self.details.first, HistoryEvent::Shadowed(Box::new(shadowed)));
    }

    async fn until_query_is_cancelled(&self, queries: &Queries) {
        let is_cancelled = |query: &Query| match query.outcome() {
            Some(Outcome::Finished) => false,
            Some(Outcome::Cancelled) => true,
            Some(Outcome::Failed(name)) => name.starts_with("ADMINISTRATIVELY_"),
            None => query.is_cancel_requested(),
        };
        while queries.table.read(self.details.first, is_cancelled) != Some(true) {
            tokio::time::sleep(WATCH_PERIOD).await;
        }
    }
}
