//! A load under every fault at once. The coordinators and the clients check the invariants at each step:
//! no write starts twice, no row is lost or repeated, nothing needs a drained backend, and every failure
//! has a cause that really happened.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures::future::join_all;
use parking_lot::Mutex;

use super::client::{Page, ROWS, waiting_id};
use super::world::{World, pause};
use crate::link::Link;

const BACKENDS: [&str; 3] = ["a", "b", "c"];
const CLIENTS: u32 = 16;

type Tally = Mutex<BTreeMap<&'static str, u32>>;

fn count(tally: &Tally, what: &'static str) {
    *tally.lock().entry(what).or_default() += 1;
}

/// Repeats a request whose reply was lost, on either instance.
async fn request(world: &Arc<World>, tally: &Tally, user: &str, sql: &str, url: Option<&str>) -> Page {
    loop {
        let instance = world.instance(fastrand::usize(..2));
        let reply = match url {
            Some(url) => instance.unless_killed(instance.poll(world, url)).await,
            None => instance.unless_killed(instance.post(world, user, sql)).await,
        };
        match reply {
            Some(page) if url.is_none() || fastrand::u32(..30) > 0 => return page,
            _ => count(tally, "requests repeated"),
        }
    }
}

async fn run_query(world: &Arc<World>, tally: &Tally, user: &str, number: u32) {
    let writes = fastrand::u32(..4) == 0;
    let sql = format!("{} {number}", if writes { "INSERT" } else { "SELECT" });
    let faults = || {
        let state = world.state.lock();
        let is_amid_crash = state.coordinators.values().any(|it| it.is_down || it.fails_with.is_some());
        (state.crashes, state.gaps, state.database_is_down, is_amid_crash)
    };
    let (before, mut rows, mut tried_to_cancel) = (faults(), 0, false);
    let mut page = request(world, tally, user, &sql, None).await;
    while let Some(url) = page.next {
        if let Some(id) = waiting_id(&url).filter(|_| fastrand::u32(..10) == 0) {
            tried_to_cancel = true;
            let instance = world.instance(fastrand::usize(..2));
            let cancel = instance.dispatcher.cancel_by_token(id, Link::parse(&url).url.token);
            if let Some(Ok(())) = instance.unless_killed(cancel).await {
                // Just after an outage, the other instance may not know the query yet, and says that it is queued.
                let mut after = Page { next: Some(url), ..Page::default() };
                while let Some(url) = after.next.as_ref().filter(|_| after.row.is_none()) {
                    after = request(world, tally, user, &sql, Some(url)).await;
                }
                let is_shared = faults().1 == before.1 && !before.2;
                let has_started = world.state.lock().writes.remove(&sql).is_some();
                assert!(after.error.is_some() || !is_shared, "{sql} went on after its cancel");
                assert!(!has_started || !is_shared, "{sql} started after its cancel");
                return count(tally, "cancelled");
            }
        }
        page = request(world, tally, user, &sql, Some(&url)).await;
        if waiting_id(&url).is_some_and(|id| id.as_str().starts_with("segue"))
            && page.next.as_deref().and_then(waiting_id).is_none()
        {
            count(tally, "runs again");
        }
        if let Some(row) = page.row {
            assert_eq!(row, rows, "{sql}");
            rows += 1;
        }
    }
    let Some(error) = page.error else {
        assert_eq!(rows, ROWS, "{sql}");
        assert!(!writes || world.state.lock().writes.remove(&sql) == Some(1));
        return count(tally, "finished");
    };
    let after = faults();
    let (crashes, had_gap) = (after.0 - before.0 + u32::from(before.3), after.1 != before.1 || before.2);
    let excuse = match () {
        () if tried_to_cancel && had_gap && error.contains("cancel") => "cancelled, with the reply lost",
        () if crashes > 0 && writes => "failed: a write met a fault",
        () if crashes > 0 && rows > 0 => "failed: a read had delivered rows",
        () if crashes > 1 && (error.contains("second crash") || error == "REMOTE_HOST_GONE") => {
            "failed: two crashes"
        }
        () if had_gap && (error.contains("this instance does not") || error == "REMOTE_HOST_GONE") => {
            "failed: not shared"
        }
        () => panic!("{sql} failed after {rows} rows, {crashes} crashes and a gap ({had_gap}): {error}"),
    };
    count(tally, excuse);
}

async fn crash(
    world: &World,
    name: &str,
    lasts: std::ops::Range<u64>,
    forgets: bool,
    error: Option<&'static str>,
) {
    world.coordinator(name, |it| (it.is_down, it.fails_with) = (error.is_none(), error));
    world.state.lock().crashes += 1;
    pause(lasts).await;
    world.coordinator(name, |it| {
        (it.is_down, it.fails_with) = (false, None);
        it.queries.retain(|_, _| !forgets);
    });
}

async fn rolling_restart(world: &World, tally: &Tally, name: &str) {
    while world.state.lock().database_is_down {
        pause(100..200).await;
    }
    world.state.lock().inactive.insert(name.to_owned());
    for _ in 0..100 {
        pause(100..500).await;
        let dispatcher = &world.instance(fastrand::usize(..2)).dispatcher;
        let member = dispatcher.fleet.snapshot().named(name).unwrap().clone();
        // Without the coordinator's help, so that only Segue's own knowledge is on trial.
        if dispatcher.drain(&member, Ok(0)).await.drained {
            world.coordinator(name, |it| it.is_drained = true);
            count(tally, "drains");
            pause(2000..8000).await;
            world.coordinator(name, |it| *it = Default::default());
            break;
        }
    }
    world.state.lock().inactive.remove(name);
}

async fn trouble_coordinators(world: &World, tally: &Tally) {
    loop {
        pause(500..6000).await;
        let name = BACKENDS[fastrand::usize(..BACKENDS.len())];
        match fastrand::u32(..6) {
            0 => crash(world, name, 500..15_000, true, None).await,
            1 => crash(world, name, 50..8000, false, None).await,
            2 => crash(world, name, 50..300, false, Some("REMOTE_HOST_GONE")).await,
            _ => rolling_restart(world, tally, name).await,
        }
        count(tally, "faults and restarts of coordinators");
    }
}

async fn trouble_instances(world: &Arc<World>, tally: &Tally) {
    loop {
        pause(2000..25_000).await;
        if fastrand::bool() {
            world.restart_instance(fastrand::usize(..2)).await;
            count(tally, "kills of instances");
        } else {
            world.set_database(false);
            pause(100..10_000).await;
            world.set_database(true);
            count(tally, "outages of the database");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_fault_repeats_a_row_or_a_write() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (queries, seed) = (setting("SIMULATED_QUERIES", 4000), setting("SIMULATION_SEED", 1));
    fastrand::seed(seed.into());
    let world =
        World::start(&BACKENDS, "max_running_per_backend: 5, max_running_per_user: 3, queue_timeout: 1h")
            .await;
    let (tally, next) = (Tally::default(), AtomicU32::new(0));
    let clients = join_all((0..CLIENTS).map(async |client| {
        let user = format!("user{}", client % 5);
        while let Some(number) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|number| *number < queries)
        {
            run_query(&world, &tally, &user, number).await;
            pause(0..500).await;
        }
    }));
    tokio::select! {
        biased;
        _ = clients => {}
        _ = async { tokio::join!(trouble_coordinators(&world, &tally), trouble_instances(&world, &tally)) } => {}
    }
    let tally = tally.into_inner();
    println!("simulated: {}", serde_json::json!(tally));
    for what in ["runs again", "drains", "cancelled", "requests repeated"] {
        assert!(tally.contains_key(what), "the run had no {what}");
    }

    world.set_database(true);
    pause(700_000..700_001).await;
    assert!(world.state.lock().tickets.is_empty());
    for instance in world.instances.lock().iter() {
        instance.dispatcher.live.for_each(|id, _| panic!("{id} was never forgotten"));
        assert!(instance.dispatcher.live.line.counts_nothing());
    }
}
