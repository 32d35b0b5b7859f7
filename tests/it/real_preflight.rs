//! The plan checker, catalogs and cost, on real clusters of which only one has the catalog `extra`.

use crate::real_engines::{java_program, script};
use crate::support::engines::{real, with_extra_catalog};
use crate::support::*;

async fn start(routing: &str, members: &[(&str, &str)]) -> Segue {
    let members: Vec<_> =
        members.iter().map(|(name, url)| format!("{{name: {name}, group: {name}, url: '{url}'}}")).collect();
    Segue::on(&format!("probes: {{timeout: 60s}}\n{routing}\nbackends: [{}]", members.join(", "))).await
}

/// The backend that history gives for the statement.
async fn ran_on(segue: &Segue, engine: Engine, sql: &str) -> String {
    let query = segue.client(engine).run(sql).await;
    assert_eq!(query.error(), "", "{sql}");
    let mut backend = Value::Null;
    eventually("history has it", async || {
        let records = segue.get("/api/v1/queries?outcome=finished").await["queries"].take();
        let record = records.as_array().unwrap().iter().find(|record| record["id"] == query.first_id);
        backend = record.map_or(Value::Null, |record| record["backend"].clone());
        backend.is_string()
    })
    .await;
    backend.as_str().unwrap().to_owned()
}

#[tokio::test]
async fn presto_plans_are_checked_and_a_native_failure_is_retried_unseen() {
    let (Some(native), Some(java)) = (real(Presto).await, with_extra_catalog(Presto).await) else { return };
    let checked_by = async |checker: &str, settings: &str| {
        let routing = format!(
            "routing: {{default_group: native, plan_checker: {{checkers: check, native: native, java: java, {settings}}}}}"
        );
        start(&routing, &[("check", checker), ("native", &native), ("java", &java)]).await
    };
    let segue = checked_by(&native, "explain: distributed").await;
    assert_eq!(ran_on(&segue, Presto, "SELECT count(*) FROM tpch.tiny.nation").await, "native");
    assert_eq!(ran_on(&segue, Presto, "SELECT count(*) FROM extra.tiny.nation").await, "java");

    let dead = format!("http://{}", free_address());
    let error = checked_by(&dead, "").await.client(Presto).run("SELECT 1").await.error();
    assert_contains(
        &error,
        "could not be checked: no backend in group 'check' can take the query: check is down",
    );
    assert_eq!(ran_on(&checked_by(&dead, "fallback_to_java: true").await, Presto, "SELECT 1").await, "java");

    // This checker passes what the native cluster then fails.
    let segue = checked_by(&java, "retry_on_java: true").await;
    let mut scenario: Value =
        serde_json::from_slice(&std::fs::read(project_file("tests/clients/scenario.json")).unwrap()).unwrap();
    scenario["large"] = scenario["large"].as_str().unwrap().replace("tpch.", "extra.").into();
    let file = segue.file("scenario.json");
    std::fs::write(&file, scenario.to_string()).unwrap();
    let python = |url: &str| script("python/bin/python", "scenario.py", "prestodb", url, &file);
    for program in [&python as &dyn Fn(&str) -> _, &|url| java_program(Presto, url, &file)] {
        let (Some(direct), Some(through)) = (program(&java), program(&segue.url)) else { return };
        assert_eq!(output_of(through).await, output_of(direct).await);
    }
    assert_eq!(segue.metric("segue_plan_check_retries_total").await, 2.0);
}

#[tokio::test]
async fn a_probe_never_writes() {
    for engine in Engine::ALL {
        let Some(url) = real(engine).await else { return };
        let routing = "groups: {native: {cost: {max_rows: 1e9, larger: java}}}
routing: {default_group: native, plan_checker: {checkers: check, native: native, java: java, explain: distributed}}";
        let (native, java) = (Sim::start("native", engine), Sim::start("java", engine));
        let segue = start(routing, &[("check", &url), ("native", &native.url), ("java", &java.url)]).await;
        let direct = Client::new(&url, engine).with("catalog", "memory").with("schema", "default");
        assert_eq!(direct.run("CREATE TABLE probed (n bigint)").await.error(), "");
        for sql in [
            "CREATE TABLE probed_new AS SELECT 1 n",
            "INSERT INTO probed VALUES 1",
            "ANALYZE INSERT INTO probed VALUES 1",
            "EXPLAIN CREATE TABLE probed_new AS SELECT 1 n",
            "EXPLAIN ANALYZE INSERT INTO probed VALUES 1",
            "DROP TABLE probed",
        ] {
            Client { url: segue.url.clone(), ..direct.clone() }.run(sql).await.backend();
        }
        assert_eq!(segue.metric(r#"segue_plan_checks_total{verdict="native"}"#).await, 3.0);
        assert_eq!(direct.run("SELECT count(*) FROM probed").await.rows, [json!([0])]);
        assert_eq!(direct.run("SHOW TABLES LIKE 'probed%'").await.rows, [json!(["probed"])]);
    }
}

#[tokio::test]
async fn trino_queries_go_where_their_catalogs_are() {
    let (Some(plain), Some(both)) = (real(Trino).await, with_extra_catalog(Trino).await) else { return };
    let config = format!(
        "probes: {{timeout: 60s}}\ngroups: {{adhoc: {{match_catalogs: true}}}}
backends: [{{name: plain, url: '{plain}', weight: 1000}}, {{name: both, url: '{}'}}]",
        both
    );
    let segue = Segue::on(&config).await;
    eventually("catalogs are learnt", async || segue.status("both").await["catalogs"].is_array()).await;
    let join = "SELECT count(*) FROM tpch.tiny.nation JOIN extra.tiny.region USING (regionkey)";
    assert_eq!(ran_on(&segue, Trino, join).await, "both");
    assert_contains(
        &segue.client(Trino).run("SELECT * FROM hive.web.clicks").await.error(),
        "both has no catalog hive",
    );
}

#[tokio::test]
async fn queries_go_to_groups_by_their_estimates() {
    // Trino 434 has statistics only for tiny and sf1.
    for (engine, of_sf100) in [(Trino, "unsure"), (Presto, "large")] {
        let Some(url) = real(engine).await else { return };
        let routing = "routing: {default_group: small}\ngroups: {small: {cost: {max_rows: 100_000, larger: large, unknown: unsure, timeout: 5m}}}";
        let segue = start(routing, &[("small", &url), ("large", &url), ("unsure", &url)]).await;
        for (schema, group) in [("tiny", "small"), ("sf1", "large"), ("sf100", of_sf100)] {
            assert_eq!(
                ran_on(&segue, engine, &format!("SELECT * FROM tpch.{schema}.orders LIMIT 1")).await,
                group
            );
        }
    }
}
