//! From a POST to a backend, or to a refusal.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::rustls;

use crate::support::*;

/// No probe after the first, so that only a submission can find a fault.
const RARE_PROBES: &str = "probes: {interval: 1h, timeout: 20s}\n";

#[tokio::test]
async fn each_family_of_client_reaches_its_own_engine_and_polls_through_segue() {
    let (trino, presto) = (Sim::start("t", Trino), Sim::start("p", Presto));
    let segue = Segue::in_front_of(&[&trino, &presto]).await;
    for (engine, expected) in [(Trino, "t"), (Presto, "p")] {
        let mut query = segue.client(engine).submit("SELECT pages=3").await;
        while query.next.is_some() {
            for link in
                ["infoUri", "nextUri", "partialCancelUri"].iter().filter_map(|key| query.page[key].as_str())
            {
                assert!(link.starts_with(&segue.url), "{link}");
            }
            query.poll().await;
        }
        assert_eq!((query.backend(), query.rows.len()), (expected.to_owned(), 6));
    }
    assert!(trino.state().seen.iter().all(|seen| !seen.target.contains("segue")));
    assert_eq!(
        segue.metric(r#"segue_queries_ended_total{backend="p",group="adhoc",outcome="finished"}"#).await,
        1.0
    );
}

#[tokio::test]
async fn either_routing_header_chooses_the_group_even_with_the_default_one_empty() {
    let (etl, bi) = (Sim::start("etl1", Trino), Sim::start("bi1", Trino));
    let segue = Segue::start(&backends(&[(&etl, "group: etl"), (&bi, "group: bi")])).await;
    let client = segue.client(Trino);
    assert_eq!(client.clone().header("x-trino-routing-group", "etl").backend().await, "etl1");
    assert_eq!(client.clone().header("x-presto-routing-group", "bi").backend().await, "bi1");

    let refused = client.submit("SELECT 1").await;
    assert_eq!((refused.page["stats"]["state"].as_str(), refused.error().as_str()), (Some("QUEUED"), ""));
    assert_eq!(
        refused.finish().await.error(),
        "NO_NODES_AVAILABLE: Segue: no backend in group 'adhoc' can take the query: it has no backends"
    );
    let unknown = client.with("routing-group", "\"<b>").run("SELECT 1").await;
    assert_eq!(unknown.error(), "QUERY_REJECTED: Segue: there is no routing group named '\"<b>'");
}

#[tokio::test]
async fn a_backend_that_fails_a_submission_is_passed_over_and_the_statement_runs_once() {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    b.state().other_queries = 100;
    let segue = Segue::start(&format!(
        "groups: {{adhoc: {{max_waiting: 0}}}}\n{RARE_PROBES}{}",
        backends(&[(&a, ""), (&b, "")])
    ))
    .await;
    let client = segue.client(Trino);
    assert_eq!(client.backend().await, "a");

    let statement = format!("INSERT INTO t VALUES ('{}')", "測".repeat(100_000));
    for fault in [Fault::Status(503), Fault::CutAfter(100), Fault::Drop] {
        a.fault("POST /v1/statement", fault, 2);
        assert_eq!(client.run(&statement).await.backend(), "b");
    }
    a.stop().await;
    assert_eq!(client.run(&statement).await.backend(), "b");
    assert_eq!(a.state().started.len(), 1);
    assert!(b.state().started == vec![statement; 4]);

    b.fault("POST /v1/statement", Fault::Status(502), 1);
    assert_contains(
        &client.run("SELECT 1").await.error(),
        "group 'adhoc' can take the query: a did not take the statement (connection refused); \
         b did not take the statement (it answered 502 Bad Gateway)",
    );
}

#[tokio::test]
async fn a_submission_stuck_on_a_hung_backend_moves_once_probes_find_it_dead() {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    b.state().other_queries = 100;
    let segue =
        Segue::start(&format!("timeouts: {{backend: 1h}}\n{}", backends(&[(&a, ""), (&b, "")]))).await;
    a.fault("POST /v1/statement", Fault::Delay(Duration::from_secs(3600)), 1);
    let client = segue.client(Trino);
    let hang = async {
        eventually("a has the statement", async || a.faults_left() == 0).await;
        a.fault("GET /v1/info", Fault::Status(504), usize::MAX);
    };
    assert_eq!(tokio::join!(client.backend(), hang).0, "b");
}

#[tokio::test]
async fn a_refused_login_goes_to_the_client_and_to_no_other_backend() {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    for sim in [&a, &b] {
        sim.state().login = Some("Basic right".to_owned());
    }
    let segue = Segue::in_front_of(&[&a, &b]).await;
    let reply = segue.client(Trino).header("authorization", "Basic hunter2").post("SELECT 1").await;
    assert_eq!(reply.status(), 401);
    assert_eq!(a.requests("POST /v1/statement").len() + b.requests("POST /v1/statement").len(), 1);

    let challenger = if a.requests("POST /v1/statement").is_empty() { "b" } else { "a" };
    let token_url = reply.headers()["www-authenticate"].to_str().unwrap().split('"').nth(1).unwrap();
    assert!(token_url.starts_with(&segue.url));
    assert_eq!(http().get(token_url).send().await.unwrap().text().await.unwrap(), challenger);
}

#[tokio::test]
async fn chunked_and_expect_bodies_arrive_whole_on_one_connection() {
    let sim = Sim::start("a", Presto);
    let segue = Segue::in_front_of(&[&sim]).await;
    let head = "POST /v1/statement?binaryResults=false HTTP/1.1\r\nHost: gateway\r\nX-Presto-User: ann\r\n";
    let mut stream = tokio::net::TcpStream::connect(segue.address).await.unwrap();
    let mut exchange = async |request: String, until: &str| {
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut reply = Vec::new();
        while !reply.ends_with(until.as_bytes()) {
            reply.push(stream.read_u8().await.unwrap());
        }
        String::from_utf8(reply).unwrap()
    };
    let interim =
        exchange(format!("{head}Expect: 100-continue\r\nContent-Length: 8\r\n\r\n"), "\r\n\r\n").await;
    assert!(interim.starts_with("HTTP/1.1 100"));
    assert_contains(
        &exchange("SELECT 1".into(), "[]}").await,
        r#""nextUri":"http://gateway/v1/statement/queued/"#,
    );
    exchange(format!("{head}Transfer-Encoding: chunked\r\n\r\n3\r\nSEL\r\n5\r\nECT 2\r\n0\r\n\r\n"), "[]}")
        .await;
    let seen = sim.requests("POST /v1/statement?binaryResults=false");
    assert_eq!(seen.iter().map(|seen| &seen.body[..]).collect::<Vec<_>>(), [b"SELECT 1", b"SELECT 2"]);
}

#[tokio::test]
async fn a_router_is_followed_only_to_a_known_backend() {
    let (router, coordinator, stranger) =
        (Sim::start("router", Presto), Sim::start("c", Presto), Sim::start("x", Presto));
    let segue = Segue::start(&backends(&[(&router, ""), (&coordinator, "group: behind")])).await;
    let client = segue.client(Presto);
    router.fault("POST", Fault::Redirect(format!("{}/v1/statement?retry=1", coordinator.url)), 1);
    assert_eq!(client.backend().await, "c");
    assert_eq!(coordinator.requests("POST /v1/statement?retry=1").len(), 1);

    router.fault("POST", Fault::Redirect(format!("{}/v1/statement", stranger.url)), 1);
    assert_contains(
        &client.run("SELECT 1").await.error(),
        "redirects to an address that is not an active backend's",
    );

    router.state().advertises = Some(stranger.url.clone());
    assert_eq!(client.backend().await, "router");
    assert!(stranger.state().seen.is_empty());

    router.state().advertises = Some(coordinator.url.clone());
    let query = client.submit("SELECT 1").await;
    query.send(reqwest::Method::GET).await;
    assert!(!coordinator.requests(&format!("GET /v1/statement/queued/{}", query.id)).is_empty());
}

#[tokio::test]
async fn forwarding_headers_count_only_from_a_trusted_proxy() {
    let sim = Sim::trino("a", 434);
    for (config, origin, forwarded_for) in [
        ("", None, "127.0.0.1"),
        ("trusted_proxies: [127.0.0.0/8]\n", Some("https://lb.example:8443/x"), "192.0.2.7"),
        ("public_url: https://sql.example\n", Some("https://sql.example"), "127.0.0.1"),
    ] {
        let segue = Segue::start(&format!("{config}{}", backends(&[(&sim, "")]))).await;
        let client = [
            ("Forwarded", "host=other.example;proto=http"),
            ("X-FORWARDED-Proto", "https"),
            ("X-Forwarded-Host", "lb.example"),
            ("X-Forwarded-Port", "8443"),
            ("X-Forwarded-For", "192.0.2.7"),
            ("X-Forwarded-Prefix", "/x"),
        ];
        let client =
            client.iter().fold(segue.client(Trino), |client, (name, value)| client.header(name, value));
        let origin = origin.unwrap_or(&segue.url);
        assert!(
            client.submit("SELECT 1").await.next.unwrap().starts_with(&format!("{origin}/v1/statement/"))
        );

        let seen = sim.requests("POST /v1/statement").pop().unwrap();
        assert_eq!(
            format!("{}://{}", seen.header("x-forwarded-proto"), seen.header("x-forwarded-host")),
            origin.trim_end_matches("/x")
        );
        assert_eq!(seen.header("x-forwarded-for"), forwarded_for);
        assert_eq!(seen.headers.iter().filter(|(name, _)| name.as_str().contains("forwarded")).count(), 3);
    }
}

#[tokio::test]
async fn a_cluster_that_refuses_forwarding_headers_gets_none() {
    let sim = Sim::start("a", Trino);
    sim.state().refuses_forwarded = true;
    let segue = Segue::in_front_of(&[&sim]).await;
    assert_eq!(segue.client(Trino).backend().await, "a");
    assert_eq!(sim.requests("POST /v1/statement").len(), 1);
    assert_eq!(http().get(format!("{}/v1/info", segue.url)).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn an_https_backend_is_reached_by_name_and_only_with_a_trusted_certificate() {
    pingora::tls::install_default_crypto_provider();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap();
    let start = |name| {
        let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let key = rustls::pki_types::PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
        let tls = rustls::ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .unwrap();
        let tls = tls.with_no_client_auth().with_single_cert(vec![issued.cert.der().clone()], key);
        (Sim::start_with(name, Trino, Some(std::sync::Arc::new(tls.unwrap()).into())), issued.cert.pem())
    };
    let ((trusted, certificate), (impostor, _)) = (start("trusted"), start("impostor"));
    let mut segue = Segue::prepare(&backends(&[(&trusted, ""), (&impostor, "")]));
    std::fs::write(segue.file("ca.pem"), certificate).unwrap();
    segue.command.env("SSL_CERT_FILE", "ca.pem");
    segue.launch().await;
    assert_eq!(segue.client(Trino).run("SELECT pages=3 rows=100 width=2000").await.backend(), "trusted");
    assert_eq!(http().get(format!("{}/v1/info", segue.url)).send().await.unwrap().status(), 200);
    assert_contains(segue.status("impostor").await["healthDetail"].as_str().unwrap(), "certificate");
    assert!(impostor.state().seen.is_empty());
}

#[tokio::test]
async fn only_listed_paths_reach_a_cluster() {
    let sim = Sim::start("a", Presto);
    let segue = Segue::start(&format!("{RARE_PROBES}{}", backends(&[(&sim, "")]))).await;
    sim.state().seen.clear();
    for line in ["PUT /v1/info/state", "GET /v1/jmx/mbean", "GET /ui/../v1/jmx", "GET /metrics"] {
        let reply = raw_exchange(
            segue.address,
            format!("{line} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"),
        )
        .await;
        assert!(reply.starts_with("HTTP/1.1 404"), "{line}: {reply}");
    }
    assert!(sim.state().seen.is_empty());
    let info: Value =
        http().get(format!("{}/v1/info", segue.url)).send().await.unwrap().json().await.unwrap();
    assert_eq!(info["environment"], "a");
}
