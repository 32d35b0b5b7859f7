//! One rule at a time.

use std::sync::Arc;

use super::client::{Page, waiting_id};
use super::coordinators::Denies;
use super::world::{World, wait};
use crate::clock;
use crate::engine::QueryStatus;
use crate::query::Outcome;

/// Posts to the first instance.
pub async fn submit(world: &World, user: &str, sql: &str) -> Page {
    wait(1).await;
    world.instance(0).post(user, sql).await.unwrap()
}

/// The same, and returns the link to poll.
pub async fn post(world: &World, user: &str, sql: &str) -> String {
    submit(world, user, sql).await.next.unwrap()
}

pub async fn get(world: &World, instance: usize, url: &str) -> Page {
    world.instance(instance).get(url).await.unwrap()
}

pub async fn finish(world: &World, instance: usize, url: &str) -> Page {
    let mut page = get(world, instance, url).await;
    while let Some(url) = &page.next {
        page = get(world, instance, url).await;
    }
    page
}

/// Polls until it has this row, and returns the link after it.
async fn poll_to_row(world: &World, instance: usize, url: &str, row: u32) -> String {
    let mut page = get(world, instance, url).await;
    while page.rows != [row] {
        page = get(world, instance, &page.next.unwrap()).await;
    }
    page.next.unwrap()
}

async fn still_waits(world: &World, instance: usize, url: &str) -> bool {
    waiting_id(&get(world, instance, url).await.next.unwrap()).is_some()
}

async fn drain(world: &World, name: &str) -> Vec<String> {
    world.instance(0).drain(name).await.unwrap().waiting_for
}

#[tokio::test(start_paused = true)]
async fn the_first_to_come_is_served_first_on_either_instance_and_at_once() {
    let world = World::start(&["a"], "max_running_per_backend: 1").await;
    let running = post(&world, "ann", "SELECT 0").await;
    let (first, second) = (post(&world, "bob", "SELECT 1").await, post(&world, "cy", "SELECT 2").await);
    assert!(still_waits(&world, 1, &first).await);
    let (freed, taken, second_waits) = tokio::join!(
        async { (finish(&world, 0, &running).await, clock::now()).1 },
        async { (still_waits(&world, 1, &first).await, clock::now()) },
        still_waits(&world, 0, &second),
    );
    assert!(!taken.0 && second_waits);
    assert!(
        taken.1 - freed <= 80,
        "{} ms, with a database and a cluster that take up to 30",
        taken.1 - freed
    );
}

#[tokio::test(start_paused = true)]
async fn a_user_at_their_limit_holds_nobody_up() {
    let world = World::start(&["a"], "max_running_per_user: 1").await;
    let running = post(&world, "ann", "SELECT 0").await;
    let waiting = post(&world, "ann", "SELECT 1").await;
    assert!(waiting_id(&waiting).is_some() && waiting_id(&post(&world, "bob", "SELECT 2").await).is_none());
    finish(&world, 0, &running).await;
    assert!(waiting_id(&post(&world, "ann", "SELECT 3").await).is_some(), "a newcomer took the freed place");
    assert!(!still_waits(&world, 0, &waiting).await);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_away_is_passed_over_and_keeps_its_position() {
    let world = World::start(&["a"], "max_running_per_backend: 1").await;
    let running = post(&world, "ann", "SELECT 0").await;
    let away = post(&world, "bob", "SELECT 1").await;
    let (second, third) = (post(&world, "cy", "SELECT 2").await, post(&world, "di", "SELECT 3").await);
    wait(6500).await;
    finish(&world, 0, &running).await;
    let link = get(&world, 0, &second).await.next.unwrap();
    assert!(waiting_id(&link).is_none() && still_waits(&world, 0, &away).await);
    assert_eq!(get(&world, 1, &second).await.next.unwrap(), link, "a repeated poll");
    finish(&world, 0, &link).await;
    assert!(still_waits(&world, 0, &third).await && !still_waits(&world, 0, &away).await);
}

#[tokio::test(start_paused = true)]
async fn a_write_is_kept_polling_through_a_partition_and_then_told_that_its_outcome_is_unknown() {
    let world = World::start(&["a"], "unreachable_timeout: 1m").await;
    for (lasts, expected) in [(50_000, None), (70_000, Some(true))] {
        wait(2000).await;
        let url = post(&world, "ann", &format!("INSERT INTO t VALUES {lasts}")).await;
        world.coordinator("a", |it| it.is_down = true);
        let (page, ()) = tokio::join!(finish(&world, 1, &url), async {
            wait(lasts).await;
            world.coordinator("a", |it| it.is_down = false);
        });
        assert_eq!(page.error.map(|error| error.contains("Its outcome is unknown")), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_query_that_kills_coordinators_gets_only_two() {
    let world = World::start(&["a", "b", "c"], "").await;
    let mut page = submit(&world, "ann", "SELECT poison").await;
    while let Some(url) = &page.next {
        page = get(&world, 0, url).await;
        for coordinator in world.state.lock().coordinators.values_mut() {
            coordinator.is_down |= coordinator.runs.values().any(|run| run.status == QueryStatus::Active);
        }
    }
    assert!(page.error.unwrap().contains("the second crash"));
    assert_eq!(world.state.lock().coordinators.values().filter(|it| it.is_down).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_overload_is_not_passed_from_cluster_to_cluster_without_bound() {
    let world = World::start(&["a", "b"], "").await;
    world.state.lock().coordinators.values_mut().for_each(|it| it.fails_with = Some("QUERY_QUEUE_FULL"));
    let run = async |_| finish(&world, 0, &post(&world, "ann", "SELECT 1").await).await.error.unwrap();
    let errors = futures::future::join_all((0..500).map(run)).await;
    assert!(errors.iter().all(|error| error == "QUERY_QUEUE_FULL"));
    let runs: usize = world.state.lock().coordinators.values().map(|it| it.runs.len()).sum();
    assert!((600..620).contains(&runs), "{runs}");
}

#[tokio::test(start_paused = true)]
async fn a_read_whose_first_rows_were_lost_runs_again_and_no_edit_of_its_url_repeats_a_row() {
    for were_lost in [true, false] {
        let world = World::start(&["a"], "resume: false").await;
        let mut url = post(&world, "ann", "SELECT 1").await;
        let after_rows = loop {
            match get(&world, 0, &url).await {
                Page { rows, next, .. } if !rows.is_empty() => break next.unwrap(),
                page => url = page.next.unwrap(),
            }
        };
        world.coordinator("a", |it| it.runs.clear());
        let error = finish(&world, 0, &if were_lost { url } else { after_rows + ".m.n4-1" }).await.error;
        assert_eq!(error.map(|error| error.contains("it has delivered rows")), (!were_lost).then_some(true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_query_whose_last_page_is_never_fetched_frees_its_place_in_5_s_and_a_drain_in_30() {
    let world = World::start(&["a"], "max_running_per_user: 1").await;
    world.coordinator("a", |it| it.denies = Denies::SeguesLogin);
    let page = submit(&world, "ann", "SELECT 1").await;
    poll_to_row(&world, 1, &page.next.unwrap(), 2).await;
    let fell_silent = clock::now();
    wait(4500).await;
    assert_eq!(world.outcome(page.id), Some(Outcome::Finished));
    let next = post(&world, "ann", "SELECT 2").await;
    assert_eq!((waiting_id(&next), finish(&world, 0, &next).await.error), (None, None));

    world.state.lock().inactive.insert("a".to_owned());
    wait(2000).await;
    assert_eq!(drain(&world, "a").await[1], format!("the client of query {} (user ann)", page.id));
    wait(29_000 - (clock::now() - fell_silent) as u64).await;
    assert_eq!(drain(&world, "a").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_was_cut_off_brings_back_no_query_that_has_ended() {
    let world = World::start(&["a"], "max_running_per_backend: 3").await;
    // So only the other instance's log can tell it.
    world.coordinator("a", |it| it.denies = Denies::Everyone);
    let mut urls = Vec::new();
    for _ in 0..3 {
        urls.push(post(&world, "ann", "SELECT 1").await);
    }
    wait(500).await;
    let meanwhile = async {
        for url in &urls {
            assert_eq!(finish(&world, 1, url).await.error, None);
        }
        wait(200_000).await;
    };
    world.cut_off(&[0], meanwhile).await;
    for _ in 0..2 {
        for number in 0..2 {
            world.instance(number).driver.queries.table.for_each(|query| assert!(!query.is_live()));
        }
        wait(35_000).await;
    }
    assert_eq!(waiting_id(&post(&world, "ann", "SELECT 1").await), None);
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_a_silent_instance_until_it_is_replaced_or_forgotten() {
    let world = World::start(&["a"], "").await;
    let forget = async |name: &'static str| {
        let instance = world.instance(0);
        let forgotten = instance.run(|instance| async move { instance.replicator.forget(name, false).await });
        forgotten.await.unwrap().map_err(|error| error.to_string())
    };
    assert_eq!(drain(&world, "a").await, ["it is active"]);
    assert!(forget("host1").await.unwrap_err().contains("is alive"));
    let waits_for_it = async || {
        wait(3_600_000).await;
        let waiting_for = drain(&world, "a").await;
        assert!(waiting_for[0].contains("at host1, which is silent"), "{waiting_for:?}");
    };
    world.instance(1).kill();
    world.state.lock().inactive.insert("a".to_owned());
    waits_for_it().await;
    world.restart_instance(1).await;
    wait(4000).await;
    assert_eq!(drain(&world, "a").await, [""; 0]);

    world.instance(1).kill();
    waits_for_it().await;
    assert_eq!(forget("host1").await, Ok(()));
    assert_eq!(drain(&world, "a").await, [""; 0]);
    assert!(forget("host1").await.unwrap_err().contains("no instance named"));
}

/// Returns what the operator is told, and then the client's error.
async fn cancel_a_write(world: &Arc<World>, polls: u32) -> (Result<(), String>, Option<String>) {
    let mut page = submit(world, "ann", &format!("INSERT INTO t VALUES {}", fastrand::u64(..))).await;
    for _ in 0..polls {
        page = get(world, 0, &page.next.unwrap()).await;
    }
    wait(300).await;
    let told = world.instance(1).cancel(page.id).await.unwrap().unwrap();
    let error = finish(world, 0, &page.next.unwrap()).await.error;
    wait(300).await;
    assert_eq!(
        world.outcome(page.id),
        Some(if told.is_ok() { Outcome::Cancelled } else { Outcome::Finished })
    );
    (told, error)
}

#[tokio::test(start_paused = true)]
async fn an_operator_is_told_what_the_cluster_did_with_a_cancel() {
    let world = World::start(&["a"], "").await;
    world.coordinator("a", |it| it.denies = Denies::SeguesLogin);
    // Only the other instance has the query's own URI.
    assert_eq!(cancel_a_write(&world, 1).await, (Ok(()), Some("USER_CANCELED".to_owned())));
    assert_eq!(cancel_a_write(&world, 4).await, (Err("it finished first".to_owned()), None));

    world.coordinator("a", |it| it.denies = Denies::Everyone);
    assert_eq!(cancel_a_write(&world, 0).await, (Ok(()), Some("the query was cancelled".to_owned())));
    let (told, error) = cancel_a_write(&world, 1).await;
    assert!(told.unwrap_err().contains("403 Forbidden") && error.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_cancel_after_a_hand_over_keeps_a_write_from_starting_on_an_instance_that_has_heard_of_neither() {
    let world = World::start(&["a"], "max_running_per_backend: 1").await;
    world.coordinator("a", |it| it.denies = Denies::Everyone);
    for number in 0..20 {
        let running = post(&world, "ann", "SELECT 0").await;
        let waiting = post(&world, "ann", &format!("INSERT INTO t VALUES {number}")).await;
        finish(&world, 0, &running).await;
        let link = get(&world, 0, &waiting).await.next.unwrap();
        assert!(waiting_id(&link).is_none() && world.instance(0).delete(&waiting).await.unwrap());
        assert_eq!(get(&world, 1, &link).await.error.unwrap(), "the query was cancelled");
    }
    assert!(world.state.lock().writes.is_empty());
}
