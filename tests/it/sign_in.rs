//! Signing in to the console and the API by OIDC and by LDAP.

use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use parking_lot::Mutex;

use crate::console::in_chromium;
use crate::support::directory::Directory;
use crate::support::pki::TokenKey;
use crate::support::*;

const LDAP_ROLES: &str = "roles: {admin: ['CN=platform, DC=example, DC=com'], viewer: ['cn=support,dc=example,dc=com'], user: ['user:bob']}";

async fn said(request: reqwest::RequestBuilder) -> String {
    let reply = request.send().await.unwrap();
    let (status, body) = (reply.status().as_u16(), reply.json::<Value>().await.unwrap());
    let text = |name: &str| body[name].as_str().unwrap().to_owned();
    if status == 200 {
        format!("{} is {}", text("name"), text("role"))
    } else {
        format!("{status} {}", text("message"))
    }
}

fn session(segue: &Segue) -> reqwest::RequestBuilder {
    http().get(format!("{}/api/v1/session", segue.admin))
}

fn local_user() -> String {
    let hash = ::segue::identity::sign_in::hash_password("hunter2").unwrap();
    format!("users: [{{name: root, role: admin, password_hash: '{hash}'}}]")
}

#[tokio::test]
async fn a_real_provider_and_a_real_directory_sign_a_browser_in_through_two_instances() {
    let (Some(directory), Some(mut browse)) = (Directory::start().await, in_chromium("sign-in.cjs")) else {
        return;
    };
    let (sim, shared) = (Sim::start("a", Trino), tempfile::tempdir().unwrap());
    let issuer = format!("http://localhost:{}", free_address().port());
    let config = format!(
        "database: sqlite://{}/segue.db\n{}\nadmin:
  allow_networks: [{{network: 127.0.0.1}}]
  ldap: {{url: '{}', {}, {LDAP_ROLES}}}
  oidc: {{issuer: '{issuer}', client_id: segue, client_secret: 's3cret+/ :', audiences: ['https://segue.example'],
    roles: {{admin: [platform, 'user:segue'], user: [analysts]}}}}",
        shared.path().display(),
        backends(&[(&sim, "")]),
        directory.secure,
        directory.ca()
    );
    let (one, other) = (Segue::on(&config).await, Segue::on(&config).await);
    browse.args([&format!("{},{}", one.admin, other.admin), &one.url, &issuer]);
    assert_contains(&output_of(browse).await, "every flow ended\n");
    assert!(!one.log().contains("s3cret") && !one.log().contains("s password"));
}

#[tokio::test]
async fn the_directory_checks_passwords_by_a_search_or_a_direct_bind() {
    let Some(directory) = Directory::start().await else { return };
    let groups = "group_filter: '(member={dn})'";
    let service = "bind_dn: 'uid=segue,dc=example,dc=com', bind_password: segue's password";
    let start = async |url: &str, more: &str| {
        Segue::start(&format!(
            "admin: {{{}, ldap: {{url: '{url}', {more}, {groups}, {LDAP_ROLES}}}}}",
            local_user()
        ))
        .await
    };
    let check =
        async |segue: &Segue, name, password| said(session(segue).basic_auth(name, Some(password))).await;
    let mut last = None;
    for (url, more) in [
        (&directory.secure, format!("{}, {service}", directory.ca())),
        (&directory.plain, format!("{}, user_dn: 'uid={{user}},dc=example,dc=com'", directory.ca())),
        (&directory.plain, "start_tls: false".to_owned()),
    ] {
        let segue = last.insert(start(url, &more).await);
        for (name, password, expected) in [
            ("ann", "ann's password", "ann is admin"),
            (" BOB", "bob's password", "bob is user"),
            ("cy, jr (*)", "cy, jr (*)'s password", "cy, jr (*) is viewer"),
            ("eve", "eve's password", "403 eve has no role"),
            ("ann", "bob's password", "401"),
            ("ann", "", "401"),
            ("", "", "401"),
            ("an*", "ann's password", "401"),
            ("x)(uid=ann", "ann's password", "401"),
            ("nobody", "ann's password", "401"),
        ] {
            assert!(check(segue, name, password).await.starts_with(expected), "{name}, with {more}");
        }
    }
    for url in [&directory.secure, &directory.plain] {
        let trusting_others = start(url, service).await;
        assert!(check(&trusting_others, "ann", "ann's password").await.starts_with("503"));
        eventually("the log has the cause", async || trusting_others.log().contains("certificate")).await;
    }
    drop(directory);
    let segue = last.unwrap();
    assert_contains(&check(&segue, "Ann", "ann's password").await, "503 The LDAP directory cannot");
    assert_eq!(check(&segue, "root", "hunter2").await, "root is admin");
}

#[tokio::test]
async fn only_a_token_that_the_provider_signed_for_segue_counts() {
    let (key, next, forged) = (TokenKey::new("one"), TokenKey::new("two"), TokenKey::new("one"));
    let secret = json!({"kty": "oct", "kid": "shared", "k": BASE64.encode("public")});
    let published = Arc::new(Mutex::new(Some(vec![key.public(), secret, json!({"kty": "new"})])));
    let keys = published.clone();
    let issuer = serve(async move |headers: axum::http::HeaderMap| {
        let own = format!("http://{}", headers["host"].to_str().unwrap());
        let document = |keys| json!({"issuer": own, "authorization_endpoint": own, "token_endpoint": own, "jwks_uri": own, "keys": keys});
        keys.lock().clone().map(document).map(axum::Json).ok_or(axum::http::StatusCode::BAD_GATEWAY)
    })
    .await;
    let oidc = format!(
        "oidc: {{issuer: '{issuer}/', client_id: segue, user_claim: email, groups_claim: realm.roles, roles: {{admin: [platform]}}}}"
    );
    let segue = Segue::start(&format!("admin: {{{}, {oidc}}}", local_user())).await;
    let now = ::segue::clock::now() / 1000;
    let claims = |name: &str, value: Value| {
        let mut claims = json!({"iss": issuer, "sub": "1", "email": "a@b", "aud": ["x", "segue"], "exp": now + 600, "realm": {"roles": ["platform"]}});
        claims[name] = value;
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        claims
    };
    let (good, with) = (claims("", Value::Null), |name, value| key.sign(&claims(name, value)));
    let text = |header: Value| [&header, &good].map(|part| BASE64.encode(part.to_string())).join(".");
    let by_hmac = text(json!({"alg": "HS256", "kid": "shared"}));
    let tag = ring::hmac::sign(&ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"public"), by_hmac.as_bytes());
    let check = async |token: String| said(session(&segue).bearer_auth(token)).await;
    for (token, expected) in [
        (key.sign(&good), "a@b is admin"),
        (with("exp", json!(now - 60)), "401 The token is refused: it has expired"),
        (with("exp", Value::Null), "lacks the claim exp"),
        (with("nbf", json!(now + 300)), "not valid yet"),
        (with("aud", json!("trino")), "another audience"),
        (with("aud", Value::Null), "lacks the claim aud"),
        (with("iss", json!("https://other.example")), "another issuer"),
        (with("iss", Value::Null), "lacks the claim iss"),
        (with("email_verified", json!(false)), "not verified"),
        (with("realm", json!({"roles": "Platform"})), "403 a@b has no role"),
        (text(json!({"alg": "none"})) + ".", "not a signed JWT"),
        (format!("{by_hmac}.{}", BASE64.encode(tag)), "none of the provider's keys"),
        (forged.sign(&good), "none of the provider's keys"),
        (next.sign(&good), "none of the provider's keys"),
    ] {
        assert_contains(&check(token).await, expected);
    }
    *published.lock() = Some(vec![next.public()]);
    assert_eq!(check(next.sign(&good)).await, "a@b is admin");
    assert_contains(&check(key.sign(&good)).await, "none of the provider's keys");

    *published.lock() = None;
    assert_contains(&check(key.sign(&good)).await, "503 The OIDC provider cannot be used now");
    assert_eq!(check(next.sign(&good)).await, "a@b is admin");
    assert_eq!(said(session(&segue).basic_auth("root", Some("hunter2"))).await, "root is admin");
}

#[tokio::test]
async fn what_is_imported_from_trino_gateway_keeps_its_meaning() {
    let Some(directory) = Directory::start().await else { return };
    let port = directory.plain.rsplit(':').next().unwrap();
    let theirs = "serverConfig: {}
authentication:
  form: {ldapConfigPath: /etc/gateway/ldap.yml}
  oauth: {issuer: 'https://id.example', clientId: gw, clientSecret: s, privilegesField: roles, userIdField: email, scopes: [openid, groups]}
authorization: {admin: '(.*)Platform(.*)', user: 'memberOf: cn=analysts.*', api: none, ldapConfigPath: /etc/gateway/ldap.yml}
clientCertificateJwtAuthentication: {jwtSigningKeyPair: {privateKey: jwt.pem}, jwtAudiences: [trino], clientCertificateRequired: true}
requestAnalyzerConfig: {clientCertificateIdentityField: SUBJECT_DN, clientCertificateUserMappingFile: users.json}";
    let ldap = format!(
        "ldapHost: 127.0.0.1\nldapPort: {port}\nuseTls: false\nldapAdminBindDn: uid=segue,dc=example,dc=com\nldapAdminPassword: segue's password
ldapUserBaseDn: dc=example,dc=com\nldapUserSearch: (&(objectClass=person)(cn=${{USER}}))\nldapGroupMemberAttribute: memberOf\npoolMaxIdle: 8"
    );
    let mapping = r#"{"rules": [{"pattern": "CN=test.*", "allow": false}, {"pattern": "CN=(.*), O=x", "case": "lower"}]}"#;
    for (name, text) in
        [("config.yaml", theirs), ("ldap.yml", &ldap), ("users.json", mapping), ("jwt.pem", &pki::issue())]
    {
        std::fs::write(directory.folder.path().join(name), text).unwrap();
    }
    let text =
        output_of(segue_command(&["import", directory.folder.path().join("config.yaml").to_str().unwrap()]))
            .await;
    assert_contains(&text, "Not carried over: ldap.poolMaxIdle. Segue connects");
    let ours: Value = serde_saphyr::from_str(&text).unwrap();
    let oidc = &ours["admin"]["oidc"];
    assert_eq!(
        json!([oidc["user_claim"], oidc["groups_claim"], oidc["roles"]["admin"]]),
        json!(["email", "roles", ["privileges:(.*)Platform(.*)"]])
    );
    let identity = &ours["identity"];
    assert_eq!(
        json!([identity["user_from"], identity["audience"], identity["user_mapping"][0]["allow"]]),
        json!(["subject", "trino", "false"])
    );

    let with_ca = json!({"certificate": directory.folder.path().join("tls.pem"), "client_ca": directory.folder.path().join("ca.pem")});
    let mut segue =
        Segue::prepare(&format!("admin: {}\nidentity: {identity}\ntls: {with_ca}", ours["admin"]));
    segue.url = segue.url.replace("http", "https");
    segue.launch().await;
    for (name, expected) in
        [("ann", "ann is admin"), ("bob", "bob is user"), ("eve", "403 eve has no role in Segue.")]
    {
        assert_eq!(
            said(session(&segue).basic_auth(name, Some(format!("{name}'s password")))).await,
            expected
        );
    }
}

#[tokio::test]
async fn a_session_that_a_reload_has_ended_does_not_come_back() {
    let (first, second) = (local_user(), local_user());
    let segue =
        Segue::on(&format!("admin: {{allow_networks: [{{network: 127.0.0.1, role: admin}}], {first}}}"))
            .await;
    let sign_in = async || {
        let request = http()
            .post(format!("{}/api/v1/session", segue.admin))
            .json(&json!({"name": "root", "password": "hunter2"}));
        request.send().await.unwrap().headers()["set-cookie"]
            .to_str()
            .unwrap()
            .split(';')
            .next()
            .unwrap()
            .to_owned()
    };
    let (cookie, file) = (sign_in().await, std::fs::read_to_string(segue.file("segue.yml")).unwrap());
    for text in [file.replace(&first, &second), file] {
        std::fs::write(segue.file("segue.yml"), text).unwrap();
        segue.run(&["reload"]).await;
        assert_eq!(said(session(&segue).header("cookie", &cookie)).await, "127.0.0.1/32 is admin");
    }
    assert_eq!(said(session(&segue).header("cookie", sign_in().await)).await, "root is admin");
}
