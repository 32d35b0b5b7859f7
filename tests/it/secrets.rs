//! Nobody gets a right or a secret that was not given to them.

use std::os::unix::fs::PermissionsExt;

use crate::support::database::{Database, Kind};
use crate::support::*;

#[tokio::test]
async fn the_query_port_has_no_admin_by_default() {
    let segue = Segue::on("").await;
    let request = |version| {
        format!("GET /gateway/backend/all HTTP/{version}\r\nHost: localhost\r\nConnection: close\r\n\r\n")
    };
    let reply = raw_exchange(segue.address, request("1.1")).await;
    assert!(reply.starts_with("HTTP/1.1 403") && reply.contains("admin.allow_networks"), "{reply}");
    let admin = segue.admin.trim_start_matches("http://").parse().unwrap();
    assert_contains(&raw_exchange(admin, request("1.1")).await, " 200 ");
    // This is how nginx passes a request on by default.
    assert_contains(&raw_exchange(admin, request("1.0")).await, " 403 ");
}

#[tokio::test]
async fn routing_sees_the_user_that_the_cluster_will() {
    let sim = Sim::start("a", Trino);
    let mut segue =
        Segue::prepare(&format!("routing: {{rules: {{file: rules.yml}}}}\n{}", backends(&[(&sim, "")])));
    let rule = "name: only etl\ncondition: 'request.getHeader(\"X-Trino-User\") != \"svc_etl\"'\nactions: ['result.put(\"routingGroup\", \"nowhere\")']";
    std::fs::write(segue.file("rules.yml"), rule).unwrap();
    segue.launch().await;
    let etl = || segue.client(Trino).with("user", "svc_etl");
    let mut twice = etl();
    twice.headers.append("x-trino-user", "mallory".parse().unwrap());
    for client in
        [etl().header("connection", "x-trino-user"), etl().header("x-presto-user", "mallory"), twice]
    {
        client.post("SELECT 1").await;
    }
    assert!(sim.requests("POST /v1/statement").is_empty());
    assert_eq!(etl().backend().await, "a");
}

#[tokio::test]
async fn a_removed_backend_is_sent_no_login() {
    let (gone, kept) = (Sim::start("gone", Trino), Sim::start("kept", Trino));
    let segue =
        Segue::on("probes: {interval: 100ms, timeout: 20s, credentials: {user: p, password: hunter2}}").await;
    segue.add(&gone).await;
    segue.add(&kept).await;
    segue.post_ok("/gateway/backend/modify/delete", "gone").await;
    let probes = kept.requests("").len();
    eventually("any probe has ended", async || kept.requests("").len() > probes + 10).await;
    gone.state().seen.clear();
    http().get(format!("{}/v1/query/20270101_000000_00001_zzzzz", segue.url)).send().await.unwrap();
    assert!(kept.requests("").iter().any(|seen| seen.header("authorization").starts_with("Basic")));
    assert!(gone.requests("").iter().all(|seen| seen.header("authorization").is_empty()));
}

#[tokio::test]
async fn no_file_holds_a_password_or_is_open_to_others() {
    let sim = Sim::start("a", Trino);
    let mut segue = Segue::on(&backends(&[(&sim, "")])).await;
    let statements = [
        "CREATE TABLE t (a int) WITH (password = 'hunter2')",
        "ALTER TABLE t SET PROPERTIES secret_key = 'hunter2'",
        "ALTER TABLE t EXECUTE p(password => 'hunter2')",
        "SELECT 'hunter2' AS password FROM t WHERE 'hunter2' = api_token AND user_pw = 'hunter2'",
        "SELECT 'password=a long hunter2', 'jdbc:oracle:thin:scott/hunter2@db:1521', 'run --password hunter2'",
        "CREATE ROLE r PASSWORD 'hunter2'",
        "CREATE SCHEMA s WITH (location = 's3://key:hunter2@bucket/')",
        "SET SESSION hive.s3_secret_key = 'hunter2'",
        "SELECT 1; CREATE CATALOG c USING mysql WITH (\"connection-url\" = 'hunter2')",
    ];
    for sql in statements {
        let client =
            segue.client(Trino).with("source", "jdbc://a:hunter2@h").with("client-tags", "password=hunter2");
        client.with("session", "hive.s3_secret_key=hunter2").post(sql).await;
    }
    assert!(segue.history("", statements.len()).await.iter().all(|record| record["masked"] == true));
    // As 0.1.0 left it.
    segue.kill();
    std::fs::set_permissions(segue.file("segue.db"), std::fs::Permissions::from_mode(0o644)).unwrap();
    segue.launch().await;
    segue.until_database_is(true).await;
    std::fs::write(segue.file("h.csv"), "create_time,query\n1709283600,SELECT 1").unwrap();
    let mut replay = segue_command(&["replay", "h.csv", "--target", &sim.url, "--html", "r.html"]);
    replay.current_dir(&segue.folder);
    output_of(replay).await;
    let mut names = Vec::new();
    for file in std::fs::read_dir(&segue.folder).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        if !["segue.yml", "log", "h.csv"].contains(&name.as_str()) && !name.starts_with(".tmp") {
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
            assert!(
                !String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).contains("hunter2"),
                "{name}"
            );
            names.push(name);
        }
    }
    assert_contains(&names.join(" "), "segue.db-wal");
    assert_contains(&names.join(" "), "segue-fleet-");
}

#[tokio::test]
async fn a_database_url_that_asks_for_tls_gets_it_or_nothing() {
    let Some(database) = Database::start(Kind::MySql).await else { return };
    let line = database.create("tls").await;
    let with = |options: &str| line.replace("/tls'", &format!("/tls?{options}'"));
    let other_ca = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&other_ca, pki::CA.pem()).unwrap();
    // MySQL makes a certificate of its own, which nobody has reason to trust.
    for options in [
        "sslMode=VERIFY_IDENTITY",
        "useSSL=true&verifyServerCertificate=true",
        &format!("sslrootcert={}", other_ca.path().display()),
    ] {
        let segue = Segue::start(&with(options)).await;
        eventually("it is refused", async || segue.log().contains("certificate")).await;
        assert_eq!(segue.metric("segue_database_up").await, 0.0, "{options}");
    }
    database.run("mysql", "SET GLOBAL require_secure_transport = ON").await;
    Segue::on(&with("useSSL=true")).await;
    let plain = Segue::start(&with("useSSL=false")).await;
    eventually("it is refused", async || plain.log().contains("require_secure_transport")).await;
}
