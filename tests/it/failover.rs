//! Coordinators that die, restart or fail queries. The rules' finer points are in the simulation.

use reqwest::Method;

use crate::support::*;

/// Two backends, and a query that is running on the first without rows so far.
pub async fn running_on_a(engine: Engine, settings: &str, sql: &str) -> ([Sim; 2], Segue, Query) {
    let sims = [Sim::start("a", engine), Sim::start("b", engine)];
    let segue = Segue::on(&format!("{settings}\n{}", backends(&[(&sims[0], ""), (&sims[1], "")]))).await;
    segue.post_ok("/gateway/backend/deactivate/b", "").await;
    let mut query = segue.client(engine).header("authorization", "Bearer hunter2").submit(sql).await;
    segue.post_ok("/gateway/backend/activate/b", "").await;
    query.poll().await;
    query.poll().await;
    assert!(query.page["columns"].is_array() && query.rows.is_empty());
    (sims, segue, query)
}

#[tokio::test]
async fn a_read_whose_coordinator_dies_runs_again_and_keeps_its_first_id() {
    for engine in Engine::ALL {
        let ([a, b], segue, mut query) = running_on_a(engine, "", "SELECT 1 wait=2 pages=3").await;
        a.stop().await;
        query.poll_until_rows().await;
        let status = http().get(format!("{}/v1/query/{}", segue.url, query.first_id)).send().await.unwrap();
        let status: Value = status.json().await.unwrap();
        assert_eq!(
            json!([status["queryId"], status["on"], status["state"]]),
            json!([query.id, "b", "RUNNING"])
        );
        let query = query.finish().await;
        assert_eq!((query.backend(), query.rows.len(), b.state().started.len()), ("b".into(), 6, 1));

        let record = segue.history("outcome=finished", 1).await.remove(0);
        assert_eq!((&record["id"], &record["backend"]), (&json!(query.first_id), &json!("b")));
        let attempts = segue.get(&format!("/api/v1/queries/{}", query.id)).await["attempts"].take();
        assert_contains(
            attempts[0]["failure"].as_str().unwrap(),
            "backend a of group 'adhoc' is not answering",
        );
        assert_eq!((&attempts[1]["id"], &attempts[1]["failure"]), (&json!(query.id), &Value::Null));
        assert_eq!(segue.metric(r#"segue_query_retries_total{backend="a",group="adhoc"}"#).await, 1.0);
    }
}

#[tokio::test]
async fn a_blip_is_not_a_death() {
    let ([a, b], _segue, query) = running_on_a(Trino, "", "SELECT 1 wait=2").await;
    a.fault("GET /v1/statement", Fault::Drop, 3);
    a.fault("GET /v1/statement", Fault::Status(503), 1);
    a.fault("GET /v1/statement", Fault::Status(404), 1);
    assert_eq!(query.finish().await.backend(), "a");
    assert!(b.state().started.is_empty());
}

#[tokio::test]
async fn only_the_clusters_own_faults_are_retried() {
    for (error, outcome) in [
        ("REMOTE_HOST_GONE", ""),
        ("QUERY_QUEUE_FULL", ""),
        ("DIVISION_BY_ZERO", "DIVISION_BY_ZERO: simulated"),
    ] {
        let ([a, _b], _segue, query) = running_on_a(Presto, "", "SELECT 1 wait=2").await;
        a.state().fails_with = Some(error);
        assert_eq!(query.finish().await.error(), outcome);
    }
}

#[tokio::test]
async fn an_attempt_is_cancelled_only_once_its_successor_is_polled() {
    let ([a, _b], _segue, mut query) = running_on_a(Trino, "", "SELECT 1 wait=2").await;
    a.fault("GET /v1/statement", Fault::Status(502), usize::MAX / 2);
    let mut repeated = query.clone();
    while !query.next.as_ref().unwrap().contains("/waiting/") {
        repeated = query.clone();
        query.poll().await;
    }
    repeated.poll().await;
    assert_eq!((&repeated.next, a.requests("DELETE").len()), (&query.next, 0));
    assert_eq!(query.finish().await.backend(), "b");
    eventually("the first attempt is cancelled", async || a.requests("DELETE /v1/query/").len() == 1).await;
}

#[tokio::test]
async fn a_write_never_moves_and_nor_does_a_read_with_rows_if_resume_is_off() {
    for (sql, why) in [
        ("INSERT INTO t wait=1 pages=2", "Its outcome is unknown"),
        ("SELECT 1 wait=1 pages=2", "it has delivered rows"),
    ] {
        let ([a, b], _segue, mut query) = running_on_a(Trino, "groups: {adhoc: {resume: false}}", sql).await;
        if sql.starts_with("SELECT") {
            query.poll_until_rows().await;
        }
        a.stop().await;
        for _ in 0..4 {
            query.poll().await;
        }
        assert_contains(&query.page["warnings"].to_string(), "still trying");
        a.boot();
        let error = query.finish().await.error();
        assert_contains(&error, "backend a of group 'adhoc' has restarted");
        assert_contains(&error, why);
        assert!(b.state().started.is_empty());
    }
}

#[tokio::test]
async fn a_retry_with_other_columns_fails() {
    let ([a, b], _segue, query) = running_on_a(Trino, "", "SELECT 1 wait=1").await;
    b.state().has_other_columns = true;
    a.boot_again().await;
    let query = query.finish().await;
    assert_contains(&query.error(), "its columns differ");
    assert!(query.rows.is_empty());
}

#[tokio::test]
async fn a_stranger_with_the_id_cannot_move_a_query_or_end_it() {
    let ([a, b], segue, query) = running_on_a(Trino, "", "SELECT 1 wait=2").await;
    a.stop().await;
    segue.until_health("a", "down").await;
    let (next, mut forged) = (query.next.clone().unwrap(), query.clone());
    forged.next = Some(format!("{}.k{}.m.s1", next.split(".k").next().unwrap(), "0".repeat(32)));
    assert_eq!(forged.send(Method::GET).await.status(), 503);
    assert!(b.requests("POST /v1/statement").is_empty());
    assert_eq!(query.finish().await.backend(), "b");
}

#[tokio::test]
async fn a_read_moves_even_after_its_instance_was_killed() {
    let ([a, b], mut segue, query) = running_on_a(Trino, "", "SELECT 'private' wait=2").await;
    // A drain's check makes the instance share all that it knows.
    segue.get("/api/v1/backends/a/drain").await;
    segue.kill();
    for file in ["segue.db", "segue.db-wal"] {
        let stored = String::from_utf8_lossy(&std::fs::read(segue.file(file)).unwrap()).into_owned();
        assert!(
            !stored.contains("hunter2")
                && !stored.contains(&query.next.as_ref().unwrap().split(".k").nth(1).unwrap()[..32])
        );
    }
    a.stop().await;
    segue.launch().await;
    assert_eq!(query.finish().await.backend(), "b");
    assert_eq!(b.requests("POST /v1/statement")[0].header("authorization"), "Bearer hunter2");
}

#[tokio::test]
async fn a_backend_that_fails_every_query_is_ejected_until_a_trial_finishes() {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    a.state().fails_with = Some("CONFIGURATION_UNAVAILABLE");
    b.state().other_queries = 50;
    let segue = Segue::in_front_of(&[&a, &b]).await;
    let client = segue.client(Trino);
    for _ in 0..5 {
        assert_eq!(client.backend().await, "b");
    }
    assert_eq!(segue.status("a").await["ejected"], true);
    assert_eq!(client.run("INSERT INTO t VALUES 1").await.backend(), "b");
    a.state().fails_with = None;
    eventually("a trial", async || client.backend().await == "a").await;
    eventually("it is readmitted", async || segue.status("a").await["ejected"] == false).await;
}
