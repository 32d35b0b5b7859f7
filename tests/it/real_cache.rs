//! The result cache on real engines, with real clients.

use crate::cache::{fill, is_cached};
use crate::real_engines::{java_program, script};
use crate::real_security::secured_with;
use crate::support::engines::real;
use crate::support::*;

const CACHE: &str = "probes: {timeout: 60s, credentials: {user: ann, password: hunter2}}\n\
    groups: {adhoc: {cache: {max_age: 1h, catalogs: [tpch, memory, second]}}}\n";
const RULES: &str = r#"{"tables": [
    {"user": "bob", "table": "nation", "privileges": ["SELECT"], "filter": "regionkey = 0", "columns": [{"name": "name", "mask": "CAST('hidden' AS varchar(25))"}]},
    {"privileges": ["SELECT", "INSERT", "DELETE", "OWNERSHIP", "GRANT_SELECT"]}]}"#;

async fn rows(client: &Client, sql: &str) -> Vec<Value> {
    let query = client.run(sql).await;
    assert_eq!(query.error(), "", "{sql}");
    query.rows
}

#[tokio::test]
async fn on_trino_users_get_only_their_own_rows_and_read_their_own_writes_through_views() {
    let files = [
        ("rules.json", RULES),
        ("access-control.properties", "access-control.name=file\nsecurity.config-file=etc/rules.json"),
        ("catalog/second.properties", "connector.name=memory"),
        ("catalog/live.properties", "connector.name=tpch"),
    ];
    let lines = [
        "http-server.authentication.type=PASSWORD",
        "http-server.authentication.allow-insecure-over-http=true",
        "internal-communication.shared-secret=secret",
    ];
    let Some((_trino, url)) = secured_with(Trino, &lines, &files).await else { return };
    let shared = tempfile::tempdir().unwrap();
    let config = format!(
        "{CACHE}database: sqlite://{}/segue.db\nbackends: [{{name: real, url: '{url}', tls: {{ca: ca.pem}}}}]",
        shared.path().display()
    );
    let (one, other) = (Segue::with_tls(&config).await, Segue::with_tls(&config).await);
    let ann_on = |segue: &Segue| segue.client(Trino).header("authorization", "Basic YW5uOmh1bnRlcjI=");
    let (ann, bob) = (
        ann_on(&one),
        one.client(Trino).with("user", "bob").header("authorization", "Basic Ym9iOmh1bnRlcjI="),
    );

    let nations = "SELECT count(*), max(name) FROM tpch.tiny.nation";
    for (client, expected) in [(&ann, (25, "VIETNAM")), (&bob, (5, "hidden"))].repeat(2) {
        fill(client, nations).await;
        assert_eq!(rows(client, nations).await, [json!(expected)]);
    }
    assert_eq!(ann.clone().header("authorization", "Basic YW5uOndyb25n").post(nations).await.status(), 401);
    assert_eq!(one.client(Trino).post(nations).await.status(), 401);
    assert_contains(&bob.clone().with("user", "ann").run(nations).await.error(), "PERMISSION_DENIED");

    for sql in [
        "CREATE TABLE memory.default.t (n int)",
        "CREATE TABLE memory.default.unrelated (n int)",
        "CREATE VIEW memory.default.v AS SELECT * FROM memory.default.t",
        "CREATE VIEW second.default.w AS SELECT * FROM memory.default.v",
        "CREATE VIEW second.default.dice AS SELECT random() r",
        "CREATE VIEW second.default.stream AS SELECT * FROM live.tiny.region",
    ] {
        rows(&ann, sql).await;
    }
    let reads = ["memory.default.t", "memory.default.v", "second.default.w"]
        .map(|name| format!("SELECT count(*) FROM {name}"));
    for (count, sql) in (1..).zip(&reads) {
        fill(&ann, sql).await;
        rows(&ann, "INSERT INTO memory.default.unrelated VALUES 1").await;
        assert!(is_cached(&ann.run(sql).await), "{sql}");
        rows(&ann, "INSERT INTO memory.default.t VALUES 1").await;
        assert_eq!(rows(&ann, sql).await, [json!([count])], "{sql}");
    }
    for view in ["dice", "stream"].repeat(3) {
        assert!(!is_cached(&ann.run(&format!("SELECT * FROM second.default.{view}")).await), "{view}");
    }
    fill(&ann, &reads[2]).await;
    rows(&ann_on(&other), "INSERT INTO memory.default.t VALUES 1").await;
    // This is the contract's allowance, and no guess at a speed.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert_eq!(rows(&ann, &reads[2]).await, [json!([4])]);
    fill(&ann, &reads[2]).await;
    rows(&ann, "CREATE OR REPLACE VIEW memory.default.v AS SELECT 1 n").await;
    assert_eq!(rows(&ann, &reads[2]).await, [json!([1])]);
}

#[tokio::test]
async fn every_client_reads_a_hit_as_it_reads_a_run() {
    for (engine, clients) in [(Trino, ["trino", "pyhive.trino"]), (Presto, ["prestodb", "pyhive.presto"])] {
        let Some(url) = real(engine).await else { return };
        let segue = Segue::on(
            &format!("{CACHE}backends: [{{name: real, url: '{url}'}}]").replace(", password: hunter2", ""),
        )
        .await;
        // The scenario's second step repeats its first.
        let mut steps: Value = serde_json::from_str(include_str!("../clients/scenario.json")).unwrap();
        let sql = json!("SELECT * FROM tpch.tiny.orders ORDER BY orderkey LIMIT 3000");
        (steps["values"], steps["large"]) = (sql.clone(), sql);
        let scenario = segue.file("scenario.json");
        std::fs::write(&scenario, steps.to_string()).unwrap();
        let programs = |url: &str| {
            let python =
                clients.map(|client| script("python/bin/python", "scenario.py", client, url, &scenario));
            python
                .into_iter()
                .chain([
                    script("node/node", "scenario.cjs", &engine.to_string(), url, &scenario),
                    java_program(engine, url, &scenario),
                ])
                .flatten()
        };
        let hits = async || {
            let count = async |result| {
                segue
                    .metric(&format!(r#"segue_cache_lookups_total{{group="adhoc",result="{result}"}}"#))
                    .await
            };
            count("hit").await + count("shared").await
        };
        for (direct, through) in programs(&url).zip(programs(&segue.url)) {
            segue.run(&["cache", "clear"]).await;
            eventually("no write is open", async || segue.get("/api/v1/cache").await["openWrites"] == 0)
                .await;
            let (name, before) = (format!("{through:?}"), hits().await);
            assert!(output_of(through).await == output_of(direct).await, "{name}");
            assert!(hits().await > before, "{name}");
        }
    }
}
