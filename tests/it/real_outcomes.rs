//! Outcomes on real engines, which deny Segue's own login any right over other users' queries.

use std::process::Command;

use reqwest::Method;

use crate::outcomes::{cancel_as_operator, outcome};
use crate::support::engines::{real, with_files};
use crate::support::*;

const SLOW_WRITE: &str = "CREATE TABLE memory.default.slow AS SELECT count(*) AS n FROM tpch.sf1000.lineitem";

const SOME_SECONDS: &str = "SELECT sum(quantity) AS n FROM tpch.sf1.lineitem";

async fn in_front_of(url: &str) -> Segue {
    let settings = "probes: {timeout: 60s}\ngroups: {adhoc: {max_running_per_user: 1}}";
    Segue::on(&format!("{settings}\nbackends: [{{name: real, url: '{url}'}}]")).await
}

async fn until_cluster_says(url: &str, query: &Query, state: &str) {
    eventually(&format!("the cluster says {state}"), async || {
        let request =
            http().get(format!("{url}/v1/query/{}", query.id)).headers(query.client.headers.clone());
        request.send().await.unwrap().json::<Value>().await.unwrap()["state"] == state
    })
    .await;
}

async fn outcomes_are_the_clusters(engine: Engine, url: &str) -> Segue {
    let segue = in_front_of(url).await;
    let client = segue.client(engine);
    let mut slow = client.submit(SLOW_WRITE).await;
    while slow.page["stats"]["state"] != "RUNNING" {
        slow.poll().await;
    }
    assert_eq!(cancel_as_operator(&segue, &slow).await, json!({"cancelled": 1, "notCancelled": []}));
    assert_contains(&slow.finish().await.error(), "USER_CANCELED");

    let table = format!("memory.default.t{}", fastrand::u32(..));
    let mut done = client.submit(&format!("CREATE TABLE {table} AS SELECT 1 AS n")).await;
    done.poll_until_rows().await;
    until_cluster_says(url, &done, "FINISHED").await;
    if done.next.is_some() {
        assert_eq!(done.send(Method::DELETE).await.status(), 204);
    }
    assert_eq!(outcome(&segue, &done).await, "finished");

    let mut forgotten = client.submit("SELECT 1").await;
    forgotten.poll_until_rows().await;
    assert_eq!(client.run(&format!("SELECT n FROM {table}")).await.rows, [json!([1])]);
    assert_eq!(outcome(&segue, &forgotten).await, "finished");
    segue
}

#[tokio::test]
async fn on_presto() {
    if let Some(url) = real(Presto).await {
        outcomes_are_the_clusters(Presto, &url).await;
    }
}

#[tokio::test]
async fn on_trino_with_query_access_control() {
    let files = [
        ("access-control.properties", "access-control.name=file\nsecurity.config-file=etc/rules.json"),
        (
            "rules.json",
            r#"{"queries": [{"allow": ["execute"]}], "system_information": [{"allow": ["read"]}]}"#,
        ),
    ];
    let (Some(trino), Some(python)) =
        (with_files(Trino, &files, "", &[]).await, installed(cache_file("python/bin/python")))
    else {
        return;
    };
    let segue = outcomes_are_the_clusters(Trino, &trino.url).await;

    // Trino commits a write, and then calls it finishing until its client takes the result.
    let client = segue.client(Trino);
    for by_operator in [true, false] {
        let mut write =
            client.submit(&format!("CREATE TABLE memory.default.by_{by_operator} AS {SOME_SECONDS}")).await;
        while write.page["stats"]["state"] != "RUNNING" {
            write.poll().await;
        }
        until_cluster_says(&trino.url, &write, "FINISHING").await;
        if by_operator {
            assert_eq!(cancel_as_operator(&segue, &write).await["cancelled"], 0);
            assert_eq!(outcome(&segue, &write.finish().await).await, "finished");
        } else {
            assert_eq!(write.send(Method::DELETE).await.status(), 204);
            assert_eq!(outcome(&segue, &write).await, "failed");
            assert_eq!(
                segue.get(&format!("/api/v1/queries/{}", write.first_id)).await["errorName"],
                "OUTCOME_UNKNOWN"
            );
        }
        assert_eq!(client.run(&format!("SELECT * FROM memory.default.by_{by_operator}")).await.rows.len(), 1);
    }

    // Each process of this client first sends a statement of its own, and never fetches the last page of that.
    let script = "import sys, trino
cursor = trino.dbapi.connect(host='127.0.0.1', port=int(sys.argv[1]), user='dbt').cursor()
print(cursor.execute('SELECT ?', [7]).fetchall())";
    for _ in 0..2 {
        let mut command = Command::new(&python);
        command.args(["-c", script, &segue.address.port().to_string()]);
        assert_eq!(output_of(command).await, "[[7]]\n");
    }
    segue.history("user=dbt&outcome=finished", 4).await;
}
