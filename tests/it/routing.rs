//! Rules, selectors, the external router, `kill_query`, and the explanation of each choice.

use std::sync::Arc;

use axum::Json;
use axum::http::HeaderMap;
use parking_lot::Mutex;

use crate::support::*;

async fn with_sample_rules(config: &str) -> Segue {
    let mut segue = Segue::prepare(&format!("{config}routing: {{rules: {{file: rules.yml}}}}"));
    std::fs::copy(project_file("conf/rules.yml"), segue.file("rules.yml")).unwrap();
    segue.launch().await;
    segue
}

#[tokio::test]
async fn rules_route_refuse_and_follow_edits() {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let segue = with_sample_rules(&backends(&[(&a, ""), (&b, "group: etl")])).await;
    let client = segue.client(Trino).with("catalog", "hive").with("schema", "web");
    assert_eq!(client.clone().with("routing-group", "etl").backend().await, "a");
    assert_eq!(client.clone().with("source", "airflow").backend().await, "b");
    assert_eq!(
        client.run(&format!("/* {} */ insert INTO t VALUES 1", "x".repeat(100_000))).await.backend(),
        "b"
    );
    let prepared = client.clone().with("prepared-statement", "p=SELECT+*+FROM+Clicks_V1");
    assert_contains(&prepared.run("EXECUTE p").await.error(), "QUERY_REJECTED: Segue: clicks_v1 is retired");
    assert_eq!(client.run("NOT EVEN (( 'SQL").await.backend(), "a");
    assert_eq!(segue.history("group=etl", 2).await[0]["reason"], "rules: writes; least_loaded");

    std::fs::write(segue.file("rules.yml"), "name: all\ncondition: request.nope()\nactions: ['']").unwrap();
    eventually("the edit is found broken", async || segue.metric("segue_rules_broken").await == 1.0).await;
    assert_contains(&segue.log(), "rules.yml:2: rule 'all': Segue has no `nope`");
    assert_eq!(client.clone().with("source", "airflow").backend().await, "b");
    assert_eq!(
        segue.get("/api/v1/rules").await["rules"],
        json!(["scheduled jobs", "writes", "retired table"])
    );

    std::fs::write(
        segue.file("rules.yml"),
        "\u{feff}name: all\r\ncondition: true\r\nactions:\r\n- result.put('routingGroup', 'etl')",
    )
    .unwrap();
    eventually("the edit applies", async || segue.metric("segue_rules_broken").await == 0.0).await;
    assert_eq!(client.backend().await, "b");
}

#[tokio::test]
async fn a_choice_is_explained_without_running_anything() {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let segue = with_sample_rules(
        &(backends(&[(&a, ""), (&b, "group: etl")]) + "groups: {etl: {fallback: [adhoc]}}\n"),
    )
    .await;
    segue.post_ok("/gateway/backend/deactivate/b", "").await;
    let route = |more: &[&str]| {
        let args =
            ["route", "--admin", &segue.admin, "--source", "airflow", "--header", "X-Trino-Catalog: hive"];
        output_of(segue_command(&[&args, more, &["-- note\nINSERT INTO web.t VALUES 1"]].concat()))
    };
    let found: Value = serde_json::from_str(&route(&["--json"]).await).unwrap();
    assert_eq!(
        (&found["fired"], &found["tables"]),
        (&json!(["scheduled jobs", "writes"]), &json!(["hive.web.t"]))
    );
    assert_eq!((&found["group"], &found["backend"]), (&json!("etl"), &json!("a")));
    assert_eq!(
        (&found["candidates"][0]["why"], &found["candidates"][1]["eligible"]),
        (&json!("is deactivated"), &json!(true))
    );
    assert_contains(&route(&[]).await, "rules: scheduled jobs, writes; fell back from etl; least_loaded");
    assert!(a.requests("POST /v1/statement").is_empty());
}

#[tokio::test]
async fn the_first_selector_that_matches_wins() {
    let (a, b) = (Sim::start("a", Presto), Sim::start("b", Presto));
    let selectors = "routing: {selectors: [{source: cli, group: adhoc}, {user: 'svc_.*', client_tags: [x, y], group: etl}]}";
    let segue = Segue::start(&(backends(&[(&a, ""), (&b, "group: etl")]) + selectors)).await;
    for (user, source, tags, backend) in [
        ("svc_1", "", "y, z,x", "b"),
        ("svc_1", "cli", "x,y", "a"),
        ("svc_1", "", "x", "a"),
        ("no_svc_1", "", "x,y", "a"),
    ] {
        let client = segue.client(Presto).with("user", user).with("source", source).with("client-tags", tags);
        assert_eq!(client.backend().await, backend, "{user} {source} {tags}");
    }
}

#[tokio::test]
async fn an_external_router_decides_within_its_deadline() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let router = serve(async move |headers: HeaderMap, Json(request): Json<Value>| {
        let source = headers["x-trino-source"].clone();
        log.lock().push((headers, request));
        Json(match source.as_bytes() {
            b"slow" => std::future::pending().await,
            b"banned" => json!({"errors": ["not today"]}),
            _ => json!({"routingGroup": "etl", "errors": [], "externalHeaders": {"X-Trino-Session": "a=b"}}),
        })
    })
    .await;
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let config = |timeout| {
        format!(
            "{}routing: {{external: {{url: '{router}/hunter2', timeout: {timeout}}}}}",
            backends(&[(&a, ""), (&b, "group: etl")])
        )
    };
    let (patient, hasty) = (Segue::start(&config("1m")).await, Segue::start(&config("50ms")).await);
    let client =
        patient.client(Trino).header("authorization", "Bearer hunter2").with("extra-credential", "k=hunter2");
    assert_eq!(client.clone().with("source", "x").run("SELECT * FROM a.b.c").await.backend(), "b");
    assert_eq!(b.requests("POST /v1/statement")[0].header("x-trino-session"), "a=b");
    let banned =
        client.with("source", "banned").with("prepared-statement", "p=CALL+a.b.c%28%27hunter2%27%29");
    assert_contains(&banned.run("CALL a.b.c('hunter2')").await.error(), "not today");
    let with_slug = http().put(format!("{}/v1/statement/chosen?slug=hunter2", patient.url));
    with_slug.headers(banned.headers).body("SELECT 1").send().await.unwrap();
    assert_eq!(asked.lock().len(), 3);
    let request = asked.lock()[0].1.clone();
    assert_eq!(
        (&request["trinoRequestUser"]["user"], &request["trinoQueryProperties"]["tables"]),
        (&json!("ann"), &json!(["a.b.c"]))
    );
    assert!(asked.lock().iter().all(|(headers, request)| {
        !format!("{:?}{request}", headers.values().collect::<Vec<_>>()).contains("hunter2")
    }));

    let slow = hasty.client(Trino).with("source", "slow");
    assert_eq!([slow.backend().await, slow.with("routing-group", "etl").backend().await], ["a", "b"]);
    assert_eq!(hasty.metric("segue_external_router_errors_total").await, 2.0);
}

#[tokio::test]
async fn kill_query_goes_to_the_owner_from_any_instance() {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let config = backends(&[(&a, ""), (&b, "group: etl")]);
    let (one, other) = (Segue::start(&config).await, Segue::start(&config).await);
    let mut victim = one.client(Trino).with("routing-group", "etl").submit("SELECT pages=9").await;
    victim.poll_until_rows().await;
    one.post_ok("/gateway/backend/deactivate/b", "").await;
    let kill = format!("CALL system.runtime.kill_query(message => 'm', query_id => '{}')", victim.id);
    let transaction = one
        .client(Trino)
        .with("transaction-id", "NONE")
        .run("START TRANSACTION")
        .await
        .reply_header("started-transaction-id");
    for client in
        [one.client(Trino), other.client(Trino), one.client(Trino).with("transaction-id", &transaction)]
    {
        assert_eq!(client.run(&kill).await.backend(), "b");
    }
    assert_eq!(
        one.client(Trino)
            .run("CALL system.runtime.kill_query('20260101_000000_00000_aaaaa')")
            .await
            .backend(),
        "a"
    );
}

#[tokio::test]
async fn every_query_sees_one_whole_version_of_the_rules() {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let segue = with_sample_rules(&backends(&[(&a, ""), (&b, "group: etl")])).await;
    let sample = std::fs::read_to_string(segue.file("rules.yml")).unwrap();
    let edits = async {
        for (text, broken) in
            [("name: [", 1.0), (&sample.replace("writes", "loads"), 0.0), ("", 1.0), (&sample, 0.0)]
        {
            std::fs::write(segue.file("rules.yml"), text).unwrap();
            eventually("the edit is read", async || segue.metric("segue_rules_broken").await == broken).await;
        }
    };
    // The statement counts whatever type its client says that it has.
    let plain = segue.client(Trino);
    let typed = ["text/plain", "application/x-www-form-urlencoded"]
        .map(|kind| plain.clone().header("content-type", kind));
    let clients = typed.iter().chain([&plain]).cycle().take(50).map(async |client| {
        loop {
            assert_eq!(client.run("INSERT INTO a.b.c VALUES 1").await.backend(), "b");
        }
    });
    tokio::select! {
        () = edits => {}
        _ = futures::future::join_all(clients) => {}
    }
    assert!(a.requests("POST /v1/statement").is_empty() && !b.requests("POST /v1/statement").is_empty());
}

#[tokio::test]
async fn an_explanation_says_what_a_real_query_would_meet() {
    let (a, b, etl) = (Sim::start("a", Trino), Sim::start("b", Trino), Sim::start("etl1", Trino));
    let settings = "routing: {selectors: [{user: loader, group: etl}]}
groups: {etl: {max_running_per_backend: 1, max_waiting: 1}}\n";
    let segue =
        Segue::on(&(settings.to_owned() + &backends(&[(&a, ""), (&b, ""), (&etl, "group: etl")]))).await;
    let explain = async |user: &str| {
        let found: Value = serde_json::from_str(
            &segue.post_ok("/api/v1/route", json!({"sql": "SELECT 1", "user": user})).await,
        )
        .unwrap();
        let why = |field: &str| found[field].as_str().unwrap_or_default().to_owned();
        (found["backend"].clone(), found["possibleBackends"].clone(), why("waits"), why("refusal"))
    };
    let none = String::new;
    assert_eq!(explain("ann").await, (Value::Null, json!(["a", "b"]), none(), none()));
    assert_eq!(explain("loader ").await, (json!("etl1"), json!(["etl1"]), none(), none()));

    let loader = segue.client(Trino).with("user", "loader");
    loader.submit("SELECT 1").await;
    let (backend, _, waits, refusal) = explain("loader").await;
    assert_eq!((backend, refusal), (Value::Null, none()));
    assert_contains(
        &loader.submit("SELECT 1").await.page["warnings"].to_string(),
        &format!("waiting, as {waits}\""),
    );
    let (.., refusal) = explain("loader").await;
    assert_eq!(loader.run("SELECT 1").await.error(), format!("QUERY_QUEUE_FULL: Segue: {refusal}"));
}

#[tokio::test]
async fn a_group_that_falls_back_takes_its_turn_among_the_other_groups_queries() {
    let (main, spare) = (Sim::start("main", Trino), Sim::start("spare", Trino));
    let settings = "groups: {adhoc: {fallback: [spare]}, spare: {max_running_per_backend: 1}}\n";
    let segue = Segue::on(&(settings.to_owned() + &backends(&[(&main, ""), (&spare, "group: spare")]))).await;
    segue.post_ok("/gateway/backend/deactivate/main", "").await;
    let own = segue.client(Trino).with("routing-group", "spare");
    let running = own.submit("SELECT 0").await;
    let (first, second) = (segue.client(Trino).submit("SELECT 1").await, own.submit("SELECT 2").await);
    running.finish().await;
    tokio::join!(second.finish(), first.finish());
    assert_eq!(spare.state().started, ["SELECT 0", "SELECT 1", "SELECT 2"]);
}

#[tokio::test]
async fn rules_see_the_user_of_an_opaque_token_and_the_text_of_a_prepared_statement() {
    let calls = Arc::new(Mutex::new(0));
    let counted = calls.clone();
    let provider = serve(async move |headers: HeaderMap| {
        *counted.lock() += 1;
        match headers["authorization"].as_bytes() {
            b"Bearer hunter2" => Ok(Json(json!({"sub": "loader"}))),
            _ => Err(axum::http::StatusCode::UNAUTHORIZED),
        }
    })
    .await;
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let fleet = backends(&[(&a, ""), (&b, "group: etl")]);
    let mut segue = Segue::prepare(&format!(
        "{fleet}routing: {{rules: {{file: rules.yml}}, user_info_url: '{provider}'}}"
    ));
    let rule = r#"name: loads
condition: 'trinoRequestUser.userExistsAndEquals("loader") || trinoQueryProperties.getBody().contains("orders")'
actions: ['result.put("routingGroup", "etl")']"#;
    std::fs::write(segue.file("rules.yml"), rule).unwrap();
    segue.launch().await;
    for token in ["Bearer hunter2", "Bearer hunter2", "Bearer other"] {
        let mut client = segue.client(Trino).header("authorization", token);
        client.headers.remove("x-trino-user");
        client.post("SELECT 1").await;
    }
    let posts = [&a, &b].map(|sim| sim.requests("POST /v1/statement").len());
    assert_eq!((posts, *calls.lock()), ([1, 2], 2));
    let prepared = segue.client(Trino).with("prepared-statement", "statement1=SELECT+*+FROM+a.b.orders");
    assert_eq!(prepared.run("EXECUTE statement1").await.backend(), "b");
}
