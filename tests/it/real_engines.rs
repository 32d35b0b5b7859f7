//! Real clients on real engines. Each program in tests/clients runs the same scenario and prints what
//! it got, which must be the same through Segue as over a direct connection.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::engines::real;
use crate::support::*;

async fn compare(
    engine: Engine,
    has_transactions: bool,
    program: impl Fn(&str) -> Option<Command>,
) -> Option<()> {
    let direct_url = real(engine).await?;
    let direct: Value = serde_json::from_str(&output_of(program(&direct_url)?).await).unwrap();
    let segue =
        Segue::start(&format!("groups: {{adhoc: {{queue_timeout: 1s}}}}\nprobes: {{timeout: 60s}}\nbackends: [{{name: real, url: '{direct_url}'}}]"))
            .await;
    let through: Value = serde_json::from_str(&output_of(program(&segue.url)?).await).unwrap();

    assert_eq!(through, direct);
    assert_contains(&through["values"].to_string(), "http://127.0.0.1:1/v1/statement/queued");
    assert_contains(&through["error"].to_string(), "no_such_table");
    assert_eq!((&through["large"]["rows"], &through["cancelled"]), (&json!(60_175), &json!("FAILED")));
    assert_eq!(through["transaction"].to_string().contains("25"), has_transactions);
    assert!(
        segue.metric(r#"segue_queries_ended_total{backend="real",group="adhoc",outcome="cancelled"}"#).await
            > 0.0
    );
    assert!(segue.metric("segue_page_received_bytes_total").await > 5e6, "the rows went around Segue");

    segue.post_ok("/gateway/backend/deactivate/real", "").await;
    let refused = tokio::process::Command::from(program(&segue.url)?).output().await.unwrap();
    assert_contains(
        &String::from_utf8_lossy(&refused.stderr),
        "group 'adhoc' can take the query: real is deactivated",
    );
    Some(())
}

pub fn script(interpreter: &str, file: &str, client: &str, url: &str, scenario: &Path) -> Option<Command> {
    let mut command = Command::new(installed(cache_file(interpreter))?);
    command.arg(project_file("tests/clients").join(file)).args([client, url]);
    command.arg(scenario).env("NODE_PATH", cache_file("node/node_modules"));
    Some(command)
}

pub fn java_program(engine: Engine, url: &str, scenario: &Path) -> Option<Command> {
    let mut command = java_class(engine, "Scenario")?;
    command.arg(url).arg(scenario);
    Some(command)
}

pub fn java_class(engine: Engine, name: &str) -> Option<Command> {
    let home = cache_file(&format!("engines/{engine}"));
    let classes = installed(cache_file(&format!("java/{engine}")))?;
    let mut command = Command::new(home.join("bin/java"));
    let class_path = format!("{}:{}/opt/{engine}-server/lib/*", classes.display(), home.display());
    command.args(["-XX:TieredStopAtLevel=1", "-cp", &class_path, name]);
    Some(command)
}

fn scenario() -> PathBuf {
    project_file("tests/clients/scenario.json")
}

async fn compare_python(engine: Engine, client: &str) {
    let has_transactions = !client.starts_with("pyhive");
    compare(engine, has_transactions, |url| {
        script("python/bin/python", "scenario.py", client, url, &scenario())
    })
    .await;
}

async fn compare_node(engine: Engine) {
    compare(engine, false, |url| script("node/node", "scenario.cjs", &engine.to_string(), url, &scenario()))
        .await;
}

async fn compare_java(engine: Engine) {
    compare(engine, true, |url| java_program(engine, url, &scenario())).await;
}

#[tokio::test]
async fn trino_python_client() {
    compare_python(Trino, "trino").await;
}

#[tokio::test]
async fn presto_python_client() {
    compare_python(Presto, "prestodb").await;
}

#[tokio::test]
async fn pyhive_on_both_engines() {
    compare_python(Trino, "pyhive.trino").await;
    compare_python(Presto, "pyhive.presto").await;
}

#[tokio::test]
async fn node_clients() {
    compare_node(Trino).await;
    compare_node(Presto).await;
}

#[tokio::test]
async fn java_clients() {
    compare_java(Trino).await;
    compare_java(Presto).await;
}

#[tokio::test]
async fn two_instances_share_a_transaction_and_a_query_outlives_kill_9() {
    for engine in [Trino, Presto] {
        let Some(url) = real(engine).await else { return };
        let config = format!("probes: {{timeout: 60s}}\nbackends: [{{name: real, url: '{url}'}}]");
        let (mut one, other) = (Segue::start(&config).await, Segue::start(&config).await);
        let status = one.status("real").await;
        assert_eq!((&status["engine"], &status["workers"]), (&json!(engine), &json!(1)));

        let run = async |segue: &Segue, transaction: &str, sql: &str| {
            let query = segue.client(engine).with("transaction-id", transaction).submit(sql).await;
            query.finish_by_turns(&[&other, &one]).await
        };
        let transaction = run(&one, "NONE", "START TRANSACTION").await.reply_header("started-transaction-id");
        assert_eq!(
            run(&other, &transaction, "SELECT count(*) FROM tpch.tiny.nation").await.rows,
            [json!([25])]
        );
        assert_eq!(run(&one, &transaction, "COMMIT").await.reply_header("clear-transaction-id"), "true");
        assert!(run(&other, &transaction, "SELECT 1").await.error().starts_with("UNKNOWN_TRANSACTION"));

        let sql = "SELECT * FROM tpch.tiny.lineitem ORDER BY orderkey, linenumber";
        let mut query = one.client(engine).submit(sql).await;
        query.poll_until_rows().await;
        one.kill();
        one.launch().await;
        assert_eq!(query.send(reqwest::Method::HEAD).await.status(), 200);
        let about =
            http().get(format!("{}/v1/query/{}", one.url, query.id)).headers(query.client.headers.clone());
        assert_eq!(about.send().await.unwrap().json::<Value>().await.unwrap()["queryId"], query.id);
        assert!(query.finish().await.rows == Client::new(&url, engine).run(sql).await.rows);
    }
}
