//! `segue import`.

use std::path::Path;

use segue::config::{Config, DatabaseUrl, Role};

use crate::support::*;

async fn import(name: &str) -> (String, Config) {
    let text =
        output_of(segue_command(&["import", project_file("tests/imports").join(name).to_str().unwrap()]))
            .await;
    assert!(!text.contains("hunter2"), "{text}");
    let named_in_file = |name: &str| text.contains(&format!("${{{name}}}")).then(|| format!("from_{name}"));
    let config = Config::parse(&text, Path::new("segue.yml"), &named_in_file).unwrap();
    assert!(config.admin.listen.ip().is_loopback() && config.admin.networks.is_empty());
    (text, config)
}

fn server(url: &str) -> DatabaseUrl {
    DatabaseUrl::Server(vec![url.parse().unwrap()])
}

#[tokio::test]
async fn presto_gateway_with_tls_stays_off_the_network() {
    let (text, config) = import("gateway-ha-config.yml").await;
    assert_eq!(config.listen.to_string(), "127.0.0.1:8443");
    assert_eq!(
        config.database,
        server("mysql://gateway:p%40ss%2F%24%7Bword%7D@db.example.com:3306/prestogateway?sslmode=required")
    );
    assert!(config.routing.unknown_group_is_default && config.routing.group_defaults.fallback == ["adhoc"]);
    assert_eq!(config.routing.rules.unwrap().dialect, Some(segue::config::Dialect::Lyft));
    assert_eq!(config.notices.mail.unwrap().host, "mail.example.com");
    for listed in [
        "TLS is NOT carried over",
        "over: requestRouter.keystorePass",
        "over: requestRouter.name",
        "autoReconnect",
    ] {
        assert_contains(&text, listed);
    }
}

#[tokio::test]
async fn trino_gateway_keeps_its_users_and_variables() {
    let (text, config) = import("config.yaml").await;
    assert_eq!(
        (config.listen.to_string().as_str(), config.routing.default_group.as_str()),
        ("0.0.0.0:8081", "main")
    );
    assert_eq!(
        config.database,
        server("postgres://gateway:from_DB_PASSWORD@db.example.com/gateway?sslmode=verify-full")
    );
    let users: Vec<_> =
        config.admin.users.iter().map(|(_, grant)| (grant.name.as_str(), grant.role)).collect();
    assert_eq!(users, [("ann", Role::Admin), ("bob", Role::User)]);
    assert!(!config.routing.external.unwrap().propagate_errors);
    assert_eq!(config.history.retention.as_secs(), 86_400);
    assert_contains(&text, "over: presetUsers.eve.password");
}

#[tokio::test]
async fn presto_router_keeps_its_groups_and_weights() {
    let (text, config) = import("router-config.json").await;
    let backends: Vec<_> =
        config.backends.iter().map(|backend| (backend.group.as_str(), backend.weight)).collect();
    assert_eq!(backends, [("etl", 3), ("etl", 1)]);
    assert_eq!(config.routing.groups["etl"].balancer.to_string(), "round_robin");
    assert_eq!(
        (config.routing.selectors.len(), &config.routing.selectors[0].client_tags[..]),
        (2, &["big".to_owned()][..])
    );
    assert_contains(&text, "over: predictor");
}

#[tokio::test]
async fn the_plan_checkers_properties_become_three_groups() {
    let (_, config) = import("router-scheduler.properties").await;
    let groups: Vec<_> = config.backends.iter().map(|backend| backend.group.as_str()).collect();
    assert_eq!(
        (groups, config.routing.default_group.as_str()),
        (vec!["check", "check", "native", "java"], "native")
    );
    let checker = config.routing.plan_checker.unwrap();
    assert_eq!(
        (checker.timeout.as_secs(), checker.fallback_to_java, checker.retry_on_java),
        (30, true, false)
    );
}

#[tokio::test]
async fn a_value_stays_as_it_was_typed() {
    let (text, config) = import("passwords-like-numbers.yaml").await;
    assert_eq!(config.database, server("postgres://fleet:0047110@db.example.com:5432/fleet"));
    assert_contains(&text, "3.50");
}

#[tokio::test]
async fn helm_values_and_a_database_with_two_hosts_are_read() {
    let (text, config) = import("helm-values.yaml").await;
    assert_eq!(config.listen.port(), 25080);
    assert_contains(&text, "over: replicaCount. It is a value of the Helm chart");
    let (_, config) = import("two-database-hosts.yaml").await;
    assert_eq!(config.database.to_string(), "postgres://db1.example.com:5432,db2.example.com:5432/fleet");
}

#[tokio::test]
async fn a_relative_rule_file_is_found_and_a_bad_value_is_named_by_its_own_key() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("etc")).unwrap();
    let rules = folder.path().join("etc/routing_rules.yml");
    std::fs::copy(project_file("tests/imports/rules-as-a-list.yml"), &rules).unwrap();
    let run = |theirs: &str| {
        std::fs::write(folder.path().join("etc/config.yaml"), theirs).unwrap();
        let output = segue_command(&["import", "etc/config.yaml"]).current_dir(&folder).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let text = run("serverConfig: {otel.exporter.endpoint: 'http://collector:4317'}
monitor: {taskDelay: 1.50m}
routingRules: {rulesEngineEnabled: true, rulesConfigPath: etc/routing_rules.yml}");
    for part in [rules.to_str().unwrap(), "http://collector:4318/v1/traces", "1.50m"] {
        assert_contains(&text, part);
    }
    assert_contains(&run("dataStore:\n  user:\u{a0}ann"), "config.yaml:2: there is a no-break space");
    assert_contains(&run("dataStore: {jdbcUrl: 'jdbc:mysql://h/d', password: p}"), "a password, and no user");
    let with_password = |password| {
        run(&format!("dataStore:\n  jdbcUrl: jdbc:mysql://h/d\n  user: u\n  password: {password}"))
    };
    assert_contains(&with_password("a/${ENV:X}@${b}"), "mysql://u:a%2F${X}%40%24%7Bb%7D@h/d");
    assert_contains(&with_password("!hunter2"), "put it in quotes");
    let text = run("dataStore: {jdbcUrl: 'jdbc:mysql://address=(host=h)(password=hunter2)/d'}");
    assert!(text.contains("dataStore.jdbcUrl cannot become database") && !text.contains("hunter2"), "{text}");
    assert_contains(
        &run("serverConfig: {http-server.http.port: eighty}"),
        "etc/config.yaml: serverConfig.http-server.http.port cannot become listen",
    );
}
