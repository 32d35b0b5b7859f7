//! Query history.

use crate::support::database::Database;
use crate::support::*;

pub async fn queries_are_recorded_and_found(database: &Database) {
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&(database.create("history").await + &backends(&[(&sim, "")]))).await;
    let sql = format!("SELECT 'Größe 😀 100%_sure' /* {} */", "long ".repeat(30_000));
    let client = segue.client(Trino).with("user", "zoe").with("source", "dbt").with("client-tags", "a, b");
    let client = client.with("catalog", "hive").with("schema", "web").with("time-zone", "Asia/Tokyo");
    let client =
        client.with("session", "query_max_run_time=1h,x=a%2Cb").with("extra-credential", "key=hunter2");
    let client = client.with("prepared-statement", "one=SELECT+1,two=CALL+p%28%27hunter2%27%29");
    let first = client.header("authorization", "Bearer hunter2").run(&sql).await;
    segue.client(Trino).run("CREATE CATALOG c USING mysql WITH (password = 'hunter2')").await;
    segue.client(Trino).with("routing-group", "nowhere").run("SELECT '\0'").await;
    segue.client(Trino).submit("SELECT 100 x sure").await.send(reqwest::Method::DELETE).await;

    assert_eq!(segue.history("outcome=cancelled", 1).await[0]["sql"], "SELECT 100 x sure");
    let mut record = segue.get(&format!("/api/v1/queries/{}", first.id)).await;
    assert!(record["created"].take().as_i64() <= record["ended"].take().as_i64());
    let added = json!({
        "login": null, "errorMessage": null, "errorLocation": null, "rules": [], "refusedBy": null, "waitedMillis": 0, "waitedFor": null, "tables": [],
        "queuedMillis": 0, "runningMillis": 0, "cpuMillis": 0, "processedRows": 25, "processedBytes": 300, "peakMemoryBytes": 4000, "deliveredBytes": 22,
    });
    for (field, value) in added.as_object().unwrap() {
        assert_eq!(record.as_object_mut().unwrap().remove(field).as_ref(), Some(value), "{field}");
    }
    let expected = json!({
        "id": first.id, "created": null, "ended": null, "outcome": "finished", "errorName": null, "user": "zoe",
        "source": "dbt", "clientTags": ["a", "b"], "catalog": "hive", "schema": "web", "timeZone": "Asia/Tokyo",
        "engine": "trino", "group": "adhoc", "backend": "a", "attempts": [], "cached": false, "cachedFrom": null, "savedCpuMillis": null, "shadow": null, "fingerprint": "ba28ba7df37c379c", "backendUrl": sim.url, "reason": "the default group; least_loaded", "sql": sql,
        "sessionProperties": {"query_max_run_time": "1h", "x": "a,b"},
        "reachedCluster": true, "transaction": null, "masked": false, "truncated": false,
        "preparedStatements": {"one": "SELECT 1", "two": "CALL p('***')"},
    });
    assert_eq!(record, expected);
    assert_eq!(segue.history("outcome=failed", 1).await[0]["errorName"], "QUERY_REJECTED");
    segue.usage("by=user", 4).await;
    for (filter, count) in [
        ("user=ZOE+&source=DBT&backend=A&group=Adhoc&tag=B", 1),
        ("text=GRÖßE+😀+100%25_", 1),
        ("text=GRÖßE+😀+1*", 0),
        ("user=zoe&source=dbt", 1),
        ("backend=a", 3),
        ("text=0%25_SURE", 1),
        ("text=😀", 1),
        ("text=hunter2", 0),
        ("text=select", 3),
        ("to=2020-01-01T00:00:00Z", 0),
    ] {
        segue.history(filter, count).await;
    }
    let page = segue.get("/api/v1/queries?limit=3").await;
    let rest = segue.get(&format!("/api/v1/queries?limit=3&after={}", page["next"].as_str().unwrap())).await;
    assert_eq!((&rest["queries"][0]["id"], &rest["next"]), (&json!(first.id), &Value::Null));
    assert_eq!(segue.get("/trino-gateway/api/queryHistoryDistribution").await, json!({"a": 3}));
    let activity = segue.get("/api/v1/activity").await;
    let stretches = || activity.as_array().unwrap().iter();
    let sum = |field| stretches().map(|stretch| stretch[field].as_i64().unwrap()).sum::<i64>();
    assert_eq!((sum("queries"), sum("failed")), (4, 1));
    assert!(stretches().any(|stretch| stretch["meanMillis"].is_number()));
    assert_eq!(segue.get("/api/queryHistory").await[2]["queryId"], first.id);
}

pub async fn a_query_may_end_elsewhere_or_never(database: &Database) {
    let sim = Sim::start("a", Trino);
    let config =
        database.create("shared").await + &backends(&[(&sim, "")]) + "timeouts: {abandoned_query: 1s}";
    let (one, other) = (Segue::on(&config).await, Segue::on(&config).await);
    let moved = one.client(Trino).submit("SELECT moved pages=3").await;
    let mut late = moved.clone();
    moved.finish_by_turns(&[&other]).await;
    assert_eq!(one.history("outcome=finished", 1).await[0]["sql"], "SELECT moved pages=3");
    late.move_to(&one);
    late.send(reqwest::Method::DELETE).await;
    one.client(Trino).submit("SELECT left").await;
    assert_eq!(other.history("outcome=abandoned", 1).await[0]["sql"], "SELECT left");
    other.history("outcome=finished", 1).await;
}

#[tokio::test]
async fn overflow_is_counted_and_a_stop_writes_what_waits() {
    let sim = Sim::start("a", Trino);
    let mut segue = Segue::on(&(backends(&[(&sim, "")]) + "history: {buffer: 8KiB}")).await;
    assert_eq!(segue.client(Trino).run(&"x".repeat(9000)).await.backend(), "a");
    assert_eq!(segue.metric("segue_history_abridged_total").await, 1.0);
    assert_eq!(segue.history("outcome=finished", 1).await[0]["truncated"], true);
    segue.client(Trino).run("SELECT last").await;
    segue.signal("TERM");
    segue.exited().await;
    segue.launch().await;
    segue.history("outcome=finished", 2).await;
}

#[tokio::test]
async fn a_stop_waits_out_a_blip_of_the_database() {
    let sim = Sim::start("a", Trino);
    let mut segue = Segue::on(&backends(&[(&sim, "")])).await;
    let url = format!("sqlite://{}", segue.file("segue.db").display());
    let database = sea_orm::Database::connect(url).await.unwrap();
    let rename = async |from: &str, to: &str| {
        let sql = format!("ALTER TABLE {from} RENAME TO {to}");
        sea_orm::ConnectionTrait::execute_unprepared(&database, &sql).await.unwrap();
    };
    rename("segue_query", "away").await;
    segue.client(Trino).run("SELECT last").await;
    segue.signal("TERM");
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    rename("away", "segue_query").await;
    segue.exited().await;
    segue.launch().await;
    assert_eq!(segue.history("", 1).await[0]["outcome"], "finished");
}

#[tokio::test]
async fn a_presto_client_is_recorded_too() {
    let sim = Sim::start("a", Presto);
    let segue = Segue::on(&backends(&[(&sim, "")])).await;
    segue.client(Presto).with("source", "cli").run("SELECT 1").await;
    assert_eq!(segue.history("user=ann&source=cli", 1).await[0]["engine"], "presto");
}
