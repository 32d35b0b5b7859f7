//! Rollouts, against simulated coordinators. load-tests/fleet.py has them on real Trino.

use crate::support::database::Database;
use crate::support::*;

async fn start(segue: &Segue, new: &Sim, more: &str) {
    let command = format!("rollout start {} {} --replace old --min-queries 5 {more}", new.name, new.url);
    segue.run(&Vec::from_iter(command.split(' '))).await;
}

/// Keeps running a read, which must never fail, until the rollout has this value.
async fn read_until(segue: &Segue, sql: &str, field: &str, value: Value) -> Value {
    let mut rollout = Value::Null;
    eventually(&format!("the rollout's {field} is {value}"), async || {
        assert_eq!(segue.client(Trino).run(sql).await.error(), "");
        rollout = segue.get("/api/v1/rollouts").await[0].clone();
        rollout[field] == value
    })
    .await;
    rollout
}

pub async fn a_rollout_is_undone_by_a_wrong_row_or_by_failures_and_else_completes(database: &Database) {
    let (old, new) = (Sim::start("old", Trino), Sim::start("new", Trino));
    let segue = Segue::on(&(database.create("rollout").await + &backends(&[(&old, "")]))).await;

    // Each simulator puts its own name in these rows.
    start(&segue, &new, "--hold 1s").await;
    let undone = read_until(&segue, "SELECT 1", "stage", json!("undone")).await;
    assert_eq!(undone["findings"][0]["text"], "value mismatch");
    assert!(new.requests("POST /v1/statement").iter().all(|seen| seen.header("x-trino-user") == "segue"));
    assert_contains(&segue.fails(&["rollout", "status", "--wait"]).await, "the rollout was undone");

    start(&segue, &new, "--hold 3s --steps shadow,25").await;
    read_until(&segue, "SELECT shared=1", "step", json!(1)).await;
    new.state().fails_with = Some("REMOTE_HOST_GONE");
    let undone = read_until(&segue, "SELECT shared=1", "stage", json!("undone")).await;
    assert_contains(&undone["events"][3]["text"].to_string(), "failed");

    new.state().fails_with = None;
    start(&segue, &new, "--hold 1s --steps shadow,50").await;
    read_until(&segue, "SELECT shared=1", "stage", json!("done")).await;
    assert_eq!(segue.status("old").await["active"], false);
    assert_eq!(segue.client(Trino).backend().await, "new");
}

#[tokio::test]
async fn a_share_is_exact_whatever_the_balancer_and_has_no_write() {
    let (old, new) = (Sim::start("old", Trino), Sim::start("new", Trino));
    let segue =
        Segue::on(&format!("groups: {{adhoc: {{balancer: user_hash}}}}\n{}", backends(&[(&old, "")]))).await;
    start(&segue, &new, "--steps 25").await;
    eventually("it runs", async || segue.get("/api/v1/rollouts").await[0]["stage"] == "running").await;
    for _ in 0..20 {
        segue.client(Trino).run("SELECT 1").await;
        segue.client(Trino).run("INSERT INTO t VALUES 1").await;
    }
    assert_eq!(new.state().started, ["SELECT 1"; 5]);
    for (command, problem) in [
        ("third http://127.0.0.1:1 --replace old", "has a rollout to new already"),
        ("third http://127.0.0.1:1 --replace nobody", "no backend named 'nobody'"),
        ("third http://127.0.0.1:1 --replace old --steps 5,shadow", "steps: expected"),
    ] {
        assert_contains(
            &segue.fails(&Vec::from_iter(["rollout", "start"].into_iter().chain(command.split(' ')))).await,
            problem,
        );
    }
    assert_contains(&segue.run(&["rollout", "abort", "--wait"]).await, "Undone: new gets no queries");
    assert_eq!(segue.get("/api/v1/backends").await.as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_new_backend_that_refuses_a_login_is_undone_and_no_client_notices() {
    let (old, new) = (Sim::start("old", Trino), Sim::start("new", Trino));
    let segue = Segue::in_front_of(&[&old]).await;
    segue.until_database_is(true).await;
    new.fault("POST /v1/statement", Fault::Status(401), 1000);
    for steps in ["--steps 25", "--steps 100"] {
        start(&segue, &new, steps).await;
        let undone = read_until(&segue, "SELECT 1", "stage", json!("undone")).await;
        assert_eq!(undone["findings"][0]["text"], "it answered 401 Unauthorized");
    }

    start(&segue, &new, "--steps 100").await;
    eventually("it runs", async || segue.get("/api/v1/rollouts").await[0]["stage"] == "running").await;
    segue.run(&["backend", "drain", "old"]).await;
    segue.run(&["rollout", "abort", "--wait"]).await;
    assert_eq!(segue.client(Trino).backend().await, "old");
}
