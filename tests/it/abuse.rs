//! Callers with no login that try to stall or fill Segue.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

/// Sends `start`, and then a byte every 100 ms for as long as it is allowed to.
async fn drip(stream: impl AsyncRead + AsyncWrite + Send + 'static, start: &[u8]) -> String {
    let (mut reader, mut writer) = tokio::io::split(stream);
    writer.write_all(start).await.unwrap();
    let dripping = tokio::spawn(async move {
        while writer.write_all(b"x").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    let mut reply = Vec::new();
    let _ = tokio::time::timeout(Duration::from_secs(90), reader.read_to_end(&mut reply)).await.unwrap();
    dripping.abort();
    String::from_utf8_lossy(&reply).into_owned()
}

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
}

async fn open_http2(segue: &Segue) -> tokio_rustls::client::TlsStream<TcpStream> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(pki::CA.der().clone()).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::CryptoProvider::get_default().unwrap().clone(),
    );
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let (connector, stream) = (
        tokio_rustls::TlsConnector::from(Arc::new(config)),
        TcpStream::connect(segue.address).await.unwrap(),
    );
    let mut stream = connector.connect("localhost".try_into().unwrap(), stream).await.unwrap();
    stream
        .write_all(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), frame(4, 0, 0, &[])].concat())
        .await
        .unwrap();
    stream
}

#[tokio::test]
async fn a_request_has_one_deadline_however_it_is_spread_out() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::start(&(backends(&[(&sim, "")]) + "timeouts: {client: 2s}")).await;
    let admin = segue.admin.trim_start_matches("http://").parse().unwrap();
    let with_body = |path| format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5000\r\n\r\n");
    let head = || "GET /livez HTTP/1.1\r\nX-Slow: ".to_owned();
    let requests = [
        (segue.address, head()),
        (segue.address, with_body("/v1/statement")),
        (segue.address, with_body("/ui/login")),
        (admin, head()),
        (admin, with_body("/api/v1/session")),
    ];
    for reply in join_all(requests.iter().map(async |(address, start)| {
        drip(TcpStream::connect(address).await.unwrap(), start.as_bytes()).await
    }))
    .await
    {
        assert!(reply.starts_with("HTTP/1.1 408"), "{reply}");
    }
    let segue = Segue::with_tls("timeouts: {client: 2s}").await;
    drip(open_http2(&segue).await, &frame(1, 4, 1, &[0; 5000])[..9]).await;
    assert_eq!(segue.metric(r#"segue_requests_refused_total{status="408"}"#).await, 1.0);
}

#[tokio::test]
async fn a_flood_of_http2_headers_is_refused() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::with_tls(&backends(&[(&sim, "")])).await;
    for count in [300, 25_000] {
        // POST /v1/statement, then `a: b` once in full and many times by its place in the table.
        let start = b"\x83\x87\x04\x0d/v1/statement\x01\x01h\x40\x01a\x01b";
        let block = [&start[..], &vec![0xbe; count]].concat();
        let (first, rest) = block.split_at(block.len() / 2);
        let request = [frame(1, 1, 1, first), frame(9, 4, 1, rest)].concat();
        let mut stream = open_http2(&segue).await;
        stream.write_all(&request).await.unwrap();
        let mut header = [0; 9];
        // Until the stream is answered or reset, or the connection is ended.
        while stream.read_exact(&mut header).await.is_ok() && ![1, 3, 7].contains(&header[3]) {
            stream.read_exact(&mut vec![0; usize::from(header[2])]).await.unwrap();
        }
    }
    assert!(sim.requests("POST").is_empty());
    assert!(segue.metric(r#"segue_requests_refused_total{status="431"}"#).await >= 1.0);
    assert_eq!(segue.client(Trino).backend().await, "a");
}

#[tokio::test]
async fn an_http2_body_has_the_same_deadline_and_limits() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::with_tls(&backends(&[(&sim, "")])).await;
    let (sql, prepared) =
        (format!("SELECT '{}'", "x".repeat(5_000_000)), format!("q={}", "x".repeat(40_000)));
    std::fs::write(segue.file("sql"), &sql).unwrap();
    let mut curl = std::process::Command::new("curl");
    curl.args(
        "-sf --http2 --noproxy * --cacert ca.pem --data-binary @sql -w %{http_version} -H X-Trino-User:ann"
            .split(' '),
    );
    curl.args([
        "-H",
        &format!("X-Trino-Prepared-Statement: {prepared}"),
        &format!("{}/v1/statement", segue.url),
    ]);
    curl.current_dir(&segue.folder);
    assert!(output_of(curl).await.ends_with("}2"));
    let seen = sim.requests("POST /v1/statement").pop().unwrap();
    assert!(seen.body == sql && seen.header("x-trino-prepared-statement") == prepared);

    let hasty = Segue::with_tls("timeouts: {client: 2s}").await;
    let mut stream = open_http2(&hasty).await;
    stream.write_all(&frame(1, 4, 1, b"\x83\x87\x04\x0d/v1/statement\x01\x01h")).await.unwrap();
    let refused = async || hasty.metric(r#"segue_requests_refused_total{status="408"}"#).await == 1.0;
    eventually("a body that never comes is given up on", refused).await;
}

#[tokio::test]
async fn uploads_that_stall_hold_up_no_statement() {
    let sim = Sim::start("a", Trino);
    let limits =
        "limits: {statement_size: 2MB, statement_memory: 4MB, header_memory: 2MiB}\ntimeouts: {client: 1h}\n";
    let segue = Segue::start(&(limits.to_owned() + &backends(&[(&sim, "")]))).await;
    let declared = "POST /v1/statement HTTP/1.1\r\nHost: a\r\nContent-Length: 2000000\r\n\r\n";
    let mut stalled = Vec::new();
    for (start, size, count) in
        [(declared, 17_000, 16), (declared, 1_900_000, 2), ("GET / HTTP/1.1\r\nA: ", 1_000_000, 2)]
    {
        for _ in 0..count {
            let mut stream = TcpStream::connect(segue.address).await.unwrap();
            stream.write_all((start.to_owned() + &"x".repeat(size)).as_bytes()).await.unwrap();
            stalled.push(stream);
        }
    }
    let client = segue.client(Trino).with("prepared-statement", &format!("q={}", "x".repeat(300_000)));
    assert_eq!(client.run(&format!("SELECT '{}'", "x".repeat(1_000_000))).await.backend(), "a");
}

#[tokio::test]
async fn one_address_cannot_take_every_connection() {
    let segue = Segue::start("limits: {connections: 100}").await;
    let mut held = Vec::new();
    let request = "GET /livez HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    eventually("the next is refused", async || {
        held.push(TcpStream::connect(segue.address).await.unwrap());
        raw_exchange(segue.address, request).await.contains("limits.connections")
    })
    .await;
    assert!((70..90).contains(&held.len()), "{}", held.len());
    let other = tokio::net::TcpSocket::new_v4().unwrap();
    other.bind(([127, 0, 0, 2], 0).into()).unwrap();
    let (mut stream, mut reply) = (other.connect(segue.address).await.unwrap(), String::new());
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut reply).await.unwrap();
    assert!(reply.ends_with("ok"), "{reply}");
}

#[tokio::test]
async fn a_body_that_nobody_wants_is_not_read() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::in_front_of(&[&sim]).await;
    for (path, status) in [("/druid/v2", 503), ("/ui/login", 413), ("/gateway/backend/modify/add", 413)] {
        let request = format!(
            "POST {path} HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 16000000\r\n\r\n"
        );
        let reply = raw_exchange(segue.address, request).await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{path}: {reply}");
    }
}

#[tokio::test]
async fn history_keeps_little_of_a_refused_statement_and_keeps_up_with_a_huge_one() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&backends(&[(&sim, "")])).await;
    let mut random = fastrand::Rng::with_seed(1);
    let sql = format!("SELECT '{}needle'", (0..4_000_000).map(|_| random.alphanumeric()).collect::<String>());
    let refused = segue.client(Trino).with("routing-group", "nowhere").run(&sql).await;
    let accepted = segue.client(Trino).run(&sql).await;
    segue.client(Trino).run("SELECT after").await;
    segue.history("outcome=finished", 2).await;
    assert_eq!(segue.history("text=needle", 1).await[0]["id"], accepted.id);
    let record = segue.get(&format!("/api/v1/queries/{}", refused.id)).await;
    assert!(record["sql"].as_str().unwrap().len() <= 4096);
    assert_eq!((&record["reachedCluster"], &record["truncated"]), (&json!(false), &json!(true)));
    assert!(segue.get(&format!("/api/v1/queries/{}", accepted.id)).await["sql"] == sql);
}
