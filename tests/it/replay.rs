//! `segue replay`, and shadowing.

use std::path::Path;
use std::process::{Command, Output};
use std::time::Duration;

use tempfile::TempDir;

use crate::support::database::Database;
use crate::support::engines::{real, with_extra_catalog};
use crate::support::*;

fn command(folder: &Path, arguments: &[&str]) -> tokio::process::Command {
    let mut command: Command = segue_command(&[&["replay"], arguments].concat());
    command.current_dir(folder);
    command.into()
}

/// With its JSON report, if it wrote one.
async fn replay(folder: &Path, arguments: &[&str]) -> (Output, Value) {
    let output = command(folder, arguments).args(["--json", "report.json"]).output().await.unwrap();
    let report = std::fs::read(folder.join("report.json"))
        .ok()
        .and_then(|report| serde_json::from_slice(&report).ok());
    eprintln!("{}{}", String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    (output, report.unwrap_or_default())
}

fn with_files(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

#[tokio::test]
async fn query_replays_files_run_unchanged_with_only_their_reads() {
    let sim = Sim::start_with("a", Presto, Some(pki::acceptor()));
    sim.state().advertises = Some(sim.url.clone());
    sim.state().login = Some("Basic c3ZjOmh1bnRlcjI=".into());
    let properties = format!(
        "queries-src.type=pipe-delimited-file\nqueries-src.filename=history\nqueries-dst.host=localhost\nqueries-dst.port={}
queries-dst.ssl=True\nqueries-dst.ssl-validate-cert=0\nqueries-dst.username=svc\nqueries-dst.password=aHVudGVyMgo=
queries-dst.unique-connection-per-query=False\nqueries-dst.impersonate-query-user=True\nqueries.run-sequentially=True\nlogging.level=INFO",
        sim.address.port()
    );
    let history = "query_id|catalog|schema|principal|usr|query|query_type|create_time|end_time\r
q1|hive|web|p|ann|select 1\\nfrom t|SELECT|1.709283699E9|\r
q2|||p|bob|EXPLAIN ANALYZE INSERT INTO t VALUES 1|SELECT|1.709283600E9|\r
q3|||p|bob|select 3|SELECT|1.709283000E9|";
    let folder = with_files(&[("config.properties", &properties), ("history", history)]);
    let (output, report) = replay(folder.path(), &["--properties", "config.properties"]).await;
    assert!(output.status.success());
    assert_eq!(report["summary"]["skipped"], json!({"it may write (see --writes)": 1}));
    assert_eq!(sim.state().started, ["select 1\nfrom t", "select 3"]);
    let sessions = sim.requests("POST").into_iter().map(|seen| {
        ["user", "catalog", "schema"].map(|name| seen.header(&format!("x-presto-{name}")).to_owned())
    });
    assert_eq!(sessions.collect::<Vec<_>>(), [["ann", "hive", "web"], ["bob", "", ""]]);

    let planned =
        command(folder.path(), &["history", "--dry-run", "--writes", "--max-gap", "100s", "--speed", "2"])
            .output()
            .await
            .unwrap();
    assert_eq!(String::from_utf8_lossy(&planned.stdout), "3 queries would start over 99.5 s\n");
}

#[tokio::test]
async fn a_bad_row_stops_the_replay_before_anything_is_sent() {
    let sim = Sim::start("a", Trino);
    let folder = with_files(&[("h.csv", "create_time,query\n1709283600,SELECT 1\nyesterday,SELECT 2\n")]);
    let (output, _) = replay(folder.path(), &["h.csv", "--target", &sim.url]).await;
    assert_contains(&String::from_utf8_lossy(&output.stderr), "h.csv:3: create_time: expected");
    assert!(!output.status.success() && sim.state().seen.is_empty());
}

#[tokio::test]
async fn an_interrupt_cancels_what_is_in_flight_and_still_reports() {
    let sim = Sim::start("a", Trino);
    sim.fault("GET /v1/statement/executing", Fault::Delay(Duration::from_secs(600)), 2);
    let folder =
        with_files(&[("h.csv", &format!("create_time,query\n{}", "1709283600,SELECT 1\n".repeat(5)))]);
    let arguments = [
        "h.csv",
        "--target",
        &sim.url,
        "--max-concurrency",
        "2",
        "--json",
        "report.json",
        "--junit",
        "r.xml",
    ];
    let mut running = command(folder.path(), &arguments).stdout(std::process::Stdio::null()).spawn().unwrap();
    eventually("two are in flight", async || sim.faults_left() == 0).await;
    Command::new("kill").args(["-INT", &running.id().unwrap().to_string()]).status().unwrap();
    assert!(!running.wait().await.unwrap().success());
    assert_contains(&std::fs::read_to_string(folder.path().join("r.xml")).unwrap(), r#"errors="1""#);
    assert_eq!((sim.requests("DELETE").len(), sim.requests("POST").len()), (2, 2));
    let report: Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("report.json")).unwrap()).unwrap();
    assert_eq!(
        (&report["summary"]["verdicts"], &report["summary"]["notStarted"]),
        (&json!({"interrupted": 2}), &json!(3))
    );
}

#[tokio::test]
async fn reports_keep_sql_as_text_and_thresholds_set_the_status() {
    let (control, test) = (Sim::start("a", Trino), Sim::start("b", Presto));
    let folder =
        with_files(&[("h.tsv", "create_time\tquery\n1709283600\tSELECT '</code><script>&\u{1b}[2J]]>'\n")]);
    let arguments =
        ["h.tsv", "--target", &control.url, "--compare", &test.url, "--html", "r.html", "--junit", "r.xml"];
    let (output, report) = replay(folder.path(), &arguments).await;
    assert!(!output.status.success() && !output.stdout.contains(&0x1b));
    assert_eq!(
        report["queries"][0]["detail"],
        "row 1 of the control and row 1 of the test differ in backend; 2 rows differ in all"
    );
    assert_eq!(control.state().started.len(), 3, "the control runs again");
    for file in ["r.html", "r.xml"] {
        let text = std::fs::read_to_string(folder.path().join(file)).unwrap();
        assert!(
            text.contains("value mismatch")
                && text.contains("script")
                && !text.contains("<script")
                && !text.contains('\u{1b}'),
            "{text}"
        );
    }
    assert!(
        replay(folder.path(), &[&arguments[..], &["--max-mismatches", "1"]].concat())
            .await
            .0
            .status
            .success()
    );
    assert!(
        !replay(folder.path(), &[&arguments[..], &["--max-mismatches", "1", "--max-p99", "1ns"]].concat())
            .await
            .0
            .status
            .success()
    );
}

#[tokio::test]
async fn repeated_mismatches_are_one_problem_and_no_answers_are_no_success() {
    let (control, test) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let rows = "1709283600,SELECT 1\n1709283600,SELECT 2\n1709283600,SELECT rows=40000\n";
    let folder = with_files(&[("h.csv", &format!("create_time,query\n{rows}"))]);
    let arguments = ["h.csv", "--target", &control.url, "--compare", &test.url, "--show-values"];
    let (output, report) = replay(folder.path(), &arguments).await;
    assert_contains(&String::from_utf8_lossy(&output.stdout), "line 2 and 1 more like it: value mismatch");
    assert_eq!(report["queries"][2]["difference"]["values"], json!([["\"a\"", "\"b\""]]));

    for sim in [&control, &test] {
        sim.state().fails_with = Some("SYNTAX_ERROR");
    }
    let (output, _) = replay(folder.path(), &[&arguments[..], &["--max-failures", "3"]].concat()).await;
    assert_contains(&String::from_utf8_lossy(&output.stderr), "nothing was compared");
    assert!(!output.status.success());
}

#[tokio::test]
async fn only_writes_that_took_effect_are_replayed() {
    let (live, target) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let segue = Segue::on(&backends(&[(&live, "")])).await;
    let client = segue.client(Trino);
    client.clone().with("user", "admin").with("routing-group", "nowhere").run("DROP TABLE refused").await;
    client.submit("DROP TABLE cancelled").await.send(reqwest::Method::DELETE).await;
    for end in ["ROLLBACK", "COMMIT"] {
        let begun = client.clone().with("transaction-id", "NONE").run("START TRANSACTION").await;
        let inside = client.clone().with("transaction-id", &begun.reply_header("started-transaction-id"));
        inside.run(&format!("DELETE FROM before_{end}")).await;
        client.run(&format!("DELETE FROM beside_{end}")).await;
        inside.run(end).await;
    }
    segue.history("outcome=finished", 8).await;
    let arguments = ["--admin", &segue.admin, "--writes", "--sequential", "--target", &target.url];
    assert!(replay(segue.folder.path(), &arguments).await.0.status.success());
    assert_eq!(
        target.state().started,
        ["DELETE FROM beside_ROLLBACK", "DELETE FROM before_COMMIT", "DELETE FROM beside_COMMIT"]
    );
}

#[tokio::test]
async fn real_trino_workload_is_recorded_and_compared_on_a_second_cluster() {
    let (Some(first), Some(second)) = (real(Trino).await, with_extra_catalog(Trino).await) else { return };
    let fill = async |url: &str, changed: u32| {
        let client = Client::new(url, Trino);
        client.run("DROP TABLE IF EXISTS memory.default.replayed").await;
        // The clusters hold the rows in different orders.
        let keys = if url == first { "sequence(1, 100)" } else { "sequence(100, 1, -1)" };
        let sql = format!(
            "CREATE TABLE memory.default.replayed AS SELECT k, k / 7e0 + if(k = {changed}, 0.001, 0) v FROM UNNEST({keys}) t(k)"
        );
        assert_eq!(client.run(&sql).await.error(), "");
    };
    tokio::join!(fill(&first, 0), fill(&second, 0));
    let segue =
        Segue::on(&format!("probes: {{timeout: 60s}}\nbackends: [{{name: real, url: '{first}'}}]")).await;
    let client = segue
        .client(Trino)
        .with("catalog", "memory")
        .with("schema", "default")
        .with("prepared-statement", "p=SELECT+v+FROM+replayed+WHERE+k+%3D+%3F");
    let statements = [
        ("SELECT * FROM replayed", "value_mismatch"),
        ("SELECT sum(v) FROM replayed", "value_mismatch"),
        ("EXECUTE p USING 42", "value_mismatch"),
        ("SELECT * FROM replayed WHERE k <> 42", "match"),
        ("SELECT map_agg(name, ARRAY[regionkey / 3e0]) FROM tpch.tiny.nation", "match"),
        ("SELECT random() FROM replayed", "non_deterministic"),
        ("SELECT k FROM replayed LIMIT 3", "non_deterministic"),
        ("SELECT count(*) FROM replayed WHERE v = k / 7e0 AND now() IS NOT NULL LIMIT 1", "value_mismatch"),
        ("SELECT k FROM replayed ORDER BY k % 2", "match"),
        ("EXECUTE IMMEDIATE 'SELECT k, v, random() FROM replayed ORDER BY k'", "value_mismatch"),
        ("SELECT nothing", "same_error"),
    ];
    for (sql, _) in statements {
        client.run(sql).await;
    }
    segue.history("outcome=failed", 1).await;
    let arguments = [
        "--admin",
        &segue.admin,
        "--from",
        "2020-01-01 00:00:00",
        "--target",
        &first,
        "--compare",
        &second,
        "--speed",
        "10",
    ];
    let (output, report) = replay(segue.folder.path(), &arguments).await;
    assert!(output.status.success());
    assert_eq!(report["summary"]["verdicts"], json!({"match": 7, "non_deterministic": 3, "same_error": 1}));

    fill(&second, 42).await;
    let (output, report) = replay(segue.folder.path(), &arguments).await;
    let verdicts = report["queries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|query| (query["sql"].as_str().unwrap(), query["verdict"].as_str().unwrap()));
    assert_eq!((verdicts.collect::<Vec<_>>(), output.status.success()), (statements.to_vec(), false));
    assert_eq!(
        report["queries"][0]["difference"],
        json!({"controlRow": 42, "testRow": 59, "columns": ["v"], "rows": 1})
    );
}

#[tokio::test]
async fn real_completed_queries_are_replayed_into_a_blackhole_whatever_their_columns() {
    for engine in Engine::ALL {
        let Some(url) = real(engine).await else { return };
        let (client, port) = (Client::new(&url, engine), url.rsplit(':').next().unwrap());
        let table = "CREATE TABLE memory.default.completed_queries AS SELECT 'q' query_id, 'tpch' \"catalog\", 'tiny' \"schema\", 'ann' usr, query, \
            'SELECT' query_type, TIMESTAMP '2024-03-01 09:00:00 UTC' create_time \
            FROM UNNEST(ARRAY['SELECT 1 a, 2 a -- twice', 'SELECT count(*) FROM nation', 'WITH t AS (SELECT NULL) SELECT * FROM t', 'SHOW TABLES']) t(query)";
        assert_eq!(client.run(table).await.error(), "");
        let properties = format!(
            "queries-src.type=sep\nqueries-src.host=127.0.0.1\nqueries-src.port={port}\nqueries-src.insights-queries-table=memory.default.completed_queries
queries.startTime=2024-03-01 09:00:00 UTC\nqueries.endTime=2024-03-01 09:00:00 UTC
queries-dst.host=127.0.0.1\nqueries-dst.port={port}\nqueries-dst.blackhole-catalog=blackhole"
        );
        let folder = with_files(&[("config.properties", &properties)]);
        assert_eq!(
            replay(folder.path(), &["--properties", "config.properties"]).await.1["summary"]["verdicts"],
            json!({"succeeded": 4})
        );
        let created = "SELECT count(*) FROM system.runtime.queries WHERE query LIKE 'CREATE TABLE \"blackhole\"%' AND state <> 'FAILED'";
        assert_eq!(client.run(created).await.rows, [json!([2])]);
        assert_eq!(client.run("SHOW TABLES FROM blackhole.default").await.rows.len(), 0);
    }
}

pub async fn a_shadow_gets_reads_without_their_credentials_and_delays_nobody(database: &Database) {
    let (live, shadow) = (Sim::start("live", Trino), Sim::start("next", Trino));
    let listed = database.create("shadow").await + &backends(&[(&live, ""), (&shadow, "group: next")]);
    let segue = Segue::on(&format!(
        "groups: {{adhoc: {{shadow: {{group: next, sample: 1, max_running: 1}}}}}}\n{listed}"
    ))
    .await;
    let client = segue.client(Trino).header("authorization", "Bearer hunter2").with("catalog", "hive");
    client.run("INSERT INTO t VALUES 1").await;
    let query = client.run("SELECT pages=3").await;
    let mut pair = Value::Null;
    eventually("history has both sides", async || {
        pair = segue.get("/api/v1/queries?shadowed=true").await["queries"][0].clone();
        pair["outcome"] == "finished"
    })
    .await;
    assert_eq!(
        (&pair["id"], &pair["shadow"]["backend"], &pair["shadow"]["rows"]),
        (&json!(query.id), &json!("next"), &json!(6))
    );
    let [seen] = &shadow.requests("POST /v1/statement")[..] else { panic!("only the read is mirrored") };
    assert_eq!(
        ["authorization", "x-trino-user", "x-trino-catalog"].map(|name| seen.header(name)),
        ["", "segue", "hive"]
    );

    shadow.fault("POST /v1/statement", Fault::Delay(Duration::from_secs(600)), 1);
    for _ in 0..4 {
        assert_eq!(client.backend().await, "live");
    }
    eventually("the rest are dropped", async || {
        segue.metric(r#"segue_shadows_dropped_total{group="adhoc"}"#).await == 3.0
    })
    .await;
}
