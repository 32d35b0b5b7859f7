//! What each role may do.

use std::collections::BTreeSet;

use reqwest::Method;

use crate::support::database::{Database, Kind};
use crate::support::*;

const TOKENS: &str = "admin: {allow_networks: [{network: 127.0.0.2}], tokens: [{name: root, token: admin-0123456789abcdef, role: admin},
  {name: vic, token: viewer-0123456789abcdef}, {name: bob, token: user-0123456789abcdef, role: user}]}\n";
const ROLES: [&str; 4] = ["nobody", "user", "viewer", "admin"];

async fn call(segue: &Segue, role: &str, method: &str, path: &str, body: Value) -> (u16, String) {
    let request =
        http().request(method.parse::<Method>().unwrap(), format!("{}{path}", segue.admin)).json(&body);
    let request =
        if role == "nobody" { request } else { request.bearer_auth(format!("{role}-0123456789abcdef")) };
    let reply = request.send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

#[tokio::test]
async fn every_route_has_a_least_role() {
    let segue = Segue::on(TOKENS).await;
    let table: Vec<[&str; 3]> = include_str!("routes.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| Vec::from_iter(line.split_whitespace()).try_into().unwrap())
        .collect();
    let document: Value =
        serde_json::from_str(&call(&segue, "admin", "GET", "/api/v1/openapi.json", json!({})).await.1)
            .unwrap();
    let paths = document["paths"].as_object().unwrap().iter();
    let served = paths.flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let decided = BTreeSet::from_iter(table.iter().map(|[_, method, path]| format!("{method} {path}")));
    let differing = Vec::from_iter(BTreeSet::from_iter(served).symmetric_difference(&decided).cloned());
    assert!(differing.is_empty(), "tests/it/routes.txt and the API differ in:\n{}", differing.join("\n"));
    for [least, method, path] in table {
        let rank = |role| ROLES.iter().position(|known| *known == role).unwrap();
        for role in ROLES {
            // A user may cancel their own queries, and a viewer none.
            let is_allowed = rank(role) >= rank(least) && (role, path) != ("viewer", "/api/v1/cancel");
            let refusal = (!is_allowed).then_some(if role == "nobody" { 401 } else { 403 });
            let (status, text) = call(&segue, role, method, &path.replace(['{', '}'], ""), json!({})).await;
            assert_eq!(
                Some(status).filter(|status| [401, 403].contains(status)),
                refusal,
                "{role}: {method} {path}: {text}"
            );
        }
    }
}

#[tokio::test]
async fn a_user_learns_nothing_of_others_and_cancels_only_their_own() {
    for kind in [Kind::Sqlite, Kind::MariaDb, Kind::Postgres] {
        let Some(database) = Database::start(kind).await else { continue };
        let sim = Sim::start("a", Trino);
        let segue =
            Segue::on(&[&database.create("roles").await, TOKENS, &backends(&[(&sim, "")])].concat()).await;
        let as_bob =
            async |path: &str| call(&segue, "user", "GET", &format!("/api/v1/{path}"), json!({})).await;
        let client = |user, mark| {
            segue.client(Trino).with("user", user).with("source", mark).with("client-tags", mark)
        };
        let mut others = Vec::new();
        for user in ["ann", "BOB", "bobby"] {
            client(user, "hidden").run("SELECT 1 FROM c.hidden.t -- cpu=7000").await;
            others.push(client(user, "hidden").submit("SELECT 1 FROM c.s.t -- wait=1000000").await);
        }
        client("bob", "own").run("SELECT 1 FROM c.own.t -- cpu=5").await;
        let own = client("bob", "own").submit("SELECT 2 FROM c.s.t -- wait=1000000").await;
        let counted = async || {
            call(&segue, "admin", "GET", "/api/v1/usage", json!({})).await.1.matches("\"key\"").count()
        };
        eventually("usage has all four", async || counted().await == 4).await;

        let listed =
            async |filter: &str| as_bob(&format!("queries?{filter}")).await.1.matches("\"created\"").count();
        eventually("history has both", async || listed("").await == 2).await;
        assert_eq!(listed("user=BOB").await, 2);
        for filter in [
            "text=hidden",
            "table=c.hidden.t",
            "source=hidden",
            "tag=hidden",
            &format!("id={}", others[1].id),
        ] {
            assert_eq!(
                as_bob(&format!("queries?{filter}")).await.1,
                as_bob("queries?source=unheard-of").await.1
            );
        }
        assert_eq!(as_bob("queries?user=ann").await, as_bob("queries?user=unheard-of").await);
        assert_eq!(
            as_bob(&format!("queries/{}", others[1].id)).await,
            as_bob("queries/20200101_000000_00000_aaaaa").await
        );
        assert_contains(&as_bob(&format!("queries/{}", own.id)).await.1, "SELECT 2");
        for by in ["user", "source", "group", "backend", "tag", "table", "fingerprint", "rule", "day"] {
            let sums: Value = serde_json::from_str(&as_bob(&format!("usage?by={by}")).await.1).unwrap();
            assert_eq!(
                json!([sums[0]["queries"], sums[0]["cpuMillis"], sums[1]]),
                json!([1, 10, null]),
                "{by}"
            );
        }
        let stretches: Vec<Value> = serde_json::from_str(&as_bob("activity").await.1).unwrap();
        assert_eq!(stretches.iter().filter_map(|stretch| stretch["queries"].as_i64()).sum::<i64>(), 1);

        let cancel = async |which| call(&segue, "user", "POST", "/api/v1/cancel", which).await;
        let fingerprint = &serde_json::from_str::<Value>(&as_bob("queries?limit=1").await.1).unwrap()["queries"]
            [0]["fingerprint"];
        let (by_id, by_user) =
            tokio::join!(cancel(json!({"id": others[0].id})), cancel(json!({"user": "ann"})));
        assert_contains(&by_id.1, "no such query");
        assert_eq!(by_user.0, 403);
        assert_contains(&cancel(json!({"fingerprint": fingerprint})).await.1, r#""cancelled":1,"#);
        for mut other in others {
            other.poll().await;
            assert_eq!(other.error(), "");
        }
    }
}

#[tokio::test]
async fn a_user_is_not_shown_the_shadow_that_ran_as_somebody_else() {
    let sim = Sim::start("a", Trino);
    let shadow = "groups: {adhoc: {shadow: {group: adhoc, sample: 1}}}\n";
    let segue = Segue::on(&[TOKENS, shadow, &backends(&[(&sim, "")])].concat()).await;
    segue.client(Trino).with("user", "bob").run("SELECT 1").await;
    let seen_by = async |role| call(&segue, role, "GET", "/api/v1/queries", json!({})).await.1;
    eventually("history has it", async || seen_by("admin").await.contains("\"verdict\"")).await;
    assert_contains(&seen_by("user").await, "\"shadow\":null");
}
