//! Pages on their way to the client.

use std::time::Duration;

use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const EXECUTING: &str = "GET /v1/statement/executing";

/// A query whose next poll brings its first rows.
async fn about_to_give_rows(client: &Client, sql: &str) -> Query {
    let mut query = client.submit(sql).await;
    query.poll().await;
    query
}

#[tokio::test]
async fn segue_compresses_large_pages_and_the_coordinator_does_not() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::in_front_of(&[&sim]).await;
    let sql = "SELECT pages=2 rows=500 width=300";
    let expected = Client::new(&sim.url, Trino).run(sql).await.rows;
    for (offer, encoding) in [("gzip", Some("gzip")), ("zstd, br, gzip", Some("zstd")), ("br", None)] {
        let client = segue.client(Trino).header("accept-encoding", offer);
        let query = client.run(sql).await;
        assert!(query.rows == expected);
        assert_eq!(query.headers.get("content-encoding").map(|value| value.to_str().unwrap()), encoding);
        assert!(!client.run("SELECT 1").await.headers.contains_key("content-encoding"));
        assert_eq!(sim.requests(EXECUTING).pop().unwrap().header("accept-encoding"), "identity");
    }

    let plain = Segue::start(&format!("compression: false\n{}", backends(&[(&sim, "")]))).await;
    let query = plain.client(Trino).header("accept-encoding", "gzip").run(sql).await;
    assert!(query.rows == expected && !query.headers.contains_key("content-encoding"));
}

#[tokio::test]
async fn gzip_from_a_backend_is_read_however_it_is_split() {
    let (asked, unasked) = (Sim::start("asked", Trino), Sim::start("unasked", Presto));
    unasked.state().always_gzip = true;
    let segue = Segue::start(&backends(&[(&asked, "gzip: true"), (&unasked, "")])).await;
    for sim in [&asked, &unasked] {
        sim.fault("POST /v1/statement", Fault::Trickle, 1);
        let query = segue.client(sim.engine).run("SELECT pages=2 rows=300 width=5000").await;
        assert_eq!((query.backend(), query.rows.len()), (sim.name.clone(), 600));
    }
    assert_eq!(asked.requests(EXECUTING)[0].header("accept-encoding"), "gzip");
}

#[tokio::test]
async fn a_head_that_trickles_in_is_rewritten() {
    let sim = Sim::start("a", Presto);
    let segue = Segue::in_front_of(&[&sim]).await;
    sim.fault("GET /v1/statement", Fault::Trickle, 10);
    let mut query = segue.client(Presto).submit("SELECT pages=2").await;
    query.poll_until_rows().await;
    assert!(query.next.as_ref().unwrap().starts_with(&segue.url));
    assert_eq!(query.finish().await.rows.len(), 4);
}

#[tokio::test]
async fn a_page_cut_short_never_looks_complete_and_can_be_polled_again() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::in_front_of(&[&sim]).await;
    let streaming = Segue::start(&format!("limits: {{result_memory: 0}}\n{}", backends(&[(&sim, "")]))).await;
    for (encoding, gzip_from_backend) in
        [("identity", false), ("gzip", false), ("zstd", false), ("identity", true)]
    {
        sim.state().always_gzip = gzip_from_backend;
        let client = segue.client(Trino).header("accept-encoding", encoding);
        let mut query = about_to_give_rows(&client, "SELECT rows=20000 width=30").await;
        for size in [40_000, 200] {
            sim.fault(EXECUTING, Fault::CutAfter(size), 1);
            query.poll().await;
            assert!(query.rows.is_empty());
        }
        // With no memory to hold it, the page has begun to go out when it is cut short.
        let mut streamed = query.clone();
        streamed.move_to(&streaming);
        sim.fault(EXECUTING, Fault::CutAfter(if gzip_from_backend { 40_000 } else { 400_000 }), 1);
        assert!(streamed.send(Method::GET).await.bytes().await.is_err(), "{encoding}");
        let query = query.finish().await;
        assert_eq!((query.backend(), query.rows.len()), ("a".to_owned(), 20_000));
    }
}

/// Such a reply ends the same way whether it is whole or not.
#[tokio::test]
async fn a_page_with_no_length_and_no_chunks_is_judged_by_its_brackets() {
    let listener = tokio::net::TcpListener::bind(free_address()).await.unwrap();
    let config = format!(
        "probes: {{enabled: false}}\nbackends: [{{name: a, url: 'http://{}'}}]",
        listener.local_addr().unwrap()
    );
    let segue = Segue::start(&config).await;
    let page =
        format!(r#"{{"id":"q","nextUri":"http://a/v1/statement/q/1","data":[["{}"]]}}"#, "}".repeat(50_000));
    let tag = ::segue::link::BackendId::new(
        "a",
        &format!("http://{}", listener.local_addr().unwrap()).parse().unwrap(),
    );
    let url = format!("{}/v1/statement/q/0?segue={}", segue.url, tag.as_str());
    for (size, is_whole) in [(page.len(), true), (30_000, false)] {
        let backend = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut request = Vec::new();
            while !request.ends_with(b"\r\n\r\n") {
                request.push(stream.read_u8().await.unwrap());
            }
            stream
                .write_all(
                    format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{}", &page[..size]).as_bytes(),
                )
                .await
                .unwrap();
        };
        let client = async { http().get(&url).send().await.unwrap().bytes().await };
        assert_eq!(tokio::join!(client, backend).0.is_ok(), is_whole);
    }
}

#[tokio::test]
async fn a_100_mb_page_reaches_a_slow_reader_unchanged() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::in_front_of(&[&sim]).await;
    let mut rows = Vec::new();
    for url in [&sim.url, &segue.url] {
        let query = about_to_give_rows(&Client::new(url, Trino), "SELECT rows=2000 width=50000").await;
        let reply = query.send(Method::GET).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        let page = reply.bytes().await.unwrap();
        rows.push(page.slice(memchr::memmem::find(&page, br#""columns""#).unwrap()..));
    }
    assert!(rows[0].len() > 100_000_000 && rows[0] == rows[1]);
}

#[tokio::test]
async fn a_slow_answer_and_a_closed_idle_connection_fail_no_poll() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::in_front_of(&[&sim]).await;
    let mut query = about_to_give_rows(&segue.client(Trino), "INSERT pages=8").await;
    sim.fault(EXECUTING, Fault::Delay(Duration::from_secs(45)), 1);
    query.poll().await;
    for _ in 0..4 {
        sim.stop().await;
        sim.reconnect();
        query.poll().await;
    }
    assert_eq!(query.finish().await.rows.len(), 16);
    assert_eq!(sim.state().started.len(), 1);
}

#[tokio::test]
async fn an_http_1_0_proxy_in_front_gets_no_chunks() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::in_front_of(&[&sim]).await;
    let query = about_to_give_rows(&segue.client(Trino), "SELECT rows=100 width=1000").await;
    let target = query.next.unwrap().replace(&segue.url, "");
    let reply = raw_exchange(segue.address, format!("GET {target} HTTP/1.0\r\nHost: gateway\r\n\r\n")).await;
    let page: Value = serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!(page["data"].as_array().unwrap().len(), 100);
}
