//! A database with several hosts, and its certificate.

use crate::support::database::{Database, Kind};
use crate::support::*;

#[tokio::test]
async fn segue_follows_postgresql_to_the_server_that_takes_writes() {
    let Some(mut primary) = Database::start(Kind::Postgres).await else { return };
    primary.create("fleet").await;
    let (standby, sim) = (primary.standby().await, Sim::start("a", Trino));
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", standby.port, primary.port);
    let config = format!("database: 'postgres://root@{hosts}/fleet?targetServerType=primary'");
    let (one, other) = (Segue::on(&config).await, Segue::on(&config).await);
    one.add(&sim).await;
    one.client(Trino).backend().await;
    eventually("the standby has the query", async || {
        standby.texts("fleet", "SELECT outcome FROM segue_query WHERE ended > 0").await == ["finished"]
    })
    .await;

    primary.kill();
    one.until_database_is(false).await;
    assert_eq!(one.client(Trino).backend().await, "a");
    eventually("the log says why", async || one.log().contains("it is read-only")).await;
    standby.run("postgres", "SELECT pg_promote()").await;
    one.until_database_is(true).await;
    other.until_database_is(true).await;
    other.history("outcome=finished", 2).await;
    other.post_ok("/gateway/backend/deactivate/a", "").await;
    eventually("the other instance sees the change", async || one.status("a").await["active"] == false).await;
}

#[tokio::test]
async fn postgresqls_certificate_is_checked_against_a_private_ca_or_the_systems_roots() {
    let Some(database) = Database::start(Kind::Postgres).await else { return };
    let line = database.create("tls").await;
    database.use_tls().await;
    let start = async |options: &str, system_has_ca: bool| {
        let mut segue = Segue::prepare(&line.replace("/tls'", &format!("/tls?{options}'")));
        std::fs::write(segue.file("ca.pem"), pki::CA.pem()).unwrap();
        let stranger = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        std::fs::write(segue.file("other.pem"), stranger.cert.pem()).unwrap();
        if system_has_ca {
            let file = segue.file("ca.pem");
            segue.command.env("SSL_CERT_FILE", file);
        }
        segue.launch().await;
        segue
    };
    for options in ["sslmode=verify-full", "sslmode=verify-full&sslrootcert=other.pem"] {
        let segue = start(options, false).await;
        eventually("it is refused", async || segue.log().contains("certificate")).await;
        assert_eq!(segue.metric("segue_database_up").await, 0.0, "{options}");
    }
    start("sslmode=verify-full&sslrootcert=ca.pem", false).await.until_database_is(true).await;
    start("sslmode=verify-full&pasword=hunter2", true).await.until_database_is(true).await;
}

#[tokio::test]
async fn a_switchover_is_followed_by_a_login_that_could_still_write_to_the_old_server() {
    let Some(old) = Database::start(Kind::MariaDb).await else { return };
    let new = Database::start(Kind::MariaDb).await.unwrap();
    tokio::join!(old.create("fleet"), new.create("fleet"));
    new.run("mysql", "SET GLOBAL read_only = 1").await;
    let segue =
        Segue::on(&format!("database: 'mysql://root@127.0.0.1:{},127.0.0.1:{}/fleet'", new.port, old.port))
            .await;
    old.run("mysql", "SET GLOBAL read_only = 1").await;
    segue.until_database_is(false).await;
    new.run("mysql", "SET GLOBAL read_only = 0").await;
    segue.until_database_is(true).await;
    segue.add(&Sim::start("a", Trino)).await;
    assert_eq!(new.texts("fleet", "SELECT name FROM gateway_backend").await, ["a"]);
}
