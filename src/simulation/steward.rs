//! Clusters on demand and rollouts, through two instances that are killed, suspended and cut off.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::join_all;
use serde_json::json;

use super::instance::Instance;
use super::world::{World, pause, wait};
use crate::clock::{self, Millis};
use crate::config::Hook;
use crate::engine::{QueryId, QueryStatus};
use crate::fleet::evidence::{Evidence, Sample, Sampled};
use crate::fleet::power::{Phase, Power};
use crate::fleet::rollout::{Rollout, Stage};
use crate::fleet::{Member, SettingKind};
use crate::steward::Controls;

#[derive(Default)]
pub struct Stewarding {
    /// The holder's address in memory, and when its lease ends.
    lease: (usize, Millis),
    /// The coordinators whose start hook does nothing.
    broken: BTreeSet<&'static str>,
    hooks: Vec<String>,
    notices: Vec<&'static str>,
    /// The runs from before the rollout's present step.
    earlier_runs: BTreeSet<QueryId>,
}

impl World {
    fn stored<T: SettingKind + Default>(&self, name: &str) -> T {
        self.state
            .lock()
            .settings
            .all()
            .find(|(item, _)| item.name == name)
            .map(|(_, value)| value)
            .unwrap_or_default()
    }

    fn phases(&self, names: &[&str]) -> Vec<Phase> {
        names.iter().map(|name| self.stored::<Power>(name).phase).collect()
    }
}

impl Instance {
    async fn with_database<T>(&self, work: impl FnOnce(&World) -> Result<T>) -> Result<T> {
        pause(0..5).await;
        ensure!(!self.world.state.lock().is_cut_off[self.number], "down");
        let result = work(&self.world);
        self.read_fleet(false);
        result
    }
}

#[async_trait::async_trait]
impl Controls for Instance {
    async fn hold_lease(&self, until: Millis) -> Result<bool> {
        let holder = std::ptr::from_ref(self).addr();
        self.with_database(|world| {
            let lease = &mut world.state.lock().stewarding.lease;
            if lease.0 == holder || lease.1 < clock::now() {
                *lease = (holder, until);
            }
            Ok(lease.0 == holder)
        })
        .await
    }

    async fn save_power(&self, member: &Member, new: &Power, _: &str) -> Result<()> {
        self.with_database(|world| {
            ensure!(Some(world.stored(member.name())) == member.power);
            world.set(Power::KIND, member.name(), json!(new));
            Ok(())
        })
        .await
    }

    async fn save_rollout(&self, old: &Rollout, new: &Rollout) -> Result<()> {
        self.with_database(|world| {
            ensure!(world.stored::<Rollout>(&old.group) == *old);
            world.set(Rollout::KIND, &old.group, json!(new));
            let state = &mut *world.state.lock();
            state.stewarding.earlier_runs = state.results.keys().copied().collect();
            state.coordinators.get_mut(&old.old).unwrap().is_drained = new.stage == Stage::Done;
            Ok(())
        })
        .await
    }

    async fn set_active(&self, member: &Member, active: bool) -> Result<()> {
        self.with_database(|world| {
            let inactive = &mut world.state.lock().inactive;
            inactive.retain(|name| name != member.name());
            inactive.extend((!active).then(|| member.name().to_owned()));
            Ok(())
        })
        .await
    }

    async fn evidence(&self, rollout: &Rollout) -> Result<Evidence> {
        self.with_database(|world| {
            let state = world.state.lock();
            let runs = state.coordinators[&rollout.new]
                .runs
                .iter()
                .filter(|(id, _)| !state.stewarding.earlier_runs.contains(id));
            let new = runs.filter_map(|(id, run)| match &run.status {
                QueryStatus::Ended(error) => Some(Sample {
                    id: id.to_string(),
                    like: None,
                    result: error.clone().map_or(Sampled::Passed(None), Sampled::Failed),
                }),
                _ => None,
            });
            Ok(Evidence { new: new.collect(), others: Vec::new() })
        })
        .await
    }

    async fn run_hook(&self, hook: &Hook, member: &Member, _: Duration) -> Result<(), String> {
        let (Hook::Command { words, .. }, name) = (hook, member.name().to_owned()) else { unreachable!() };
        let (is_stop, world) = (words[0].0 == "stop", self.world.clone());
        world.state.lock().stewarding.hooks.push(format!("{} {name}", words[0].0));
        if is_stop {
            // From now on, a statement or a poll that reaches it fails the test.
            world.coordinator(&name, |it| it.is_drained = true);
        } else if world.state.lock().stewarding.broken.contains(&*name) {
            return Ok(());
        }
        // A hook outlives the instance that ran it.
        let hook = tokio::spawn(async move {
            pause(1000..4000).await;
            world.coordinator(&name, |it| (it.is_down, it.is_drained) = (is_stop, is_stop));
        });
        hook.await.map_err(|error| error.to_string())
    }

    async fn count_on(&self, _: &Member) -> Result<u32, String> {
        Ok(0)
    }

    fn notify(&self, _: &Member, event: &'static str, _: &str) {
        self.world.state.lock().stewarding.notices.push(event);
    }
}

/// Runs a query to its end through both instances, and returns its error.
async fn query(world: &World, sql: &str) -> Option<String> {
    let mut page = loop {
        if let Some(page) = world.any_instance().post("ann", sql).await {
            break page;
        }
    };
    while let Some(next) = &page.next {
        page = world.any_instance().get(next).await.unwrap_or(page);
    }
    page.error
}

/// Every coordinator is off.
async fn asleep(names: &[&str], settings: &str) -> Arc<World> {
    let world = World::start(names, settings).await;
    for name in names {
        world.coordinator(name, |it| it.is_down = true);
    }
    wait(60_000).await;
    assert!(world.phases(names).iter().all(|phase| *phase == Phase::Asleep));
    world.state.lock().stewarding.hooks.clear();
    world
}

/// Never returns.
async fn make_trouble(world: &Arc<World>) {
    loop {
        pause(5000..30_000).await;
        let number = fastrand::usize(..2);
        match fastrand::u8(..3) {
            0 => world.restart_instance(number).await,
            1 => world.suspend(number, pause(1000..8000)).await,
            _ => world.cut_off(&[number], pause(1000..8000)).await,
        }
    }
}

/// A drain waits for a killed instance until its last report is old.
const UNTIL_ALL_IS_QUIET: u64 = 600_000;

#[tokio::test(start_paused = true)]
async fn no_query_is_lost_to_a_cluster_that_keeps_falling_asleep() {
    for seed in 0..8 {
        fastrand::seed(seed);
        let world = asleep(&["a", "b"], "max_running_per_backend: 1, scaling: {idle: 3s}").await;
        let client = async |client| {
            for round in 0..15 {
                let sql = if client == 0 { format!("INSERT {round}") } else { "SELECT 1".to_owned() };
                assert_eq!(query(&world, &sql).await, None, "seed {seed}");
                pause(0..60_000).await;
            }
        };
        tokio::select! { biased; _ = join_all((0..3).map(client)) => {}, () = make_trouble(&world) => {} }
        world.state.lock().is_cut_off = [false; 2];
        for number in 0..2 {
            world.instance(number).set_suspended(false);
        }
        wait(UNTIL_ALL_IS_QUIET).await;
        assert_eq!(world.phases(&["a", "b"]), [Phase::Asleep; 2], "seed {seed}");
        assert!(world.state.lock().stewarding.hooks.len() > 6, "seed {seed}");
        (0..2).for_each(|number| world.instance(number).kill());
    }
}

#[tokio::test(start_paused = true)]
async fn more_start_while_the_queue_lasts_and_a_light_load_gives_them_up() {
    fastrand::seed(1);
    let names = ["a", "b", "c"];
    let world = asleep(&names, "max_running_per_backend: 4, scaling: {idle: 20s}").await;
    let press = async |clients: usize| {
        let until = clock::now() + 120_000;
        let client = async |_| {
            while clock::now() < until {
                assert_eq!(query(&world, "SELECT 1").await, None);
            }
        };
        join_all((0..clients).map(client)).await;
        world.phases(&names).iter().filter(|phase| **phase == Phase::Awake).count()
    };
    assert_eq!([press(1).await, press(20).await, press(1).await], [1, 3, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_start_that_hangs_gives_way_to_the_next_and_nothing_stops_without_the_database() {
    fastrand::seed(2);
    let world = asleep(&["a", "b"], "scaling: {idle: 10s, start_timeout: 20s}").await;
    world.state.lock().stewarding.broken.insert("a");
    assert_eq!(query(&world, "SELECT 1").await, None);
    wait(60_000).await;
    let hooks = || std::mem::take(&mut world.state.lock().stewarding.hooks);
    assert_eq!(hooks(), ["start a", "start b", "stop a", "stop b"]);
    assert_eq!(world.state.lock().stewarding.notices, ["start_failed"]);

    let alone = async {
        let mut page = world.instance(0).post("ann", "SELECT 1").await.unwrap();
        while let Some(next) = &page.next {
            page = world.instance(0).get(next).await.unwrap();
        }
        wait(120_000).await;
        page.error
    };
    assert_eq!((world.cut_off(&[0, 1], alone).await, hooks()), (None, vec!["start b".to_owned()]));
    wait(60_000).await;
    assert_eq!(hooks(), ["stop b"]);
}

#[tokio::test(start_paused = true)]
async fn a_rollout_ends_as_its_backend_deserves_and_loses_no_query() {
    for seed in 0..8 {
        fastrand::seed(seed);
        let (world, is_bad) = (World::start(&["new", "old"], "").await, seed % 2 == 1);
        let (group, new, old) = ("adhoc".to_owned(), "new".to_owned(), "old".to_owned());
        let rollout = Rollout {
            group,
            new,
            old,
            steps: vec![5, 25, 100],
            hold_millis: 30_000,
            min_queries: 5,
            ..Rollout::default()
        };
        world.set(
            Rollout::KIND,
            "adhoc",
            json!(rollout.entering(Stage::Waiting, String::new(), clock::now())),
        );
        wait(1100).await;
        let (stored, began) = (|| world.stored::<Rollout>("adhoc"), clock::now());
        let client = async |client| {
            for round in (0..).take_while(|_| !stored().has_ended()) {
                assert!(clock::now() - began < 3_600_000, "seed {seed}: {:?}", stored());
                if is_bad && stored().share() == Some(25) {
                    world.coordinator("new", |it| it.fails_with = Some("REMOTE_HOST_GONE"));
                }
                let sql = if client == 0 { format!("INSERT {round}") } else { "SELECT 1".to_owned() };
                assert_eq!(query(&world, &sql).await, None, "seed {seed}");
                let has_write =
                    world.coordinator("new", |it| it.runs.values().any(|run| run.sql.starts_with("INSERT")));
                assert!(!has_write || stored().step >= 2, "seed {seed}");
            }
        };
        let kill = async {
            for number in 0..2 {
                pause(10_000..30_000).await;
                world.restart_instance(number).await;
            }
        };
        tokio::join!(biased; join_all((0..3).map(client)), kill);
        let (stage, off) = if is_bad { (Stage::Undone, "new") } else { (Stage::Done, "old") };
        assert_eq!(
            (stored().stage, world.state.lock().inactive.clone()),
            (stage, [off.to_owned()].into()),
            "seed {seed}"
        );
        (0..2).for_each(|number| world.instance(number).kill());
    }
}
