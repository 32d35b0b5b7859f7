use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arc_swap::ArcSwapOption;
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::power::{Phase, Power};
use super::rollout::{SHADOW, WHOLE};
use super::{Health, OutlierDetector};
use crate::clock::{self, Millis};
use crate::config::Credentials;
use crate::config::OnDemand;
use crate::engine::probe::Load;
use crate::engine::{BaseUrl, CoordinatorId, Engine, Fault};
use crate::link::BackendId;
use crate::upstream::{Endpoint, Role};

/// A name and a URL together. It lasts from one snapshot to the next, and holds what changes too
/// often to publish.
pub struct Backend {
    pub name: String,
    pub id: BackendId,
    pub endpoint: Arc<Endpoint>,
    /// Wakes requests that are stuck on it, each time that a probe finds it dead.
    pub went_down: Notify,
    pub outliers: Mutex<OutlierDetector>,
    pub(super) catalogs: ArcSwapOption<BTreeSet<String>>,
    /// Holds the time at which it was last asked for them.
    pub(super) catalog_probe: tokio::sync::Mutex<Millis>,
    inactive_since: Mutex<Option<Millis>>,
    usage: Mutex<Usage>,
    used: AtomicBool,
    /// This instance has started it while the database was down.
    pub is_started_alone: AtomicBool,
    /// How many reads a rollout could have sent to it.
    offered: AtomicU64,
    pub(super) info_probe: tokio::sync::Mutex<()>,
    /// Holds the cookie for Trino's web UI.
    pub(super) load_probe: tokio::sync::Mutex<Option<HeaderValue>>,
}

#[derive(Default)]
struct Usage {
    reported: Option<Load>,
    /// Queries that this instance started less those that it saw end, since the report.
    since_report: i64,
    live: u32,
    coordinator: Option<CoordinatorId>,
}

impl Backend {
    pub(super) fn new(name: String, url: BaseUrl) -> Self {
        Self {
            id: BackendId::new(&name, &url),
            endpoint: Arc::new(match super::discovery::address_in(&name, &url) {
                Some(address) => Endpoint::at(url, address),
                None => Endpoint::new(url),
            }),
            name,
            is_started_alone: AtomicBool::new(false),
            offered: AtomicU64::new(0),
            went_down: Notify::new(),
            outliers: Mutex::default(),
            catalogs: ArcSwapOption::empty(),
            catalog_probe: Default::default(),
            inactive_since: Mutex::default(),
            usage: Mutex::default(),
            used: AtomicBool::new(false),
            info_probe: Default::default(),
            load_probe: Default::default(),
        }
    }

    pub fn url(&self) -> &BaseUrl {
        &self.endpoint.url
    }

    /// When this instance learnt that the backend is deactivated.
    pub fn inactive_since(&self) -> Option<Millis> {
        *self.inactive_since.lock()
    }

    pub(super) fn note_active(&self, is_active: bool) {
        let mut since = self.inactive_since.lock();
        *since = if is_active { None } else { since.or_else(|| Some(clock::now())) };
    }

    /// True for exactly this percentage of the calls that are no `dry_run`.
    pub fn takes_share(&self, share: u8, dry_run: bool) -> bool {
        let (before, share) =
            (self.offered.fetch_add(u64::from(!dry_run), Ordering::Relaxed) % 100, u64::from(share));
        (before + 1) * share / 100 > before * share / 100
    }

    pub fn reported_load(&self) -> Option<Load> {
        self.usage.lock().reported
    }

    pub(super) fn report(&self, load: Option<Load>) {
        let mut usage = self.usage.lock();
        usage.reported = load;
        usage.since_report = 0;
    }

    /// The best guess at its running and queued queries. A burst between two probes counts at once.
    pub fn load(&self) -> u32 {
        let usage = self.usage.lock();
        usage.reported.map_or(usage.live, |load| {
            (i64::from(load.running) + i64::from(load.queued) + usage.since_report).try_into().unwrap_or(0)
        })
    }

    /// Adds a query to its load, for as long as the result is kept.
    pub fn count_query(self: &Arc<Self>) -> CountedQuery {
        let mut usage = self.usage.lock();
        usage.since_report += 1;
        usage.live += 1;
        CountedQuery(self.clone())
    }

    /// A query that began at this time finished.
    pub fn query_succeeded(&self, began: Millis) {
        if self.outliers.lock().succeeded(began, clock::now()) {
            tracing::info!(backend = self.name, "backend is readmitted: a trial query finished");
        }
    }

    pub fn query_failed(&self, fault: Option<Fault>) {
        if fault.is_some_and(|fault| fault != Fault::Full) && self.outliers.lock().failed(clock::now()) {
            tracing::warn!(backend = self.name, "backend is ejected, after a run of failed queries");
        }
    }

    pub fn coordinator(&self) -> Option<CoordinatorId> {
        self.usage.lock().coordinator
    }

    pub fn learn_coordinator(&self, coordinator: Option<CoordinatorId>) {
        if coordinator.is_some() {
            self.usage.lock().coordinator = coordinator;
        }
    }

    pub(super) fn take_used(&self) -> bool {
        self.used.swap(false, Ordering::Relaxed)
    }
}

pub struct CountedQuery(Arc<Backend>);

impl Drop for CountedQuery {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        usage.since_report -= 1;
        usage.live -= 1;
    }
}

/// A backend as one snapshot sees it.
pub struct Member {
    pub backend: Arc<Backend>,
    pub group: String,
    pub weight: u32,
    /// Chosen by an operator. Probes never change it.
    pub active: bool,
    /// Observed by probes. Operators never change it.
    pub health: Health,
    /// Changed or deleted, and kept only for the queries that it owns.
    pub retired: bool,
    pub engine: Option<Engine>,
    pub version: Option<String>,
    pub environment: Option<String>,
    /// It answers probes with 401 or 403, so it only counts as healthy.
    pub refuses_probes: bool,
    pub external_url: Option<String>,
    /// The file or flag that declares it; `None` for a row of the table.
    pub declared_in: Option<String>,
    pub gzip: bool,
    pub credentials: Credentials,
    pub unchecked_passwords: bool,
    pub declared_catalogs: Option<Arc<BTreeSet<String>>>,
    /// Both are set for an on-demand backend.
    pub hooks: Option<Arc<OnDemand>>,
    pub power: Option<Power>,
    /// The percentage that a rollout gives it.
    pub share: Option<u8>,
    /// A rollout has put another in its place, and keeps it in case that one fails.
    pub is_replaced: bool,
}

impl Member {
    /// Its health for people, with its cause.
    pub fn health_detail(&self) -> String {
        match &self.health {
            Health::Healthy if self.refuses_probes => Health::UNCHECKED.to_owned(),
            Health::Asleep
                if let Some(cause) = self.power.as_ref().and_then(|power| power.failure.as_ref()) =>
            {
                format!("asleep (its last start failed: {cause})")
            }
            Health::Healthy if self.power.as_ref().is_some_and(Power::is_on_its_way_down) => {
                "healthy (going to sleep)".to_owned()
            }
            Health::Healthy
                if let Some(cause) = self.power.as_ref().and_then(|power| power.failure.as_ref()) =>
            {
                format!("healthy (its last stop failed: {cause})")
            }
            Health::Healthy if let Some(share) = self.share.filter(|share| *share < WHOLE) => {
                format!("healthy (in a rollout, with {share}% of reads)")
            }
            health => health.to_string(),
        }
    }

    pub fn name(&self) -> &str {
        &self.backend.name
    }

    /// False once it is being drained, whether for an operator or for sleep.
    pub fn takes_queries(&self) -> bool {
        self.active && !self.power.as_ref().is_some_and(Power::is_on_its_way_down)
    }

    /// No request of a client's may reach it yet.
    pub fn is_hidden(&self) -> bool {
        self.share == Some(SHADOW)
    }

    /// Whether its cluster should be running.
    pub fn is_wanted(&self) -> bool {
        self.backend.is_started_alone.load(Ordering::Relaxed)
            || self.power.as_ref().is_none_or(|power| match power.phase {
                Phase::Asleep => self.health == Health::Healthy,
                phase => phase != Phase::Stopping,
            })
    }

    /// For a request on a client's behalf.
    pub fn for_client(&self) -> (&Endpoint, Role) {
        (&self.backend.endpoint, Role::Client)
    }

    pub fn is_streaming(&self) -> bool {
        matches!(self.engine, Some(Engine::Streaming(_)))
    }

    /// Presto checks no password on its plain port, and Trino refuses one there.
    pub fn ignores_passwords(&self) -> bool {
        !self.backend.url().tls
            && matches!(self.engine, None | Some(Engine::Presto))
            && !self.unchecked_passwords
    }

    /// `None` if they are not known.
    pub fn catalogs(&self) -> Option<Arc<BTreeSet<String>>> {
        self.declared_catalogs.clone().or_else(|| self.backend.catalogs.load_full())
    }

    /// Keeps a retired backend's id alive.
    pub fn mark_used(&self) {
        if self.retired {
            self.backend.used.store(true, Ordering::Relaxed);
        }
    }
}
