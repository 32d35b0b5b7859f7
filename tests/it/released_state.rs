//! What a release stored opens whole. `tests/released/VERSION` has its databases, and what it answered from them.
//!
//! To add a release: `SEGUE_RELEASED=/path/to/its/binary cargo test record_a_release -- --ignored`.

use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;

use crate::support::database::{Database, Kind};
use crate::support::*;

const SETTINGS: &str = "history: {retention: 3650d}";
const PATHS: [&str; 9] = [
    "/gateway/backend/all",
    "/api/v1/queries?whole=true",
    "/api/v1/queries?text=gr%C3%B6%C3%9Fe&whole=true",
    "/api/v1/queries?shadowed=true&whole=true",
    "/api/v1/changes",
    "/presto/resourcegroup/read",
    "/presto/selector/read",
    "/presto/globalproperty/read",
    "/api/queryHistory",
];

fn name_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Sqlite => "sqlite",
        Kind::MariaDb | Kind::MySql => "mysql",
        Kind::Postgres => "postgresql",
    }
}

/// Later releases may add fields, and fill in one that was null.
fn assert_keeps(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().for_each(|(key, value)| assert_keeps(&now[key], value, &format!("{place}.{key}")));
        }
        (Value::Array(items), Value::Array(old)) if items.len() == old.len() => {
            items.iter().zip(old).for_each(|(item, old)| assert_keeps(item, old, place));
        }
        (Value::String(_), Value::Null) if place.ends_with(".fingerprint") => {}
        _ => assert_eq!(now, then, "{place}"),
    }
}

pub async fn every_releases_state_opens_whole(database: &Database) {
    let releases: Vec<_> = std::fs::read_dir(project_file("tests/released")).unwrap().collect();
    assert!(!releases.is_empty());
    for (number, release) in releases.into_iter().enumerate() {
        let (stem, name) =
            (release.unwrap().path().join(name_of(database.kind)), format!("released{number}"));
        let mut dump = Vec::new();
        let packed = std::fs::File::open(stem.with_extension("gz")).unwrap();
        flate2::read::GzDecoder::new(packed).read_to_end(&mut dump).unwrap();
        let config = database.create(&name).await + SETTINGS;
        match database.kind {
            Kind::Sqlite => std::fs::write(database.file(&name), dump).unwrap(),
            _ => database.run(&name, &String::from_utf8(dump).unwrap()).await,
        }
        let segue = Segue::on(&config).await;
        let answers: Value =
            serde_json::from_slice(&std::fs::read(stem.with_extension("json")).unwrap()).unwrap();
        for (path, answer) in answers.as_object().unwrap() {
            assert_keeps(&segue.get(path).await, answer, path);
        }
        let sim = Sim::start("new", Trino);
        segue.add(&sim).await;
        segue.client(Trino).with("routing-group", "adhoc").run("SELECT 'Größe' since").await;
        segue.history("text=größe&outcome=finished", 2).await;
    }
}

async fn fill(segue: &Segue, sim: &Sim) -> Vec<String> {
    let backend = |url: &str| json!({"name": "é one", "proxyTo": url, "routingGroup": "etl", "externalUrl": "https://one.example", "weight": 3});
    segue.post_ok("/gateway/backend/modify/add", backend(&sim.url)).await;
    let client =
        segue.client(Trino).with("routing-group", "etl").with("client-tags", "a,b").with("catalog", "hive");
    let client = client.with("session", "query_max_run_time=1h").with("prepared-statement", "one=SELECT+1");
    let mut ids = vec![client.run(&format!("SELECT {}'Größe 😀'", "12, ".repeat(2100))).await.id];
    ids.push(client.run("CREATE CATALOG c USING mysql WITH (password = 'x')").await.id);
    ids.push(segue.client(Trino).with("routing-group", "nowhere").run("SELECT refused").await.id);
    sim.state().fails_with = Some("DIVISION_BY_ZERO");
    ids.push(client.run("INSERT INTO t VALUES 1 / 0").await.id);
    segue.history("outcome=failed", 2).await;
    segue.history("shadowed=true", 1).await;
    // Nothing listens there, and so no later test is disturbed.
    segue.post_ok("/gateway/backend/modify/update", backend("http://127.0.0.1:1")).await;
    segue.post_ok("/gateway/backend/deactivate/é one", "").await;
    segue.post_ok("/presto/globalproperty/create", json!({"name": "cpu_quota_period", "value": "1h"})).await;
    for (id, parent) in [(1, None), (2, Some(1))] {
        let group = json!({"resourceGroupId": id, "parent": parent, "name": format!("g{id}"), "softMemoryLimit": "50%",
            "maxQueued": 7, "hardConcurrencyLimit": 5, "hardCpuLimit": "1m", "jmxExport": true, "environment": "test"});
        segue.post_ok("/presto/resourcegroup/create", group).await;
    }
    segue
        .post_ok("/presto/selector/create", json!({"resourceGroupId": 2, "priority": 4, "userRegex": "a.*"}))
        .await;
    ids.iter().map(|id| format!("/api/v1/queries/{id}")).chain(PATHS.map(String::from)).collect()
}

async fn dump(database: &Database) -> Vec<u8> {
    let (program, arguments) = match database.kind {
        Kind::Sqlite => {
            database.run("recorded", "PRAGMA wal_checkpoint(TRUNCATE)").await;
            return std::fs::read(database.file("recorded")).unwrap();
        }
        Kind::Postgres => ("pg_dump", "--inserts --no-owner -h 127.0.0.1 -U root recorded -p"),
        _ => ("mariadb-dump", "--skip-comments --hex-blob --skip-ssl -h 127.0.0.1 -u root recorded -P"),
    };
    let mut command = Command::new(program);
    command.args(arguments.split(' ')).arg(database.port.to_string());
    let text = output_of(command).await;
    // These lines are for the databases' own shells.
    let is_sql = |line: &&str| !line.starts_with('\\') && !line.starts_with("/*M!");
    text.lines().filter(is_sql).collect::<Vec<_>>().join("\n").into_bytes()
}

#[tokio::test]
#[ignore = "it writes to tests/released"]
async fn record_a_release() {
    let binary = std::env::var("SEGUE_RELEASED").unwrap();
    let mut version = Command::new(&binary);
    version.arg("--version");
    let folder =
        project_file("tests/released").join(output_of(version).await.split_whitespace().last().unwrap());
    std::fs::create_dir_all(&folder).unwrap();
    for kind in [Kind::Sqlite, Kind::MariaDb, Kind::Postgres] {
        let (database, sim) = (Database::start(kind).await.unwrap(), Sim::start("one", Trino));
        let config = database.create("recorded").await + "groups: {etl: {shadow: {group: etl, sample: 1}}}";
        let mut segue = Segue::prepare_with(Path::new(&binary), &config);
        segue.launch().await;
        segue.until_database_is(true).await;
        let mut answers = json!({});
        for path in fill(&segue, &sim).await {
            answers[&path] = segue.get(&path).await;
        }
        segue.signal("TERM");
        segue.exited().await;
        let stem = folder.join(name_of(kind));
        std::fs::write(stem.with_extension("json"), format!("{answers:#}\n")).unwrap();
        let file = std::fs::File::create(stem.with_extension("gz")).unwrap();
        flate2::write::GzEncoder::new(file, flate2::Compression::best())
            .write_all(&dump(&database).await)
            .unwrap();
    }
}
