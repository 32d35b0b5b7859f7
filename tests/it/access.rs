//! Who may call the admin API once credentials are configured, and its OpenAPI document.

use std::process::Command;

use reqwest::Method;

use crate::support::*;

const ADMIN: (&str, &str) = ("authorization", "Bearer hunter2-for-admins");
const VIEWER: (&str, &str) = ("authorization", "Bearer hunter2-for-viewers");
const TOKENS: &str = "tokens: [{name: deploy, token: hunter2-for-admins, role: admin}, {name: eye, token: hunter2-for-viewers}]";

async fn call(method: Method, url: String, headers: &[(&str, &str)]) -> (u16, Value) {
    let request = headers
        .iter()
        .fold(http().request(method, url), |request, (name, value)| request.header(*name, *value));
    let reply = request.send().await.unwrap();
    (reply.status().as_u16(), reply.json().await.unwrap_or_default())
}

#[tokio::test]
async fn a_service_meshs_sidecar_is_not_a_local_caller() {
    let segue = Segue::on("# It has no credentials.").await;
    for (source, status) in [([127, 0, 0, 1], 200), ([127, 0, 0, 6], 403)] {
        let client = reqwest::Client::builder().no_proxy().local_address(std::net::IpAddr::from(source));
        let reply = client.build().unwrap().get(format!("{}/api/v1/backends", segue.admin)).send().await;
        assert_eq!(reply.unwrap().status(), status);
    }
}

#[tokio::test]
async fn tokens_and_users_replace_the_local_rule() {
    let mut hashing = Command::new("sh");
    hashing.args(["-c", r#"echo hunter2 | "$0" hash-password"#, env!("CARGO_BIN_EXE_segue")]);
    let users =
        format!("users: [{{name: ann, password_hash: '{}', role: admin}}]", output_of(hashing).await.trim());
    let sim = Sim::start("a", Trino);
    let segue = Segue::on(&format!("{}admin: {{{TOKENS}, {users}}}", backends(&[(&sim, "")]))).await;
    let basic = |encoded| ("authorization", encoded);
    for base in [&segue.admin, &segue.url] {
        for (headers, status) in [
            (&[][..], 401),
            (&[("authorization", "Bearer hunter2-for-admin")], 401),
            (&[basic("Basic YW5uOndyb25n")], 401),
            (&[basic("Basic Ym9iOmh1bnRlcjI=")], 401),
            (&[VIEWER], 403),
            (&[ADMIN, ("origin", "https://elsewhere.example")], 403),
            (&[ADMIN], 200),
            (&[basic("Basic YW5uOmh1bnRlcjI=")], 200),
        ] {
            assert_eq!(
                call(Method::POST, format!("{base}/gateway/backend/activate/a"), headers).await.0,
                status,
                "{headers:?}"
            );
        }
    }
    let get = async |path, who| call(Method::GET, format!("{}/api/v1/{path}", segue.admin), &[who]).await;
    let changes = get("changes", VIEWER).await.1;
    assert_eq!(
        [&changes[0]["author"], &changes[1]["author"], &changes[4]],
        [&json!("ann"), &json!("deploy"), &Value::Null]
    );

    segue.client(Trino).header(ADMIN.0, ADMIN.1).run("SELECT private").await;
    assert!(sim.requests("").iter().all(|seen| !seen.header("authorization").contains("hunter2")));
    eventually("history", async || get("queries", ADMIN).await.1["queries"][0]["sql"] == "SELECT private")
        .await;
    let seen = &get("queries", VIEWER).await.1["queries"][0];
    assert_eq!((&seen["user"], &seen["sql"]), (&json!("ann"), &Value::Null));
    assert_eq!(get("queries?text=private", VIEWER).await.0, 403);
}

#[tokio::test]
async fn a_network_is_judged_by_the_client_behind_trusted_proxies() {
    let networks = "admin: {allow_networks: [{network: 10.0.0.0/8}, {network: 10.1.0.0/16, role: admin}, {network: 127.0.0.1, role: admin}]}";
    let (behind, exposed) =
        (Segue::on(&format!("trusted_proxies: [127.0.0.1]\n{networks}")).await, Segue::on(networks).await);
    let from = |address| ("x-forwarded-for", address);
    for (segue, headers, status) in [
        (&behind, &[from("10.1.2.3")][..], 200),
        (&behind, &[from("10.2.2.3")], 403),
        (&behind, &[from("10.1.2.3, 192.0.2.1")], 401),
        (&exposed, &[], 200),
        (&exposed, &[from("10.1.2.3")], 401),
        (&exposed, &[("host", "rebound.example"), ("origin", "http://rebound.example")], 401),
    ] {
        let url = format!("{}/presto/resourcegroup/delete/1", segue.admin);
        assert_eq!(call(Method::POST, url, headers).await.0, status, "{headers:?}");
    }
}

#[tokio::test]
async fn the_document_of_the_routes_is_valid() {
    let segue = Segue::on(&format!("admin: {{{TOKENS}}}")).await;
    let document = call(Method::GET, format!("{}/api/v1/openapi.json", segue.admin), &[VIEWER]).await.1;
    let Some(validator) = installed(cache_file("python/bin/openapi-spec-validator")) else { return };
    std::fs::write(segue.file("openapi.json"), document.to_string()).unwrap();
    let mut validate = Command::new(validator);
    validate.arg(segue.file("openapi.json"));
    assert_contains(&output_of(validate).await, "OK");
}
