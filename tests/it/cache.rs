//! The result cache, in front of simulated coordinators.

use reqwest::Method;

use crate::support::*;

const READ: &str = "SELECT * FROM c.s.t -- pages=3 width=2000";

fn config(sim: &Sim, more: &str) -> String {
    format!(
        "{}\ngroups: {{adhoc: {{cache: {{max_age: 1h, catalogs: [C], {more}}}}}}}",
        backends(&[(sim, "")])
    )
}

fn runs(sim: &Sim) -> usize {
    sim.state().started.len()
}

pub fn is_cached(query: &Query) -> bool {
    query.page["warnings"].to_string().contains("SEGUE_CACHED")
}

/// Returns once a repeat is a hit.
pub async fn fill(client: &Client, sql: &str) {
    eventually("it is cached", async || is_cached(&client.run(sql).await)).await;
}

#[tokio::test]
async fn a_repeat_is_an_ordinary_query_that_does_not_run_and_is_recorded_as_cached() {
    for engine in Engine::ALL {
        let sim = Sim::start("a", engine);
        let segue = Segue::on(&config(&sim, "")).await;
        eventually("it serves", async || segue.metric("segue_cache_serving").await == 1.0).await;
        let (client, sql) = (segue.client(engine), &format!("{READ} cpu=100"));
        let first = client.run(sql).await;
        for encoding in ["identity", "gzip", "zstd, gzip"] {
            let again = client
                .clone()
                .header("accept-encoding", encoding)
                .run("/* again */ SELECT *\nFROM c.s.t")
                .await;
            assert!(is_cached(&again) && again.id != first.id);
            assert_eq!(
                json!([again.rows, again.page["columns"], again.page["stats"]["state"]]),
                json!([first.rows, first.page["columns"], "FINISHED"])
            );
        }
        assert_eq!(runs(&sim), 1);
        let (records, sums) = (segue.history("outcome=finished", 4).await, segue.usage("by=user", 4).await);
        let cpu = records[3]["cpuMillis"].as_i64().unwrap();
        let fields =
            ["cached", "cachedFrom", "savedCpuMillis", "deliveredBytes"].map(|name| &records[0][name]);
        assert_eq!(json!(fields), json!([true, first.id, cpu, records[3]["deliveredBytes"]]));
        assert_eq!(
            json!([sums[0]["cached"], sums[0]["savedCpuMillis"], sums[0]["cpuMillis"]]),
            json!([3, 3 * cpu, cpu])
        );
        let estimate: Value =
            serde_json::from_str(&segue.run(&["cache", "estimate", "--json"]).await).unwrap();
        assert_eq!(
            json!([estimate["savings"][0]["hits"], estimate["savings"][0]["savedCpuMillis"]]),
            json!([3, 3 * cpu])
        );

        for other in [
            client.clone().with("user", "bob"),
            client.clone().with("session", "a=b"),
            client.clone().header("authorization", "Basic YW5uOng="),
        ] {
            assert!(!is_cached(&other.run(sql).await));
        }
        for (client, sql) in [
            (client.clone().with("client-tags", "x,no-cache"), READ),
            (client.clone(), "SELECT * FROM kafka.s.t"),
            (client.clone(), "SELECT * FROM c.s.f -- fails=1"),
        ] {
            let before = runs(&sim);
            client.run(sql).await;
            client.run(sql).await;
            assert_eq!(runs(&sim), before + 2, "{sql}");
        }
        segue.run(&["block", "add", "--user", "ann"]).await;
        assert_contains(&client.run(sql).await.error(), "is blocked");
    }
}

#[tokio::test]
async fn a_write_or_an_operator_invalidates_and_a_run_that_overlaps_a_write_is_not_kept() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&config(&sim, "")).await;
    let (client, show) = (segue.client(Trino), "SHOW TABLES FROM c.s");
    let are_cached = async || [is_cached(&client.run(READ).await), is_cached(&client.run(show).await)];
    // The simulator does not say what a run has read, so any write counts for the first.
    for (sql, expected) in [
        ("SET SESSION a = 1", [true, true]),
        ("INSERT INTO c.s.u VALUES 1", [false, true]),
        ("DROP TABLE c.s.u", [false, false]),
    ] {
        tokio::join!(fill(&client, READ), fill(&client, show));
        client.run(sql).await;
        assert_eq!(are_cached().await, expected, "{sql}");
    }
    for line in [&["cache", "clear"][..], &["cache", "clear", "--table", "\"S\".t"]] {
        fill(&client, READ).await;
        segue.run(line).await;
        assert!(!is_cached(&client.run(READ).await));
    }
    assert_contains(&segue.fails(&["cache", "clear", "--table", "t"]).await, "expected SCHEMA.TABLE");

    let mut overlapping = client.submit("SELECT 1 FROM c.s.t -- wait=2").await;
    overlapping.poll().await;
    let mut write = client.submit("INSERT INTO c.s.t VALUES 1 -- wait=9").await;
    write.poll().await;
    overlapping.finish().await;
    assert_eq!([are_cached().await[0], are_cached().await[0]], [false; 2]);
    sim.boot_again().await;
    assert_contains(&write.finish().await.error(), "outcome is unknown");
    assert!(!is_cached(&client.run("SELECT 1 FROM c.s.t").await));
    fill(&client, READ).await;
}

#[tokio::test]
async fn identical_queries_share_a_run_that_belongs_to_none_of_them() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&config(&sim, "max_result: 8KiB")).await;
    let client = segue.client(Trino);
    fill(&client, "SELECT 0 FROM c.s.t").await;
    let begin = async |sql: &str| {
        let mut first = client.submit(sql).await;
        first.poll().await;
        (runs(&sim), first, [client.submit(sql).await, client.submit(sql).await])
    };
    for (sql, cancels) in
        [("SELECT 1 FROM c.s.t -- wait=3 pages=3", true), ("SELECT 2 FROM c.s.t -- wait=3 pages=3", false)]
    {
        let (before, first, [leaving, staying]) = begin(sql).await;
        assert_eq!(leaving.send(Method::DELETE).await.status(), 204);
        if cancels {
            assert_eq!(first.send(Method::DELETE).await.status(), 204);
        }
        let staying = staying.finish().await;
        assert_eq!((staying.rows.len(), is_cached(&staying), runs(&sim)), (6, true, before));
        if !cancels {
            assert_eq!(first.finish().await.rows, staying.rows, "a client that comes back runs again");
        }
    }
    for (sql, rows) in [
        ("SELECT 3 FROM c.s.t -- wait=1 pages=9 width=999", 18),
        ("SELECT 4 FROM c.s.t -- wait=1 fails=1", 0),
    ] {
        let (before, first, [second, third]) = begin(sql).await;
        let all = tokio::join!(first.finish(), second.finish(), third.finish());
        assert_eq!(
            (
                [&all.0, &all.1, &all.2].map(|it| if it.error().is_empty() { it.rows.len() } else { 0 }),
                runs(&sim)
            ),
            ([rows; 3], before + 2)
        );
    }
    let (_, first, others) = begin("SELECT 5 FROM c.s.t -- wait=1000000").await;
    for query in [&first].into_iter().chain(&others) {
        query.send(Method::DELETE).await;
    }
    let is_its_cancel = |seen: &Seen| seen.method == "DELETE" && seen.target.contains(&first.id);
    eventually("the run ends with its last client", async || sim.state().seen.iter().any(is_its_cancel))
        .await;
}

#[tokio::test]
async fn a_hit_simply_runs_on_another_instance_and_there_are_none_while_an_instance_is_silent() {
    let (sim, shared) = (Sim::start("a", Trino), tempfile::tempdir().unwrap());
    let config = format!("database: sqlite://{}/segue.db\n{}", shared.path().display(), config(&sim, ""));
    let (mut one, other) = (Segue::on(&config).await, Segue::on(&config).await);
    let client = one.client(Trino);
    fill(&client, READ).await;
    let (before, mut moved, mut has_rows) =
        (runs(&sim), client.submit(READ).await, client.submit(READ).await);
    has_rows.poll().await;
    for query in [&mut moved, &mut has_rows] {
        query.move_to(&other);
    }
    assert_eq!(
        (moved.finish().await.rows.len(), has_rows.finish().await.rows.len(), runs(&sim)),
        (6, 6, before + 1)
    );

    // Its polls tell this instance of the write, however soon they come.
    let mut write = other.client(Trino).submit("INSERT INTO c.s.t VALUES 1").await;
    write.move_to(&one);
    write.finish().await;
    assert!(!is_cached(&client.run(READ).await));

    fill(&client, READ).await;
    other.signal("STOP");
    eventually("it serves no hits", async || one.metric("segue_cache_serving").await == 0.0).await;
    other.signal("CONT");
    fill(&client, READ).await;
    let query = client.submit(READ).await;
    one.kill();
    one.launch().await;
    assert_eq!(query.finish().await.rows.len(), 6);
}

#[tokio::test]
async fn a_result_is_not_kept_for_credentials_that_did_not_get_it() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&config(&sim, "")).await;
    let stranger = segue.client(Trino);
    fill(&stranger, "SELECT 0 FROM c.s.t").await;
    segue.post_ok("/gateway/backend/deactivate/a", "").await;
    let mut waiting = stranger.submit(READ).await;
    sim.state().login = Some("Basic YW5uOng=".to_owned());
    segue.post_ok("/gateway/backend/activate/a", "").await;
    waiting.client = stranger.clone().header("authorization", "Basic YW5uOng=");
    assert_eq!(waiting.finish().await.rows.len(), 6);
    assert_eq!(stranger.post(READ).await.status(), 401);
}

#[tokio::test]
async fn clearing_reaches_every_instance() {
    let (sim, shared) = (Sim::start("a", Trino), tempfile::tempdir().unwrap());
    let config = format!("{}\ndatabase: sqlite://{}/segue.db", config(&sim, ""), shared.path().display());
    let (one, other) = (Segue::on(&config).await, Segue::on(&config).await);
    for line in [&["cache", "clear"][..], &["cache", "clear", "--table", "s.t"]] {
        fill(&one.client(Trino), READ).await;
        let before = runs(&sim);
        other.run(line).await;
        eventually("it runs again", async || {
            one.client(Trino).run(READ).await;
            runs(&sim) > before
        })
        .await;
    }
    assert!(!one.log().contains("is ignored"));
}
