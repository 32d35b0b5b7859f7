//! One rule at a time.

use std::sync::Arc;

use super::client::{Page, waiting_id};
use super::world::{World, pause};
use crate::clock;

/// Posts to one instance, and returns the link to poll.
async fn post(world: &World, user: &str, sql: &str) -> String {
    pause(1..2).await;
    world.instance(0).post(world, user, sql).await.next.unwrap()
}

async fn finish(world: &Arc<World>, instance: usize, url: &str) -> Page {
    let mut page = world.instance(instance).poll(world, url).await;
    while let Some(url) = &page.next {
        page = world.instance(instance).poll(world, url).await;
    }
    page
}

async fn still_waits(world: &Arc<World>, instance: usize, url: &str) -> bool {
    waiting_id(&world.instance(instance).poll(world, url).await.next.unwrap()).is_some()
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
    let (away, second, third) = (
        post(&world, "bob", "SELECT 1").await,
        post(&world, "cy", "SELECT 2").await,
        post(&world, "di", "SELECT 3").await,
    );
    pause(6000..6001).await;
    finish(&world, 0, &running).await;
    let link = world.instance(0).poll(&world, &second).await.next.unwrap();
    assert!(waiting_id(&link).is_none() && still_waits(&world, 0, &away).await);
    assert_eq!(world.instance(1).poll(&world, &second).await.next.unwrap(), link, "a repeated poll");
    finish(&world, 0, &link).await;
    assert!(still_waits(&world, 0, &third).await && !still_waits(&world, 0, &away).await);
}

#[tokio::test(start_paused = true)]
async fn a_write_is_kept_polling_through_a_partition_and_then_told_that_its_outcome_is_unknown() {
    let world = World::start(&["a"], "unreachable_timeout: 1m").await;
    for (lasts, expected) in [(50_000, None), (70_000, Some(true))] {
        pause(2000..2001).await;
        let url = post(&world, "ann", &format!("INSERT {lasts}")).await;
        world.coordinator("a", |it| it.is_down = true);
        let (page, ()) = tokio::join!(finish(&world, 1, &url), async {
            pause(lasts..lasts + 1).await;
            world.coordinator("a", |it| it.is_down = false);
        });
        assert_eq!(page.error.map(|error| error.contains("Its outcome is unknown")), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_query_that_kills_coordinators_gets_only_two() {
    let world = World::start(&["a", "b", "c"], "").await;
    let mut page = Page { next: Some(post(&world, "ann", "SELECT poison").await), ..Page::default() };
    while let Some(url) = &page.next {
        page = world.instance(0).poll(&world, url).await;
        for coordinator in world.state.lock().coordinators.values_mut() {
            coordinator.is_down |= coordinator.queries.values().any(|run| run.is_started);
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
    assert!(
        futures::future::join_all((0..500).map(run)).await.iter().all(|error| error == "QUERY_QUEUE_FULL")
    );
    let runs: usize = world.state.lock().coordinators.values().map(|it| it.queries.len()).sum();
    assert!((600..620).contains(&runs), "{runs}");
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_an_instance_that_has_not_heard_of_it() {
    let world = World::start(&["a"], "").await;
    let dispatcher = &world.instance(0).dispatcher;
    let drain = async || {
        pause(4000..4001).await;
        let member = dispatcher.fleet.snapshot().members[0].clone();
        dispatcher.drain(&member, Ok(0)).await.waiting_for
    };
    assert_eq!(drain().await, ["it is active"]);
    world.instance(1).freeze();
    world.state.lock().inactive.insert("a".to_owned());
    assert_eq!(drain().await, ["word from the instance at host1"]);
    world.restart_instance(1).await;
    assert_eq!(drain().await, [""; 0]);
}
