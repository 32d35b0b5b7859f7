//! Mirrors a sample of a group's reads to another group. A client never waits for it.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use tokio::sync::mpsc;

use super::{Event, LiveQueries, Origin, Outcome, Shadowed, Ticket};
use crate::clock;
use crate::config::ShadowSettings;
use crate::engine::{ClientHeaders, ErrorKind, QueryError};
use crate::routing::{self, Wanted};
use crate::telemetry::METRICS;
use crate::upstream::Role;

const QUEUE: usize = 64;
const MAX_STATEMENT: usize = 1 << 20;

pub struct Shadows {
    sender: mpsc::Sender<Mirrored>,
    queue: tokio::sync::Mutex<mpsc::Receiver<Mirrored>>,
}

struct Mirrored {
    origin: Origin,
    settings: ShadowSettings,
    /// With no user and no credential.
    session: HeaderMap,
    sql: Bytes,
}

impl Default for Shadows {
    fn default() -> Self {
        let (sender, queue) = mpsc::channel(QUEUE);
        Self { sender, queue: queue.into() }
    }
}

impl Shadows {
    /// For a read outside a transaction, once a cluster has accepted its caller.
    pub(super) fn offer(&self, settings: &ShadowSettings, origin: &Origin, ticket: &Ticket) {
        if fastrand::f64() >= settings.sample {
            return;
        }
        match self.sender.try_reserve().ok().filter(|_| ticket.sql.len() <= MAX_STATEMENT) {
            Some(place) => {
                let session = ClientHeaders::new(&ticket.headers).without_credentials();
                place.send(Mirrored {
                    origin: origin.clone(),
                    settings: settings.clone(),
                    session,
                    sql: ticket.sql.clone(),
                });
            }
            None => METRICS.shadows_dropped.with_label_values(&[&origin.account.group]).inc(),
        }
    }

    /// Never returns. It reads every row, so it belongs off the threads that serve queries.
    pub async fn run(self: Arc<Self>, live: Arc<LiveQueries>) {
        // Each running shadow holds a clone of its group's.
        let (mut queue, mut running) = (self.queue.lock().await, HashMap::<String, Arc<()>>::new());
        while let Some(mirrored) = queue.recv().await {
            let (group, live) = (&mirrored.origin.account.group, live.clone());
            let place = running.entry(group.clone()).or_default();
            if Arc::strong_count(place) > mirrored.settings.max_running {
                METRICS.shadows_dropped.with_label_values(&[group]).inc();
                continue;
            }
            let place = place.clone();
            tokio::spawn(async move {
                if mirrored.run(&live).await.is_err() {
                    METRICS.shadows_dropped.with_label_values(&[&mirrored.origin.account.group]).inc();
                }
                drop(place);
            });
        }
    }
}

impl Mirrored {
    async fn run(&self, live: &LiveQueries) -> Result<(), QueryError> {
        let Self { origin, settings, session, sql } = self;
        let (snapshot, began) = (live.fleet.snapshot().clone(), clock::now());
        let wanted = Wanted { is_probe: true, has_login: false, avoid: &[], ..origin.wanted(began) };
        let member = routing::choose(
            &snapshot,
            routing::find_group(&snapshot, Some(&settings.group))?,
            &wanted,
            &mut fastrand::Rng::new(),
        )?;
        if !member.group.eq_ignore_ascii_case(&settings.group) {
            return Err(QueryError::new(ErrorKind::NoNodes, "a shadow does not fall back"));
        }
        let (prober, _load) = (live.fleet.prober(member), member.backend.count_query());
        let mut headers = prober.headers();
        headers.extend(crate::engine::translation::for_engine(session.clone(), member.engine));
        let runner = live.fleet.runner(member, Role::Segue, headers, prober.forwarding());
        let (outcome, rows) = match tokio::time::timeout(settings.timeout, runner.count_rows(sql)).await {
            Ok(Ok(Ok(rows))) => (Outcome::Finished, Some(rows)),
            Ok(Ok(Err(failure))) => (Outcome::Failed(failure.error_name), None),
            Ok(Err(cause)) => (Outcome::Failed(cause.to_string()), None),
            Err(_) => (Outcome::Cancelled, None),
        };
        let millis = clock::now() - began;
        METRICS
            .shadow_time
            .with_label_values(&[&origin.account.group, outcome.code()])
            .observe(millis as f64 / 1000.0);
        live.journal.record(
            origin.first,
            Event::Shadowed(Box::new(Shadowed { began, owner: member.clone(), outcome, millis, rows })),
        );
        Ok(())
    }
}
