//! Starting, checking and stopping.

use std::time::Duration;

use crate::support::*;

#[tokio::test]
async fn one_flag_is_enough_to_serve() {
    let sim = Sim::start("a", Trino);
    let mut segue = Segue::prepare("");
    let (listen, admin) = (segue.address.to_string(), segue.admin.replace("http://", ""));
    segue.command =
        segue_command(&["serve", "--backend", &sim.url, "--listen", &listen, "--admin-listen", &admin]);
    segue.command.current_dir(&segue.folder);
    segue.launch().await;
    assert_eq!(segue.client(Trino).backend().await, "a");
    assert!(segue.file("segue.db").exists());

    let second = segue.command.stderr(std::process::Stdio::piped()).output().unwrap();
    assert!(!second.status.success());
    assert_contains(&String::from_utf8_lossy(&second.stderr), &format!("listen: cannot listen on {listen}"));
}

#[tokio::test]
async fn check_reads_a_file_as_windows_saves_it_and_names_what_is_wrong() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(project_file("conf/rules.yml"), folder.path().join("rules.yml")).unwrap();
    let check = |bytes: Vec<u8>| {
        std::fs::write(folder.path().join("segue.yml"), bytes).unwrap();
        let output =
            segue_command(&["check", "--config", "segue.yml"]).current_dir(&folder).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let sample = std::fs::read_to_string(project_file("conf/segue.yml")).unwrap();
    let clean = check(sample.clone().into());
    assert!(clean.0);
    assert_contains(&clean.1, "trino1 at http://trino1.example.com:8080, weight 2");
    let from_notepad = format!("\u{feff}{}", sample.replace('\n', "\r\n"));
    assert_eq!(check(from_notepad.encode_utf16().flat_map(u16::to_le_bytes).collect()), clean);
    assert_eq!(check(from_notepad.into()), clean);

    assert_contains(&check("listen:\u{a0}127.0.0.1:1".into()).1, "line 1 has a no-break space");
    let expected =
        "segue.yml:3: groups.etl.balancer: expected one of least_loaded, round_robin, random, user_hash\n";
    assert_eq!(check("groups:\n  etl:\n    balancer: fastest\n".into()), (false, expected.to_owned()));
}

#[tokio::test]
async fn stopping_lets_the_requests_in_flight_end() {
    let sim = Sim::start("a", Trino);
    let mut segue = Segue::in_front_of(&[&sim]).await;
    let mut query = segue.client(Trino).submit("SELECT 1").await;
    sim.fault("GET /v1/statement", Fault::Delay(Duration::from_secs(2)), 1);
    let stop = async {
        eventually("the poll is in flight", async || sim.faults_left() == 0).await;
        segue.signal("TERM");
    };
    tokio::join!(query.poll(), stop);
    segue.exited().await;
}

#[tokio::test]
async fn backends_are_managed_from_the_command_line() {
    let (sim, segue) = (Sim::start("a", Presto), Segue::on("").await);
    let backend = |args: &[&str]| segue_command(&[&["backend"], args, &["--admin", &segue.admin]].concat());
    let table = output_of(backend(&["add", "a b", &sim.url, "--weight", "3"])).await;
    assert!(table.contains("HEALTH") && table.contains("presto 0.284"), "{table}");

    let mut query = segue.client(Presto).submit("SELECT pages=3").await;
    query.poll_until_rows().await;
    let drain = tokio::spawn(output_of(backend(&["drain", "a b", "--wait", "--json"])));
    eventually("it is deactivated", async || segue.status("a b").await["active"] == false).await;
    assert_eq!(query.finish().await.backend(), "a");
    let drained: Value = serde_json::from_str(&drain.await.unwrap()).unwrap();
    assert_eq!((&drained["drained"], &segue.status("a b").await["weight"]), (&json!(true), &json!(3)));

    output_of(backend(&["remove", "a b"])).await;
    assert_eq!(output_of(backend(&["list", "--json"])).await, "[]\n");
    assert_contains(
        &String::from_utf8_lossy(&backend(&["remove", "a b"]).output().unwrap().stderr),
        "no backend named 'a b'",
    );
    assert_contains(&output_of(segue_command(&["completions", "bash"])).await, "drain");
}

#[tokio::test]
async fn the_debian_package_has_all_its_parts_and_a_valid_file() {
    let Some(dpkg) = installed("/usr/bin/dpkg-deb".into()) else { return };
    let folder = tempfile::TempDir::new().unwrap();
    let mut build = std::process::Command::new(project_file("scripts/package"));
    build.args(["deb", env!("CARGO_BIN_EXE_segue")]).arg(folder.path());
    let mut unpack = std::process::Command::new(dpkg);
    unpack.args(["--extract", output_of(build).await.trim()]).arg(folder.path());
    output_of(unpack).await;
    for file in [
        "lib/systemd/system/segue.service",
        "usr/share/man/man1/segue-serve.1.gz",
        "usr/share/bash-completion/completions/segue",
    ] {
        assert!(folder.path().join(file).exists(), "{file}");
    }
    let mut check = std::process::Command::new(folder.path().join("usr/bin/segue"));
    check.args(["check", "--config", "etc/segue/segue.yml"]).current_dir(&folder);
    assert_contains(&output_of(check).await, "is valid");
}

#[tokio::test]
async fn check_finds_a_misspelt_group_and_says_when_the_routing_header_is_ignored() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(project_file("tests/imports/rules-as-a-list.yml"), folder.path().join("rules.yml"))
        .unwrap();
    let check = |group: &str, rest: &str| {
        let text = format!("backends: [{{name: a, url: 'http://a', group: {group}}}]\n{rest}");
        std::fs::write(folder.path().join("segue.yml"), text).unwrap();
        let output =
            segue_command(&["check", "--config", "segue.yml"]).current_dir(&folder).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    for (rest, place) in [
        ("routing: {rules: {file: rules.yml}}", "rule 'dashboards'"),
        ("routing: {selectors: [{user: a, group: etl}]}", "routing.selectors[0]"),
        ("groups: {adhoc: {fallback: [etl]}}", "groups.adhoc.fallback"),
    ] {
        let (is_valid, text) = check("elt", rest);
        assert!(!is_valid, "{text}");
        assert_contains(&text, &format!("{place} names the group 'etl'"));
        let (is_valid, text) = check("etl", rest);
        assert!(is_valid && !text.contains("names the group"), "{text}");
        assert_eq!(text.contains("the routing header is ignored"), rest.starts_with("routing"));
        let (is_valid, text) = check("reports", rest);
        assert!(is_valid && text.contains("it must be in the database"), "{text}");
    }
}

#[tokio::test]
async fn queries_are_listed_shown_and_cancelled_from_the_command_line() {
    let sim = Sim::start("a", Trino);
    let segue =
        Segue::on(&format!("{}groups: {{adhoc: {{max_running_per_backend: 1}}}}", backends(&[(&sim, "")])))
            .await;
    let query = |args: &[&str]| segue_command(&[&["query"], args, &["--admin", &segue.admin]].concat());
    let ids = async |filters: &[&str]| {
        let page: Value =
            serde_json::from_str(&output_of(query(&[&["list", "--json"], filters].concat())).await).unwrap();
        Vec::from_iter(
            page["queries"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()),
        )
    };
    let refused = segue.client(Trino).with("routing-group", "nowhere").run("SELECT a").await;
    let mut running = segue.client(Trino).with("user", "a&b").submit("SELECT pages=9\n-- \u{1b}[2J").await;
    running.poll_until_rows().await;
    let waiting = segue.client(Trino).submit("SELECT b, 1").await;
    let fingerprint =
        segue.history("", 3).await.into_iter().find(|it| it["id"] == *waiting.id).unwrap()["fingerprint"]
            .take();
    let fingerprint = fingerprint.as_str().unwrap();

    assert_eq!(ids(&["--user", "a&b ", "--group", "ADHOC"]).await, [&*running.id]);
    assert_eq!(ids(&["--outcome", "waiting"]).await, [&*waiting.id]);
    assert_eq!(ids(&["--fingerprint", fingerprint]).await, [&*waiting.id]);
    assert_eq!(ids(&["--error", "query_rejected"]).await, [&*refused.id]);
    let table = output_of(query(&["list"])).await;
    assert!(
        table.contains("failed: QUERY_REJECTED") && table.contains("waiting") && !table.contains('\u{1b}'),
        "{table}"
    );
    assert_contains(&output_of(query(&["show", &running.id])).await, "\nSELECT pages=9\n-- \u{fffd}[2J");

    assert_eq!(output_of(query(&["cancel", "--fingerprint", fingerprint])).await, "Queries cancelled: 1\n");
    output_of(query(&["cancel", &running.id])).await;
    assert!(running.finish().await.error().starts_with("USER_CANCELED"));
    let late = query(&["cancel", &refused.id]).output().unwrap();
    assert!(!late.status.success());
    assert_contains(&String::from_utf8_lossy(&late.stderr), "no such query is waiting or running");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(query(&["list"]).stdout(writer).output().unwrap().stderr, b"");
}

#[tokio::test]
async fn the_command_line_sees_an_edit_that_another_instance_has_just_taken() {
    let database =
        crate::support::database::Database::start(crate::support::database::Kind::Sqlite).await.unwrap();
    let (sim, config) = (Sim::start("a", Trino), database.create("shared").await);
    let (one, other) = (Segue::on(&config).await, Segue::on(&config).await);
    one.add(&sim).await;
    for (verb, is_active) in [("deactivate", false), ("activate", true)].repeat(4) {
        one.post_ok(&format!("/gateway/backend/{verb}/a"), "").await;
        let list = output_of(segue_command(&["backend", "list", "--json", "--admin", &other.admin])).await;
        assert_eq!(serde_json::from_str::<Value>(&list).unwrap()[0]["active"], is_active);
    }
}
