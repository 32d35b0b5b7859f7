//! The web console, in real Chromium.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::support::database::{Database, Kind};
use crate::support::*;

fn users() -> String {
    let mut hashing =
        segue_command(&["hash-password"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    hashing.stdin.take().unwrap().write_all(b"hunter2\n").unwrap();
    let hash = String::from_utf8(hashing.wait_with_output().unwrap().stdout).unwrap();
    let users = [("ann", "admin"), ("vic", "viewer")]
        .map(|(name, role)| format!("{{name: {name}, role: {role}, password_hash: '{}'}}", hash.trim()));
    format!("admin: {{users: [{}]}}", users.join(", "))
}

#[tokio::test]
async fn every_flow_works_in_a_browser() {
    browse(Kind::Sqlite, 1).await;
}

#[tokio::test]
async fn every_flow_works_on_mariadb_with_two_instances_behind_one_address() {
    browse(Kind::MariaDb, 2).await;
}

/// A program of tests/clients that drives Chromium.
pub fn in_chromium(program: &str) -> Option<Command> {
    let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|folder| folder.join("chromium"))
        .find(|path| path.exists());
    let mut command = Command::new(installed(cache_file("node/node"))?);
    command
        .arg(project_file("tests/clients").join(program))
        .arg(installed(on_path.unwrap_or("chromium".into()))?);
    command.env("NODE_PATH", cache_file("node/node_modules"));
    Some(command)
}

async fn browse(kind: Kind, count: usize) {
    let (Some(database), Some(mut browse)) = (Database::start(kind).await, in_chromium("console.cjs")) else {
        return;
    };
    let sim = Sim::start("a", Trino);
    let folder = tempfile::tempdir().unwrap();
    let rules = folder.path().join("rules.yml");
    let rule = r#"{name: robots go nowhere, condition: 'request.getHeader("X-Trino-User") == "robot"', actions: ['result.put("refuse", "no")']}"#;
    std::fs::write(&rules, rule).unwrap();
    database.create("other").await;
    // One instance has its rules in a file, and two have them in the database.
    let in_file = if count == 1 {
        format!("rules: {{file: '{}', dialect: lyft}},", rules.display())
    } else {
        String::new()
    };
    let config = [
        database.create("console").await + &users(),
        format!("routing: {{{in_file} selectors: [{{source: dbt.*, group: adhoc}}]}}"),
        "groups: {adhoc: {shadow: {group: adhoc, sample: 1}}}".to_owned(),
    ];
    let mut instances = Vec::new();
    for _ in 0..count {
        instances.push(Segue::on(&config.join("\n")).await);
    }
    let admins = Vec::from_iter(instances.iter().map(|segue| &*segue.admin)).join(",");
    browse.args([&admins, &instances[0].url, &sim.url]);
    if count == 1 {
        browse.arg(rules);
    } else {
        let mut push = segue_command(&["rules", "push", "--dialect", "lyft", "--admin", &instances[0].admin]);
        push.arg(rules).envs([("SEGUE_USER", "ann"), ("SEGUE_PASSWORD", "hunter2")]);
        output_of(push).await;
    }
    assert_eq!(output_of(browse).await, "every flow ended\n");
}

#[tokio::test]
async fn a_session_counts_only_on_the_admin_listener_from_its_own_pages() {
    let sim = Sim::start("a", Trino);
    let mut segue = Segue::start(&format!("{}\n{}", users(), backends(&[(&sim, "")]))).await;
    let sign_in = http()
        .post(format!("{}/api/v1/session", segue.admin))
        .json(&json!({"name": "vic", "password": "hunter2"}));
    let cookie = sign_in.send().await.unwrap().headers()["set-cookie"]
        .to_str()
        .unwrap()
        .split(';')
        .next()
        .unwrap()
        .to_owned();
    segue.kill();
    segue.launch().await;
    let status = async |base: &str, cookie: &str, origin: Option<&str>| {
        let request = http().get(format!("{base}/api/v1/backends")).header("cookie", cookie);
        origin
            .into_iter()
            .fold(request, |request, origin| request.header("origin", origin))
            .send()
            .await
            .unwrap()
            .status()
    };
    assert_eq!(status(&segue.admin, &cookie, Some(&segue.admin)).await, 200);
    assert_eq!(status(&segue.admin, &cookie.replacen('=', "=AAAA", 1), None).await, 401);
    assert_eq!(status(&segue.admin, &cookie, Some(&segue.url)).await, 403);
    assert_eq!(status(&segue.url, &cookie, None).await, 401);
    assert_eq!(http().get(format!("{}/queries", segue.url)).send().await.unwrap().status(), 404);
    segue.client(Trino).header("cookie", &cookie).backend().await;
    assert!(sim.requests("").iter().all(|seen| !seen.header("cookie").contains("segue")));
}

#[tokio::test]
async fn a_session_that_has_signed_out_is_dead_on_every_instance() {
    let users = users();
    let mut segue = Segue::on(&users).await;
    let mut other = Segue::prepare(&format!("{users}\nstate_dir: '{}'", segue.folder.path().display()));
    other.launch().await;
    let session = format!("{}/api/v1/session", segue.admin);
    let reply =
        http().post(&session).json(&json!({"name": "ann", "password": "hunter2"})).send().await.unwrap();
    let cookie = reply.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let status = async |segue: &Segue| {
        http()
            .get(format!("{}/api/v1/backends", segue.admin))
            .header("cookie", cookie)
            .send()
            .await
            .unwrap()
            .status()
    };
    assert_eq!([status(&segue).await, status(&other).await], [200, 200]);
    http().delete(&session).header("cookie", cookie).send().await.unwrap().error_for_status().unwrap();
    assert_eq!(status(&segue).await, 401);
    eventually("the other instance hears", async || status(&other).await == 401).await;
    segue.kill();
    segue.launch().await;
    assert_eq!(status(&segue).await, 401);
}
