//! Probes, and what they do to routing.

use crate::support::*;

async fn backends_of_ten_queries(segue: &Segue, engine: Engine) -> String {
    let mut names = String::new();
    for _ in 0..10 {
        names += &segue.client(engine).backend().await;
    }
    names
}

#[tokio::test]
async fn probes_find_the_engine_the_load_and_each_unusable_state() {
    for engine in [Trino, Presto] {
        let sim = Sim::start("a", engine);
        sim.state().other_queries = 7;
        let segue = Segue::in_front_of(&[&sim]).await;
        let status = segue.status("a").await;
        assert_eq!(
            (&status["engine"], &status["running"], &status["workers"]),
            (&json!(engine), &json!(7), &json!(2))
        );
        assert_eq!(segue.metric(r#"segue_backend_running_queries{backend="a",group="adhoc"}"#).await, 7.0);

        for (health, wording) in
            [("starting", "starting"), ("shutting_down", "shutting down"), ("no_workers", "without workers")]
        {
            {
                let mut state = sim.state();
                (state.starting, state.shutting_down, state.no_workers) =
                    (health == "starting", health == "shutting_down", health == "no_workers");
            }
            segue.until_health("a", health).await;
            assert_contains(&segue.client(engine).why_it_waits().await, &format!("a is {wording}"));
        }
    }
}

#[tokio::test]
async fn the_least_loaded_backend_gets_the_query() {
    let (busy, idle) = (Sim::start("busy", Presto), Sim::start("i", Presto));
    busy.state().other_queries = 50;
    let segue = Segue::in_front_of(&[&busy, &idle]).await;
    assert_eq!(backends_of_ten_queries(&segue, Presto).await, "i".repeat(10));
}

#[tokio::test]
async fn a_backend_that_refuses_its_statistics_is_healthy_and_credentials_unlock_them() {
    let (stopped, secured, unlocked) =
        (Sim::start("x", Trino), Sim::start("s", Trino), Sim::start("u", Presto));
    stopped.stop().await;
    secured.state().refuses_statistics = true;
    unlocked.state().login = Some("Basic bW9uaXRvcjpodW50ZXIy".to_owned());
    let credentials = "credentials: {user: monitor, password: hunter2}";
    let segue = Segue::start(&backends(&[(&stopped, ""), (&secured, ""), (&unlocked, credentials)])).await;
    assert_eq!(backends_of_ten_queries(&segue, Trino).await, "s".repeat(10));
    assert_eq!(
        (&segue.status("s").await["running"], &segue.status("u").await["running"]),
        (&Value::Null, &json!(0))
    );
}

#[tokio::test]
async fn a_lost_probe_changes_nothing_and_a_dead_backend_returns_unaided() {
    let (a, parked) = (Sim::start("a", Trino), Sim::start("parked", Trino));
    let segue = Segue::in_front_of(&[&a, &parked]).await;
    segue.post_ok("/gateway/backend/deactivate/parked", "").await;
    for _ in 0..3 {
        a.fault("GET /v1/info", Fault::Status(500), 2);
        let probes = a.requests("GET /v1/info").len();
        eventually("five more probes", async || a.requests("GET /v1/info").len() >= probes + 10).await;
    }
    assert!(!segue.log().contains("backend is down"));

    for sim in [&a, &parked] {
        sim.stop().await;
        segue.until_health(&sim.name, "down").await;
        sim.boot();
        segue.until_health(&sim.name, "healthy").await;
    }
    assert_eq!(backends_of_ten_queries(&segue, Trino).await, "a".repeat(10));
}

#[tokio::test]
async fn readiness_and_early_queries_wait_for_the_first_probes() {
    let sim = Sim::start("a", Trino);
    sim.fault("GET /v1/info", Fault::Delay(std::time::Duration::from_secs(3600)), usize::MAX);
    let mut segue =
        Segue::prepare(&format!("probes: {{timeout: 1h, interval: 100ms}}\n{}", backends(&[(&sim, "")])));
    segue.spawn();
    let status = async |path| {
        http().get(format!("{}{path}", segue.url)).send().await.map_or(0, |reply| reply.status().as_u16())
    };
    eventually("it is alive and probing", async || {
        status("/livez").await == 200 && sim.requests("GET /v1/info").len() == 2
    })
    .await;
    assert_eq!(status("/readyz").await, 503);

    let client = segue.client(Trino);
    let end_probe = async {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        sim.stop().await;
    };
    assert_contains(&tokio::join!(client.why_it_waits(), end_probe).0, "a is down");
    assert_eq!(status("/trino-gateway/readyz").await, 200);
}

#[tokio::test]
async fn with_probes_off_the_first_query_works() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::start(&format!("probes: {{enabled: false}}\n{}", backends(&[(&sim, "")]))).await;
    assert_eq!(segue.client(Trino).backend().await, "a");
    assert!(sim.requests("GET /v1/info").is_empty());
}
