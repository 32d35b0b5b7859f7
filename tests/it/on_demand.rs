//! Backends that sleep, and backends that are found by name.

use std::sync::Arc;

use axum::http::HeaderMap;
use parking_lot::Mutex;

use crate::support::database::Database;
use crate::support::*;

pub async fn a_query_wakes_a_backend_once_and_it_sleeps_again(database: &Database) {
    let sim = Arc::new(Sim::start("a", Trino));
    sim.stop().await;
    let (calls, hooked) = (Arc::new(Mutex::new(Vec::new())), sim.clone());
    let seen = calls.clone();
    let hook = serve(async move |headers: HeaderMap, body: String| {
        seen.lock().push(format!("{body} {:?}", headers.get("authorization")));
        match &*body {
            "start" => hooked.boot(),
            "stop" => hooked.stop().await,
            _ => {}
        }
    })
    .await;
    let hooks = format!(
        "on_demand: {{start: {{url: '{hook}', body: start, headers: {{Authorization: k}}}}, stop: {{url: '{hook}', body: stop}}}}"
    );
    let spare = Sim::start("spare", Trino);
    let config = format!(
        "{}{}notices: {{webhooks: ['{hook}']}}\ngroups: {{adhoc: {{fallback: [spare], scaling: {{idle: 2s}}}}}}",
        database.create("sleep").await,
        backends(&[(&sim, &hooks), (&spare, "group: spare")])
    );
    let (one, other) = (Segue::on(&config).await, Segue::on(&config).await);
    one.until_health("a", "asleep").await;
    assert_eq!(one.get("/api/v1/backends/a/wanted").await, json!({"wanted": 0}));
    assert_eq!(one.metric(r#"segue_backend_asleep{backend="a",group="adhoc"}"#).await, 1.0);

    let query = one.client(Trino).submit("SELECT 1").await.finish_by_turns(&[&one, &other]).await;
    assert_eq!(query.backend(), "a");
    assert_contains(one.history("", 1).await[0]["waitedFor"].as_str().unwrap(), "a is asleep");
    eventually("it sleeps", async || other.status("a").await["onDemand"]["phase"] == "asleep").await;
    assert_eq!(*calls.lock(), [r#"start Some("k")"#, "stop None"]);

    other.run(&["backend", "wake", "a"]).await;
    one.until_health("a", "healthy").await;
    assert_contains(&one.fails(&["backend", "wake", "spare"]).await, "has no on_demand");
    assert!(!one.log().contains("backend is down"));
}

#[tokio::test]
async fn a_command_inherits_nothing_and_one_that_fails_or_hangs_gives_way_to_the_fallback() {
    let (spare, off) = (Sim::start("spare", Trino), free_address());
    let spy = "env > seen; ls -l /proc/self/fd/ >> seen; echo no quota >&2; exit 3";
    let segue = Segue::on(&format!(
        "groups: {{adhoc: {{fallback: [spare], scaling: {{start_timeout: 2s}}}}}}\nbackends:
- {{name: spare, url: '{}', group: spare}}
- {{name: a, url: 'http://{off}/a', on_demand: {{start: [sh, -c, '{spy}'], stop: ['true']}}}}
- {{name: b, url: 'http://{off}/b', on_demand: {{start: [sh, -c, 'sleep 600 & echo $! > child; wait'], stop: ['true']}}}}",
        spare.url
    ))
    .await;
    assert_eq!(segue.client(Trino).backend().await, "spare");
    assert_eq!(
        segue.status("a").await["healthDetail"],
        "asleep (its last start failed: its start hook ended with exit status: 3)"
    );
    assert_contains(&segue.log(), "no quota");
    let read = |name| std::fs::read_to_string(segue.file(name)).unwrap();
    let seen = read("seen");
    assert!(
        seen.contains("SEGUE_BACKEND=a") && !seen.contains("CARGO") && !seen.contains("socket:"),
        "{seen}"
    );
    let child = format!("/proc/{}/cmdline", read("child").trim());
    eventually("all of the hook is killed", async || std::fs::read(&child).unwrap_or_default().is_empty())
        .await;
}

#[tokio::test]
async fn a_name_gives_a_backend_for_its_address() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&format!(
        "backends: [{{name: pods, url: 'http://localhost:{}', discover: true}}]",
        sim.address.port()
    ))
    .await;
    assert_eq!(segue.status("pods@127.0.0.1").await["health"], "healthy");
    assert_eq!(segue.client(Trino).backend().await, "a");
    assert_contains(&segue.run(&["backend", "drain", "pods@127.0.0.1", "--wait"]).await, "is drained");
}
