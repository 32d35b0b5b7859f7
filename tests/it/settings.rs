//! Groups, rules, quotas and blocks, as an operator changes them from one place.

use reqwest::Method;

use crate::support::database::{Database, Kind};
use crate::support::*;

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

async fn call(segue: &Segue, method: Method, path: &str, body: Value) -> (u16, String) {
    let reply =
        http().request(method, format!("{}/api/v1/{path}", segue.admin)).json(&body).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

/// Two instances on one SQLite file.
async fn pair(config: &str) -> (Segue, Segue) {
    let one = Segue::on(config).await;
    let other =
        Segue::on(&format!("{config}\ndatabase: 'sqlite://{}'", one.file("segue.db").display())).await;
    (one, other)
}

/// Waits until the other instance has every edit, without asking it to read them.
async fn until_shared(one: &Segue, other: &Segue, path: &str) {
    let versions = async |segue: &Segue| {
        let all = segue.get(&format!("/api/v1/{path}")).await;
        Value::from_iter(all.as_array().unwrap().iter().map(|it| json!([it["version"], it["id"]])))
    };
    eventually(path, async || versions(one).await == versions(other).await).await;
}

fn rule(name: &str, user: &str, action: &str) -> String {
    format!(
        "---\nname: {name}\ncondition: 'request.getHeader(\"X-Trino-User\") == \"{user}\"'\nactions: ['result.put({action})']\n"
    )
}

pub async fn edits_reach_other_instances_and_a_stale_one_is_a_conflict(database: &Database) {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let config = database.create("settings").await + &backends(&[(&a, ""), (&b, "group: etl")]);
    let (one, other) = (Segue::on(&config).await, Segue::on(&config).await);
    std::fs::write(one.file("r.yml"), rule("étl 😀", "ann", r#""routingGroup", "etl""#)).unwrap();
    one.run(&words("rules push r.yml")).await;
    eventually("the rules arrive", async || other.client(Trino).backend().await == "b").await;

    // Edits of different fields at once all stand.
    let edits = [
        (&one, "max_running=7"),
        (&other, "max_waiting=8"),
        (&one, "warm_up=9s"),
        (&other, "fallback=adhoc"),
    ];
    futures::future::join_all(
        edits.map(async |(segue, pair)| segue.run(&["group", "set", "ETL", pair]).await),
    )
    .await;
    assert_contains(
        &one.run(&words("group list")).await,
        "fallback=adhoc max_running=7 max_waiting=8 warm_up=9s",
    );
    let version = one.get("/api/v1/groups").await[1]["version"].clone();
    let edit = async |segue, limit| {
        call(segue, Method::PATCH, "groups/etl", json!({"max_running": limit, "version": version})).await.0
    };
    assert_eq!([edit(&one, 1).await, edit(&other, 2).await], [200, 409]);
    let change = &other.get("/api/v1/changes").await[0];
    assert_eq!(
        (&change["summary"], &change["fields"]),
        (&json!("Changed group etl"), &json!([{"name": "max_running", "old": "7", "new": "1"}]))
    );
}

#[tokio::test]
async fn settings_hold_through_a_restart_with_the_database_down_and_return_to_an_empty_one() {
    let Some(mut database) = Database::start(Kind::Postgres).await else { return };
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let mut segue =
        Segue::on(&(database.create("kept").await + &backends(&[(&a, ""), (&b, "group: etl")]))).await;
    std::fs::write(segue.file("r.yml"), rule("etl", "bob", r#""routingGroup", "etl""#)).unwrap();
    for line in [
        "rules push r.yml",
        "block add --user eve",
        "quota set one --user bob --max-running 1",
        "group pause adhoc --refuse later",
    ] {
        segue.run(&words(line)).await;
    }
    let check = async |segue: &Segue| {
        let client = |user| segue.client(Trino).with("user", user);
        assert_contains(&client("eve").run("SELECT 1").await.error(), "user eve is blocked");
        assert_contains(&client("ann").run("SELECT 1").await.error(), "group 'adhoc' is paused: later");
        let running = client("bob").submit("SELECT 1").await;
        assert_contains(&client("bob").why_it_waits().await, "quota 'one'");
        assert_eq!(running.finish().await.backend(), "b");
    };
    database.kill();
    segue.kill();
    segue.launch().await;
    check(&segue).await;
    assert_contains(&segue.fails(&words("group resume adhoc")).await, "503");

    segue.kill();
    database.launch().await;
    database.run("kept", "DROP SCHEMA public CASCADE; CREATE SCHEMA public").await;
    segue.launch().await;
    segue.until_database_is(true).await;
    check(
        &Segue::on(&std::fs::read_to_string(segue.file("segue.yml")).unwrap().replace("threads: 2", ""))
            .await,
    )
    .await;
}

#[tokio::test]
async fn bad_input_changes_nothing_and_the_file_wins() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&(backends(&[(&sim, "weight: 4")]) + "groups: {adhoc: {max_retries: 1}}")).await;
    std::fs::write(segue.file("r.yml"), "name: x\nactions: []\ncondition: 'request.nonsense()'").unwrap();
    for (line, cause) in [
        ("group set adhoc max_running=5 max_retries=2", "409 Conflict: max_retries: it is set in segue.yml"),
        ("group set adhoc max_running=5 queue_timeout=5", "queue_timeout: expected a duration"),
        ("group set adhoc max_runing=5", "max_runing: there is no such setting"),
        ("group set adhoc fallback=${HOME}", "fallback: there is no group named '${HOME}'"),
        ("group set adhoc shadow.sample=0.1", "shadow.group: is missing"),
        ("group pause adhco", "there is no group named 'adhco'"),
        ("quota set q --user ann", "needs at least one limit"),
        ("quota set q --user  --max-running 1", "user: expected a name"),
        ("quota set q --rate 10", "rate: expected"),
        ("quota set q --cpu 10h/m", "cpu: expected"),
        ("quota set q --max-running 1 --group nowhere", "group: there is no group"),
        ("quota remove q", "there is no quota"),
        ("block add --fingerprint abc", "16 hexadecimal digits"),
        ("block add --user ann --for soon", "for: expected a duration"),
        ("rules push r.yml", "r.yml:3: rule 'x': "),
        ("rules rollback", "nothing to roll back"),
        ("backend set a --weight 2 --group etl", "is declared in segue.yml"),
        ("backend set nobody --weight 2", "there is no backend"),
    ] {
        assert_contains(&segue.fails(&words(line)).await, cause);
    }
    assert_eq!(segue.get("/api/v1/changes").await, json!([]));

    segue.run(&words("backend set a --weight 0")).await;
    segue.run(&words("backend drain a")).await;
    segue.run(&words("backend activate a")).await;
    assert_contains(&segue.client(Trino).why_it_waits().await, "a has weight 0");
    segue.run(&["backend", "add", "b", "http://127.0.0.1:1", "--weight", "3"]).await;
    segue.run(&["backend", "set", "b", "--url", &sim.url]).await;
    let status = segue.status("b").await;
    assert_eq!(
        (&status["weight"], &status["externalUrl"], &status["health"]),
        (&json!(3), &json!(sim.url), &json!("healthy"))
    );
}

#[tokio::test]
async fn a_paused_group_neither_falls_back_nor_is_fallen_back_to() {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let (one, other) = pair(&backends(&[(&a, ""), (&b, "group: etl")])).await;
    let (client, etl) = (other.client(Trino), other.client(Trino).with("routing-group", "etl"));
    let running = client.submit("SELECT 1").await;
    for line in
        ["group set adhoc fallback=etl", "group set etl fallback=adhoc max_running=1", "group pause adhoc"]
    {
        one.run(&words(line)).await;
    }
    until_shared(&one, &other, "groups").await;
    let waiting = client.submit("SELECT 2").await;
    assert_contains(&waiting.page["warnings"].to_string(), "group 'adhoc' is paused");
    assert_eq!(running.finish().await.backend(), "a");
    let first = etl.submit("SELECT 3").await;
    assert_contains(&etl.clone().with("user", "bob").why_it_waits().await, "max_running: 1");
    first.finish().await;
    other.run(&words("backend drain b")).await;
    assert_contains(&etl.why_it_waits().await, "a is in a group that is paused");
    one.run(&words("group resume adhoc")).await;
    assert_eq!(waiting.finish().await.backend(), "a");
}

#[tokio::test]
async fn rules_are_tried_on_history_pushed_and_rolled_back() {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let segue = Segue::on(&backends(&[(&a, ""), (&b, "group: etl")])).await;
    let client = |user| segue.client(Trino).with("user", user);
    for client in
        [client("ann"), client("ann"), client("bob"), client("cy"), client("di").with("routing-group", "etl")]
    {
        client.backend().await;
    }
    segue.history("", 5).await;
    let (moves, refuses) =
        (rule("move", "ann", r#""routingGroup", "etl""#), rule("ban", "bob", r#""refuse", "no""#));
    std::fs::write(segue.file("1.yml"), &moves).unwrap();
    std::fs::write(segue.file("2.yml"), format!("\u{feff}{moves}{refuses}").replace('\n', "\r\n")).unwrap();
    let tried: Value = serde_json::from_str(
        &segue.run(&words("rules push 2.yml --dialect trino_gateway --dry-run --json")).await,
    )
    .unwrap();
    let brief = |it: &Value| json!([it["user"], it["queries"], it["before"], it["after"]]);
    assert_eq!(
        Value::from_iter(tried["trial"]["differences"].as_array().unwrap().iter().map(brief)),
        json!([["ann", 2, "adhoc", "etl"], ["bob", 1, "adhoc", "refused: no"], ["di", 1, "etl", "adhoc"]])
    );
    assert_eq!(client("ann").backend().await, "a");

    for (line, version) in [
        ("rules push 1.yml", 1),
        ("rules push 2.yml --dialect trino_gateway", 2),
        ("rules rollback", 1),
        ("rules push 2.yml --dialect trino_gateway --replace 1", 3),
    ] {
        assert_contains(&segue.run(&words(line)).await, &format!("Version {version} is in force"));
        assert_eq!(client("bob").run("SELECT 1").await.error().is_empty(), version == 1);
    }
    assert_contains(&segue.fails(&words("rules push 1.yml --replace 1")).await, "409");
    segue.run(&words("rules rollback")).await;
    assert_eq!(segue.run(&words("rules show")).await, moves);
    segue.run(&words("rules rollback")).await;
    assert_eq!(client("di").with("routing-group", "etl").backend().await, "b");
}

#[tokio::test]
async fn a_rate_and_a_cpu_allowance_are_shared_by_instances_and_spent_only_by_their_user() {
    let sim = Sim::start("a", Trino);
    let (one, other) = pair(&backends(&[(&sim, "")])).await;
    one.client(Trino).with("source", "dbt").run("SELECT 1 -- cpu=40000").await;
    one.run(&words("quota set slow --user bob --rate 1/h --burst 3")).await;
    one.run(&words("quota set costly --source DBT --each-user --cpu 1m/d")).await;
    until_shared(&one, &other, "quotas").await;
    let waits = async |segue: &Segue, user, source| {
        let (_, text) =
            call(segue, Method::POST, "route", json!({"sql": "SELECT 1", "user": user, "source": source}))
                .await;
        serde_json::from_str::<Value>(&text).unwrap()["waits"].as_str().unwrap_or_default().to_owned()
    };
    eventually("the CPU time counts", async || {
        waits(&other, "ann", "dbt").await.contains("quota 'costly' is used up (cpu: 1m/d) for ")
    })
    .await;
    assert_eq!([waits(&other, "ann", "cli").await, waits(&other, "cy", "dbt").await], ["", ""]);

    let bob = |segue: &Segue| segue.client(Trino).with("user", "bob");
    sim.state().login = Some("Basic Ym9iOnJpZ2h0".to_owned());
    for _ in 0..5 {
        assert_eq!(
            bob(&one).header("authorization", "Basic Ym9iOndyb25n").post("SELECT 1").await.status(),
            401
        );
    }
    sim.state().login = None;
    for _ in 0..3 {
        bob(&one).header("authorization", "Basic ZXZlOng=").backend().await;
    }
    for segue in [&one, &other, &one] {
        bob(segue).backend().await;
    }
    eventually("the burst is spent", async || !waits(&other, "bob", "").await.is_empty()).await;
    let held = bob(&other).submit("SELECT 1").await;
    assert_contains(&held.page["warnings"].to_string(), "quota 'slow' is used up (rate: 1/h) for at least ");
    assert_contains(&one.run(&words("quota set slow --rate 10/s")).await, "user bob");
    assert_eq!(held.finish().await.backend(), "a");
}

#[tokio::test]
async fn a_block_refuses_new_and_waiting_queries_cancels_running_ones_and_expires() {
    let sim = Sim::start("a", Trino);
    let (one, other) = pair(&backends(&[(&sim, "")])).await;
    let client = other.client(Trino).with("source", "loop");
    let mut running = client.submit("SELECT 1 -- wait=1000000").await;
    running.poll().await;
    let added = one
        .run(&["block", "add", "--user", "ANN", "--source", "loop", "--message", "see #data", "--cancel"])
        .await;
    assert_contains(&added, "Queries cancelled: 1");
    assert_contains(&running.finish().await.error(), "USER_CANCELED");
    assert_contains(
        &client.run("SELECT 1").await.error(),
        "user ANN with source loop is blocked (block 1): see #data",
    );
    other.run(&words("block remove 1")).await;
    other.run(&words("group pause adhoc")).await;
    let waiting = client.submit("SELECT x FROM t WHERE y = 1").await;
    let fingerprint = one.history("outcome=waiting", 1).await[0]["fingerprint"].as_str().unwrap().to_owned();
    one.run(&["block", "add", "--fingerprint", &fingerprint, "--for", "4s"]).await;
    assert_contains(&waiting.finish().await.error(), "is blocked until 20");
    other.run(&words("group resume adhoc")).await;
    eventually("it expires", async || client.run("select x from t where y = 2").await.error().is_empty())
        .await;
    assert_eq!(other.get("/api/v1/blocks").await, json!([]));
}

#[tokio::test]
async fn a_reload_reaches_every_instance_and_shows_whose_files_differ() {
    let folder = tempfile::tempdir().unwrap();
    let config = format!("database: 'sqlite://{}/db'\n", folder.path().display());
    let (one, other) = (Segue::on(&config).await, Segue::on(&format!("# Another comment.\n{config}")).await);
    let original = std::fs::read_to_string(other.file("segue.yml")).unwrap();
    eventually("both are listed", async || one.get("/api/v1/instances").await[1].is_object()).await;
    let said = one.run(&["reload"]).await;
    assert_eq!(said.matches("same   the file is reloaded").count(), 2, "{said}");
    std::fs::write(other.file("segue.yml"), format!("{original}groups: {{etl: }}")).unwrap();
    assert_contains(&one.run(&["reload"]).await, "differ");
    assert_contains(&one.run(&words("instance list")).await, "(differs)");
    assert_eq!(other.get("/api/v1/groups").await[1]["name"], "etl");
    std::fs::write(other.file("segue.yml"), format!("{original}nonsense: 1")).unwrap();
    let said = one.fails(&["reload"]).await;
    assert_contains(&said, "nonsense");
    assert_contains(&said, "1 of 2 instances did not reload");
}

#[tokio::test]
async fn on_real_trino_a_cap_holds_and_a_priority_passes_a_full_queue() {
    let (Some(url), Some(database)) = (engines::real(Trino).await, Database::start(Kind::MariaDb).await)
    else {
        return;
    };
    let config = database.create("quotas").await
        + &format!("probes: {{timeout: 60s}}\nbackends: [{{name: real, url: '{url}'}}]");
    let (one, other) = (Segue::on(&config).await, Segue::on(&config).await);
    let client = |user| one.client(Trino).with("user", user);
    let first = client("capped").submit("SELECT 1").await;
    for line in [
        "quota set cap --user capped --max-running 1",
        "quota set boss --user boss --priority 5",
        "group set adhoc max_running=2 max_waiting=3",
    ] {
        one.run(&words(line)).await;
    }
    until_shared(&one, &other, "groups").await;
    let capped = client("capped").submit("SELECT 2").await;
    assert_contains(&capped.page["warnings"].to_string(), "quota 'cap' is used up (max_running: 1)");
    let last_place = client("ann").submit("SELECT 3").await;
    let queued = [capped, client("ann").submit("SELECT 4").await, client("bob").submit("SELECT 5").await];
    assert_contains(&client("cy").run("SELECT 6").await.error(), "QUERY_QUEUE_FULL");
    let boss = client("boss").submit("SELECT 7").await;
    let boss_id = boss.first_id.clone();
    let instances = [&other];
    let follow = futures::future::join_all(
        queued.into_iter().chain([boss]).map(|query| query.finish_by_turns(&instances)),
    );
    let free_places = async {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        last_place.finish().await;
        one.history("outcome=finished", 4).await;
        assert_eq!(one.history("outcome=waiting", 1).await[0]["user"], "capped");
        first.finish().await;
    };
    assert!(tokio::join!(follow, free_places).0.iter().all(|query| query.rows.len() == 1));
    let mut ran = one.history("outcome=finished", 6).await;
    ran.retain(|query| query["attempts"][0].is_object());
    ran.sort_by_key(|query| query["attempts"][0]["began"].as_i64());
    assert_eq!(ran[0]["id"], boss_id);
}
