//! Which engine a query gets, and spooled results.

use std::process::Command;
use std::sync::Arc;

use axum::http::{HeaderMap, Uri};
use axum::response::IntoResponse;
use parking_lot::Mutex;

use crate::support::*;

#[tokio::test]
async fn an_outage_changes_a_querys_engine_only_by_a_setting() {
    for crosses in [false, true] {
        let (trino, presto) = (Sim::start("t", Trino), Sim::start("p", Presto));
        let listed = backends(&[(&trino, ""), (&presto, "")]);
        let segue = Segue::start(&format!(
            "groups: {{adhoc: {{cross_engines: {crosses}, queue_timeout: 1s}}}}\n{listed}"
        ))
        .await;
        let query = segue.client(Trino).submit("SELECT 1").await;
        assert!(presto.requests("POST /v1/statement").is_empty());
        trino.stop().await;
        let query = query.finish().await;
        match crosses {
            true => assert_eq!(query.backend(), "p"),
            false => assert_contains(&query.error(), "p runs presto, which is not the client's engine"),
        }
    }
}

#[tokio::test]
async fn a_crossed_query_runs_as_the_user_that_it_was_routed_as() {
    let sim = Sim::start("p", Presto);
    let segue = Segue::in_front_of(&[&sim]).await;
    let client = segue
        .client(Trino)
        .with("catalog", "hive")
        .header("x-presto-catalog", "other")
        .header("x-presto-role", "admin");
    assert_eq!(client.backend().await, "p");
    let seen = sim.requests("POST /v1/statement").remove(0);
    assert_eq!(
        ["x-presto-user", "x-presto-catalog", "x-presto-role", "x-trino-user"].map(|name| seen.header(name)),
        ["ann", "hive", "", ""]
    );
    assert_contains(
        &client.header("x-presto-user", "root").run("SELECT 1").await.error(),
        "name different users",
    );
}

/// Each result has an inline segment, one on the coordinator and one in storage. It logs downloads and acknowledgements.
async fn spooling_coordinator(name: &'static str, storage: String, log: Arc<Mutex<Vec<String>>>) -> String {
    serve(async move |uri: Uri, headers: HeaderMap| {
        let own = format!("http://{}", headers["host"].to_str().unwrap());
        let id = format!("20261231_100953_00001_{name}");
        let segment = |uri: String, id: &str| {
            json!({"type": "spooled", "uri": uri, "ackUri": format!("{own}/v1/spooled/ack/{name}{id}"), "metadata": {"rowsCount": 1, "segmentSize": 11}})
        };
        let segments = [
            json!({"type": "inline", "data": "W1siaW5saW5lIl1d", "metadata": {"rowsCount": 1, "segmentSize": 12}}),
            segment(format!("{own}/v1/spooled/download/{name}1="), "1="),
            segment(format!("{storage}/bucket?signature=a%2Fb"), "2="),
        ];
        let columns = json!([{"name": "c", "type": "varchar", "typeSignature": {"rawType": "varchar", "arguments": []}}]);
        let data = json!({"encoding": "json", "segments": segments});
        match uri.path() {
            "/v1/info" => json!({"nodeVersion": {"version": "476"}}).to_string(),
            "/v1/statement" => format!(r#"{{"id":"{id}","infoUri":"{own}/ui","nextUri":"{own}/v1/statement/executing/{id}/y/0","stats":{{}}}}"#),
            path if path.starts_with("/v1/statement/") => format!(r#"{{"id":"{id}","infoUri":"{own}/ui","columns":{columns},"data":{data},"stats":{{}}}}"#),
            path if path.starts_with("/v1/spooled/") && headers.contains_key("x-forwarded-for") => {
                log.lock().push(format!("{name} {uri}"));
                json!([[name]]).to_string()
            }
            _ => return axum::http::StatusCode::NOT_FOUND.into_response(),
        }
        .into_response()
    })
    .await
}

#[tokio::test]
async fn trinos_python_client_reads_spooled_results_from_two_coordinators() {
    let Some(python) = installed(cache_file("python/bin/python")) else { return };
    let storage = serve(async |uri: Uri| json!([[uri.query().unwrap()]]).to_string()).await;
    let log = Arc::new(Mutex::new(Vec::new()));
    let (a, b) = (
        spooling_coordinator("aaaaa", storage.clone(), log.clone()).await,
        spooling_coordinator("bbbbb", storage, log.clone()).await,
    );
    let config = format!(
        "groups: {{adhoc: {{balancer: round_robin}}}}\nbackends: [{{name: a, url: '{a}'}}, {{name: b, url: '{b}'}}]"
    );
    let segue = Segue::on(&config).await;
    let mut client = Command::new(python);
    client.arg(project_file("tests/clients/spooled.py")).arg(&segue.url);
    let rows = |name| json!([["inline"], [name], ["signature=a%2Fb"]]);
    assert_eq!(
        serde_json::from_str::<Value>(&output_of(client).await).unwrap(),
        json!([rows("aaaaa"), rows("bbbbb")])
    );
    let mut seen = log.lock().clone();
    seen.sort();
    let expected = ["aaaaa", "bbbbb"].map(|name| {
        [("ack", 1), ("ack", 2), ("download", 1)]
            .map(|(verb, n)| format!("{name} /v1/spooled/{verb}/{name}{n}="))
    });
    assert_eq!(seen, expected.concat());

    // Another instance serves the segments, and a drain waits for them.
    let other = Segue::on(&config).await;
    let query = other.client(Trino).with("query-data-encoding", "json").submit("SELECT 1").await;
    let page: Value = query.send(reqwest::Method::GET).await.json().await.unwrap();
    let (name, segment) = (&query.id[22..], &page["data"]["segments"][1]);
    assert_eq!(other.get(&format!("/api/v1/backends/{}/drain", &name[..1])).await["segments"], 1);
    let elsewhere = segment["uri"].as_str().unwrap().replace(&other.url, &segue.url);
    assert_eq!(http().get(elsewhere).send().await.unwrap().json::<Value>().await.unwrap(), json!([[name]]));
    http().get(segment["ackUri"].as_str().unwrap()).send().await.unwrap();
    assert_eq!(other.get(&format!("/api/v1/backends/{}/drain", &name[..1])).await["segments"], 0);
}
