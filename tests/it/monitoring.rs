//! Metrics in real Prometheus, logs and traces.

use std::process::{Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::support::*;

#[tokio::test]
async fn prometheus_accepts_the_metrics_and_rules_and_every_panel_has_data() {
    let Some(promtool) = installed("/usr/bin/promtool".into()) else { return };
    let sim = Sim::start("a", Trino);
    let groups =
        "groups: {adhoc: {shadow: {group: adhoc, sample: 1}, cache: {max_age: 1ms, catalogs: [c]}}}\n";
    let segue = Segue::on(&(groups.to_owned() + &backends(&[(&sim, "")]))).await;
    let (config, address) = (segue.file("prometheus.yml"), free_address());
    let target = segue.admin.trim_start_matches("http://");
    std::fs::write(&config, format!("scrape_configs: [{{job_name: segue, scrape_interval: 1s, static_configs: [{{targets: ['{target}']}}]}}]")).unwrap();
    let mut prometheus = tokio::process::Command::new("/usr/bin/prometheus");
    prometheus.arg("--config.file").arg(config).arg("--storage.tsdb.path").arg(segue.file("data"));
    let _running = prometheus
        .arg(format!("--web.listen-address={address}"))
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();

    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(project_file("conf/grafana.json")).unwrap()).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let expressions: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    assert!(expressions.len() > 15);
    segue.client(Trino).with("routing-group", "nowhere").run("SELECT 1").await;
    for expression in expressions {
        let expression = expression.replace("$__rate_interval", "1m").replace("$group", ".*");
        eventually(&expression, async || {
            segue.client(Trino).backend().await;
            let asked = http()
                .get(format!("http://{address}/api/v1/query"))
                .query(&[("query", &expression)])
                .send()
                .await;
            let Ok(reply) = asked else { return false };
            reply.json::<Value>().await.is_ok_and(|answer| answer["data"]["result"][0].is_object())
        })
        .await;
    }

    let metrics = http().get(format!("{}/metrics", segue.admin)).send().await.unwrap().text().await.unwrap();
    std::fs::write(segue.file("metrics"), &metrics).unwrap();
    let mut check = Command::new("sh");
    check.args(["-c", r#""$0" check metrics <"$1" && "$0" test rules "$2""#]);
    check.arg(promtool).arg(segue.file("metrics")).arg(project_file("tests/alerts.yml"));
    assert_contains(&output_of(check).await, "SUCCESS");
    let rules = std::fs::read_to_string(project_file("conf/alerts.yml")).unwrap();
    for name in regex::Regex::new(r"segue_\w+").unwrap().find_iter(&rules) {
        assert!(metrics.contains(name.as_str()) || name.as_str().contains("certificate"), "{name:?}");
    }
}

#[tokio::test]
async fn logs_and_traces_follow_a_query_and_hold_no_secret() {
    let exported = Arc::new(Mutex::new(Vec::new()));
    let sink = exported.clone();
    let collector = serve(async move |body: bytes::Bytes| sink.lock().extend(body)).await;
    let sim = Sim::start("a", Trino);
    let settings = format!("log: {{format: json, access: true}}\ntraces: {{url: '{collector}/v1/traces'}}");
    let mut segue = Segue::on(&format!("{settings}\n{}", backends(&[(&sim, "")]))).await;
    let client = segue.client(Trino).header("authorization", "Bearer hunter2");
    let client = client.header("traceparent", &format!("00-{}-{}-01", "41".repeat(16), "42".repeat(8)));
    segue.post_ok("/gateway/backend/deactivate/a", "").await;
    let query = client.submit("SELECT 'hunter2'").await;
    let token = query.next.as_ref().unwrap().split(".k").nth(1).unwrap()[..32].to_owned();
    segue.post_ok("/gateway/backend/activate/a", "").await;
    let query = query.finish().await;
    segue.signal("TERM");
    segue.exited().await;

    let lines: Vec<Value> = segue.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let poll = lines.iter().find(|line| line["kind"] == "poll").unwrap();
    assert_eq!(
        (&poll["query"], &poll["user"], &poll["status"]),
        (&json!(query.id), &json!("ann"), &json!(200))
    );

    let passed_on = sim.requests("POST /v1/statement").pop().unwrap().header("traceparent").to_owned();
    let span = u64::from_str_radix(
        passed_on.strip_prefix(&format!("00-{}-", "41".repeat(16))).unwrap().strip_suffix("-01").unwrap(),
        16,
    );
    let exported = exported.lock().clone();
    // Protobuf keeps ids and text as they are.
    let has = |part: &[u8]| memchr::memmem::find(&exported, part).is_some();
    assert!(
        [
            &span.unwrap().to_be_bytes()[..],
            &[0x41; 16],
            &[0x42; 8],
            b"wait",
            b"attempt",
            query.first_id.as_bytes()
        ]
        .into_iter()
        .all(has)
    );
    assert!(
        !has(b"hunter2")
            && !has(token.as_bytes())
            && !has(SLUG_MARK.as_bytes())
            && !segue.log().contains(&token)
    );
}
