//! Druid's real clients on simulated brokers, since no Druid server can be installed here.

use std::collections::HashSet;
use std::process::Command;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;

use crate::support::*;

/// Each request but the probes, as `name METHOD target body`.
type Log = Arc<Mutex<Vec<String>>>;

fn avatica(name: &str, request: &Value, connections: &mut HashSet<String>) -> Value {
    let (kind, id) = (request["request"].as_str().unwrap(), request["connectionId"].as_str().unwrap());
    if kind == "openConnection" {
        connections.insert(id.to_owned());
    }
    assert!(connections.contains(id), "{name} got {kind} for another broker's connection");
    let frame = |done| json!({"offset": 0, "done": done, "rows": [[name]]});
    let column = json!({"ordinal": 0, "label": "c", "columnName": "c", "type": {"type": "scalar", "id": 12, "name": "VARCHAR", "rep": "STRING"}});
    let signature = json!({"columns": [column], "sql": "", "parameters": [], "cursorFactory": {"style": "LIST"}, "statementType": "SELECT"});
    let result = json!({"response": "resultSet", "connectionId": id, "statementId": 1, "ownStatement": false, "signature": signature, "firstFrame": frame(false), "updateCount": -1});
    match kind {
        "connectionSync" => json!({"response": kind, "connProps": request["connProps"]}),
        "createStatement" => json!({"response": kind, "connectionId": id, "statementId": 1}),
        "prepareAndExecute" => {
            json!({"response": "executeResults", "missingStatement": false, "results": [result]})
        }
        "fetch" => json!({"response": kind, "frame": frame(true)}),
        _ => json!({"response": kind}),
    }
}

/// It is a broker, and also a Coordinator and an Overlord, which lead if its name is `hot`.
async fn process(name: &'static str, log: Log) -> String {
    let connections = Arc::new(Mutex::new(HashSet::new()));
    serve(async move |method: Method, uri: Uri, body: Bytes| -> Response {
        let (path, text) = (uri.path().trim_end_matches('/'), String::from_utf8_lossy(&body));
        match path {
            "/druid/broker/v1/readiness" | "/status" | "/status/health" | "/status/properties" => {
                return StatusCode::OK.into_response();
            }
            "/druid/coordinator/v1/rules" => {
                let recent = json!({"type": "loadByPeriod", "period": "P1M", "tieredReplicants": {"hot": 1}});
                return json!({"clicks": [recent], "_default": [{"type": "loadForever"}]})
                    .to_string()
                    .into_response();
            }
            _ if path.ends_with("isLeader") && name == "hot" => return StatusCode::OK.into_response(),
            _ if path.ends_with("isLeader") || path.starts_with("/v1/") => {
                return StatusCode::NOT_FOUND.into_response();
            }
            _ => log.lock().push(format!("{name} {method} {uri} {text}")),
        }
        match (method.as_str(), path) {
            ("POST", "/druid/v2/sql/avatica") => {
                avatica(name, &serde_json::from_slice(&body).unwrap(), &mut connections.lock())
                    .to_string()
                    .into_response()
            }
            ("POST", _) if text.contains("break") => {
                let pieces = [Ok("[{}"), Err(std::io::Error::other("lost"))];
                let slowly = futures::stream::iter(pieces).then(async |piece| {
                    (tokio::time::sleep(std::time::Duration::from_millis(100)).await, piece).1
                });
                Body::from_stream(slowly).into_response()
            }
            ("POST", _) if text.contains("busy") => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            ("POST", _) => json!([{"broker": name}]).to_string().into_response(),
            _ if path.contains(name) => (StatusCode::ACCEPTED, name).into_response(),
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    })
    .await
}

async fn cluster(settings: &str) -> (Segue, Log, String) {
    let log = Log::default();
    let [hot, cold1, cold2] = [
        process("hot", log.clone()).await,
        process("cold1", log.clone()).await,
        process("cold2", log.clone()).await,
    ];
    let config = format!(
        "backends: [{{name: hot, group: fast, url: '{hot}'}}, {{name: cold1, group: cold, url: '{cold1}'}}, {{name: cold2, group: cold, url: '{cold2}'}}]
groups: {{none: }}
engines:
  druid:
    default_group: cold
    tiers: [{{name: hot, group: fast}}, {{name: none, group: none}}, {{name: _default_tier, group: cold}}]
    services: {{coordinator: ['{cold1}', '{hot}'], overlord: ['{cold1}', '{hot}']}}
    {settings}"
    );
    (Segue::on(&config).await, log, config)
}

async fn post(segue: &Segue, path: &str, body: impl ToString) -> reqwest::Response {
    http().post(format!("{}{path}", segue.url)).body(body.to_string()).send().await.unwrap()
}

#[tokio::test]
async fn pydruid_reaches_the_right_tier_and_reads_a_refusal() {
    let Some(python) = installed(cache_file("python/bin/python")) else { return };
    let (segue, ..) = cluster("strategies: [manual, timeBoundary, priority]\n    route_sql: true").await;
    for path in ["/status", "/status/health", "/status/properties"] {
        let status = http().get(format!("{}{path}", segue.url)).send().await.unwrap().status();
        assert_eq!(status == 200, path != "/status/properties", "{path}");
    }
    let recent = json!({"queryType": "scan", "dataSource": "clicks", "intervals": "2000/3000"});
    eventually("the load rules are read", async || {
        post(&segue, "/druid/v2", &recent).await.text().await.unwrap().contains("hot")
    })
    .await;
    let mut client = Command::new(python);
    client.arg(project_file("tests/clients/druid.py")).arg(&segue.url);
    let answers: Vec<String> = serde_json::from_str(&output_of(client).await).unwrap();
    assert_eq!(
        answers[..5].iter().map(|name| name.trim_end_matches(['1', '2'])).collect::<Vec<_>>(),
        ["cold", "hot", "hot", "cold", "hot"]
    );
    assert_contains(&answers[5], "Segue: no backend in group 'none' can take the query");
    let record = segue.history("group=fast&outcome=finished&text=SELECT", 1).await.remove(0);
    assert_contains(record["reason"].as_str().unwrap(), "tier hot, by its brokerService");
    assert_eq!(segue.status("hot").await["engine"], "druid");
    assert_contains(
        &segue.client(Trino).with("routing-group", "cold").run("SELECT 1").await.error(),
        "cold1 runs druid",
    );
}

#[tokio::test]
async fn an_avatica_connection_stays_on_its_broker_on_any_instance_and_through_a_drain() {
    let Some(plugin) = installed(cache_file("engines/trino/opt/trino-server/plugin/druid")) else { return };
    let (segue, _, config) = cluster("").await;
    let mut java = Command::new(cache_file("engines/trino/bin/java"));
    java.arg("-cp")
        .arg(format!("{0}/*:{0}/../../lib/*", plugin.display()))
        .arg(project_file("tests/clients/java/Avatica.java"))
        .arg(&segue.url);
    let output = output_of(java).await;
    let brokers: Vec<_> = output.lines().collect();
    assert!(
        brokers.len() == 32
            && brokers.chunks(2).all(|rows| rows[0] == rows[1])
            && brokers.contains(&"cold1")
            && brokers.contains(&"cold2")
    );
    assert!(!json!(segue.history("text=jdbc", 16).await).to_string().contains("hunter2"));

    let other = Segue::on(&config).await;
    let call = async |segue: &Segue, request: &str| {
        post(segue, "/druid/v2/sql/avatica/", json!({"request": request, "connectionId": "c"}))
            .await
            .json::<Value>()
            .await
            .unwrap()
    };
    call(&segue, "openConnection").await;
    let rows = call(&other, "fetch").await["frame"]["rows"].take();
    let drain = format!("/api/v1/backends/{}/drain", rows[0][0].as_str().unwrap());
    assert_contains(&segue.post_ok(&drain, "").await, "open transactions: 1");
    assert_eq!(call(&segue, "fetch").await["frame"]["rows"], rows);
    call(&segue, "closeConnection").await;
    eventually("it is drained", async || segue.get(&drain).await["drained"] == true).await;
}

#[tokio::test]
async fn a_query_is_sent_once_and_a_broken_stream_stays_broken() {
    let (segue, log, _) = cluster("").await;
    assert!(post(&segue, "/druid/v2/sql", json!({"query": "SELECT 'break'"})).await.bytes().await.is_err());
    assert_eq!(
        post(
            &segue,
            "/druid/v2/sql/statements",
            json!({"query": "SELECT * FROM TABLE(EXTERN('busy hunter2'))"})
        )
        .await
        .status(),
        503
    );
    assert_eq!(log.lock().len(), 2);
    let failed = json!(segue.history("outcome=failed", 2).await).to_string();
    assert!(
        failed.contains("CUT_SHORT") && failed.contains("HTTP_503") && !failed.contains("hunter2"),
        "{failed}"
    );
}

#[tokio::test]
async fn a_cancel_and_a_statements_status_find_their_broker() {
    let (segue, log, _) = cluster("").await;
    let send = async |method, path: &str| {
        http().request(method, format!("{}/druid/v2/{path}", segue.url)).send().await.unwrap()
    };
    assert_eq!(send(Method::DELETE, "sql/on-cold2").await.text().await.unwrap(), "cold2");
    assert_eq!(log.lock().len(), 3);
    assert_eq!(send(Method::GET, "sql/statements/on-hot/results?page=0").await.text().await.unwrap(), "hot");
    assert_eq!(send(Method::DELETE, "nowhere").await.status(), 404);
}

#[tokio::test]
async fn the_management_proxy_is_off_by_default_and_passes_a_spec_to_the_leader_unchanged() {
    let spec = "{ \"type\" : \"index_hadoop\",\n \"paths\": \"s3a://bucket/é\", \"fs.s3a.secret.key\": \"hunter2\", \"n\": 1.50 }";
    let (segue, log, _) = cluster("").await;
    assert_eq!(post(&segue, "/druid/indexer/v1/task", spec).await.status(), 404);
    let escape = "GET /druid/v2/%2e%2e/indexer/v1/tasks HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    assert!(raw_exchange(segue.address, escape).await.starts_with("HTTP/1.1 404") && log.lock().is_empty());

    let (segue, log, _) = cluster("management: true").await;
    for path in ["/druid/indexer/v1/task", "/proxy/overlord/druid/indexer/v1/task"] {
        assert_contains(&post(&segue, path, spec).await.text().await.unwrap(), "hot");
    }
    assert_eq!(*log.lock(), [0, 1].map(|_| format!("hot POST /druid/indexer/v1/task {spec}")));
    post(&segue, "/druid/v2/sql", json!({"query": "SELECT 1"})).await.text().await.unwrap();
    segue.history("", 1).await;
}
