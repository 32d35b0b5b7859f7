//! The root: makes every part of a gateway, and joins them.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::oneshot;

use crate::admin::{self, Admin, AdminListener, Sessions};
use crate::compat;
use crate::config::Config;
use crate::fleet::{Fleet, SavedCopy};
use crate::proxy::{Calls, Gateway};
use crate::query::{Driver, Queries};
use crate::replication::Replicator;
use crate::routing::Planner;
use crate::store::{FleetSync, HistoryWriter, Store};
use crate::{notifications, steward};

/// After this, the fleet starts from its copy on disk.
const WAIT_FOR_DATABASE: Duration = Duration::from_secs(3);

pub struct App {
    /// The settings in force. A reload replaces them whole.
    pub config: Arc<ArcSwap<Config>>,
    pub fleet: Arc<Fleet>,
    pub driver: Arc<Driver>,
    pub replicator: Arc<Replicator>,
    pub history: Arc<HistoryWriter>,
    pub admin: Arc<Admin>,
}

impl App {
    /// Nothing runs until `start`.
    pub fn new(config: &Arc<Config>) -> anyhow::Result<Self> {
        let fleet = Arc::new(Fleet::new(config));
        let planner = Planner::new(fleet.clone(), config)?;
        let store = Arc::new(Store::new(
            config.database.clone(),
            Box::new(compat::QueryHistoryTable::new(fleet.clone())),
        ));
        let history = Arc::new(HistoryWriter::new(store.clone(), config.history));
        let queries = Arc::new(Queries::new(config, fleet.clone(), history.clone()));
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = format!("{host}:{}", config.listen.port());
        let endpoint = reachable_at(config.listen, &host).unwrap_or_else(|| name.clone());
        let replicator = Arc::new(Replicator::new(queries.clone(), store.clone(), name, Some(endpoint)));
        let clusters = Arc::new(Calls { fleet: fleet.clone() });
        let driver = Arc::new(Driver::new(queries, planner, replicator.clone(), clusters));
        let copy = SavedCopy::new(&config.state_dir, &config.database);
        let admin = Arc::new(Admin {
            config: Arc::new(ArcSwap::new(config.clone())),
            fleet: fleet.clone(),
            driver: driver.clone(),
            replicator: replicator.clone(),
            sync: Arc::new(FleetSync::new(
                store.clone(),
                fleet.clone(),
                driver.planner.pushed_rules.clone(),
                copy,
            )),
            sessions: Arc::new(Sessions::new(&config.state_dir, store.clone())),
            store,
            sign_in: Default::default(),
            is_stopping: false.into(),
        });
        Ok(Self { config: admin.config.clone(), fleet, driver, replicator, history, admin })
    }

    /// Starts the background work on the current runtime, and returns what serves the two listeners.
    pub fn start(&self, listeners: Vec<std::os::fd::RawFd>) -> (Gateway, AdminListener) {
        let Admin { store, sync, sessions, .. } = &*self.admin;
        let driver = self.driver.clone();
        tokio::spawn(async move { driver.run().await });
        tokio::spawn(self.history.clone().run());
        let config = self.config.load();
        tokio::spawn(
            store
                .clone()
                .keep_usage(admin::history::abandoned_after(&config), config.history.usage_retention),
        );
        tokio::spawn(
            store.clone().follow_cpu_quotas(self.fleet.clone(), self.driver.queries.admission.clone()),
        );
        tokio::spawn(sessions.clone().share());
        let notifier = notifications::Notifier::start(&config);
        tokio::spawn(notifications::watch(
            notifier.clone(),
            config.clone(),
            self.fleet.clone(),
            store.clone(),
        ));
        let (driver, fleet, holder) = (self.driver.clone(), self.fleet.clone(), fastrand::i64(1..));
        let controls =
            steward::Live { holder, fleet, store: store.clone(), sync: sync.clone(), notifier, listeners };
        tokio::spawn(async move { steward::run(&driver, &controls).await });
        tokio::spawn(watch_fleet(self.fleet.clone(), sync.clone(), self.replicator.clone()));

        let runtime = tokio::runtime::Handle::current();
        let admin = AdminListener::new(
            admin::router(self.admin.clone(), compat::routes()),
            runtime,
            self.config.clone(),
        );
        (Gateway::new(self.config.clone(), self.driver.clone(), Box::new(admin.clone())), admin)
    }

    /// An error changes nothing.
    pub fn reconfigure(&self, config: Arc<Config>) -> anyhow::Result<()> {
        self.driver.planner.reconfigure(&config)?;
        self.fleet.reconfigure(&config);
        self.admin.sessions.reconfigure(&self.config.load().admin, &config.admin);
        self.config.store(config);
        Ok(())
    }
}

/// The address at which other instances can connect to this listener. They cannot resolve a pod's name.
fn reachable_at(listen: SocketAddr, host: &str) -> Option<String> {
    if !listen.ip().is_unspecified() {
        return Some(listen.to_string());
    }
    let is_served = |ip: IpAddr| !ip.is_loopback() && (listen.is_ipv6() || ip.is_ipv4());
    let own = (host, listen.port()).to_socket_addrs().ok()?.find(|address| is_served(address.ip()))?;
    Some(own.to_string())
}

/// Reads the fleet and the other instances' queries before the first probes, after which queries are served.
async fn watch_fleet(fleet: Arc<Fleet>, sync: Arc<FleetSync>, replicator: Arc<Replicator>) {
    let (tried, database_tried) = oneshot::channel::<()>();
    tokio::spawn(sync.run(|| drop(tried)));
    let catch_up = async {
        let _ = database_tried.await;
        replicator.round().await
    };
    let _ = tokio::time::timeout(WAIT_FOR_DATABASE, catch_up).await;
    tokio::spawn(async move { replicator.run().await });
    fleet.monitor().await;
}
