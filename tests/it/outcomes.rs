//! What Segue believes of a query is true: what has ended holds nothing, and an outcome is the cluster's.

use reqwest::Method;

use crate::support::*;

async fn kill_by_id(query: &Query) -> u16 {
    let request = http().delete(format!("{}/v1/query/{}", query.client.url, query.id));
    request.headers(query.client.headers.clone()).send().await.unwrap().status().as_u16()
}

pub async fn cancel_as_operator(segue: &Segue, query: &Query) -> Value {
    serde_json::from_str(&segue.post_ok("/api/v1/cancel", json!({"id": query.first_id})).await).unwrap()
}

pub async fn outcome(segue: &Segue, query: &Query) -> String {
    let mut outcome = String::new();
    eventually("history has the outcome", async || {
        let found = segue.get(&format!("/api/v1/queries?id={}", query.first_id)).await;
        outcome = found["queries"][0]["outcome"].as_str().unwrap_or("running").to_owned();
        outcome != "running"
    })
    .await;
    outcome
}

#[tokio::test]
async fn a_query_whose_last_page_is_never_fetched_is_finished_and_holds_nothing() {
    let sim = Sim::start("a", Trino);
    // Segue has no login of its own here, so it must ask as the client.
    sim.state().login = Some("Bearer hunter2".into());
    let segue =
        Segue::on(&format!("groups: {{adhoc: {{max_running_per_user: 1}}}}\n{}", backends(&[(&sim, "")])))
            .await;
    let client = segue.client(Trino).header("authorization", "Bearer hunter2");
    let mut forgotten = client.submit("SELECT 1").await;
    forgotten.poll_until_rows().await;
    assert_eq!(client.backend().await, "a");
    assert_eq!(outcome(&segue, &forgotten).await, "finished");

    segue.post_ok("/api/v1/backends/a/drain", "").await;
    let drain = async || segue.get("/api/v1/backends/a/drain").await;
    let open = drain().await["openQueries"][0].take();
    assert_eq!(
        (&open["id"], &open["user"], &open["state"]),
        (&json!(forgotten.id), &json!("ann"), &json!("stopped"))
    );
    eventually("the drain waits for it no more", async || drain().await["queries"] == 0).await;
    assert_eq!(forgotten.finish().await.backend(), "a");
}

#[tokio::test]
async fn a_cancel_that_comes_after_a_write_has_finished_does_not_make_it_cancelled() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&backends(&[(&sim, "")])).await;
    for way in ["id", "uri", "operator"] {
        for (pages, expected) in [(1, "finished"), (2, "cancelled")] {
            let mut query = segue.client(Trino).submit(&format!("INSERT INTO t VALUES pages={pages}")).await;
            query.poll_until_rows().await;
            match way {
                "id" => assert_eq!(kill_by_id(&query).await, 204),
                "uri" => assert_eq!(query.send(Method::DELETE).await.status(), 204),
                _ => assert_eq!(cancel_as_operator(&segue, &query).await["cancelled"], pages - 1),
            }
            assert_eq!(outcome(&segue, &query).await, expected, "by {way}");
        }
    }
}

#[tokio::test]
async fn an_operator_cancels_by_the_querys_own_uri_and_is_told_of_a_refusal() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&backends(&[(&sim, "")])).await;
    let write = async || {
        let mut query = segue.client(Trino).submit("INSERT INTO t VALUES pages=3").await;
        query.poll_until_rows().await;
        query
    };
    sim.fault("DELETE /v1/query", Fault::Status(403), usize::MAX / 4);
    let query = write().await;
    assert_eq!(cancel_as_operator(&segue, &query).await, json!({"cancelled": 1, "notCancelled": []}));
    assert_contains(&query.finish().await.error(), "USER_CANCELED");

    sim.fault("DELETE", Fault::Status(403), usize::MAX / 4);
    let query = write().await;
    let told = cancel_as_operator(&segue, &query).await;
    assert_eq!((&told["cancelled"], &told["notCancelled"][0]["id"]), (&json!(0), &json!(query.id)));
    assert_contains(told["notCancelled"][0]["reason"].as_str().unwrap(), "403 Forbidden");
    assert_eq!(outcome(&segue, &query.finish().await).await, "finished");
}

#[tokio::test]
async fn a_write_that_its_user_cancels_by_id_before_its_first_poll_never_starts() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&backends(&[(&sim, "")])).await;
    let query = segue.client(Trino).submit("INSERT INTO t VALUES 1").await;
    let mut of_another = segue.client(Trino).submit("INSERT INTO t VALUES 2").await;
    of_another.client = of_another.client.with("user", "bob");
    assert_eq!((kill_by_id(&query).await, kill_by_id(&of_another).await), (204, 204));
    assert_contains(&query.clone().finish().await.error(), "USER_CANCELED");
    assert_eq!(outcome(&segue, &query).await, "cancelled");
    assert_eq!(outcome(&segue, &of_another.finish().await).await, "finished");

    let killed = segue.client(Trino).submit("INSERT INTO t VALUES 3").await;
    assert_eq!(
        killed.client.run(&format!("CALL system.runtime.kill_query('{}')", killed.id)).await.error(),
        ""
    );
    assert_contains(&killed.finish().await.error(), "USER_CANCELED");

    let database = format!("database: 'sqlite://{}'\n", segue.file("segue.db").display());
    let other = Segue::on(&(database + &backends(&[(&sim, "")]))).await;
    let mut elsewhere = segue.client(Trino).submit("INSERT INTO t VALUES 4").await;
    elsewhere.client.url.clone_from(&other.url);
    assert_eq!(kill_by_id(&elsewhere).await, 204);
    assert_contains(&elsewhere.finish().await.error(), "USER_CANCELED");
    assert_eq!(sim.state().started, ["INSERT INTO t VALUES 2"]);
}

#[tokio::test]
async fn what_died_with_its_coordinator_holds_no_place_and_no_drain() {
    let sim = Sim::start("a", Trino);
    let segue =
        Segue::on(&format!("groups: {{adhoc: {{max_running_per_user: 1}}}}\n{}", backends(&[(&sim, "")])))
            .await;
    segue.client(Trino).with("transaction-id", "NONE").run("START TRANSACTION").await;
    segue.client(Trino).submit("SELECT 'never polled'").await;
    sim.boot_again().await;
    sim.state().starting = true;
    eventually("the transaction is gone", async || {
        segue.get("/api/v1/backends/a/drain").await["transactions"] == 0
    })
    .await;
    sim.state().starting = false;
    assert_eq!(segue.client(Trino).backend().await, "a");
}

#[tokio::test]
async fn a_shadow_ends_when_its_query_is_cancelled_and_when_segue_stops() {
    let (live, shadow) = (Sim::start("live", Trino), Sim::start("next", Trino));
    shadow.fault(
        "GET /v1/statement/executing",
        Fault::Delay(std::time::Duration::from_millis(100)),
        usize::MAX / 4,
    );
    let listed = backends(&[(&live, ""), (&shadow, "group: next")]);
    let mut segue =
        Segue::on(&format!("groups: {{adhoc: {{shadow: {{group: next, sample: 1}}}}}}\n{listed}")).await;
    let mut queries = Vec::new();
    for _ in 0..2 {
        queries.push(segue.client(Trino).submit("SELECT pages=100000").await);
    }
    eventually("both shadows run", async || shadow.state().started.len() == 2).await;
    queries[0].send(Method::DELETE).await;
    eventually("one is cancelled", async || shadow.requests("DELETE").len() == 1).await;
    segue.signal("TERM");
    segue.exited().await;
    assert_eq!(shadow.requests("DELETE").len(), 2);
}

#[tokio::test]
async fn a_read_that_was_cancelled_before_its_first_poll_never_starts() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&backends(&[(&sim, "")])).await;
    let query = segue.client(Trino).submit("SELECT 1").await;
    assert_contains(&segue.post_ok("/api/v1/cancel", json!({"id": query.id})).await, r#""cancelled":1"#);
    assert!(query.finish().await.error().starts_with("USER_CANCELED"));
    assert!(sim.state().started.is_empty());
}
