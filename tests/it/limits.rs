//! Input at and past each stated limit, and peers that stall.

use std::time::Duration;

use futures::future::join_all;
use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn large_and_many_headers_pass_in_both_directions() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::in_front_of(&[&sim]).await;
    let text = "x".repeat(500_000);
    let mut client = segue.client(Trino).with("prepared-statement", &format!("q={text}"));
    for index in 0..200 {
        client.headers.append("x-trino-session", format!("p{index}=1").parse().unwrap());
    }
    let mut query = client.submit("SELECT 1").await;
    query.client = segue.client(Trino);
    assert_eq!(query.finish().await.backend(), "a");
    let seen = sim.requests("POST /v1/statement").pop().unwrap();
    assert_eq!(seen.header("x-trino-prepared-statement").len(), 500_002);
    assert_eq!(seen.headers.get_all("x-trino-session").iter().count(), 200);

    let mut query = segue.client(Trino).submit(&format!("PREPARE q FROM {text}")).await;
    query.poll().await;
    let target = query.next.unwrap().replace(&segue.url, "");
    let reply =
        raw_exchange(segue.address, format!("GET {target} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"))
            .await;
    assert!(reply.contains(&format!("x-trino-added-prepare: q={text}\r\n")));
}

#[tokio::test]
async fn the_table_of_descriptors_is_grown_before_clients_come() {
    let segue = Segue::start("").await;
    let status = std::fs::read_to_string(format!("/proc/{}/status", segue.pid())).unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("FDSize:")).unwrap();
    let limit = rlimit::increase_nofile_limit(u64::MAX).unwrap();
    assert!(size.trim().parse::<u64>().unwrap() >= limit.min(65_536), "{size}");
}

#[tokio::test]
async fn headers_past_the_limits_are_refused() {
    let segue = Segue::start("").await;
    for (headers, limit) in [
        ("X-A: 1\r\n".repeat(300), "256 headers"),
        (format!("X-A: {}", "x".repeat(1 << 20)), "1 MiB"),
        (format!("Connection: close{}\r\n\r\n", ",".repeat(900_000)), "256 bytes"),
    ] {
        let reply =
            raw_exchange(segue.address, format!("POST /v1/statement HTTP/1.1\r\nHost: a\r\n{headers}")).await;
        assert!(reply.starts_with("HTTP/1.1 431") && reply.contains(limit), "{reply}");
    }
    assert_contains(&segue.log(), "256 headers");
}

#[tokio::test]
async fn large_statements_take_turns_with_the_memory_budget() {
    let sim = Sim::start("a", Trino);
    let config =
        format!("limits: {{statement_size: 6MB, statement_memory: 11MB}}\n{}", backends(&[(&sim, "")]));
    let segue = Segue::start(&config).await;
    let (client, sql) = (segue.client(Trino), format!("SELECT '{}'", "x".repeat(5_000_000)));
    for query in join_all((0..8).map(|_| client.run(&sql))).await {
        assert_eq!(query.backend(), "a");
    }
    assert!(sim.state().started == vec![sql; 8]);
}

#[tokio::test]
async fn a_statement_past_the_limit_is_a_query_error() {
    let sim = Sim::start("a", Trino);
    let segue =
        Segue::start(&format!("limits: {{statement_size: 100kB}}\n{}", backends(&[(&sim, "")]))).await;
    let client = segue.client(Trino);
    assert_eq!(client.run(&"x".repeat(100_000)).await.backend(), "a");
    for size in [100_001, 5_000_000] {
        assert_eq!(
            client.run(&"x".repeat(size)).await.error(),
            "QUERY_TEXT_TOO_LARGE: Segue: the statement is larger than the limit of 100000 bytes (limits.statement_size)"
        );
    }
    let head = "POST /v1/statement HTTP/1.1\r\nHost: a\r\n";
    let never_sent = format!("{head}Expect: 100-continue\r\nContent-Length: 99999999999\r\n\r\n");
    let chunked =
        format!("{head}Transfer-Encoding: chunked\r\n\r\n20000\r\n{}\r\n0\r\n\r\n", "x".repeat(0x20000));
    for request in [never_sent, chunked] {
        assert_contains(&raw_exchange(segue.address, request).await, "/v1/statement/refused/");
    }
    assert_eq!(sim.requests("POST /v1/statement").len(), 1);
}

#[tokio::test]
async fn a_peer_that_stalls_is_given_up_on() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::start(&format!(
        "timeouts: {{backend: 3s, client: 2s, idle: 1s}}\n{}",
        backends(&[(&sim, "")])
    ))
    .await;
    let half_sent = "POST /v1/statement HTTP/1.1\r\nHost: a\r\nContent-Length: 100\r\n\r\nSELECT";
    assert!(raw_exchange(segue.address, half_sent).await.starts_with("HTTP/1.1 408"));
    assert!(raw_exchange(segue.address, "GET /livez HTTP/1.1\r\nHost: a\r\n\r\n").await.ends_with("ok"));
    assert_eq!(raw_exchange(segue.address, "").await, "");
    assert!(raw_exchange(segue.address, "GET /livez HTTP/1.1\r\nHo").await.starts_with("HTTP/1.1 408"));

    let mut query = segue.client(Trino).submit("SELECT rows=1000 width=50000").await;
    sim.fault("GET /v1/statement", Fault::Delay(Duration::from_secs(3600)), 1);
    query.poll().await;
    assert_contains(query.next.as_ref().unwrap(), "/queued/");
    assert_contains(&segue.log(), "it did not answer in time");

    query.poll().await;
    let unread = query.send(Method::GET).await;
    eventually("only the scrape is in flight", async || {
        segue.metric("segue_requests_in_flight").await == 1.0
    })
    .await;
    assert!(unread.bytes().await.is_err());
}
