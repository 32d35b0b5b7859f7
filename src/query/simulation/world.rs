//! Stand-ins for the database and the coordinators, and real instances on top of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, ensure};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use crate::clock::{self, Millis};
use crate::config::tests::config;
use crate::engine::QueryId;
use crate::fleet::{Fleet, Member, Override, Stored};
use crate::query::*;
use crate::upstream::CallError;

pub async fn pause(millis: std::ops::Range<u64>) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(millis))).await;
}

#[derive(Default)]
pub struct World {
    pub file: String,
    pub state: Mutex<State>,
    pub instances: Mutex<Vec<Arc<Instance>>>,
}

#[derive(Default)]
pub struct State {
    pub database_is_down: bool,
    pub inactive: HashSet<String>,
    pub coordinators: BTreeMap<String, Coordinator>,
    /// How often each write has started, by its text.
    pub writes: HashMap<String, u32>,
    /// Deaths, partitions and failures of coordinators so far.
    pub crashes: u32,
    /// Deaths of instances, and beginnings and ends of outages of the database.
    pub gaps: u32,
    reports: HashMap<i64, Report>,
    batches: BTreeMap<(i64, i64), (Millis, Vec<u8>)>,
    pub tickets: HashMap<u64, (Millis, Vec<u8>)>,
    posts: u64,
}

#[derive(Default)]
pub struct Coordinator {
    pub is_down: bool,
    /// Segue has said that it can be stopped.
    pub is_drained: bool,
    pub fails_with: Option<&'static str>,
    pub queries: HashMap<QueryId, Run>,
}

pub struct Run {
    pub sql: String,
    pub is_started: bool,
    pub has_ended: bool,
    pub error: Option<&'static str>,
}

pub struct Instance {
    pub dispatcher: Dispatcher,
    pub killed: Notify,
    tasks: Vec<AbortHandle>,
}

impl World {
    pub async fn start(backends: &[&str], settings: &str) -> Arc<Self> {
        let listed: Vec<_> =
            backends.iter().map(|name| format!("{{name: {name}, url: 'http://{name}'}}")).collect();
        let file = format!("backends: [{}]\ngroups: {{adhoc: {{{settings}}}}}", listed.join(", "));
        let world = Arc::new(Self { file, ..Self::default() });
        world
            .state
            .lock()
            .coordinators
            .extend(backends.iter().map(|name| (name.to_string(), Coordinator::default())));
        for number in 0..2 {
            let instance = world.boot(number).await;
            world.instances.lock().push(instance);
        }
        world
    }

    async fn boot(self: &Arc<Self>, number: usize) -> Arc<Instance> {
        let config = config(&self.file);
        let fleet = Arc::new(Fleet::new(&config));
        let live = Arc::new(LiveQueries::new(&config, fleet.clone(), Arc::new(NoHistory)));
        let sharing = Arc::new(Replicator::new(live.clone(), self.clone(), format!("host{number}")));
        self.show_fleet(&fleet, true);
        let _ = sharing.exchange().await;
        let world = self.clone();
        let watch = tokio::spawn(async move {
            loop {
                pause(500..1000).await;
                world.show_fleet(&fleet, false);
            }
        });
        let tasks = [
            watch,
            tokio::spawn(sharing.clone().run()),
            tokio::spawn(live.clone().expire_regularly()),
            tokio::spawn(live.line.clone().review_regularly()),
        ];
        let tasks = tasks.iter().map(|task| task.abort_handle()).collect();
        Arc::new(Instance { dispatcher: Dispatcher::new(live, sharing), killed: Notify::new(), tasks })
    }

    /// Does the work of probes, and of reading the database or else its copy on disk.
    pub fn show_fleet(&self, fleet: &Fleet, is_starting: bool) {
        let state = self.state.lock();
        state.coordinators.iter().for_each(|(name, coordinator)| fleet.observe(name, !coordinator.is_down));
        if is_starting || !state.database_is_down {
            let inactive = |name: &String| Override { name: name.clone(), active: Some(false), weight: None };
            fleet.set_stored(Stored {
                overrides: state.inactive.iter().map(inactive).collect(),
                ..Stored::default()
            });
        }
        if !state.database_is_down {
            fleet.read_at.store(clock::now(), Ordering::Release);
        }
    }

    pub fn instance(&self, number: usize) -> Arc<Instance> {
        self.instances.lock()[number].clone()
    }

    /// As kill -9 and a restart.
    pub async fn restart_instance(self: &Arc<Self>, number: usize) {
        let new = self.boot(number).await;
        let old = std::mem::replace(&mut self.instances.lock()[number], new);
        old.freeze();
        old.killed.notify_waiters();
        self.state.lock().gaps += 1;
    }

    pub fn set_database(&self, is_up: bool) {
        let mut state = self.state.lock();
        (state.database_is_down, state.gaps) = (!is_up, state.gaps + 1);
    }

    pub fn coordinator<T>(&self, name: &str, change: impl FnOnce(&mut Coordinator) -> T) -> T {
        change(self.state.lock().coordinators.get_mut(name).unwrap())
    }

    /// A call may take effect and still fail.
    async fn database<T>(&self, work: impl FnOnce(&mut State) -> T) -> Result<T> {
        pause(0..3).await;
        ensure!(!self.state.lock().database_is_down, "down");
        let result = work(&mut self.state.lock());
        pause(0..3).await;
        ensure!(!self.state.lock().database_is_down, "down");
        Ok(result)
    }
}

impl Instance {
    pub fn freeze(&self) {
        self.tasks.iter().for_each(AbortHandle::abort);
    }
}

struct NoHistory;

impl HistorySink for NoHistory {
    fn record(&self, _: QueryId, _: Event) {}
}

#[async_trait::async_trait]
impl Ledger for World {
    async fn write(
        &self,
        report: &Report,
        batches: &[(i64, Vec<u8>)],
        tickets: &[(u64, Vec<u8>)],
    ) -> Result<()> {
        self.database(|state| {
            state.reports.insert(report.instance, report.clone());
            for (sequence, batch) in batches.iter().cloned() {
                assert!(state.batches.insert((report.instance, sequence), (report.renewed, batch)).is_none());
            }
            state
                .tickets
                .extend(tickets.iter().cloned().map(|(proof, sealed)| (proof, (report.renewed, sealed))));
        })
        .await
    }

    async fn reports(&self) -> Result<Vec<Report>> {
        self.database(|state| state.reports.values().cloned().collect()).await
    }

    async fn batches(&self, instance: i64, after: i64) -> Result<Vec<(i64, Vec<u8>)>> {
        self.database(|state| {
            let later = state.batches.range((instance, after + 1)..=(instance, i64::MAX)).take(100);
            later.map(|((_, sequence), (_, batch))| (*sequence, batch.clone())).collect()
        })
        .await
    }

    async fn ticket(&self, proof: u64) -> Result<Option<Vec<u8>>> {
        self.database(|state| state.tickets.get(&proof).map(|(_, sealed)| sealed.clone())).await
    }

    async fn purge(&self, before: Millis, needed: &HashSet<u64>, reports_before: Millis) -> Result<()> {
        self.database(|state| {
            state.batches.retain(|_, (written, _)| *written >= before);
            state.tickets.retain(|proof, (written, _)| *written >= before || needed.contains(proof));
            state.reports.retain(|_, report| report.renewed >= reports_before);
        })
        .await
    }
}

impl Clusters for World {
    async fn post(&self, to: &Arc<Member>, ticket: &Ticket) -> Result<Posted, CallError> {
        pause(0..10).await;
        let mut state = self.state.lock();
        state.posts += 1;
        let id: QueryId = format!("q{}", state.posts).parse().unwrap();
        let coordinator = state.coordinators.get_mut(to.name()).unwrap();
        if coordinator.is_down {
            return Err(CallError::Refused);
        }
        let (from, headers, body) = (to.clone(), HeaderMap::new(), b"SQL statement is empty".to_vec());
        if ticket.sql.is_empty() {
            return Ok(Posted { from, status: StatusCode::BAD_REQUEST, headers, body, page: None });
        }
        assert!(!coordinator.is_drained, "a statement reached {}, which was drained", to.name());
        let sql = String::from_utf8(ticket.sql.to_vec()).unwrap();
        coordinator.queries.insert(id, Run { sql, is_started: false, has_ended: false, error: None });
        let page =
            FirstPage { id, next: Some((to.clone(), format!("/{id}/0"))), has_rows: false, error_name: None };
        Ok(Posted { from, status: StatusCode::OK, headers, body, page: Some(page) })
    }

    fn forwarding(&self) -> HeaderMap {
        HeaderMap::new()
    }

    fn cancel(&self, on: &Arc<Member>, id: QueryId, _: &HeaderMap) {
        self.coordinator(on.name(), |coordinator| {
            if let Some(run) = coordinator.queries.get_mut(&id).filter(|_| !coordinator.is_down) {
                (run.error, run.has_ended) = (Some("USER_CANCELED"), true);
            }
        });
    }
}
