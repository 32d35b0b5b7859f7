//! Users who sign in to the query port with a client certificate.

use std::process::Command;

use rcgen::{CertificateParams, DistinguishedName, DnType};

use crate::real_engines::java_class;
use crate::real_security::secured;
use crate::support::*;

const IDENTITY: &str = "signing_key: jwt.pem, issuer: segue, audience: trino";

async fn run(folder: &std::path::Path, program: impl AsRef<std::ffi::OsStr>, line: &str) -> String {
    let mut command = Command::new(program);
    command.current_dir(folder).args(line.split(' '));
    output_of(command).await
}

/// Its admin listener is plain, and it has the files of `like`.
async fn start(identity: &str, more: &str, like: Option<&Segue>) -> Segue {
    let mut segue = Segue::prepare(&format!(
        "tls: {{certificate: tls.pem, client_ca: ca.pem}}\nidentity: {{{identity}}}\n{more}"
    ));
    for (name, text) in [("tls.pem", pki::issue()), ("ca.pem", pki::CA.pem()), ("next.pem", pki::issue())] {
        std::fs::write(segue.file(name), text).unwrap();
    }
    match like {
        Some(other) => drop(std::fs::copy(other.file("jwt.pem"), segue.file("jwt.pem")).unwrap()),
        None => drop(run(segue.folder.path(), "openssl", "genpkey -algorithm RSA -out jwt.pem").await),
    }
    segue.url = segue.url.replace("http", "https");
    segue.launch().await;
    segue.until_database_is(true).await;
    segue
}

fn subject(parts: &[(DnType, &str)]) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    for (kind, value) in parts {
        params.distinguished_name.push(kind.clone(), *value);
    }
    params
}

fn named(user: &str) -> String {
    pki::issue_for(subject(&[(DnType::CommonName, user)]))
}

fn holding(pem: &str, client: Client) -> Client {
    let builder =
        reqwest::Client::builder().no_proxy().identity(reqwest::Identity::from_pem(pem.as_bytes()).unwrap());
    let roots = [reqwest::Certificate::from_der(pki::CA.der()).unwrap()];
    Client { http: Some(builder.tls_certs_only(roots).build().unwrap()), ..client }
}

/// The user in the header of the last statement that the cluster got, and the one in its token.
fn last_seen(sim: &Sim) -> (String, Option<String>) {
    let state = sim.state();
    let headers = &state.seen.iter().rfind(|seen| seen.method == "POST").unwrap().headers;
    let token =
        headers.get("authorization").and_then(|value| value.to_str().unwrap().strip_prefix("Bearer "));
    let client = ::segue::engine::ClientHeaders::new(headers);
    (client.user().unwrap().into_owned(), token.and_then(|token| ::segue::engine::jwt_claim(token, "sub")))
}

#[tokio::test]
async fn only_a_certificates_holder_gets_a_token_and_only_as_its_user() {
    let sim = Sim::start("a", Presto);
    let segue = start(
        &format!("{IDENTITY}, published_keys: [next.pem]"),
        &backends(&[(&sim, "unchecked_passwords: true")]),
        None,
    )
    .await;
    let claiming = || segue.client(Presto).with("user", "root");
    let cy = holding(&named("cy"), claiming());
    for (name, value) in [
        ("accept", "*/*"),
        ("authorization", "Basic cm9vdDp4"),
        ("x-trino-user", "root"),
        ("x-presto-original-user", "root"),
    ] {
        cy.clone().header(name, value).backend().await;
        assert_eq!(last_seen(&sim), ("cy".to_owned(), Some("cy".to_owned())), "{name}");
    }
    assert_eq!(cy.clone().with("original-user", "cy").post("SELECT 1").await.status(), 403);
    for stranger in [
        claiming(),
        cy.clone().header("x-forwarded-for", "192.0.2.1"),
        cy.clone().header("origin", "https://other.example"),
    ] {
        stranger.backend().await;
        assert_eq!(last_seen(&sim), ("root".to_owned(), None));
    }
    let mut expired = subject(&[(DnType::CommonName, "cy")]);
    expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let own_key = rcgen::KeyPair::generate().unwrap();
    let self_signed = own_key.serialize_pem()
        + &subject(&[(DnType::CommonName, "cy")]).self_signed(&own_key).unwrap().pem();
    for pem in [pki::issue_for(expired), self_signed] {
        assert!(
            holding(&pem, claiming())
                .http
                .unwrap()
                .post(format!("{}/v1/statement", segue.url))
                .send()
                .await
                .is_err()
        );
    }
    for pem in [pki::issue_for(subject(&[(DnType::OrganizationName, "x")])), named("李")] {
        assert_eq!(holding(&pem, claiming()).post("SELECT 1").await.status(), 403);
    }

    segue.run(&["group", "pause", "adhoc"]).await;
    let mut waiting = claiming().submit("SELECT 'as root'").await;
    segue.run(&["group", "resume", "adhoc"]).await;
    waiting.client = cy.clone();
    assert_contains(
        &waiting.finish().await.error(),
        "as another user than the one that this client certificate names",
    );

    let keys = segue.get("/.well-known/jwks.json").await["keys"].take();
    assert_eq!(
        json!([keys[0]["alg"], keys[1]["alg"], keys[0]["d"], keys[1]["d"]]),
        json!(["RS256", "ES384", null, null])
    );
    std::fs::write(segue.file("ca.pem"), pki::issue()).unwrap();
    segue.run(&["reload"]).await;
    assert_eq!(cy.post("SELECT 1").await.status(), 403, "an open connection is checked again");
}

#[tokio::test]
async fn a_holders_query_waits_and_resumes_on_any_instance_and_its_token_is_kept_nowhere() {
    let (a, b, shared) = (Sim::start("a", Trino), Sim::start("b", Trino), tempfile::tempdir().unwrap());
    let more = format!(
        "log: {{access: true, level: debug}}\ndatabase: sqlite://{}/segue.db\n{}",
        shared.path().display(),
        backends(&[(&a, ""), (&b, "")])
    );
    let identity = format!("{IDENTITY}, require_certificate: true");
    let mut one = start(&identity, &more, None).await;
    let other = start(&identity, &more, Some(&one)).await;
    assert_eq!(one.client(Trino).post("SELECT 1").await.status(), 401);
    one.run(&["group", "pause", "adhoc"]).await;
    let mut query = holding(&named("cy"), one.client(Trino)).submit("SELECT 1 pages=4 shared=1").await;
    one.history("outcome=waiting", 1).await;
    one.kill();
    other.run(&["group", "resume", "adhoc"]).await;
    query.move_to(&other);
    query.poll_until_rows().await;
    let (first, second) = if a.state().started.is_empty() { (&b, &a) } else { (&a, &b) };
    first.stop().await;
    let query = query.finish().await;
    assert_eq!((query.error(), query.rows.len()), (String::new(), 8));
    assert_eq!(last_seen(second), ("cy".to_owned(), Some("cy".to_owned())));
    assert_eq!(other.history("outcome=finished", 1).await[0]["user"], "cy");

    let token =
        second.state().seen.iter().find_map(|seen| seen.headers.get("authorization").cloned()).unwrap();
    let signature = token.to_str().unwrap().rsplit('.').next().unwrap();
    for folder in [&shared, &one.folder, &other.folder] {
        for file in std::fs::read_dir(folder).unwrap().flatten() {
            let bytes = std::fs::read(file.path()).unwrap_or_default();
            assert!(memchr::memmem::find(&bytes, signature.as_bytes()).is_none(), "{file:?}");
        }
    }
}

#[tokio::test]
async fn a_subject_is_mapped_as_java_prints_it() {
    let Some(keytool) = installed(cache_file("engines/trino/bin/keytool")) else { return };
    let sim = Sim::start("a", Trino);
    let mapping = "user_from: subject, user_mapping: [{pattern: '.*CN=test.*', allow: false}, {pattern: 'CN=(\\w+), OU=(?<unit>\\w+)', user: '$1_$${unit}', case: lower}, {pattern: '(.*O=.*)'}]";
    let segue = start(mapping, &backends(&[(&sim, "")]), None).await;
    let custom = |id: &[u64]| DnType::CustomDnType(id.to_vec());
    let odd = pki::issue_for(subject(&[
        (DnType::CountryName, "US"),
        (DnType::OrganizationName, "A, \"B\" \\ C"),
        (DnType::LocalityName, "two  spaces"),
        (custom(&[2, 5, 4, 17]), "94107"),
        (custom(&[0, 9, 2342, 19200300, 100, 1, 1]), "a#b"),
        (custom(&[1, 2, 840, 113549, 1, 9, 1]), "cy@example.com"),
        (DnType::CommonName, "Cy O'Neil"),
    ]));
    std::fs::write(segue.file("odd.der"), pki::der(&odd)).unwrap();
    let printed = run(segue.folder.path(), keytool, "-printcert -file odd.der").await;
    let in_unit = |name| {
        pki::issue_for(subject(&[(DnType::OrganizationalUnitName, "Data"), (DnType::CommonName, name)]))
    };
    for (pem, user) in
        [(odd, printed.lines().next().unwrap().trim_start_matches("Owner: ")), (in_unit("Cy"), "cy_data")]
    {
        holding(&pem, segue.client(Trino)).backend().await;
        assert_eq!(last_seen(&sim), (user.to_owned(), None));
    }
    for pem in [in_unit("tester"), named("cy")] {
        assert_eq!(holding(&pem, segue.client(Trino)).post("SELECT 1").await.status(), 403);
    }
}

#[tokio::test]
async fn on_real_engines_current_user_is_the_certificates_for_python_and_java() {
    let Some(python) = installed(cache_file("python/bin/python")) else { return };
    let segue = start(IDENTITY, "probes: {timeout: 60s}\nbackend_defaults: {tls: {ca: ca.pem}}", None).await;
    let folder = segue.folder.path();
    std::fs::write(segue.file("cy.pem"), named("cy")).unwrap();
    run(folder, "openssl", "pkey -in jwt.pem -pubout -out public.pem").await;
    run(folder, "openssl", "pkcs12 -export -in cy.pem -out cy.p12 -passout pass:changeit -legacy").await;
    for (engine, library, prefix, keys) in [
        (Trino, "trino", "http-server", format!("{}/.well-known/jwks.json", segue.admin)),
        (Presto, "prestodb", "http", segue.file("public.pem").display().to_string()),
    ] {
        let jwt = [
            format!("key-file={keys}"),
            "required-issuer=segue".to_owned(),
            "required-audience=trino".to_owned(),
        ];
        let jwt = jwt.map(|line| format!("{prefix}.authentication.jwt.{line}"));
        let mut lines = vec!["http-server.authentication.type=JWT", &jwt[0], &jwt[1], &jwt[2]];
        lines.extend((engine == Trino).then_some("http-server.authentication.allow-insecure-over-http=true"));
        lines.extend((engine == Trino).then_some("internal-communication.shared-secret=secret"));
        let (Some((_running, url)), Some(mut java)) =
            (secured(engine, &lines).await, java_class(engine, "CurrentUser"))
        else {
            return;
        };
        segue.run(&["backend", "add", library, &url]).await;
        segue.until_health(library, "healthy").await;
        assert_eq!(segue.client(engine).post("SELECT 1").await.status(), 401);

        let mut script = Command::new(&python);
        script
            .arg(project_file("tests/clients/certificate.py"))
            .args([library, &segue.url])
            .arg(segue.file("cy.pem"));
        script.env("REQUESTS_CA_BUNDLE", segue.file("ca.pem"));
        assert_eq!(output_of(script).await, "cy\n");
        let import = format!("-importcert -noprompt -file ca.pem -keystore {engine}.jks -storepass changeit");
        run(folder, cache_file(&format!("engines/{engine}/bin/keytool")), &import).await;
        let stores = [
            "keyStore=cy.p12",
            "keyStoreType=pkcs12",
            "keyStorePassword=changeit",
            &format!("trustStore={engine}.jks"),
            "trustStorePassword=changeit",
        ]
        .map(|option| format!("-Djavax.net.ssl.{option}"));
        java.arg(&segue.url).current_dir(folder).env("JAVA_TOOL_OPTIONS", stores.join(" "));
        assert_eq!(output_of(java).await, "cy\n");
        segue.run(&["backend", "remove", library]).await;
    }
}

#[tokio::test]
async fn a_revoked_certificate_is_refused_and_so_is_a_list_that_would_not_count() {
    let sim = Sim::start("a", Trino);
    let segue = start("", &backends(&[(&sim, "")]), None).await;
    let time = rcgen::date_time_ymd(2020, 1, 1);
    let list = |serial: u64| {
        let revoked = rcgen::RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: time,
            reason_code: None,
            invalidity_date: None,
        };
        let params = rcgen::CertificateRevocationListParams {
            this_update: time,
            next_update: rcgen::date_time_ymd(2020, 2, 1),
            crl_number: serial.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: rcgen::KeyIdMethod::Sha256,
        };
        params.signed_by(&pki::CA).unwrap().pem().unwrap()
    };
    let mut params = subject(&[(DnType::CommonName, "cy")]);
    params.serial_number = Some(7.into());
    let cy = holding(&pki::issue_for(params), segue.client(Trino));
    let file = std::fs::read_to_string(segue.file("segue.yml")).unwrap();
    std::fs::write(segue.file("segue.yml"), file.replace("ca.pem", "ca.pem, client_crl: crl.pem")).unwrap();
    std::fs::write(segue.file("crl.pem"), list(6) + &list(7)).unwrap();
    segue.fails(&["reload"]).await;
    eventually("the log has the cause", async || segue.log().contains("two lists")).await;
    for (serial, status) in [(6, 200), (7, 403)] {
        std::fs::write(segue.file("crl.pem"), list(serial)).unwrap();
        segue.run(&["reload"]).await;
        assert_eq!(cy.post("SELECT 1").await.status(), status);
    }
}
