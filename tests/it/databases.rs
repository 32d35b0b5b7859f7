//! One suite, on each kind of database.

use crate::support::database::{Database, Kind};
use crate::support::*;
use crate::{
    history, old_gateway, on_demand, released_state, replay, resource_groups, rollouts, settings, state,
    usage, waiting,
};

async fn suite(kind: Kind) {
    let Some(database) = Database::start(kind).await else { return };
    instances_start_together_and_share_edits(&database).await;
    resource_groups::the_documented_calls_work(&database).await;
    resource_groups::what_would_break_an_engine_is_refused(&database).await;
    resource_groups::edits_at_once_cannot_combine_into_a_fault(&database).await;
    resource_groups::a_stale_edit_is_a_conflict(&database).await;
    history::queries_are_recorded_and_found(&database).await;
    history::a_query_may_end_elsewhere_or_never(&database).await;
    usage::two_instances_count_each_query_once_and_the_sums_outlive_the_rows(&database).await;
    usage::news_that_comes_after_a_query_was_counted_changes_its_sums(&database).await;
    usage::a_search_through_many_windows_finds_each_match_once(&database).await;
    settings::edits_reach_other_instances_and_a_stale_one_is_a_conflict(&database).await;
    replay::a_shadow_gets_reads_without_their_credentials_and_delays_nobody(&database).await;
    waiting::two_instances_share_a_queue_and_a_drain(&database).await;
    old_gateway::its_tables_open_with_nothing_lost(&database).await;
    released_state::every_releases_state_opens_whole(&database).await;
    state::an_instance_runs_on_a_newer_schema(&database).await;
}

/// These mostly wait, so they run beside the rest.
#[tokio::test]
async fn the_steward_works_on_every_database() {
    let on = async |kind| {
        let Some(database) = Database::start(kind).await else { return };
        tokio::join!(
            on_demand::a_query_wakes_a_backend_once_and_it_sleeps_again(&database),
            rollouts::a_rollout_is_undone_by_a_wrong_row_or_by_failures_and_else_completes(&database)
        );
    };
    futures::future::join_all([Kind::Sqlite, Kind::MariaDb, Kind::MySql, Kind::Postgres].map(on)).await;
}

async fn instances_start_together_and_share_edits(database: &Database) {
    let (config, sim) = (database.create("together").await, Sim::start("a", Trino));
    let mut instances = [(); 3].map(|()| Segue::prepare(&config));
    instances.iter_mut().for_each(Segue::spawn);
    for segue in &mut instances {
        segue.wait_until_ready().await;
        segue.until_database_is(true).await;
    }
    instances[0].add(&sim).await;
    instances[2].until_health("a", "healthy").await;
    assert_eq!(instances[2].client(Trino).backend().await, "a");
    let change = &instances[1].get("/api/v1/changes").await[0];
    assert_eq!(
        (&change["author"], &change["request"]),
        (&json!("local"), &json!("/gateway/backend/modify/add"))
    );
    instances[2]
        .post_ok("/gateway/backend/modify/update", json!({"name": "a", "proxyTo": sim.url, "weight": 3}))
        .await;
    let found = instances[1].get("/api/v1/changes?text=changed+BACKEND+a").await;
    assert_eq!(
        (&found[0]["fields"], &found[1]),
        (&json!([{"name": "weight", "old": 1, "new": 3}]), &Value::Null)
    );
}

#[tokio::test]
async fn sqlite() {
    suite(Kind::Sqlite).await;
}

#[tokio::test]
async fn mariadb() {
    suite(Kind::MariaDb).await;
}

#[tokio::test]
async fn mysql() {
    suite(Kind::MySql).await;
}

#[tokio::test]
async fn postgresql() {
    suite(Kind::Postgres).await;
}

#[tokio::test]
async fn an_outage_costs_no_query_and_no_history() {
    let Some(mut database) = Database::start(Kind::MariaDb).await else { return };
    database.run("mysql", "SET GLOBAL max_connections = 10").await;
    let (sim, mut segue) = (Sim::start("a", Trino), Segue::on(&database.create("outage").await).await);
    segue.add(&sim).await;
    // Far more queries at once than the database allows connections.
    let (client, burst, mut count) = (segue.client(Trino), segue.client(Trino).with("user", "burst"), 0);
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    futures::future::join_all((0..1000).map(|_| burst.backend())).await;
    segue.history("user=burst&outcome=finished&limit=1000", 1000).await;
    for frozen in [false, true] {
        if frozen {
            database.signal("STOP")
        } else {
            database.kill()
        }
        if !frozen {
            segue.kill();
            segue.launch().await;
        }
        let edit = segue.post("/gateway/backend/activate/a", "");
        let ((status, _), ran) =
            tokio::join!(edit, futures::future::join_all((0..100).map(|_| client.backend())));
        assert_eq!((status, ran), (503, vec!["a".to_owned(); 100]));
        segue.until_database_is(false).await;

        if frozen {
            database.signal("CONT")
        } else {
            database.launch().await
        }
        count += 100;
        segue.until_database_is(true).await;
        segue.history("user=ann&outcome=finished&limit=1000", count).await;
        segue.post_ok("/gateway/backend/activate/a", "").await;
    }
    assert_eq!(segue.metric("segue_history_dropped_total").await, 0.0);
}
