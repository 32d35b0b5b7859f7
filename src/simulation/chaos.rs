//! A load under every fault at once. The clients and the coordinators check at each step that:
//!
//! - no write starts twice, or after Segue has acknowledged its cancel;
//! - after every page, a client's rows are part of the result of the run that it is at, each once, and the start of
//!   it if the query is ordered;
//! - nothing needs a backend that is drained;
//! - every query that waits is served in the end, under any quota, pause and priority;
//! - every failure has a cause that really happened;
//! - what history and an operator are told of a write is what its cluster did.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::json;

use super::client::{Page, waiting_id};
use super::coordinators::{Coordinator, Denies};
use super::resuming::is_part_of;
use super::world::{World, pause, wait};
use crate::clock;
use crate::engine::QueryId;
use crate::link::Link;
use crate::query::Outcome;

const BACKENDS: [&str; 3] = ["a", "b", "c"];
const CLIENTS: u32 = 16;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(8);

type Tally = BTreeMap<&'static str, u32>;

struct Chaos {
    world: Arc<World>,
    /// Every client stays with one instance, so that instances read ahead.
    is_sticky: bool,
    tally: Mutex<Tally>,
    /// A digest of every reply and its time.
    transcript: Mutex<DefaultHasher>,
    /// The text and first id of each write that no instance was out of touch for.
    writes: Mutex<Vec<(String, QueryId)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Habit {
    Ordinary,
    /// As trino-python-client with its first parameterised query.
    NeverFetchesLastPage,
    Cancels,
    IsCancelledByOperator,
    /// It makes the URL of its write look like that of a read.
    EditsUrl,
}

/// The faults so far, to tell afterwards whether any touched a query.
#[derive(Clone, Copy)]
struct Faults {
    crashes: u32,
    kills: u32,
    gaps: u32,
}

impl Chaos {
    fn count(&self, what: &'static str) {
        *self.tally.lock().entry(what).or_default() += 1;
    }

    /// A fault that is under way is left out, so that it counts as one that came later.
    fn faults(&self) -> Faults {
        let state = self.world.state.lock();
        let is_amid_crash = state.coordinators.values().any(|it| it.is_down || it.fails_with.is_some());
        Faults {
            crashes: state.crashes - u32::from(is_amid_crash),
            kills: state.kills,
            gaps: state.gaps - state.open_gaps,
        }
    }

    fn crashes_since(&self, before: Faults) -> u32 {
        self.world.state.lock().crashes - before.crashes
    }

    fn had_gap_since(&self, before: Faults) -> bool {
        self.world.state.lock().gaps > before.gaps
    }

    /// Repeats a request whose reply does not come, on either instance.
    async fn request(&self, user: &str, sql: &str, url: Option<&str>) -> Page {
        let mut lost_error = None;
        for repeats in 0.. {
            // Such a client stays with one instance, unless that does not answer twice.
            let is_sticky = self.is_sticky || sql.contains("sticky");
            let instance = if is_sticky && repeats < 2 {
                self.world.instance(sql.len() % 2)
            } else {
                self.world.any_instance()
            };
            let request = async {
                match url {
                    Some(url) => instance.get(url).await,
                    None => instance.post(user, sql).await,
                }
            };
            match tokio::time::timeout(CLIENT_TIMEOUT, request).await {
                Ok(Some(mut page)) if url.is_none() || fastrand::u32(..30) > 0 => {
                    // A repeat may only be told that the query has ended. It is the first error that must have a cause.
                    page.error = page.error.map(|error| lost_error.unwrap_or(error));
                    (format!("{page:?}"), clock::now()).hash(&mut *self.transcript.lock());
                    return page;
                }
                lost => {
                    lost_error = lost_error.or(lost.ok().flatten().and_then(|page| page.error));
                    self.count("requests repeated");
                }
            }
        }
        unreachable!()
    }

    async fn run_query(&self, user: &str, number: u32) {
        let is_write = fastrand::u32(..3) == 0;
        let mut sql = format!("{} {number}", if is_write { "INSERT INTO t VALUES" } else { "SELECT" });
        if !is_write {
            let words =
                [" + large", " + changing", " + sticky"].into_iter().filter(|_| fastrand::u32(..3) > 0);
            sql.extend(words.chain(fastrand::choice(["", " + shuffled", " ORDER BY 1"])));
        }
        let habit = match fastrand::u32(..12) {
            0 => Habit::NeverFetchesLastPage,
            1 => Habit::Cancels,
            2 => Habit::IsCancelledByOperator,
            3 if is_write => Habit::EditsUrl,
            _ => Habit::Ordinary,
        };
        let before = self.faults();
        let page = self.request(user, &sql, None).await;
        let first = page.id;
        let operator = async {
            if habit == Habit::IsCancelledByOperator {
                pause(0..2000).await;
                let cancel = tokio::time::timeout(CLIENT_TIMEOUT * 2, async {
                    self.world.any_instance().cancel(first).await
                });
                return cancel.await.ok().flatten().flatten();
            }
            None
        };
        let ((), told) = tokio::join!(self.follow(user, &sql, page, habit, before), operator);
        match told {
            Some(Ok(())) => {
                self.count("cancelled by an operator");
                let has_committed = self.world.state.lock().writes.get(&sql) == Some(&true);
                assert!(
                    !has_committed || self.had_gap_since(before),
                    "an operator was told that {sql} was cancelled"
                );
            }
            Some(Err(why)) if why.contains("did not take the cancel") => self.count("cancels refused"),
            _ => {}
        }
        if is_write && !self.had_gap_since(before) {
            self.writes.lock().push((sql, first));
        }
    }

    async fn follow(&self, user: &str, sql: &str, mut page: Page, habit: Habit, before: Faults) {
        let is_write = sql.starts_with("INSERT");
        let (mut rows, mut result) = (Vec::new(), Vec::new());
        while let Some(mut url) = page.next {
            if habit == Habit::EditsUrl {
                url = url.replace(".w", "").replace(".m", "") + ".m";
            }
            if habit == Habit::Cancels
                && fastrand::u32(..3) == 0
                && self.cancel(user, sql, &url, before).await
            {
                return self.count("cancelled by a client");
            }
            page = self.request(user, sql, Some(&url)).await;
            let leaves_wait = page.next.as_deref().is_some_and(|next| waiting_id(next).is_none());
            if leaves_wait && waiting_id(&url).is_some_and(|id| id.as_str().starts_with("segue")) {
                self.count("runs again");
            }
            let was_resuming = Link::parse(&url).state.resuming.is_some();
            let is_resuming =
                page.next.as_deref().is_some_and(|next| Link::parse(next).state.resuming.is_some());
            if !page.rows.is_empty() || (page.next.is_none() && page.error.is_none()) {
                result = self.world.state.lock().results[&page.id].clone();
                rows.extend(&page.rows);
                assert!(
                    is_part_of(&rows, &result, sql.contains("ORDER BY")),
                    "{sql} gave {rows:?} of {result:?}"
                );
            }
            if was_resuming && !is_resuming && page.error.is_none() {
                self.count(if sql.contains("shuffled") { "resumed: shuffled" } else { "resumed: in order" });
            }
            if habit == Habit::NeverFetchesLastPage && !rows.is_empty() && rows.len() == result.len() {
                return self.count("last pages never fetched");
            }
        }
        let Some(error) = page.error else {
            assert_eq!(rows.len(), result.len(), "{sql} lacks rows");
            assert!(!is_write || self.world.state.lock().writes[sql]);
            return self.count("finished");
        };
        let (crashes, had_gap) = (self.crashes_since(before), self.had_gap_since(before));
        // A running read is stored only after its client has heard of it.
        let may_be_unshared = had_gap || (crashes > 0 && self.world.state.lock().kills > before.kills);
        let says_unshared = ["this instance does not", "failed while it waited", "REMOTE_HOST_GONE"];
        let has_ended = |id| error.contains(&format!("Query {id} was not run again, as it has ended"));
        let was_cancelled = matches!(habit, Habit::Cancels | Habit::IsCancelledByOperator);
        self.count(match () {
            () if was_cancelled && error.to_lowercase().contains("cancel") => "failed: cancelled",
            () if crashes > 0 && self.world.state.lock().served_to_the_end.iter().any(has_ended) => {
                "failed: the last page was lost, and then its coordinator"
            }
            () if crashes > 0 && is_write => "failed: a write met a fault",
            () if sql.contains("changing") && error.contains("its result has changed") => {
                "failed: the result changed"
            }
            () if sql.contains("shuffled") && error.contains("another instance served") => {
                "failed: another order, on another instance"
            }
            () if crashes > 1 + u32::from(!rows.is_empty())
                && (error.contains(" crash that") || error == "REMOTE_HOST_GONE") =>
            {
                "failed: too many crashes"
            }
            () if crashes > 0 && error.contains("used up max_retries") => "failed: max_retries",
            () if may_be_unshared && says_unshared.iter().any(|text| error.contains(text)) => {
                "failed: not shared"
            }
            () => panic!("{sql} failed after {rows:?}, {crashes} crashes and a gap ({had_gap}): {error}"),
        });
    }

    /// True if the cancel is acknowledged.
    async fn cancel(&self, user: &str, sql: &str, url: &str, before: Faults) -> bool {
        let instance = self.world.any_instance();
        if tokio::time::timeout(CLIENT_TIMEOUT, instance.delete(url)).await != Ok(Some(true)) {
            return false;
        }
        if waiting_id(url).is_some() {
            // Its poll may have crossed the cancel.
            let after = self.request(user, sql, Some(url)).await;
            if let Some(next) = after.next.as_deref().filter(|next| waiting_id(next).is_none()) {
                self.request(user, sql, Some(next)).await;
            }
            let has_started = self.world.state.lock().writes.contains_key(sql);
            assert!(!has_started || self.had_gap_since(before), "{sql} started after its cancel");
        }
        true
    }

    async fn crash(&self, name: &str, lasts: Range<u64>, forgets: bool, error: Option<&'static str>) {
        self.world.coordinator(name, |it| (it.is_down, it.fails_with) = (error.is_none(), error));
        self.world.state.lock().crashes += 1;
        pause(lasts).await;
        self.world.coordinator(name, |it| {
            it.is_down = false;
            it.fails_with = None;
            it.runs.retain(|_, _| !forgets);
        });
    }

    async fn drain_and_restart(&self, name: &str) {
        self.world.state.lock().inactive.insert(name.to_owned());
        for _ in 0..120 {
            pause(100..700).await;
            let instance = self.world.any_instance();
            if let Ok(Some(drain)) = tokio::time::timeout(CLIENT_TIMEOUT, instance.drain(name)).await
                && drain.drained
            {
                self.world.coordinator(name, |it| it.is_drained = true);
                self.count("drains");
                pause(2000..6000).await;
                self.world.coordinator(name, |it| {
                    *it = Coordinator { denies: it.denies, ..Coordinator::default() }
                });
                break;
            }
        }
        self.world.state.lock().inactive.remove(name);
    }

    /// Backend `a` is drained and restarted over and over, while the others crash.
    async fn trouble_coordinators(&self) {
        let drains = async {
            loop {
                pause(500..8000).await;
                self.drain_and_restart("a").await;
            }
        };
        let crashes = async {
            loop {
                pause(500..10_000).await;
                self.world.state.lock().table_version += u32::from(fastrand::bool());
                let name = BACKENDS[fastrand::usize(1..BACKENDS.len())];
                match fastrand::u32(..3) {
                    0 => self.crash(name, 500..12_000, true, None).await,
                    1 => self.crash(name, 50..8000, false, None).await,
                    _ => self.crash(name, 50..600, false, Some("REMOTE_HOST_GONE")).await,
                }
                self.count("faults of coordinators");
            }
        };
        tokio::join!(drains, crashes);
    }

    async fn change_settings(&self) {
        loop {
            pause(500..20_000).await;
            let user = format!("user{}", fastrand::u8(..5));
            let (name, quota) = match fastrand::u8(..6) {
                0 => {
                    self.world.set("group", "adhoc", json!({"pause": {}}));
                    self.count("pauses");
                    pause(100..15_000).await;
                    self.world.set(
                        "group",
                        "adhoc",
                        json!({"keys": {"max_running": fastrand::u8(2..20).to_string()}}),
                    );
                    continue;
                }
                1 => (&*user, json!({"user": user, "maxRunning": 1})),
                2 => (&*user, json!({"user": user, "priority": fastrand::i32(-1000..1000)})),
                3 => (
                    "all",
                    json!({"eachUser": fastrand::bool(), "rate": "40/m", "burst": 3, "maxRunning": 4}),
                ),
                4 => ("all", json!(null)),
                _ => (&*user, json!(null)),
            };
            self.world.set("quota", name, quota);
            self.count("edits of quotas");
        }
    }

    async fn trouble_instances(&self) {
        loop {
            pause(500..14_000).await;
            let number = fastrand::usize(..2);
            // The long ones outlast the memory of ended queries.
            let lasts = pause(if fastrand::u32(..12) == 0 { 61_000..80_000 } else { 100..10_000 });
            let what = match fastrand::u32(..4) {
                0 => {
                    self.world.restart_instance(number).await;
                    "kills of instances"
                }
                1 => {
                    self.world.cut_off(&[0, 1], lasts).await;
                    "outages of the database"
                }
                2 => {
                    self.world.cut_off(&[number], lasts).await;
                    "instances cut off"
                }
                _ => {
                    self.world.suspend(number, lasts).await;
                    "instances suspended"
                }
            };
            self.count(what);
        }
    }

    async fn run(&self, queries: u32) {
        self.world.coordinator("b", |it| it.denies = Denies::SeguesLogin);
        self.world.coordinator("c", |it| {
            it.denies = if fastrand::bool() { Denies::Everyone } else { Denies::Nothing }
        });
        self.world.state.lock().slowest_page = 900;
        // With short pauses many queries wait, and with long ones many faults come.
        let longest_pause = [500, 8000, 20_000][fastrand::usize(..3)];
        let next = AtomicU32::new(0);
        let clients = join_all((0..CLIENTS).map(async |client| {
            let user = format!("user{}", client % 5);
            while next.load(Ordering::Relaxed) < queries {
                self.run_query(&user, next.fetch_add(1, Ordering::Relaxed)).await;
                pause(0..longest_pause).await;
            }
        }));
        tokio::select! {
            biased;
            _ = clients => {}
            _ = async { tokio::join!(self.trouble_coordinators(), self.trouble_instances(), self.change_settings()) } => {}
            () = wait(3_600_000 + u64::from(queries) * 1000) => panic!("the clients never finished"),
        }
    }

    async fn check_the_end(&self) {
        self.world.state.lock().is_cut_off = [false; 2];
        (0..2).for_each(|number| self.world.instance(number).set_suspended(false));
        wait(240_000).await;
        for (sql, id) in self.writes.lock().iter() {
            let has_committed = self.world.state.lock().writes.get(sql) == Some(&true);
            match self.world.outcome(*id) {
                Some(Outcome::Finished) => assert!(has_committed, "history says that {sql} finished"),
                Some(Outcome::Cancelled) => assert!(!has_committed, "history says that {sql} was cancelled"),
                Some(Outcome::Failed(_)) | None => {}
            }
        }
        assert!(self.world.state.lock().tables.statements.is_empty(), "a statement was never deleted");
        for number in 0..2 {
            let instance = self.world.instance(number);
            assert!(instance.driver.queries.table.is_empty(), "a query was never forgotten");
            assert_eq!(instance.driver.queries.results.memory().used(), 0, "rows were never given up");
            assert!(!instance.driver.queries.admission.upkeep(), "a place was never given back");
        }
    }
}

/// Returns the tally and a digest of the transcript. The clock and the random numbers belong to the thread.
fn simulate(seed: u64, queries: u32) -> (Tally, u64) {
    let run = async move {
        fastrand::seed(seed);
        let limits = "max_running_per_backend: 5, max_running_per_user: 3, queue_timeout: 1h";
        let world = World::start_with(&BACKENDS, limits, "timeouts: {abandoned_query: 2m}").await;
        let chaos = Chaos {
            world,
            is_sticky: seed.is_multiple_of(2),
            tally: Mutex::default(),
            transcript: Mutex::default(),
            writes: Mutex::default(),
        };
        chaos.run(queries).await;
        chaos.check_the_end().await;
        let pages_read_ahead = chaos.world.state.lock().pages_read_ahead;
        (0..pages_read_ahead).for_each(|_| chaos.count("pages read ahead"));
        (chaos.tally.into_inner(), chaos.transcript.into_inner().finish())
    };
    let runtime =
        || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let thread = std::thread::Builder::new().name(format!("SIMULATION_SEED={seed}"));
    thread
        .spawn(move || runtime().block_on(run))
        .unwrap()
        .join()
        .expect("the seed that its thread names has failed")
}

#[test]
fn no_fault_repeats_a_row_or_a_write() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
    let (first, seeds) = (setting("SIMULATION_SEED", 1), setting("SIMULATION_SEEDS", 64));
    let queries = setting("SIMULATED_QUERIES", 150) as u32;
    let (next, total) = (AtomicU64::new(first), Mutex::new(Tally::new()));
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                    .take_while(|seed| *seed < first + seeds);
                for (what, count) in seeds.flat_map(|seed| simulate(seed, queries).0) {
                    *total.lock().entry(what).or_default() += count;
                }
            });
        }
    });
    let total = total.into_inner();
    println!("simulated: {}", serde_json::json!(total));
    for what in [
        "runs again",
        "resumed: in order",
        "resumed: shuffled",
        "failed: the result changed",
        "pages read ahead",
        "drains",
        "pauses",
        "edits of quotas",
        "requests repeated",
        "cancelled by a client",
        "cancelled by an operator",
        "cancels refused",
        "last pages never fetched",
        "kills of instances",
        "outages of the database",
        "instances cut off",
        "instances suspended",
    ] {
        assert!(total.contains_key(what) || seeds < 64, "no seed had any {what}");
    }
}

#[test]
fn a_seed_gives_the_same_replies_at_the_same_times() {
    let [first, again, other] = [7, 7, 8].map(|seed| simulate(seed, 100));
    assert_eq!(first, again);
    assert_ne!(first.1, other.1);
}
