//! Backends, their groups, health and load. Requests read one immutable snapshot; one writer replaces it.

mod backend;
mod catalogs;
mod discovery;
pub mod evidence;
mod health;
mod monitor;
mod outliers;
pub mod policy;
pub mod power;
mod registry;
pub mod rollout;
mod services;
mod settings;
mod snapshot;
mod stored;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use backend::{Backend, CountedQuery, Member};
pub use health::Health;
pub use outliers::{OutlierDetector, Readiness};
pub use settings::{ReloadRequest, Setting, SettingKind, Settings, StoredGroup, StoredRules};
pub use snapshot::{Group, Snapshot};
pub use stored::{KnownBackend, Override, RETIRED_FOR, SavedCopy, Stored, StoredBackend};

use crate::config::{Config, ProbeSettings};
use crate::engine::Engine;
use crate::link::BackendId;
use crate::upstream::{Prober, Role, Runner, Transport};
use registry::Registry;

/// Another instance may hand out a new backend's id before this one has read the table again.
const WAIT_FOR_NEW_BACKEND: Duration = Duration::from_secs(2);

pub struct Fleet {
    pub transport: Arc<Transport>,
    probes: ArcSwap<ProbeSettings>,
    writer: Mutex<Registry>,
    current: ArcSwap<Snapshot>,
    published: watch::Sender<()>,
    /// Probes have found something that the snapshot does not show yet.
    is_stale: watch::Sender<bool>,
    ready: watch::Sender<bool>,
    /// With the time at which each is due to be fetched again.
    references: Mutex<HashMap<Engine, (i64, Arc<serde_json::Value>)>>,
    /// Every edit made before this time is in the snapshot.
    pub read_at: AtomicI64,
}

impl Fleet {
    pub fn new(config: &Config) -> Self {
        let mut registry = Registry::new(config);
        Self {
            transport: Arc::new(Transport::new(&config.timeouts)),
            probes: ArcSwap::from_pointee(config.probes.clone()),
            current: ArcSwap::from_pointee(registry.snapshot(unix_seconds())),
            writer: Mutex::new(registry),
            published: watch::Sender::new(()),
            is_stale: watch::Sender::new(false),
            ready: watch::Sender::new(false),
            references: Mutex::default(),
            read_at: AtomicI64::new(0),
        }
    }

    /// Don't hold this across an await; clone out what is needed.
    pub fn snapshot(&self) -> Guard<Arc<Snapshot>> {
        self.current.load()
    }

    /// Wakes on every new snapshot.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.published.subscribe()
    }

    pub fn reconfigure(&self, config: &Config) {
        self.probes.store(Arc::new(config.probes.clone()));
        self.update(|registry| {
            registry.reconfigure(config);
            true
        });
    }

    /// Tells the fleet what the database holds.
    pub fn set_stored(&self, stored: Stored) {
        self.update(|registry| registry.set_stored(stored));
    }

    /// What the database held, with every backend whose id may still be in use.
    pub fn stored(&self) -> Stored {
        self.writer.lock().stored()
    }

    /// Runs `change` as the one writer, and publishes if it says that something changed.
    fn update(&self, change: impl FnOnce(&mut Registry) -> bool) {
        let mut registry = self.writer.lock();
        if change(&mut registry) {
            self.current.store(Arc::new(registry.snapshot(unix_seconds())));
            self.is_stale.send_replace(false);
            self.published.send_replace(());
        }
    }

    /// Notes what a probe has found. A snapshot for each finding would make a start, or an outage of the network,
    /// cost the square of the fleet's size, so `publish_findings` makes one for many.
    fn record(&self, backend_id: BackendId, finding: impl FnOnce(&mut registry::Entry)) {
        let mut registry = self.writer.lock();
        if registry.observe(backend_id, finding) {
            self.is_stale.send_replace(true);
        }
    }

    fn publish_findings(&self) {
        self.update(|_| *self.is_stale.borrow());
    }

    /// The backend that an id stands for, even if it has been changed or deleted since.
    pub async fn by_id(&self, backend_id: BackendId) -> Option<Arc<Member>> {
        let find = || self.snapshot().by_id(backend_id).cloned();
        if let Some(member) = find() {
            return Some(member);
        }
        let mut published = self.subscribe();
        let appears = published.wait_for(|()| find().is_some());
        let _ = Box::pin(tokio::time::timeout(WAIT_FOR_NEW_BACKEND, appears)).await;
        find()
    }

    /// True once the first probes have ended.
    pub fn is_ready(&self) -> bool {
        *self.ready.borrow()
    }

    pub async fn wait_until_ready(&self) {
        let _ = self.ready.subscribe().wait_for(|ready| *ready).await;
    }

    pub fn runner(&self, member: &Member, role: Role, headers: HeaderMap, forwarding: HeaderMap) -> Runner {
        Runner {
            transport: self.transport.clone(),
            endpoint: member.backend.endpoint.clone(),
            role,
            headers,
            forwarding,
        }
    }

    pub fn prober<'a>(&'a self, member: &'a Member) -> Prober<'a> {
        Prober {
            transport: &self.transport,
            endpoint: &member.backend.endpoint,
            backend_id: Some(member.backend.id),
            credentials: &member.credentials,
            engine: member.engine,
        }
    }
}

fn unix_seconds() -> i64 {
    crate::clock::now() / 1000
}

#[cfg(test)]
pub(crate) mod tests;
