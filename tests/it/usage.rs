//! What queries cost, why they failed or waited, and the sums of that.

use reqwest::Method;

use crate::support::database::Database;
use crate::support::*;

fn column(rows: &[Value], field: &str) -> Value {
    rows.iter().map(|row| json!([row["key"], row[field]])).collect()
}

async fn record(segue: &Segue, query: &Query, field: &str) -> Value {
    let found = async || segue.history(&format!("id={}", query.first_id), 1).await.remove(0);
    eventually(field, async || !found().await[field].is_null()).await;
    found().await
}

pub async fn two_instances_count_each_query_once_and_the_sums_outlive_the_rows(database: &Database) {
    let sim = Sim::start("a", Trino);
    let config = database.create("usage_sums").await + &backends(&[(&sim, "")]);
    let (one, mut other) = (Segue::on(&config).await, Segue::on(&config).await);
    let client = |user| one.client(Trino).with("user", user).with("catalog", "hive").with("schema", "web");
    // They come over some seconds, so that both instances count some.
    for round in 0..25 {
        let ann = client("ann")
            .with("client-tags", "a,b,a")
            .submit("SELECT * FROM Clicks, other.t.u -- pages=3 cpu=10")
            .await;
        let bob = client("=Bob").submit(&format!("SELECT {round} FROM clicks -- fails=1 cpu=1")).await;
        for query in [ann, bob] {
            query.finish_by_turns(&[&other, &one][round % 2..]).await;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    for segue in [&one, &other] {
        let users = segue.usage("by=user", 50).await;
        assert_eq!(column(&users, "cpuMillis"), json!([["ann", 1000], ["=Bob", 25]]));
        assert_eq!(column(&users, "failed"), json!([["ann", 0], ["=Bob", 25]]));
        assert_eq!(column(&users, "deliveredBytes"), json!([["ann", 25 * 66], ["=Bob", 0]]));
        assert!(users[0]["p50Millis"].is_number() && users[1]["p50Millis"].is_null());
    }
    for (asked, all, expected) in [
        ("by=table&from=1h", 75, json!([["hive.web.clicks", 50], ["other.t.u", 25]])),
        ("by=tag&limit=2", 50, json!([["a", 25], ["b", 25]])),
        ("by=error", 25, json!([["SYNTAX_ERROR", 25]])),
        ("by=source&from=2020-01-01", 50, json!([[null, 50]])),
        ("by=user&sort=failed&limit=1", 25, json!([["=Bob", 25]])),
        ("by=backend&to=2020-01-01", 0, json!([])),
    ] {
        assert_eq!(column(&one.usage(asked, all).await, "queries"), expected, "{asked}");
    }
    let fingerprint = one.usage("by=fingerprint", 50).await[1]["key"].as_str().unwrap().to_owned();
    for (filter, count) in [
        ("table=CLICKS", 50),
        ("table=t.u", 25),
        ("table=web.u", 0),
        ("error=syntax_error", 25),
        (&format!("fingerprint={fingerprint}"), 25),
    ] {
        one.history(filter, count).await;
    }
    assert_contains(&one.run(&["usage", "--csv"]).await, "\n'=Bob,25,25,0,");
    assert_contains(&one.run(&["usage", "--by", "group"]).await, "adhoc  50       25      0       1.0 s");

    other.kill();
    let purging = Segue::on(&(config + "history: {retention: 1s}")).await;
    purging.history("", 0).await;
    let unfiled = async || database.texts("usage_sums", "SELECT 'x' FROM segue_usage WHERE span = 0").await;
    eventually("all sums are in their periods", async || unfiled().await.is_empty()).await;
    assert_eq!(
        column(&purging.usage("from=1h", 50).await, "cpuMillis"),
        json!([["ann", 1000], ["=Bob", 25]])
    );
    assert_eq!(
        purging.usage("by=day", 50).await.iter().map(|day| day["cpuMillis"].as_i64().unwrap()).sum::<i64>(),
        1025
    );
}

pub async fn news_that_comes_after_a_query_was_counted_changes_its_sums(database: &Database) {
    let sim = Sim::start("a", Trino);
    let config =
        database.create("late_news").await + &backends(&[(&sim, "")]) + "timeouts: {abandoned_query: 1s}";
    let segue = Segue::on(&config).await;
    let query = segue.client(Trino).submit("SELECT 1 -- fails=1 cpu=7").await;
    assert_eq!(column(&segue.usage("", 1).await, "failed"), json!([["ann", 0]]));
    query.finish().await;
    segue.usage("by=error", 1).await;
    let users = segue.usage("", 1).await;
    assert_eq!((&users[0]["failed"], &users[0]["cpuMillis"]), (&json!(1), &json!(7)));
}

#[tokio::test]
async fn a_query_that_runs_or_is_cancelled_or_left_has_its_cost_so_far() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&backends(&[(&sim, "")])).await;
    let mut long = segue.client(Trino).submit("SELECT 1 -- wait=1000000 cpu=1").await;
    eventually("its CPU time shows", async || {
        long.poll().await;
        segue.get("/api/v1/heaviest").await[0]["cpuMillis"].as_i64() > Some(0)
    })
    .await;
    assert_eq!(segue.get("/api/v1/heaviest").await[0]["running"], 1);
    long.send(Method::DELETE).await;
    let mut left = segue.client(Trino).with("user", "dbt").submit("SELECT 1 -- cpu=900000").await;
    left.poll_until_rows().await;
    let cpu = &long.page["stats"]["cpuTimeMillis"];
    eventually("both are counted", async || {
        column(&segue.usage("", 2).await, "cpuMillis") == json!([["dbt", 900_000], ["ann", cpu]])
    })
    .await;
}

#[tokio::test]
async fn a_record_says_why_it_waited_and_why_segue_ended_it() {
    let sim = Sim::start("a", Trino);
    let settings = "groups: {adhoc: {max_running_per_user: 1, queue_timeout: 1s, unreachable_timeout: 1ms}}\nrouting: {rules: {file: r.yml}}";
    let mut segue = Segue::prepare(&(backends(&[(&sim, "")]) + settings));
    let rule = |name, condition, action| {
        format!("name: {name}\ncondition: '{condition}'\nactions: ['result.put({action})']\n")
    };
    let rules = [
        rule("a ban", r#"request.getHeader("X-Trino-User") == "bot""#, r#""refuse", "no robots""#),
        rule("the rest", "true", r#""routingGroup", "adhoc""#),
    ];
    std::fs::write(segue.file("r.yml"), rules.join("---\n")).unwrap();
    segue.launch().await;
    segue.until_database_is(true).await;
    let client = segue.client(Trino);
    let refused =
        record(&segue, &client.clone().with("user", "bot").run("SELECT 1").await, "refusedBy").await;
    assert_eq!((&refused["refusedBy"], &refused["errorMessage"]), (&json!("a ban"), &json!("no robots")));

    let first = client.submit("SELECT 1").await;
    let (timed_out, patient) = (client.run("SELECT 2").await, client.submit("SELECT 3").await);
    let timed_out = record(&segue, &timed_out, "errorMessage").await;
    assert_contains(timed_out["errorMessage"].as_str().unwrap(), "(queue_timeout)");
    assert!(timed_out["waitedMillis"].as_i64() >= Some(1000));
    first.finish().await;
    let patient = record(&segue, &patient.finish().await, "cpuMillis").await;
    assert_contains(patient["waitedFor"].as_str().unwrap(), "max_running_per_user: 1");
    assert!(
        patient["waitedMillis"].as_i64() > Some(0)
            && patient["waitedMillis"] == patient["attempts"][0]["waitedMillis"]
    );
    assert_eq!(column(&segue.usage("by=rule", 5).await, "queries"), json!([["the rest", 4], ["a ban", 1]]));

    let mut write = client.submit("INSERT INTO t -- wait=9").await;
    write.poll().await;
    sim.boot_again().await;
    let lost = record(&segue, &write.finish().await, "errorMessage").await;
    assert_eq!(segue.history("error=outcome_unknown", 1).await[0]["id"], lost["id"]);
    assert_contains(
        &segue.run(&["query", "show", lost["id"].as_str().unwrap()]).await,
        "check before you run it again",
    );
    assert_contains(
        &segue.log(),
        &format!("may or may not have committed query={}", lost["id"].as_str().unwrap()),
    );
}

#[tokio::test]
async fn a_message_is_masked_and_guarded_as_its_statement_is() {
    const SQL: &str = "SELECT name FROM hive.web.t WHERE name = 'Zoë Private' -- fails=1";
    let sim = Sim::start("a", Trino);
    let config = |kept| format!("{}history: {{sql: {kept}}}\n", backends(&[(&sim, "")]));
    let full = Segue::on(&config("full")).await;
    let plain = record(&full, &full.client(Trino).run(SQL).await, "errorMessage").await;
    assert_eq!(plain["errorMessage"], format!("line 1:8: Cannot read {SQL}"));
    assert_eq!(plain["errorLocation"], json!({"line": 1, "column": 8}));

    let shared = format!("database: 'sqlite://{}'\n", full.file("segue.db").display());
    let masked = Segue::on(&(config("masked") + &shared)).await;
    // The instance that sees the error has never seen the statement.
    let secret =
        masked.client(Trino).submit("CALL p('hunter2') -- fails=1").await.finish_by_turns(&[&full]).await;
    assert_eq!(
        record(&full, &secret, "errorMessage").await["errorMessage"],
        "line 1:8: Cannot read CALL p('***') -- ***"
    );
    let own = record(&full, &masked.client(Trino).run(SQL).await, "errorMessage").await;
    assert_eq!(own["sql"], "SELECT name FROM hive.web.t WHERE name = '***'  ");
    assert!(
        !own.to_string().contains("Private")
            && !json!(masked.history("", 3).await).to_string().contains("Private")
    );
    masked.history("text=Private", 0).await;

    let none = Segue::on(&config("none")).await;
    let bare = record(&none, &none.client(Trino).run(SQL).await, "errorLocation").await;
    assert_eq!(
        [&bare["sql"], &bare["errorMessage"], &bare["errorName"]],
        [&Value::Null, &Value::Null, &json!("SYNTAX_ERROR")]
    );
    let stored = ["segue.db", "segue.db-wal"].map(|name| std::fs::read(none.file(name)).unwrap()).concat();
    assert!(!String::from_utf8_lossy(&stored).contains("Private"));

    let viewer = Segue::on(&(shared + "admin: {allow_networks: [{network: 127.0.0.1, role: viewer}]}")).await;
    let seen = json!(viewer.history("", 3).await).to_string();
    assert!(!seen.contains("Cannot read") && !seen.contains("hive.web.t"));
    for path in ["usage?by=table", "queries?table=t"] {
        assert_eq!(http().get(format!("{}/api/v1/{path}", viewer.admin)).send().await.unwrap().status(), 403);
    }
}

/// A search that takes long ends early. Its pages must still hold each match once.
pub async fn a_search_through_many_windows_finds_each_match_once(database: &Database) {
    let segue = Segue::on(&database.create("windows").await).await;
    let now = ::segue::clock::now();
    let row = |n: i64| {
        let (at, user, rare) = (
            now - 100_000 + n / 3,
            ["Zoë", "zoË", "bob"][n as usize % 3],
            if n % 1000 == 0 { "rare" } else { "" },
        );
        format!("('q{n:05}', {at}, {at}, {at}, 'finished', '{user}', 'select {rare}')")
    };
    let rows = Vec::from_iter((0..12_000).map(row)).join(",");
    let columns = "query_id, created, seen_at, ended, outcome, user_name, query_text";
    database.run("windows", &format!("INSERT INTO segue_query ({columns}) VALUES {rows}")).await;
    segue.usage("", 12_000).await;
    for (filter, has_match) in
        [("text=RARE", (|_| true) as fn(&i64) -> bool), ("text=re&user=ZOË&outcome=finished", |n| n % 3 < 2)]
    {
        let (mut found, mut after) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = after {
            let page = segue.get(&format!("/api/v1/queries?{filter}&limit=5&after={cursor}")).await;
            found.extend(page["queries"].as_array().unwrap().iter().map(|query| query["id"].clone()));
            after = page["next"].as_str().map(Into::into);
        }
        let expected = (0..12).rev().map(|n| n * 1000).filter(has_match).map(|n| json!(format!("q{n:05}")));
        assert_eq!(found, Vec::from_iter(expected), "{filter}");
    }
}

#[tokio::test]
async fn the_sums_are_what_real_engines_report() {
    for engine in [Trino, Presto] {
        let Some(url) = engines::real(engine).await else { return };
        let config = format!("probes: {{timeout: 60s}}\nbackends: [{{name: real, url: '{url}'}}]\n");
        let one = Segue::on(&config).await;
        let other =
            Segue::on(&format!("{config}database: 'sqlite://{}'", one.file("segue.db").display())).await;
        let (client, mut expected) = (one.client(engine), [0.0; 3]);
        let write =
            format!("CREATE TABLE memory.default.u{} AS SELECT * FROM tpch.tiny.orders", fastrand::u32(..));
        let statements = [
            "SELECT * FROM tpch.tiny.lineitem",
            "SELECT sum(quantity) FROM tpch.tiny.lineitem",
            &write,
            "SELECT\n  nope",
        ];
        for sql in statements {
            let query = client.submit(sql).await.finish_by_turns(&[&other, &one]).await;
            let status = http().get(format!("{url}/v1/query/{}", query.id)).headers(client.headers.clone());
            let stats = status.send().await.unwrap().json::<Value>().await.unwrap()["queryStats"].take();
            let read =
                |name: &str, unit: fn(&str) -> Option<f64>| unit(stats[name].as_str().unwrap()).unwrap();
            expected[0] += read("totalCpuTime", ::segue::engine::units::seconds) * 1000.0;
            expected[1] += stats["rawInputPositions"].as_f64().unwrap();
            expected[2] += read("peakUserMemoryReservation", ::segue::engine::units::bytes);
        }
        let failed = &one.history("outcome=failed", 1).await[0];
        eventually("the sums agree", async || {
            let sums = other.usage("", 4).await.remove(0);
            let [cpu, rows, memory] =
                ["cpuMillis", "processedRows", "peakMemoryBytes"].map(|name| sums[name].as_f64().unwrap());
            // A query's status has three digits or so, and a page whole milliseconds.
            let is_near = |found: f64, told: f64| (found - told).abs() <= 4.0 + told * 0.005;
            eprintln!("{engine}: {sums} {expected:?}");
            is_near(cpu, expected[0]) && rows == expected[1] && is_near(memory, expected[2])
        })
        .await;
        let failed = one.get(&format!("/api/v1/queries/{}", failed["id"].as_str().unwrap())).await;
        assert_eq!(failed["errorMessage"], "line 2:3: Column 'nope' cannot be resolved");
        assert_eq!(failed["errorLocation"], json!({"line": 2, "column": 3}));
    }
}
