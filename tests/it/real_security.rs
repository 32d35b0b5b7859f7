//! Passwords, OAuth 2 and the web UI on real engines.

use std::collections::HashMap;
use std::process::Command;
use std::sync::Arc;

use axum::extract::Query as Parameters;
use axum::http::Uri;
use axum::response::{IntoResponse, Redirect};

use crate::real_engines::java_program;
use crate::support::engines::{Running, real, with_files};
use crate::support::*;

const RIGHT: &str = "Basic YW5uOmh1bnRlcjI=";
const WRONG: &str = "Basic YW5uOndyb25n";

/// With its https URL. Its plain port stays open, for the script that starts it.
pub async fn secured(engine: Engine, lines: &[&str]) -> Option<(Running, String)> {
    secured_with(engine, lines, &[]).await
}

/// The same with more files. The users ann and bob have the password hunter2.
pub async fn secured_with(
    engine: Engine,
    lines: &[&str],
    more: &[(&str, &str)],
) -> Option<(Running, String)> {
    let (mut hash, port) = ([0; 64], free_address().port());
    ring::pbkdf2::derive(
        ring::pbkdf2::PBKDF2_HMAC_SHA1,
        1000.try_into().unwrap(),
        &[0xab],
        b"hunter2",
        &mut hash,
    );
    let files = [
        ("tls.pem", &*pki::issue()),
        ("password.db", &format!("ann:1000:ab:{0}\nbob:1000:ab:{0}", hex::encode(hash))),
        (
            "password-authenticator.properties",
            "password-authenticator.name=file\nfile.password-file=etc/password.db",
        ),
    ];
    let https = format!("http-server.https.port={port}");
    let common = ["http-server.https.enabled=true", &https, "http-server.https.keystore.path=etc/tls.pem"];
    let running =
        with_files(engine, &[&files, more].concat(), "password-authenticators", &[&common, lines].concat())
            .await?;
    Some((running, format!("https://localhost:{port}")))
}

async fn in_front_of(url: &str, more: &str) -> Segue {
    let probes = "probes: {timeout: 60s, credentials: {user: ann, password: hunter2}}";
    Segue::with_tls(&format!("{probes}\nbackend_defaults: {{tls: {{ca: ca.pem}}}}\nbackends: [{{name: real, url: '{url}', group: secure}}, {more}]")).await
}

async fn passwords_are_checked(engine: Engine, url: &str) {
    let segue = in_front_of(url, "").await;
    let client = |login| segue.client(engine).with("routing-group", "secure").header("authorization", login);
    assert_eq!(client(RIGHT).run("SELECT 7").await.rows, [json!([7])]);
    assert_eq!(client(WRONG).post("SELECT 7").await.status(), 401);
    eventually("probes log in too", async || segue.status("real").await["running"].is_number()).await;

    segue.post_ok("/gateway/backend/deactivate/real", "").await;
    assert_eq!(client(WRONG).post("SELECT 7").await.status(), 401);
    let waiting = client(RIGHT).submit("SELECT 7").await;
    segue.post_ok("/gateway/backend/activate/real", "").await;
    assert_eq!(waiting.finish().await.rows, [json!([7])]);
}

#[tokio::test]
async fn presto_checks_passwords_over_tls_and_its_plain_port_is_refused() {
    let Some((presto, https)) = secured(Presto, &["http-server.authentication.type=PASSWORD"]).await else {
        return;
    };
    passwords_are_checked(Presto, &https).await;
    let segue = in_front_of(&presto.url, "").await;
    let client = segue.client(Presto).with("routing-group", "secure").header("authorization", WRONG);
    assert_contains(&client.run("SELECT 7").await.error(), "real may check no password");
}

/// It logs everyone in as ann at once. The code is the nonce.
async fn identity_provider() -> String {
    let key = Arc::new(pki::TokenKey::new("k"));
    serve(async move |uri: Uri, Parameters(asked): Parameters<HashMap<String, String>>, form: String| match uri.path() {
        "/authorize" => {
            let back = url::Url::parse_with_params(&asked["redirect_uri"], [("code", &asked["nonce"]), ("state", &asked["state"])]);
            Redirect::to(back.unwrap().as_str()).into_response()
        }
        "/token" => {
            let nonce = url::form_urlencoded::parse(form.as_bytes()).find(|(name, _)| name == "code").unwrap().1;
            let now = ::segue::clock::now() / 1000;
            let claims = json!({"iss": "http://idp", "sub": "ann", "aud": "trino", "iat": now, "exp": now + 3600, "nonce": nonce});
            let token = key.sign(&claims);
            axum::Json(json!({"access_token": token, "id_token": token, "token_type": "Bearer", "expires_in": 3600})).into_response()
        }
        _ => axum::Json(json!({"keys": [key.public()]})).into_response(),
    })
    .await
}

async fn sign_in(how: &str, instances: [&Segue; 2], query: &str) -> Option<Value> {
    let mut python = Command::new(installed(cache_file("python/bin/python"))?);
    python.arg(project_file("tests/clients/sign_in.py")).args([
        how,
        &instances[0].url,
        &instances[1].url,
        query,
    ]);
    python.env("REQUESTS_CA_BUNDLE", instances[0].file("ca.pem"));
    serde_json::from_str(&output_of(python).await).ok()
}

#[tokio::test]
async fn trino_checks_passwords_and_every_leg_of_an_oauth_login_reaches_it() {
    let provider = identity_provider().await;
    let oauth = [
        "issuer=http://idp".to_owned(),
        "oidc.discovery=false".to_owned(),
        "client-id=trino".to_owned(),
        "client-secret=s".to_owned(),
        format!("auth-url={provider}/authorize"),
        format!("token-url={provider}/token"),
        format!("jwks-url={provider}/keys"),
    ]
    .map(|line| format!("http-server.authentication.oauth2.{line}"));
    let exporter = format!("tracing.exporter.endpoint={provider}");
    let mut lines = vec![
        "http-server.authentication.type=PASSWORD,oauth2",
        "web-ui.authentication.type=oauth2",
        "http-server.process-forwarded=true",
        "http-server.authentication.allow-insecure-over-http=true",
        "internal-communication.shared-secret=secret",
        "tracing.enabled=true",
        &exporter,
    ];
    lines.extend(oauth.iter().map(String::as_str));
    let Some((trino, https)) = secured(Trino, &lines).await else { return };
    passwords_are_checked(Trino, &https).await;
    passwords_are_checked(Trino, &trino.url).await;

    // Any leg that loses its way goes to the default group.
    let decoy = Sim::start("decoy", Trino);
    let more = format!("{{name: decoy, url: '{}'}}", decoy.url);
    let (one, other) = (in_front_of(&trino.url, &more).await, in_front_of(&trino.url, &more).await);
    let Some(by_driver) = sign_in("driver", [&one, &other], "").await else { return };
    assert_eq!(by_driver["rows"], json!([["ann"]]));
    let by_browser = sign_in("oauth", [&one, &other], by_driver["id"].as_str().unwrap()).await.unwrap();
    assert_eq!(by_browser["queryId"], by_driver["id"]);
    assert!(decoy.requests("").iter().all(|seen| seen.header("x-forwarded-for").is_empty()));

    let traced = Segue::start(&format!(
        "traces: {{url: '{provider}'}}\nprobes: {{timeout: 60s}}\nbackends: [{{name: real, url: '{}'}}]",
        trino.url
    ))
    .await;
    let client =
        traced.client(Trino).header("traceparent", &format!("00-{}-{}-01", "41".repeat(16), "42".repeat(8)));
    let about = http()
        .get(format!("{}/v1/query/{}", traced.url, client.run("SELECT 1").await.id))
        .headers(client.headers);
    assert_contains(
        &about.send().await.unwrap().json::<Value>().await.unwrap()["session"]["querySpan"].to_string(),
        &"41".repeat(16),
    );
}

#[tokio::test]
async fn a_querys_page_opens_with_its_login_assets_and_data() {
    for engine in Engine::ALL {
        let (Some(url), decoy) = (real(engine).await, Sim::start("decoy", engine)) else { return };
        let config = format!(
            "probes: {{timeout: 60s}}\nbackends: [{{name: real, url: '{url}', group: g}}, {{name: decoy, url: '{}'}}]",
            decoy.url
        );
        let (one, other) = (Segue::with_tls(&config).await, Segue::with_tls(&config).await);
        let query = one.client(engine).with("routing-group", "g").run("SELECT 1").await;
        let Some(shown) = sign_in(&engine.to_string(), [&one, &other], &query.id).await else { return };
        assert_eq!(shown["queryId"], query.id);
        assert!(decoy.requests("").iter().all(|seen| seen.header("x-forwarded-for").is_empty()));
    }
}

#[tokio::test]
async fn trinos_java_client_works_over_http_2() {
    let Some(url) = real(Trino).await else { return };
    let segue = Segue::with_tls(&format!(
        "log: {{access: true}}\nprobes: {{timeout: 60s}}\nbackends: [{{name: real, url: '{url}'}}]"
    ))
    .await;
    let mut keytool = Command::new(cache_file("engines/trino/bin/keytool"));
    keytool
        .args(["-importcert", "-noprompt", "-storepass", "changeit", "-file", "ca.pem", "-keystore", "trust"])
        .current_dir(&segue.folder);
    output_of(keytool).await;
    let run = async |url: &str| {
        let mut java = java_program(Trino, url, &project_file("tests/clients/scenario.json")).unwrap();
        let store = segue.file("trust");
        java.env(
            "JAVA_TOOL_OPTIONS",
            format!(
                "-Djavax.net.ssl.trustStore={} -Djavax.net.ssl.trustStorePassword=changeit",
                store.display()
            ),
        );
        output_of(java).await
    };
    assert_eq!(run(&segue.url).await, run(&url).await);
    assert_contains(&segue.log(), "protocol=HTTP/2.0");
}
