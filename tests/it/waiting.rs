//! The queue and draining, over the wire.

use reqwest::Method;

use crate::support::*;

/// A backend that is at its limit of one query.
async fn full(engine: Engine, settings: &str) -> (Sim, Segue, Query) {
    let sim = Sim::start("a", engine);
    sim.state().login = Some("Basic YW5uOmh1bnRlcjI=".into());
    let segue = Segue::on(&format!(
        "groups: {{adhoc: {{max_running_per_backend: 1, {settings}}}}}\n{}",
        backends(&[(&sim, "")])
    ))
    .await;
    let running = ann(&segue, engine).submit("SELECT 0").await;
    (sim, segue, running)
}

fn ann(segue: &Segue, engine: Engine) -> Client {
    segue.client(engine).header("authorization", "Basic YW5uOmh1bnRlcjI=")
}

async fn by_id(client: &Client, method: Method, id: &str) -> reqwest::Response {
    http()
        .request(method, format!("{}/v1/query/{id}", client.url))
        .headers(client.headers.clone())
        .send()
        .await
        .unwrap()
}

#[tokio::test]
async fn a_query_waits_for_a_place_and_only_a_get_starts_it() {
    for engine in Engine::ALL {
        let (sim, segue, running) = full(engine, "").await;
        let mut query = ann(&segue, engine).with("session", "a=b").submit("INSERT INTO t VALUES 1").await;
        assert_contains(&query.page["warnings"].to_string(), "max_running_per_backend");
        query.poll().await;
        assert_eq!((&query.page["stats"]["state"], &query.id), (&json!("QUEUED"), &query.first_id));
        assert_eq!(segue.metric(r#"segue_queries_waiting{group="adhoc"}"#).await, 1.0);
        let status: Value = by_id(&query.client, Method::GET, &query.id).await.json().await.unwrap();
        assert_eq!(status["state"], "QUEUED");

        running.finish().await;
        assert_eq!(query.send(Method::HEAD).await.status(), 200);
        assert!(sim.requests("POST /v1/statement").iter().all(|seen| !seen.body.starts_with(b"INSERT")));
        let query = query.finish().await;
        assert_eq!((query.backend(), sim.state().started.len()), ("a".into(), 2));
        assert_eq!(
            sim.requests("POST /v1/statement").pop().unwrap().header(&format!("x-{engine}-session")),
            "a=b"
        );
        let record = segue.history("outcome=finished&text=INSERT", 1).await.remove(0);
        assert_eq!((&record["id"], &record["backend"]), (&json!(query.first_id), &json!("a")));
    }
}

#[tokio::test]
async fn a_waiting_query_is_cancelled_by_its_url_its_id_or_kill_query_and_only_by_its_user() {
    let (sim, segue, running) = full(Trino, "").await;
    let client = ann(&segue, Trino);
    let mut queries = Vec::new();
    for _ in 0..3 {
        queries.push(client.submit("INSERT INTO t VALUES 1").await);
    }
    assert_eq!(queries[0].send(Method::DELETE).await.status(), 204);
    assert_eq!(by_id(&segue.client(Trino), Method::DELETE, &queries[1].id).await.status(), 401);
    assert_eq!(
        by_id(&client.clone().with("user", "bob"), Method::DELETE, &queries[1].id).await.status(),
        403
    );
    assert_eq!(by_id(&client, Method::DELETE, &queries[1].id).await.status(), 204);
    assert_eq!(client.run(&format!("CALL system.runtime.kill_query('{}')", queries[2].id)).await.error(), "");
    running.finish().await;
    for query in queries {
        assert_contains(&query.finish().await.error(), "USER_CANCELED");
    }
    assert_eq!(sim.state().started, ["SELECT 0"]);
    segue.history("outcome=cancelled", 3).await;
}

#[tokio::test]
async fn the_first_id_cancels_a_query_that_has_left_the_queue() {
    let (sim, segue, running) = full(Trino, "").await;
    let mut query = ann(&segue, Trino).submit("SELECT 1 pages=9").await;
    running.finish().await;
    query.poll_until_rows().await;
    query.client.run(&format!("CALL system.runtime.kill_query('{}')", query.first_id)).await;
    assert_contains(sim.state().started.last().unwrap(), &query.id);
    assert_eq!(by_id(&query.client, Method::DELETE, &query.first_id).await.status(), 204);
    assert_contains(&query.finish().await.error(), "USER_CANCELED");
}

#[tokio::test]
async fn the_queue_is_bounded_and_a_stranger_cannot_fill_it() {
    let (sim, segue, _running) = full(Trino, "max_waiting: 3, queue_timeout: 2s").await;
    let (client, stranger) =
        (ann(&segue, Trino), segue.client(Trino).header("authorization", "Basic YW5uOng="));
    let refusal = stranger.post("SELECT 1").await;
    assert!(refusal.status() == 401 && refusal.headers().contains_key("www-authenticate"));

    sim.stop().await;
    segue.until_health("a", "down").await;
    let unverified = stranger.submit("SELECT 1").await;
    assert_contains(&stranger.run("SELECT 1").await.error(), "whose login no cluster can check");
    let known = [client.submit("SELECT 1").await, client.submit("SELECT 1").await];
    assert_contains(
        &client.run("SELECT 1").await.error(),
        "QUERY_QUEUE_FULL: Segue: the queue of group 'adhoc' is full",
    );
    for query in known.into_iter().chain([unverified]) {
        assert_contains(&query.finish().await.error(), "waited for 2s in group 'adhoc' (queue_timeout)");
    }
}

#[tokio::test]
async fn dispatch_prefers_the_polls_login_and_passes_on_a_refusal() {
    let (sim, segue, running) = full(Trino, "").await;
    let mut query = ann(&segue, Trino).submit("SELECT 1").await;
    running.finish().await;
    sim.state().login = Some("Bearer renewed".into());
    assert_eq!(query.send(Method::GET).await.status(), 401);
    let mut guessed = query.clone();
    guessed.next =
        Some(format!("{}/v1/statement/waiting/{}?segue=.k{}", segue.url, query.id, "0".repeat(32)));
    assert_eq!(guessed.send(Method::GET).await.status(), 404);
    query.client = query.client.header("authorization", "Bearer renewed");
    assert_eq!(query.finish().await.backend(), "a");
}

#[tokio::test]
async fn a_waiting_query_outlives_its_instance_unless_only_its_post_had_a_secret() {
    let (_sim, mut segue, running) = full(Trino, "").await;
    let plain = ann(&segue, Trino).submit("INSERT INTO t VALUES 1").await;
    let mut secret = ann(&segue, Trino).with("extra-credential", "key=hunter2").submit("SELECT 1").await;
    secret.client.headers.remove("x-trino-extra-credential");
    segue.kill();
    segue.launch().await;
    running.finish().await;
    assert_eq!(plain.finish().await.backend(), "a");
    assert_contains(
        &secret.finish().await.error(),
        "x-trino-extra-credential, which only the instance that received it has",
    );
}

pub async fn two_instances_share_a_queue_and_a_drain(database: &database::Database) {
    let sim = Sim::start("a", Trino);
    let config = format!(
        "{}\ngroups: {{adhoc: {{max_running_per_user: 1}}}}\n{}",
        database.create("line").await,
        backends(&[(&sim, "")])
    );
    let (one, other) = (Segue::on(&config).await, Segue::on(&config).await);
    let running = one.client(Trino).submit("SELECT 0").await;
    let waiting = one.client(Trino).submit("SELECT 1 pages=2").await;
    let only = [&other];
    let (_, waited) = tokio::join!(running.finish_by_turns(&only), waiting.finish_by_turns(&only));
    assert_eq!(waited.backend(), "a");

    let client = other.client(Trino).with("transaction-id", "NONE");
    let id = client.run("START TRANSACTION").await.reply_header("started-transaction-id");
    let unpolled = other.client(Trino).with("user", "bob").submit("SELECT 2").await;
    let drain = async |timeout| {
        let command =
            segue_command(&["backend", "drain", "a", "--wait", "--timeout", timeout, "--admin", &one.admin]);
        tokio::process::Command::from(command).output().await.unwrap()
    };
    eventually("the drain knows what is open", async || {
        let output = drain("1s").await;
        assert!(!output.status.success());
        String::from_utf8_lossy(&output.stderr).contains("have not finished: 1; open transactions: 1")
    })
    .await;
    assert_eq!(one.get("/api/v1/backends/a/drain").await["notYetPolled"], 1);
    unpolled.finish().await;
    client.with("transaction-id", &id).run("COMMIT").await;
    assert!(drain("1m").await.status.success());
}

#[tokio::test]
async fn a_cancel_before_the_first_poll_on_a_cluster_keeps_a_write_from_starting() {
    let (sim, segue, running) = full(Trino, "").await;
    let mut query = ann(&segue, Trino).submit("INSERT INTO t VALUES 1").await;
    running.finish().await;
    while query.id == query.first_id {
        query.poll().await;
    }
    assert_eq!(by_id(&query.client, Method::DELETE, &query.first_id).await.status(), 204);
    assert_contains(&query.finish().await.error(), "USER_CANCELED");
    assert_eq!(sim.state().started, ["SELECT 0"]);
}

#[tokio::test]
async fn no_edit_of_its_url_makes_a_write_run_twice() {
    let sims = [Sim::start("a", Trino), Sim::start("b", Trino), Sim::start("shadow", Trino)];
    let [a, b, shadow] = &sims;
    let settings = "groups: {adhoc: {unreachable_timeout: 2s, shadow: {group: next, sample: 1}}}\n";
    let segue =
        Segue::on(&(settings.to_owned() + &backends(&[(a, ""), (b, ""), (shadow, "group: next")]))).await;
    let switch = async |path: &str| segue.post_ok(&format!("/gateway/backend/{path}"), "").await;
    switch("deactivate/a").await;
    switch("deactivate/b").await;
    let mut query = segue.client(Trino).submit("INSERT INTO t VALUES wait=9").await;
    let pose_as_a_read = |query: &mut Query| {
        query.next = query.next.take().map(|next| next.replace(".w", "").replace(".m", "") + ".m");
    };
    switch("activate/a").await;
    while a.state().started.is_empty() {
        pose_as_a_read(&mut query);
        query.poll().await;
    }
    switch("activate/b").await;
    a.stop().await;
    while query.next.is_some() {
        pose_as_a_read(&mut query);
        query.poll().await;
    }
    assert_contains(&query.error(), "was not run again");
    assert!(b.state().started.is_empty() && shadow.state().started.is_empty());
}

#[tokio::test]
async fn a_header_that_the_router_set_goes_with_the_statement_from_any_instance() {
    let router = serve(async || axum::Json(json!({"externalHeaders": {"X-Tenant": "router"}}))).await;
    let sim = Sim::start("a", Trino);
    let routing = format!("routing: {{external: {{url: '{router}', timeout: 1m}}}}\n");
    let mut segue = Segue::on(&(routing + &backends(&[(&sim, "")]))).await;
    segue.post_ok("/gateway/backend/deactivate/a", "").await;
    let client = segue.client(Trino);
    let queries =
        [client.submit("SELECT 1").await, client.header("x-tenant", "client").submit("SELECT 2").await];
    segue.kill();
    segue.launch().await;
    segue.until_database_is(true).await;
    segue.post_ok("/gateway/backend/activate/a", "").await;
    for query in queries {
        query.finish().await;
        assert_eq!(sim.requests("POST /v1/statement").pop().unwrap().header("x-tenant"), "router");
    }
}

#[tokio::test]
async fn a_ticket_that_segue_cannot_read_cancels_nobody_elses_query() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&backends(&[(&sim, "")])).await;
    segue.post_ok("/gateway/backend/deactivate/a", "").await;
    let with_ticket = |ticket| segue.client(Trino).header("authorization", ticket);
    let query = with_ticket("Negotiate YW5u").submit("SELECT 1").await;
    assert_eq!(by_id(&with_ticket("Negotiate Ym9i"), Method::DELETE, &query.id).await.status(), 403);
    assert_eq!(by_id(&query.client, Method::DELETE, &query.id).await.status(), 204);
}
