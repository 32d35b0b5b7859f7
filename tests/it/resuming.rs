//! Reads that lose their coordinator after their first rows, and pages that are read ahead.

use reqwest::Method;

use crate::failover::running_on_a;
use crate::support::*;

/// Twelve pages of 400 KB.
const LARGE: &str = "SELECT 1 shared=1 wait=1 pages=12 rows=400 width=1000";

/// It has read five pages from `a`.
async fn halfway(engine: Engine, settings: &str, sql: &str, encoding: &str) -> ([Sim; 2], Segue, Query) {
    let (sims, segue, mut query) = running_on_a(engine, settings, sql).await;
    query.client = query.client.header("accept-encoding", encoding);
    for _ in 0..5 {
        query.poll().await;
    }
    assert_eq!(query.rows.len(), 2000);
    (sims, segue, query)
}

#[track_caller]
fn assert_has_each_row_once(query: &Query) {
    assert_eq!(query.error(), "");
    let mut numbers: Vec<_> = query.rows.iter().map(|row| row[1].as_u64().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..4800));
}

fn polls_of_pages(sim: &Sim) -> usize {
    sim.requests("GET /v1/statement/executing").len()
}

#[tokio::test]
async fn a_read_ends_with_each_row_once_in_any_order_and_encoding() {
    for (engine, encoding, reverses_rows) in
        [(Trino, "gzip", true), (Presto, "identity", true), (Trino, "zstd", true), (Presto, "gzip", false)]
    {
        let ([a, b], segue, query) = halfway(engine, "", LARGE, encoding).await;
        b.state().reverses_rows = reverses_rows;
        a.stop().await;
        let query = query.finish().await;
        assert_has_each_row_once(&query);
        let record = segue.history("outcome=finished", 1).await.remove(0);
        assert_eq!((&record["id"], &record["backend"]), (&json!(query.first_id), &json!("b")));
        let attempts = segue.get(&format!("/api/v1/queries/{}", query.id)).await["attempts"].take();
        assert_contains(
            attempts[0]["failure"].as_str().unwrap(),
            "backend a of group 'adhoc' is not answering",
        );
        assert_eq!(segue.metric(r#"segue_reads_resumed_total{group="adhoc"}"#).await, 1.0);
        for place in ["memory", "disk"] {
            let series = format!(r#"segue_result_bytes{{place="{place}"}}"#);
            eventually("its rows are given up", async || segue.metric(&series).await == 0.0).await;
        }
    }
}

#[tokio::test]
async fn a_result_that_differs_fails_with_no_row_of_the_second_run() {
    for (settings, sql, why, reason) in [
        ("", LARGE.replace("shared=1", ""), "the new run lacks rows", "changed"),
        ("", format!("{LARGE} ORDER BY 1"), "does not begin with the rows", "changed"),
        ("limits: {result_disk: 1MiB}", LARGE.to_owned(), "limits.result_disk has no room", "rows_not_kept"),
    ] {
        let ([a, b], segue, query) = halfway(Trino, settings, &sql, "identity").await;
        b.state().reverses_rows = true;
        a.stop().await;
        let query = query.finish().await;
        assert_contains(&query.error(), why);
        assert!(query.rows.iter().enumerate().all(|(index, row)| row[1] == index && row[0] != "b"));
        segue.history("outcome=failed", 1).await;
        let series = format!(r#"segue_reads_not_resumed_total{{group="adhoc",reason="{reason}"}}"#);
        assert_eq!(segue.metric(&series).await, 1.0);
    }
}

#[tokio::test]
async fn the_same_order_is_resumed_after_kill_9_of_segue_too() {
    let ([a, _b], mut segue, query) = halfway(Trino, "", LARGE, "gzip").await;
    // A drain's check makes the instance share all that it knows.
    segue.get("/api/v1/backends/a/drain").await;
    segue.kill();
    a.stop().await;
    segue.launch().await;
    let query = query.finish().await;
    assert_eq!((query.backend(), query.rows.len()), ("all".into(), 4800));
}

#[tokio::test]
async fn a_workers_failure_is_resumed_and_the_querys_own_is_not() {
    for (error, outcome) in [("REMOTE_HOST_GONE", ""), ("DIVISION_BY_ZERO", "DIVISION_BY_ZERO: simulated")] {
        let ([a, _b], _segue, query) = halfway(Presto, "", LARGE, "gzip").await;
        a.state().fails_with = Some(error);
        let query = query.finish().await;
        assert_eq!((query.error().as_str(), query.rows.len() == 4800), (outcome, outcome.is_empty()));
    }
}

#[tokio::test]
async fn a_run_that_is_catching_up_has_links_of_its_own_and_can_be_cancelled() {
    let ([a, b], segue, mut query) = halfway(Trino, "", LARGE, "gzip").await;
    a.stop().await;
    while polls_of_pages(&b) < 3 {
        query.poll().await;
    }
    assert_contains(query.next.as_ref().unwrap(), "/v1/statement/resuming/");
    assert_eq!(query.send(Method::HEAD).await.status(), 200);
    assert_eq!(query.send(Method::DELETE).await.status(), 204);
    segue.history("outcome=cancelled", 1).await;
}

#[tokio::test]
async fn with_no_budget_a_result_streams_whole() {
    let (_sims, segue, query) =
        halfway(Trino, "limits: {result_memory: 0, result_disk: 0}", LARGE, "gzip").await;
    assert_has_each_row_once(&query.finish().await);
    assert_eq!(segue.metric("segue_pages_read_ahead_total").await, 0.0);
}

#[tokio::test]
async fn one_page_is_read_ahead_and_the_one_before_can_still_be_repeated() {
    let ([a, _b], mut segue, mut query) = halfway(Trino, "", LARGE, "gzip").await;
    let before = query.clone();
    query.poll().await;
    eventually("the next page is fetched", async || polls_of_pages(&a) == 8).await;
    let mut repeated = before.clone();
    repeated.poll().await;
    assert!(repeated.rows == query.rows && repeated.next == query.next);
    assert_eq!((polls_of_pages(&a), segue.metric("segue_pages_read_ahead_total").await), (8, 5.0));

    // The coordinator has dropped that page, and now so has Segue.
    segue.get("/api/v1/backends/a/drain").await;
    segue.kill();
    segue.launch().await;
    assert_has_each_row_once(&before.finish().await);
}

#[tokio::test]
async fn a_page_that_was_read_ahead_does_not_go_to_another_login() {
    let ([a, _b], _segue, mut query) = halfway(Presto, "", LARGE, "gzip").await;
    eventually("the next page is fetched", async || polls_of_pages(&a) == 7).await;
    query.client = query.client.header("authorization", "Bearer other");
    query.poll().await;
    assert_eq!(a.requests("GET /v1/statement/executing")[7].header("authorization"), "Bearer other");
    assert_has_each_row_once(&query.finish().await);
}

#[tokio::test]
async fn nothing_is_read_ahead_for_a_write_or_behind_a_balancer_that_spreads_polls() {
    let sim = Sim::start("a", Trino);
    let (one, other) = (Segue::in_front_of(&[&sim]).await, Segue::in_front_of(&[&sim]).await);
    let off =
        Segue::start(&format!("groups: {{adhoc: {{read_ahead: false}}}}\n{}", backends(&[(&sim, "")]))).await;
    one.client(Trino).run(&LARGE.replace("SELECT", "INSERT")).await;
    off.client(Trino).run(LARGE).await;
    assert_has_each_row_once(&one.client(Trino).submit(LARGE).await.finish_by_turns(&[&other, &one]).await);
    // This instance has seen a poll of another's, so it is wary even of a client that stays.
    other.client(Trino).run(LARGE).await;
    for segue in [one, other, off] {
        assert_eq!(segue.metric("segue_pages_read_ahead_total").await, 0.0);
    }
    assert_eq!(polls_of_pages(&sim), 4 * 14);
}

#[tokio::test]
async fn a_read_can_be_cancelled_while_its_coordinator_is_dead() {
    for by_id in [false, true] {
        let ([a, b], segue, mut query) = halfway(Trino, "", LARGE, "gzip").await;
        a.stop().await;
        let own_link = query.next.clone();
        if by_id {
            segue.until_health("a", "down").await;
            query.next = Some(format!("{}/v1/query/{}", segue.url, query.id));
        }
        assert_eq!(query.send(Method::DELETE).await.status(), 204);
        segue.history("outcome=cancelled", 1).await;
        query.next = own_link;
        assert_contains(&query.finish().await.error(), "USER_CANCELED");
        assert!(b.state().started.is_empty());
    }
}

#[tokio::test]
async fn history_has_a_read_as_failed_if_it_fails_after_its_cluster_had_finished_it() {
    let ([a, _b], segue, mut query) = running_on_a(Trino, "", "SELECT 1 wait=1").await;
    query.poll_until_rows().await;
    segue.history("outcome=finished", 1).await;
    a.stop().await;
    assert_contains(&query.finish().await.error(), "its result has changed");
    assert_eq!(segue.history("outcome=failed", 1).await[0]["errorName"], "GENERIC_INTERNAL_ERROR");
}

#[tokio::test]
async fn a_cancel_by_id_holds_though_no_probe_has_found_its_coordinator_dead() {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let fleet = backends(&[(&a, ""), (&b, "group: spare")]);
    let segue = Segue::on(&format!(
        "{fleet}probes: {{interval: 1h, timeout: 20s}}\ngroups: {{adhoc: {{fallback: [spare]}}}}"
    ))
    .await;
    let mut query = segue.client(Trino).submit("SELECT pages=9 shared=1").await;
    query.poll_until_rows().await;
    a.stop().await;
    let cancel =
        http().delete(format!("{}/v1/query/{}", segue.url, query.id)).headers(query.client.headers.clone());
    assert_eq!(cancel.send().await.unwrap().status(), 204);
    segue.history("outcome=cancelled", 1).await;
    a.boot();
    assert_ne!(query.finish().await.error(), "");
    assert_eq!((a.state().started.len(), b.state().started.len()), (1, 0));
}
