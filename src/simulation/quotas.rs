//! Quotas and priorities under steady pressure, through two instances.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::json;

use super::client::waiting_id;
use super::world::{World, wait};
use crate::clock::{self, Millis};

/// When a query arrived, when a cluster got it, and when it ended.
type Run = [Millis; 3];

/// Each client sends one query after another for so long. No query may fail.
async fn press(
    world: &Arc<World>,
    users: &[&'static str],
    millis: Millis,
) -> BTreeMap<&'static str, Vec<Run>> {
    wait(1100).await;
    let (until, runs) = (clock::now() + millis, Mutex::new(BTreeMap::<_, Vec<_>>::new()));
    let client = async |user: &&'static str| {
        while clock::now() < until {
            let (arrived, mut started) = (clock::now(), None);
            let mut page = world.any_instance().post(user, "SELECT 1").await.unwrap();
            while let Some(next) = page.next {
                started = started.or(waiting_id(&next).is_none().then(clock::now));
                page = world.any_instance().get(&next).await.unwrap();
            }
            assert_eq!(page.error, None, "{user}");
            runs.lock().entry(*user).or_default().push([arrived, started.unwrap(), clock::now()]);
        }
    };
    join_all(users.iter().map(client)).await;
    runs.into_inner()
}

fn longest_wait(runs: &[Run]) -> Millis {
    runs.iter().map(|[arrived, started, _]| started - arrived).max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_capped_user_stays_under_the_cap_and_delays_nobody() {
    fastrand::seed(1);
    let world = World::start(&["a"], "").await;
    world.set("quota", "cap", json!({"user": "loop", "maxRunning": 2}));
    let runs = press(&world, &[&["loop"; 8][..], &["ann"]].concat(), 120_000).await;
    let running_at = |at: &Millis| {
        runs["loop"].iter().filter(|[_, started, ended]| (started..ended).contains(&at)).count()
    };
    let counts = Vec::from_iter(runs["loop"].iter().map(|[_, started, _]| running_at(started)));
    // An instance may give a place away before it hears that the other has. That is so at the start, and seldom later.
    let over = counts.iter().filter(|count| **count > 2).count();
    assert!(
        counts.iter().all(|count| *count <= 4) && over * 100 < counts.len(),
        "{over} of {}",
        counts.len()
    );
    assert!(longest_wait(&runs["ann"]) < 50);
}

#[tokio::test(start_paused = true)]
async fn two_instances_keep_to_one_rate() {
    fastrand::seed(2);
    // With a burst that is spent faster than the clocks differ, the instance that is behind starts nothing.
    for (rate, a_minute, burst, clients) in [("30/m", 30, 5, 8), ("10/s", 600, 15, 40)] {
        let world = World::start(&["a"], "").await;
        world.set("quota", "rate", json!({"rate": rate, "burst": burst}));
        let starts = Vec::from_iter(
            press(&world, &vec!["loop"; clients], 130_000).await["loop"].iter().map(|run| run[1]),
        );
        let first = starts.iter().min().unwrap();
        let count = starts.iter().filter(|at| (first + 10_000..first + 130_000).contains(*at)).count();
        assert!(
            (a_minute * 19 / 10..=a_minute * 2 + burst).contains(&count),
            "{rate}: {count} in two minutes"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_highest_priority_goes_first_and_does_not_starve_the_lowest() {
    fastrand::seed(3);
    let world = World::start(&["a"], "max_running: 1, queue_timeout: 2m").await;
    world.set("quota", "high", json!({"user": "high", "priority": 1000}));
    world.set("quota", "low", json!({"user": "low", "priority": -1000}));
    let runs = press(&world, &[&["high"; 4][..], &["plain", "low"]].concat(), 600_000).await;
    let waits = ["high", "plain", "low"].map(|user| longest_wait(&runs[user]));
    assert!(
        waits[0] < 20_000 && (40_000..60_000).contains(&waits[1]) && (90_000..110_000).contains(&waits[2]),
        "{waits:?}"
    );
}
