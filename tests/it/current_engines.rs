//! What today's engines, their web UIs and their clients ask, on the simulator.

use base64::Engine as _;
use reqwest::header::HeaderValue;

use crate::support::*;

fn location(reply: &reqwest::Response) -> &str {
    reply.headers()["location"].to_str().unwrap()
}

#[tokio::test]
async fn jdbc_checks_its_connection_and_never_spins() {
    let sim = Sim::trino("a", 483);
    sim.state().login = Some("Basic right".to_owned());
    let segue = Segue::in_front_of(&[&sim]).await;
    for (login, status) in [("Basic right", 200), ("Basic wrong", 401)] {
        let check = http().head(format!("{}/v1/statement", segue.url)).header("authorization", login);
        assert_eq!(check.send().await.unwrap().status(), status);
    }
    let get = async |segue: &Segue, path| http().get(format!("{}{path}", segue.url)).send().await.unwrap();
    assert_eq!(get(&segue, "/v1/info/coordinator").await.status(), 200);

    sim.stop().await;
    segue.until_health("a", "down").await;
    let info: Value = get(&segue, "/v1/info").await.json().await.unwrap();
    assert_eq!((&info["nodeVersion"]["version"], &info["starting"]), (&json!("483"), &json!(true)));
    assert_eq!(get(&Segue::start("").await, "/v1/info").await.status(), 404);
}

#[tokio::test]
async fn a_wait_has_every_counter_and_counts_as_queued_time() {
    for engine in [Trino, Presto] {
        let sim = Sim::start("a", engine);
        let segue = Segue::on(&backends(&[(&sim, "")])).await;
        segue.post_ok("/gateway/backend/deactivate/a", "").await;
        let mut query = segue.client(engine).submit("SELECT pages=3").await;
        let millis = |query: &Query, name: &str| query.page["stats"][name].as_u64().unwrap();
        while millis(&query, "queuedTimeMillis") == 0 {
            query.poll().await;
        }
        for counter in ["nodes", "totalSplits", "completedSplits", "processedRows", "spilledBytes"] {
            assert_eq!(millis(&query, counter), 0);
        }
        let waited = millis(&query, "queuedTimeMillis");
        segue.post_ok("/gateway/backend/activate/a", "").await;
        let query = query.finish().await;
        assert_eq!(query.backend(), "a");
        assert!(
            millis(&query, "queuedTimeMillis") >= waited && millis(&query, "elapsedTimeMillis") >= waited
        );
    }
}

#[tokio::test]
async fn a_query_opens_on_its_own_cluster_in_trino_483s_web_ui() {
    let (a, b) = (Sim::trino("a", 434), Sim::trino("b", 483));
    let config = backends(&[(&a, ""), (&b, "group: second")]);
    let (one, other) = (Segue::start(&config).await, Segue::start(&config).await);
    let query = one.client(Trino).with("routing-group", "second").run("SELECT 1").await;
    let (id, link) = (&query.id, query.page["infoUri"].as_str().unwrap());
    assert_eq!(link, format!("{}/ui/?{id}#/queries/{id}", one.url));
    assert_eq!(location(&http().get(format!("{}/ui/query.html?{id}", one.url)).send().await.unwrap()), link);

    let page = http().get(link).send().await.unwrap();
    let pin = page.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
    assert_eq!(page.text().await.unwrap(), "b");
    let login = http().post(format!("{}/ui/auth/login", other.url)).header("cookie", &pin);
    let login = login.json(&json!({"username": "ann", "password": ""})).send().await.unwrap();
    assert_eq!(login.status(), 204);
    assert_contains(login.headers()["set-cookie"].to_str().unwrap(), "Trino-UI-Token");
    assert_eq!(location(&http().get(&one.url).send().await.unwrap()), format!("{}/ui/", one.url));
}

#[tokio::test]
async fn a_link_to_another_site_is_left_alone() {
    let sim = Sim::trino("a", 483);
    sim.state().info_url = Some("https://history.example.com/queries/");
    let segue = Segue::in_front_of(&[&sim]).await;
    let query = segue.client(Trino).run("SELECT 1").await;
    assert_eq!(query.page["infoUri"], format!("https://history.example.com/queries/{}", query.id));
}

#[tokio::test]
async fn heartbeats_take_no_page_and_segments_are_found_by_any_instance() {
    let (a, b) = (Sim::trino("a", 483), Sim::trino("b", 483));
    b.state().spools = true;
    let config = backends(&[(&a, ""), (&b, "group: second")]);
    let (one, other) = (Segue::start(&config).await, Segue::start(&config).await);
    let client = one.client(Trino).with("query-data-encoding", "json+zstd,json+lz4,json");

    let mut query = client.submit("SELECT pages=5").await;
    while query.next.is_some() {
        if !query.rows.is_empty() {
            assert_eq!(query.send(reqwest::Method::HEAD).await.status(), 200);
        }
        query.poll().await;
    }
    assert_eq!((query.backend(), query.rows.len()), ("a".to_owned(), 10));

    let mut query = client.with("routing-group", "second").submit("SELECT pages=3").await;
    while query.next.is_some() {
        query.poll().await;
    }
    for segment in std::mem::take(&mut query.segments) {
        let get = async |field: &str| {
            let path = segment[field].as_str().unwrap().strip_prefix(&one.url).unwrap();
            http().get(format!("{}{path}", other.url)).send().await.unwrap().error_for_status().unwrap()
        };
        query.rows.extend(get("uri").await.json::<Vec<Value>>().await.unwrap());
        get("ackUri").await;
    }
    assert_eq!((query.backend(), query.rows.len()), ("b".to_owned(), 6));
    assert_eq!((a.requests("GET /v1/spooled").len(), b.requests("GET /v1/spooled/ack").len()), (0, 3));
}

#[tokio::test]
async fn links_keep_the_path_of_an_ingress() {
    let sim = Sim::trino("a", 434);
    let fleet = backends(&[(&sim, "")]);
    let behind = Segue::start(&format!("{fleet}trusted_proxies: [127.0.0.1]")).await;
    let query = behind.client(Trino).header("x-forwarded-prefix", "/data/trino/").run("SELECT pages=3").await;
    assert_eq!(query.rows.len(), 6);
    assert!(query.page["infoUri"].as_str().unwrap().starts_with(&format!("{}/data/trino/ui/", behind.url)));

    let login = http().post(format!("{}/data/ui/login", behind.url)).header("x-forwarded-prefix", "/data");
    let login = login.send().await.unwrap();
    assert_eq!(location(&login), format!("{}/data/ui/", behind.url));
    assert_eq!(login.headers()["set-cookie"], "Trino-UI-Token=t; Path=/data/ui");

    let next = async |segue: &Segue, prefix| {
        segue.client(Trino).header("x-forwarded-prefix", prefix).submit("SELECT 1").await.next.unwrap()
    };
    assert!(next(&behind, "/a\"/../b").await.starts_with(&format!("{}/v1/", behind.url)));
    let exposed = Segue::start(&fleet).await;
    assert!(next(&exposed, "/data").await.starts_with(&format!("{}/v1/", exposed.url)));
    let named = Segue::start(&format!("{fleet}public_url: https://example.com/trino/")).await;
    assert!(next(&named, "/data").await.starts_with("https://example.com/trino/v1/statement/"));
}

#[tokio::test]
async fn an_accented_name_is_the_same_in_rules_history_and_on_the_cluster() {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let rules = project_file("tests/imports/rules-accented-user.yml");
    let fleet = backends(&[(&a, ""), (&b, "group: etl")]);
    for routing in
        [format!("rules: {{file: '{}'}}", rules.display()), "selectors: [{user: renée, group: etl}]".into()]
    {
        let segue = Segue::on(&format!("{fleet}routing: {{{routing}}}")).await;
        let mut client = segue.client(Trino);
        client.headers.insert("x-trino-user", HeaderValue::from_bytes(b"ren\xe9e").unwrap());
        let login = base64::prelude::BASE64_STANDARD.encode(b"ren\xe9e:x");
        assert_eq!(client.header("authorization", &format!("Basic {login}")).backend().await, "b");
        assert_eq!(
            b.requests("POST /v1/statement").pop().unwrap().headers["x-trino-user"].as_bytes(),
            b"ren\xe9e"
        );
        assert_eq!(segue.history("user=renée", 1).await[0]["user"], "renée");
        let explained = segue.post_ok("/api/v1/route", json!({"sql": "SELECT 1", "user": "renée"})).await;
        assert_contains(&explained, r#""backend":"b""#);
    }
}

#[tokio::test]
async fn an_inactive_cluster_gets_no_query_and_labelled_metrics_give_the_load() {
    let (presto, trino) = (Sim::start("p", Presto), Sim::trino("t", 483));
    presto.state().is_inactive = true;
    trino.state().other_queries = 7;
    let segue = Segue::in_front_of(&[&presto, &trino]).await;
    segue.until_health("p", "inactive").await;
    assert_eq!(segue.status("t").await["running"], 7);
    trino.state().no_workers = true;
    segue.until_health("t", "no_workers").await;
    assert!(!trino.requests("POST /ui/auth/login").is_empty());
}
