//! TLS on the listeners and to backends.

use std::process::Command;

use crate::support::*;

#[tokio::test]
async fn both_listeners_speak_tls_and_follow_their_files() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::with_tls(&backends(&[(&sim, "")])).await;
    let query = segue.client(Trino).submit("SELECT 1").await;
    assert!(query.next.as_ref().unwrap().starts_with("https://"));
    assert_eq!(query.finish().await.backend(), "a");
    assert_eq!(sim.requests("POST /v1/statement")[0].header("x-forwarded-proto"), "https");
    assert!(segue.metric(r#"segue_certificate_expiry_timestamp_seconds{listener="admin"}"#).await > 2e9);

    let (old, renewed) = (std::fs::read_to_string(segue.file("tls.pem")).unwrap(), pki::issue());
    let shows = async |url: &str, pem: &str| {
        // A new client, since a resumed session would remember the old certificate.
        let roots = [reqwest::Certificate::from_der(pki::CA.der()).unwrap()];
        let client =
            reqwest::Client::builder().no_proxy().tls_info(true).tls_certs_only(roots).build().unwrap();
        let reply = client.get(format!("{url}/livez")).send().await.unwrap();
        reply.extensions().get::<reqwest::tls::TlsInfo>().unwrap().peer_certificate() == Some(&pki::der(pem))
    };
    std::fs::write(segue.file("tls.pem"), &renewed[..renewed.len() / 2]).unwrap();
    eventually("half a file is noticed", async || segue.log().contains("the old certificate stays")).await;
    assert!(shows(&segue.url, &old).await);
    std::fs::write(segue.file("tls.pem"), &renewed).unwrap();
    eventually("both are renewed", async || {
        shows(&segue.url, &renewed).await && shows(&segue.admin, &renewed).await
    })
    .await;
}

#[tokio::test]
async fn http_2_carries_pages_large_headers_and_the_clusters_own_pages() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::with_tls(&backends(&[(&sim, "")])).await;
    let curl = async |arguments: &[&str]| {
        let mut curl = Command::new("curl");
        curl.args([
            "-sSf",
            "--noproxy",
            "*",
            "--http2",
            "--compressed",
            "-w",
            "\n%{http_version}",
            "-H",
            "X-Trino-User: ann",
        ]);
        curl.arg("--cacert").arg(segue.file("ca.pem")).args(arguments);
        output_of(curl).await.strip_suffix("\n2").unwrap().to_owned()
    };
    let prepared = format!("X-Trino-Prepared-Statement: p={}", "x".repeat(50_000));
    let (mut page, mut rows) = (
        curl(&[
            "-H",
            &prepared,
            "-d",
            "SELECT pages=2 rows=9000 width=50",
            &format!("{}/v1/statement", segue.url),
        ])
        .await,
        0,
    );
    while let Some(next) = serde_json::from_str::<Value>(&page).unwrap()["nextUri"].as_str() {
        page = curl(&[next]).await;
        rows += page.matches(r#"["a","#).count();
    }
    assert_eq!(rows, 18_000);
    assert_eq!(curl(&[&format!("{}/ui/", segue.url)]).await, "a");
    assert_contains(&curl(&["-I", &format!("{}/livez", segue.url)]).await, "200");
}

#[tokio::test]
async fn a_client_certificate_is_shown_only_on_segues_own_calls_unless_asked() {
    for on_queries in [false, true] {
        let sim = Sim::start_with("a", Trino, Some(pki::acceptor()));
        let tls = format!("tls: {{ca: ca.pem, certificate: tls.pem, certificate_on_queries: {on_queries}}}");
        let segue = Segue::with_tls(&backends(&[(&sim, &tls)])).await;
        let query = segue.client(Trino).run("SELECT 1").await;
        for path in [format!("v1/query/{}", query.id), "ui/".to_owned()] {
            assert_eq!(http().get(format!("{}/{path}", segue.url)).send().await.unwrap().status(), 200);
        }
        let seen = sim.requests("");
        let (clients, own): (Vec<_>, Vec<_>) =
            seen.iter().partition(|seen| !seen.header("x-forwarded-for").is_empty());
        assert!(clients.len() > 5 && clients.iter().all(|seen| seen.has_certificate == on_queries));
        assert!(!own.is_empty() && own.iter().all(|seen| seen.has_certificate));
    }
}

#[tokio::test]
async fn a_password_sent_over_tls_is_not_passed_to_prestos_plain_port() {
    let (plain, allowed) = (Sim::start("plain", Presto), Sim::start("allowed", Presto));
    let segue =
        Segue::with_tls(&backends(&[(&plain, ""), (&allowed, "group: other, unchecked_passwords: true")]))
            .await;
    let client = segue.client(Presto).header("authorization", "Basic YW5uOmh1bnRlcjI=");
    assert_contains(&client.run("SELECT 1").await.error(), "plain may check no password on a plain port");
    let list = http().get(format!("{}/v1/query", segue.url)).headers(client.headers.clone());
    assert_eq!(list.send().await.unwrap().status(), 403);
    assert!(plain.requests("").iter().all(|seen| seen.header("authorization").is_empty()));
    assert_eq!(client.with("routing-group", "other").backend().await, "allowed");
}
