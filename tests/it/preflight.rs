//! The plan checker, catalogs and cost, on simulators.

use std::time::Duration;

use reqwest::Method;

use crate::support::*;

async fn fleet(settings: &str) -> ([Sim; 4], Segue) {
    let sims = ["check1", "check2", "native", "java"].map(|name| Sim::start(name, Presto));
    let groups = ["group: check", "group: check", "group: native", "group: java"];
    let config = format!(
        "routing: {{default_group: native, plan_checker: {{checkers: check, native: native, java: java, {settings}}}}}\n{}",
        backends(&sims.iter().zip(groups).collect::<Vec<_>>())
    );
    (sims, Segue::on(&config).await)
}

fn probes(sims: &[Sim]) -> Vec<String> {
    sims[..2].iter().flat_map(|sim| sim.state().started.clone()).collect()
}

#[tokio::test]
async fn a_verdict_is_reused_only_for_the_same_user_login_and_session() {
    let (sims, segue) = fleet("explain: distributed").await;
    let client = segue.client(Presto).header("authorization", "Bearer hunter2");
    assert_eq!([client.backend().await, client.backend().await], ["native"; 2]);
    assert_eq!(probes(&sims), ["EXPLAIN (TYPE DISTRIBUTED) SELECT 1"]);
    let probe = sims.iter().find_map(|sim| {
        sim.requests("POST /v1/statement").into_iter().find(|seen| seen.body.starts_with(b"EXPLAIN"))
    });
    assert_eq!(probe.unwrap().header("authorization"), "Bearer hunter2");

    sims[..2].iter().for_each(|sim| sim.state().fails_with = Some("NOT_SUPPORTED"));
    for (name, value) in [
        ("x-presto-user", "bob"),
        ("authorization", "Bearer other"),
        ("x-presto-session", "a=b"),
        ("x-presto-schema", "s"),
    ] {
        assert_eq!(client.clone().header(name, value).backend().await, "java", "{name}");
    }
    assert_eq!(client.backend().await, "native");
    assert_eq!(segue.metric(r#"segue_plan_checks_total{verdict="java"}"#).await, 4.0);
    let record = segue.history("user=bob&outcome=finished", 1).await.remove(0);
    assert_contains(
        record["reason"].as_str().unwrap(),
        "the plan checker refused it with NOT_SUPPORTED, so java",
    );
    let explained =
        output_of(segue_command(&["route", "--admin", &segue.admin, "--user", "cy", "SELECT 2"])).await;
    assert_contains(&explained, "refused it with NOT_SUPPORTED, so java");
}

#[tokio::test]
async fn a_write_is_only_validated_and_never_retried_and_a_transaction_begins_on_java() {
    let (sims, segue) = fleet("explain: distributed, retry_on_java: true").await;
    let client = segue.client(Presto).with("transaction-id", "NONE");
    for sql in ["START TRANSACTION", "SET SESSION a = 1", "EXPLAIN CREATE TABLE t AS SELECT 1"] {
        assert_eq!(client.run(sql).await.backend(), "java");
    }
    sims[2].state().fails_with = Some("NOT_SUPPORTED");
    assert_contains(&client.run("INSERT INTO t VALUES 1").await.error(), "NOT_SUPPORTED");
    assert_eq!(probes(&sims), ["EXPLAIN (TYPE VALIDATE) INSERT INTO t VALUES 1"]);
    assert_eq!([client.backend().await, client.backend().await], ["java"; 2]);
    assert_eq!(segue.metric("segue_plan_check_retries_total").await, 2.0);
}

#[tokio::test]
async fn a_checker_that_cannot_judge_is_passed_over() {
    let (sims, segue) = fleet("timeout: 3s").await;
    sims[0].state().fails_with = Some("NATIVEPLANCHECKER_CONNECTION_ERROR");
    sims[1].state().other_queries = 50;
    eventually("its load is known", async || segue.status("check2").await["running"] == 50).await;
    assert_eq!(segue.client(Presto).backend().await, "native");
    assert_eq!(sims[0].requests("POST /v1/statement").len(), 1);
    sims[1].fault("GET /v1/statement", Fault::Delay(Duration::from_secs(600)), 1);
    assert_contains(
        &segue.client(Presto).run("SELECT 2").await.error(),
        "group 'check' did not answer in 3s",
    );
}

#[tokio::test]
async fn a_query_is_queued_while_it_is_checked_and_its_cancel_reaches_the_probe() {
    let (sims, segue) = fleet("").await;
    sims[..2]
        .iter()
        .for_each(|sim| sim.fault("GET /v1/statement/executing", Fault::Delay(Duration::from_secs(600)), 1));
    let mut query = segue.client(Presto).submit("SELECT 1").await;
    query.poll().await;
    assert_eq!(query.page["stats"]["state"], "QUEUED");
    eventually("the probe has begun", async || probes(&sims).len() == 1).await;
    assert_eq!(query.send(Method::DELETE).await.status(), 204);
    eventually("the probe is cancelled", async || sims.iter().any(|sim| !sim.requests("DELETE").is_empty()))
        .await;
    assert_contains(&query.finish().await.error(), "USER_CANCELED");
    assert!(sims[2..].iter().all(|sim| sim.state().started.is_empty()));
}

#[tokio::test]
async fn catalogs_come_from_the_text_and_the_headers_and_a_new_one_is_found() {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    b.state().catalogs = vec!["hive", "kafka", "pinot", "system"];
    let listed = backends(&[(&a, "catalogs: [Hive, mysql]"), (&b, "")]);
    let segue = Segue::start(&format!("groups: {{adhoc: {{match_catalogs: true}}}}\n{listed}")).await;
    let client = segue.client(Trino).with("transaction-id", "NONE");
    for (header, value, sql, expected) in [
        ("source", "x", "SELECT * FROM hive.s.t, mysql.s.t", "a"),
        ("catalog", "kafka", "SELECT * FROM s.t", "b"),
        ("catalog", "kafka", "SELECT * FROM mysql.s.t", "a"),
        ("catalog", "mysql", "SELECT 1", "a"),
        ("session", "kafka.x=1", "SELECT * FROM hive.s.t", "b"),
        ("catalog", "hive", "START TRANSACTION", "b"),
    ] {
        assert_eq!(client.clone().with(header, value).run(sql).await.backend(), expected, "{sql}");
    }
    let sql = "SELECT * FROM hive.s.t, iceberg.s.t";
    assert_contains(&client.run(sql).await.error(), "a has no catalog iceberg; b has no catalog iceberg");
    b.state().catalogs.push("iceberg");
    eventually("the new catalog is used", async || client.run(sql).await.error().is_empty()).await;
    assert!(a.state().started.iter().all(|sql| sql != "SHOW CATALOGS"));
}
