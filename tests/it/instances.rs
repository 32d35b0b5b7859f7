//! Instances that are killed or cut off, and the drains that wait for them.

use crate::support::*;

/// Returns all that it prints, and whether it succeeds.
async fn instance_command(segue: &Segue, arguments: &[&str]) -> (String, bool) {
    let command = segue_command(&[&["instance", "--admin", &segue.admin], arguments].concat());
    let output = tokio::process::Command::from(command).output().await.unwrap();
    (String::from_utf8([output.stdout, output.stderr].concat()).unwrap(), output.status.success())
}

/// Two instances on one database, and the second one's name.
async fn two(sim: &Sim, settings: &str) -> (Segue, Segue, String) {
    let one = Segue::on(&format!("{settings}\n{}", backends(&[(sim, "")]))).await;
    let database = format!("database: 'sqlite://{}'", one.file("segue.db").display());
    let other = Segue::on(&format!("{database}\n{}", backends(&[(sim, "")]))).await;
    let mut name = String::new();
    eventually("both are listed", async || {
        let listed: Vec<Value> =
            serde_json::from_str(&instance_command(&one, &["list", "--json"]).await.0).unwrap();
        name = listed
            .iter()
            .find(|it| it["isAnswering"] == false)
            .map_or("", |it| it["name"].as_str().unwrap())
            .into();
        listed.len() == 2
    })
    .await;
    assert!(name.ends_with(&format!(":{}", other.address.port())));
    (one, other, name)
}

async fn drain(segue: &Segue) -> Value {
    segue.get("/api/v1/backends/a/drain").await
}

#[tokio::test]
async fn a_drain_names_a_killed_instance_until_an_operator_forgets_it() {
    let sim = Sim::start("a", Trino);
    let (one, mut other, name) = two(&sim, "").await;
    for (name, refusal) in [(&*name, "409 Conflict"), ("nobody/..", "no instance named 'nobody/..'")] {
        let (said, has_succeeded) = instance_command(&one, &["forget", name]).await;
        assert!(!has_succeeded && said.contains(refusal), "{said}");
    }
    other.kill();
    one.post_ok("/api/v1/backends/a/drain", "").await;
    eventually("it is silent", async || instance_command(&one, &["list"]).await.0.contains("silent")).await;
    let waiting = drain(&one).await;
    assert_eq!((&waiting["drained"], &waiting["instances"]), (&json!(false), &json!([name])));
    assert_contains(&waiting["waitingFor"].to_string(), &format!("segue instance forget {name}"));

    assert_eq!(instance_command(&one, &["forget", &name]).await, (format!("Forgot {name}.\n"), true));
    eventually("it is drained", async || drain(&one).await["drained"] == true).await;
    assert_eq!(one.get("/api/v1/instances").await.as_array().unwrap().len(), 1);
    assert_contains(&one.get("/api/v1/changes").await[0].to_string(), "forgetInstance");
}

#[tokio::test]
async fn a_silent_instance_is_forgotten_only_once_its_port_is_closed() {
    let sim = Sim::start("a", Trino);
    let (one, mut other, name) = two(&sim, "timeouts: {abandoned_query: 5s}").await;
    // A process that is stopped while it has SQLite's lock would silence the first as well.
    eventually("it is stopped outside a write", async || {
        other.signal("STOP");
        let is_free = one.post("/api/v1/backends/a/drain", "").await.0 == 200;
        other.signal(if is_free { "STOP" } else { "CONT" });
        is_free
    })
    .await;
    eventually("it has been silent for twice the time", async || {
        let listed = one.get("/api/v1/instances").await;
        let silent = listed.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
        ::segue::clock::now() - silent["lastSeen"].as_i64().unwrap() > 12_000
    })
    .await;
    assert_contains(&instance_command(&one, &["forget", &name]).await.0, "still accepts connections");
    assert_eq!(drain(&one).await["instances"], json!([name]));
    other.kill();
    eventually("it is forgotten", async || drain(&one).await["drained"] == true).await;
}
