//! The backend routes, and who may call them when no credentials are configured.

use crate::support::*;

#[tokio::test]
async fn a_backend_added_through_the_api_is_usable_when_the_call_returns() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::start("probes: {interval: 1h, timeout: 20s}").await;
    let by_name = format!("http://localhost:{}", sim.address.port());
    let sent = json!({"name": "a", "proxyTo": format!("{by_name}/"), "externalUrl": "https://a.example", "ssl": false});
    assert_eq!(segue.post_ok("/entity?entityType=GATEWAY_BACKEND", sent).await, "");
    assert_eq!(segue.client(Trino).backend().await, "a");

    let stored = json!({"name": "a", "proxyTo": by_name, "externalUrl": "https://a.example", "active": true, "routingGroup": "adhoc"});
    for path in
        ["/gateway/backend/all", "/gateway/backend/active", "/entity/GATEWAY_BACKEND", "/api/public/backends"]
    {
        assert_eq!(segue.get(path).await, json!([stored]));
    }
    assert_eq!(segue.get("/api/public/backends/a").await, stored);
    assert_eq!(segue.get("/api/public/backends/a/state").await["trinoStatus"], "HEALTHY");

    segue.post_ok("/gateway/backend/deactivate/a", "").await;
    assert_eq!(segue.get("/gateway/backend/active").await, json!([]));
    let echo = segue
        .post_ok("/gateway/backend/modify/update", json!({"name": "a", "proxyTo": sim.url, "weight": "7"}))
        .await;
    assert_eq!(serde_json::from_str::<Value>(&echo).unwrap()["externalUrl"], "https://a.example");
    let status = segue.status("a").await;
    assert_eq!((&status["active"], &status["weight"]), (&json!(false), &json!(7)));
    segue.post_ok("/gateway/backend/activate/a", "").await;

    segue.post_ok("/gateway/backend/modify/delete", "a\n").await;
    assert_eq!(segue.get("/gateway/backend/all").await, json!([]));
}

#[tokio::test]
async fn a_bad_request_names_its_field_and_changes_nothing() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::start("").await;
    segue.add(&sim).await;
    let before = segue.get("/gateway/backend/all").await;
    for (route, body, status, message) in [
        (
            "modify/add",
            r#"{"name":"a","proxyTo":"http://b"}"#,
            409,
            "name: there is a backend named 'a' already",
        ),
        ("modify/update", r#"{"name":"a"}"#, 400, "proxyTo: is required"),
        (
            "modify/update",
            r#"{"name":"a","proxyTo":"b:8080"}"#,
            400,
            "proxyTo: expected an http or https URL",
        ),
        (
            "modify/update",
            r#"{"name":"a","proxyTo":"http://b","externalUrl":"javascript:x"}"#,
            400,
            "externalUrl: expected",
        ),
        (
            "modify/update",
            r#"{"name":"a","proxyTo":"http://b","routinggroup":"x"}"#,
            400,
            "routinggroup: there is no such field",
        ),
        (
            "modify/update",
            r#"{"name":"a","proxyTo":"http://b","active":"maybe"}"#,
            400,
            "active: expected true or false",
        ),
        ("modify/update", "{\"name\":\"a\",\n}", 400, "line 2 column 1"),
        ("modify/delete", r#"{"name":"a"}"#, 400, "bare name"),
        ("deactivate/nobody", "", 404, "there is no backend named 'nobody'"),
    ] {
        let reply = segue.post(&format!("/gateway/backend/{route}"), body).await;
        assert_eq!(reply.0, status, "{body}");
        assert_contains(&reply.1, message);
    }
    assert_eq!(segue.post("/entity?entityType=NOTHING", "{}").await.0, 400);
    assert_eq!(segue.get("/gateway/backend/all").await, before);
}

#[tokio::test]
async fn a_backend_in_the_file_can_only_be_activated_and_deactivated() {
    let sim = Sim::start("a", Trino);
    let mut segue = Segue::in_front_of(&[&sim]).await;
    for (route, body) in [("update", r#"{"name":"a","proxyTo":"http://b"}"#), ("delete", "a")] {
        let (status, message) = segue.post(&format!("/gateway/backend/modify/{route}"), body).await;
        assert_eq!(status, 409);
        assert_contains(&message, "declared in segue.yml");
    }
    segue.post_ok("/gateway/backend/deactivate/a", "").await;
    segue.kill();
    segue.launch().await;
    assert_contains(&segue.client(Trino).why_it_waits().await, "a is deactivated");
    segue.post_ok("/gateway/backend/activate/a", "").await;
    assert_eq!(segue.client(Trino).backend().await, "a");
}

#[tokio::test]
async fn a_restart_without_the_database_serves_the_fleet_as_last_read() {
    let sim = Sim::start("a", Trino);
    let mut segue = Segue::start("database: sqlite://data/segue.db").await;
    segue.add(&sim).await;
    segue.kill();
    std::fs::remove_dir_all(segue.file("data")).unwrap();
    std::fs::create_dir_all(segue.file("data/segue.db")).unwrap();
    segue.launch().await;
    assert_eq!(segue.client(Trino).backend().await, "a");
    assert_eq!(segue.post("/gateway/backend/deactivate/a", "").await.0, 503);
    assert_eq!(segue.metric("segue_database_up").await, 0.0);
}

#[tokio::test]
async fn without_credentials_only_a_direct_local_caller_is_answered() {
    let (private, public) = (Segue::start("").await, Segue::start("public_url: https://sql.example").await);
    for (base, header, expected) in [
        (&private.admin, ("accept", "*/*"), 200),
        (&private.admin, ("origin", private.admin.as_str()), 200),
        (&private.admin, ("origin", private.url.as_str()), 403),
        (&private.admin, ("origin", "null"), 403),
        (&private.admin, ("host", "rebound.example"), 403),
        (&private.admin, ("x-forwarded-for", "127.0.0.1"), 403),
        (&private.admin, ("forwarded", "for=127.0.0.1"), 403),
        (&private.url, ("accept", "*/*"), 403),
        (&private.url, ("origin", private.url.as_str()), 403),
        (&private.url, ("sec-fetch-site", "same-origin"), 403),
        (&public.url, ("accept", "*/*"), 403),
        (&public.admin, ("accept", "*/*"), 200),
    ] {
        let request =
            http().post(format!("{base}/gateway/backend/modify/delete")).header(header.0, header.1).body("x");
        assert_eq!(request.send().await.unwrap().status(), expected, "{base} {header:?}");
    }
    for path in ["/metrics", "/livez", "/readyz"] {
        let request = http().get(format!("{}{path}", private.admin)).header("host", "prometheus.example");
        assert_eq!(request.send().await.unwrap().status(), 200);
    }
}
