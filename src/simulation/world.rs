//! All that is around the instances.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::coordinators::Coordinator;
use super::database::Tables;
use super::instance::Instance;
use crate::engine::QueryId;
use crate::fleet::{Setting, Settings};
use crate::query::{HistoryEvent, HistorySink, Outcome};

pub async fn pause(millis: Range<u64>) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(millis))).await;
}

pub async fn wait(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

#[derive(Default)]
pub struct World {
    pub file: String,
    pub state: Mutex<State>,
    instances: Mutex<Vec<Arc<Instance>>>,
}

#[derive(Default)]
pub struct State {
    pub tables: Tables,
    /// For each instance, whether it cannot reach the database.
    pub is_cut_off: [bool; 2],
    pub inactive: BTreeSet<String>,
    pub settings: Arc<Settings>,
    pub stewarding: super::steward::Stewarding,
    pub coordinators: BTreeMap<String, Coordinator>,
    /// The writes that have started, by their text, each with whether it has committed.
    pub writes: BTreeMap<String, bool>,
    /// The first outcome that history was told of each query.
    pub history: BTreeMap<QueryId, Outcome>,
    /// The whole result of each run, also of those that are lost.
    pub results: BTreeMap<QueryId, Vec<u32>>,
    pub table_version: u32,
    /// Each run that reads the view, with its user and its statement.
    pub askers: Vec<(QueryId, String, String)>,
    pub last_fetched: BTreeMap<QueryId, crate::clock::Millis>,
    /// The runs whose last page has gone out with no error, whether or not it arrived.
    pub served_to_the_end: Vec<crate::engine::QueryId>,
    pub pages_read_ahead: u32,
    pub pages_adopted: u32,
    pub posts: u64,
    /// The most milliseconds that a page takes.
    pub slowest_page: u64,
    /// Deaths, partitions and failures of coordinators so far.
    pub crashes: u32,
    pub kills: u32,
    /// The beginnings and ends of the times that an instance was cut off or suspended.
    pub gaps: u32,
    /// How many of those times are under way.
    pub open_gaps: u32,
}

impl World {
    /// `settings` are those of the one group.
    pub async fn start(backends: &[&str], settings: &str) -> Arc<Self> {
        Self::start_with(backends, settings, "").await
    }

    pub async fn start_with(backends: &[&str], settings: &str, more: &str) -> Arc<Self> {
        let hooks =
            if settings.contains("scaling") { ", on_demand: {start: [start], stop: [stop]}" } else { "" };
        let listed: Vec<_> =
            backends.iter().map(|name| format!("{{name: {name}, url: 'http://{name}'{hooks}}}")).collect();
        let file = format!("backends: [{}]\ngroups: {{adhoc: {{{settings}}}}}\n{more}", listed.join(", "));
        let world = Arc::new(Self { file, ..Self::default() });
        world.state.lock().coordinators =
            backends.iter().map(|name| (name.to_string(), Coordinator::default())).collect();
        world.state.lock().slowest_page = 200;
        for number in 0..2 {
            let instance = Instance::boot(&world, number).await;
            world.instances.lock().push(instance);
        }
        world
    }

    pub fn instance(&self, number: usize) -> Arc<Instance> {
        self.instances.lock()[number].clone()
    }

    pub fn any_instance(&self) -> Arc<Instance> {
        self.instance(fastrand::usize(..2))
    }

    /// As by `kill -9`, with a new process in its place.
    pub async fn restart_instance(self: &Arc<Self>, number: usize) {
        let new = Instance::boot(self, number).await;
        std::mem::replace(&mut self.instances.lock()[number], new).kill();
        self.state.lock().kills += 1;
    }

    /// Cuts these instances off from the database while `during` runs.
    pub async fn cut_off<T>(&self, instances: &[usize], during: impl Future<Output = T>) -> T {
        let set = |is_cut_off| {
            for number in instances {
                self.state.lock().is_cut_off[*number] = is_cut_off;
            }
        };
        set(true);
        self.out_of_touch(during, || set(false)).await
    }

    /// As by `SIGSTOP`, and `SIGCONT` once `during` has run.
    pub async fn suspend<T>(&self, number: usize, during: impl Future<Output = T>) -> T {
        let instance = self.instance(number);
        instance.set_suspended(true);
        self.out_of_touch(during, || instance.set_suspended(false)).await
    }

    async fn out_of_touch<T>(&self, during: impl Future<Output = T>, end: impl FnOnce()) -> T {
        let count = |change| {
            let mut state = self.state.lock();
            state.gaps += 1;
            state.open_gaps = state.open_gaps.strict_add_signed(change);
        };
        count(1);
        let result = during.await;
        end();
        // It takes the instance a round to catch up.
        wait(300).await;
        count(-1);
        result
    }

    pub fn coordinator<T>(&self, name: &str, change: impl FnOnce(&mut Coordinator) -> T) -> T {
        change(self.state.lock().coordinators.get_mut(name).unwrap())
    }

    /// As an operator's edit of the database. Null deletes the setting.
    pub fn set(&self, kind: &str, name: &str, value: serde_json::Value) {
        let settings = &mut self.state.lock().settings;
        let (stamp, mut items) = (settings.stamp + 1, settings.items.clone());
        items.retain(|item| (&*item.kind, &*item.name) != (kind, name));
        items.extend((!value.is_null()).then(|| Setting {
            kind: kind.to_owned(),
            name: name.to_owned(),
            version: stamp,
            value,
        }));
        *settings = Arc::new(Settings { stamp, items });
    }

    pub fn outcome(&self, id: QueryId) -> Option<Outcome> {
        self.state.lock().history.get(&id).cloned()
    }
}

impl HistorySink for World {
    fn record(&self, id: QueryId, event: HistoryEvent) {
        if let HistoryEvent::Ended(outcome) = event {
            self.state.lock().history.entry(id).or_insert(outcome);
        }
    }
}
