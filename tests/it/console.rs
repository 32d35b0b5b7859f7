//! The web console, in real Chromium.

use std::io::Write;
use std::process::{Command, Stdio};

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
    let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|folder| folder.join("chromium"))
        .find(|path| path.exists());
    let (Some(chromium), Some(node)) =
        (installed(on_path.unwrap_or("chromium".into())), installed(cache_file("node/node")))
    else {
        return;
    };
    let sim = Sim::start("a", Trino);
    let settings =
        "routing: {rules: {file: rules.yml}}\ngroups: {adhoc: {shadow: {group: adhoc, sample: 1}}}";
    let mut segue = Segue::prepare(&format!("{}\n{settings}", users()));
    std::fs::write(
        segue.file("rules.yml"),
        "name: robots go nowhere\ncondition: 'false'\nactions: ['result.put(\"routingGroup\", \"x\")']",
    )
    .unwrap();
    std::fs::write(segue.file("other.db"), "").unwrap();
    segue.launch().await;
    segue.until_database_is(true).await;
    let mut browse = Command::new(node);
    browse
        .arg(project_file("tests/clients/console.cjs"))
        .arg(chromium)
        .args([&segue.admin, &segue.url, &sim.url])
        .arg(segue.file("rules.yml"));
    browse.env("NODE_PATH", cache_file("node/node_modules"));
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
    assert_eq!(status(&segue.admin, &cookie.replace("=1", "=2"), None).await, 401);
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
