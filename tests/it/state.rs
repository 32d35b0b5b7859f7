//! Nothing that Segue stores is lost silently, and what it says of its database is true.

use sea_orm::{ConnectionTrait, DatabaseConnection, TransactionTrait};

use crate::support::database::Database;
use crate::support::*;

async fn open(segue: &Segue) -> DatabaseConnection {
    sea_orm::Database::connect(format!("sqlite://{}", segue.file("segue.db").display())).await.unwrap()
}

#[tokio::test]
async fn an_emptied_database_gets_its_backends_back_from_the_copy() {
    let sim = Sim::start("a", Trino);
    let mut segue = Segue::on("").await;
    segue.add(&sim).await;
    segue.signal("TERM");
    segue.exited().await;
    std::fs::write(segue.file("segue.db"), "").unwrap();
    for name in ["segue.db-wal", "segue.db-shm"] {
        _ = std::fs::remove_file(segue.file(name));
    }
    segue.launch().await;
    segue.until_database_is(true).await;
    let rows = open(&segue).await.execute_unprepared("UPDATE gateway_backend SET name = name").await.unwrap();
    assert_eq!((rows.rows_affected(), segue.client(Trino).backend().await), (1, "a".to_owned()));
    assert_contains(&segue.log(), "are restored from");
}

#[tokio::test]
async fn a_database_that_takes_no_write_is_not_up() {
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&backends(&[(&sim, "")])).await;
    let database = open(&segue).await;
    let lock = database.begin().await.unwrap();
    lock.execute_unprepared("CREATE TABLE held (a int)").await.unwrap();
    segue.client(Trino).run("SELECT 1").await;
    segue.until_database_is(false).await;
    lock.rollback().await.unwrap();
    segue.until_database_is(true).await;
    segue.history("outcome=finished", 1).await;
}

pub async fn an_instance_runs_on_a_newer_schema(database: &Database) {
    let (sim, config) = (Sim::start("a", Trino), database.create("newer").await);
    Segue::on(&config).await.add(&sim).await;
    let newer = "INSERT INTO segue_later_migration VALUES ('m99_future', 1); INSERT INTO segue_migration VALUES ('m98', 1);
        ALTER TABLE segue_query ADD COLUMN future INT";
    database.run("newer", newer).await;
    let segue = Segue::on(&config).await;
    segue.until_health("a", "healthy").await;
    segue.client(Trino).run("SELECT 1").await;
    segue.history("outcome=finished", 1).await;
}

#[tokio::test]
async fn a_backend_that_cannot_work_says_so() {
    let segue = Segue::on("").await;
    let add = async |name: &str, url: &str| {
        segue.post("/gateway/backend/modify/add", json!({"name": name, "proxyTo": url})).await
    };
    assert_eq!([add(".", &segue.url).await.0, add("..", &segue.url).await.0], [400, 400]);
    assert_eq!(add("own", &segue.url).await.0, 200);
    eventually("the loop is seen", async || segue.status("own").await.to_string().contains("Segue's own"))
        .await;
    assert_ne!(segue.status("own").await["health"], "healthy");

    let row = "INSERT INTO gateway_backend (name, routing_group, backend_url, active) VALUES ('bad', 'adhoc', 'no url', true)";
    open(&segue).await.execute_unprepared(row).await.unwrap();
    segue.until_health("bad", "invalid").await;
    let sim = Sim::start("bad", Trino);
    segue.post_ok("/gateway/backend/modify/update", json!({"name": "bad", "proxyTo": sim.url})).await;
    segue.until_health("bad", "healthy").await;
}

#[tokio::test]
async fn an_instance_that_has_never_read_its_database_serves_but_is_not_ready() {
    let sim = Sim::start("a", Trino);
    let database = format!("database: postgres://segue@{}/segue\n", free_address());
    let segue = Segue::start(&(database + &backends(&[(&sim, "")]))).await;
    assert_eq!(segue.client(Trino).backend().await, "a");
    assert_eq!(http().get(format!("{}/readyz", segue.admin)).send().await.unwrap().status(), 503);
}
