//! A database that presto-gateway made and filled.

use crate::support::database::{Database, Kind};
use crate::support::*;

const TABLES: &str = "
CREATE TABLE gateway_backend (name VARCHAR(256) PRIMARY KEY, routing_group VARCHAR(256), backend_url VARCHAR(256),
  active BOOLEAN);
CREATE TABLE query_history (query_id VARCHAR(256) PRIMARY KEY, query_text VARCHAR(256), created BIGINT,
  backend_url VARCHAR(256), user_name VARCHAR(256), source VARCHAR(256));
CREATE TABLE resource_groups (resource_group_id SERIAL_KEY, name VARCHAR(250) NOT NULL UNIQUE, parent BIGINT,
  jmx_export BOOLEAN, scheduling_policy VARCHAR(128), scheduling_weight INT, soft_memory_limit VARCHAR(128) NOT NULL,
  max_queued INT NOT NULL, hard_concurrency_limit INT NOT NULL, soft_concurrency_limit INT,
  soft_cpu_limit VARCHAR(128), hard_cpu_limit VARCHAR(128), environment VARCHAR(128), added_later VARCHAR(9),
  FOREIGN KEY (parent) REFERENCES resource_groups (resource_group_id));
CREATE TABLE selectors (resource_group_id BIGINT NOT NULL, priority BIGINT NOT NULL, user_regex VARCHAR(512),
  source_regex VARCHAR(512), query_type VARCHAR(512), client_tags VARCHAR(512),
  selector_resource_estimate VARCHAR(1024), user_group_regex VARCHAR(9),
  FOREIGN KEY (resource_group_id) REFERENCES resource_groups (resource_group_id));
CREATE TABLE resource_groups_global_properties (name VARCHAR(128) NOT NULL PRIMARY KEY, value VARCHAR(512));
INSERT INTO gateway_backend VALUES ('a', 'adhoc', 'SIM/', true), ('broken', 'etl', NULL, false);
INSERT INTO query_history VALUES ('20200101_000000_00001_abcde', 'SELECT ''café''', 1577836800000, 'SIM', 'old', 'jdbc://a:hunter2@h');
INSERT INTO resource_groups (resource_group_id, name, soft_memory_limit, max_queued, hard_concurrency_limit, added_later)
  VALUES (1, 'bad.name', 'lots', 1, 1, 'kept');
INSERT INTO selectors (resource_group_id, priority, user_regex, user_group_regex)
  VALUES (1, 1, '(', 'kept'), (1, 1, '[', 'other')";

pub async fn its_tables_open_with_nothing_lost(database: &Database) {
    let (sim, config) = (Sim::start("a", Trino), database.create("old").await);
    let key = match database.kind {
        Kind::Sqlite => "INTEGER PRIMARY KEY",
        Kind::Postgres => "BIGSERIAL PRIMARY KEY",
        _ => "BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY",
    };
    database.run("old", &TABLES.replace("SERIAL_KEY", key).replace("SIM", &sim.url)).await;
    let texts = async |sql| database.texts("old", sql).await;
    let segue = Segue::on(&config).await;
    assert_eq!(segue.get("/gateway/backend/all").await[1]["name"], "broken");
    segue.until_health("a", "healthy").await;

    let query = segue.client(Trino).run(&format!("SELECT '日本' /* {} */", "😀".repeat(300))).await;
    segue.history("outcome=finished", 1).await;
    let all = segue.history("", 2).await;
    assert_eq!((&all[0]["id"], &all[1]["sql"]), (&json!(query.id), &json!("SELECT 'café'")));
    assert_eq!(segue.history("text=café", 1).await[0]["user"], "old");
    assert_eq!(all[1]["source"], "jdbc://***@h");
    segue.history("text=日本&user=日本", 0).await;
    // The old gateway finds a query's backend in its own table.
    eventually("the copy", async || {
        texts("SELECT backend_url FROM query_history").await == [sim.url.as_str(); 2]
    })
    .await;

    let group = |name, limit| json!({"resourceGroupId": 1, "name": name, "softMemoryLimit": limit});
    let selector = |regex, groups| json!({"resourceGroupId": 1, "priority": 1, "userRegex": regex, "userGroupRegex": groups});
    assert_eq!(segue.get("/presto/resourcegroup/read/1").await[0]["softMemoryLimit"], "lots");
    segue.post_ok("/presto/resourcegroup/update", group("good", "lots")).await;
    segue.post_ok("/presto/resourcegroup/update", group("good", "1GB")).await;
    assert_eq!(segue.post("/presto/selector/create", selector("(", "new")).await.0, 400);
    segue
        .post_ok(
            "/presto/selector/update",
            json!({"current": selector("(", "kept"), "update": {"userRegex": "ann", "resourceGroupId": 1}}),
        )
        .await;
    assert_contains(&segue.get("/presto/selector/read").await.to_string(), r#""userGroupRegex":"other""#);
    segue.post_ok("/presto/selector/delete", selector("[", "other")).await;
    assert_eq!(texts("SELECT added_later FROM resource_groups WHERE name = 'good'").await, ["kept"]);
    assert_eq!(texts("SELECT user_group_regex FROM selectors").await, ["kept"]);

    // Trino Gateway adds two columns.
    drop(segue);
    for column in ["routing_group", "external_url"] {
        database.run("old", &format!("ALTER TABLE query_history ADD {column} VARCHAR(255)")).await;
    }
    database.run("old", "UPDATE query_history SET routing_group = 'etl', external_url = 'https://ui'").await;
    let segue = Segue::on(&config).await;
    assert_eq!(segue.history("group=etl&user=old", 1).await[0]["group"], "etl");
    assert_contains(&segue.get("/api/queryHistory").await.to_string(), r#""externalUrl":"https://ui""#);
    segue.until_health("a", "healthy").await;
    segue.client(Trino).backend().await;
    eventually("the copy has its group", async || {
        texts("SELECT external_url FROM query_history WHERE routing_group = 'adhoc'").await
            == [sim.url.as_str()]
    })
    .await;
    segue.history("outcome=finished", 2).await;

    database.run("old", "UPDATE segue_query SET created = 1").await;
    drop(segue);
    let segue = Segue::on(&format!("{config}history: {{retention: 30d}}")).await;
    assert_eq!(segue.history("", 1).await[0]["user"], "old");
    Segue::on(&(config + "history: {old_gateway_retention: 7d}")).await.history("", 0).await;
}
