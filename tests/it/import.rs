//! `segue import`.

use std::path::Path;

use segue::config::{Config, DatabaseUrl};

use crate::support::*;

async fn import(name: &str) -> (String, Config) {
    let text =
        output_of(segue_command(&["import", project_file("tests/imports").join(name).to_str().unwrap()]))
            .await;
    assert!(!text.contains("hunter2"), "{text}");
    let config = Config::parse(&text, Path::new("segue.yml"), &|name| Some(format!("from_{name}"))).unwrap();
    assert!(config.admin.listen.ip().is_loopback() && config.admin.networks.is_empty());
    (text, config)
}

fn server(url: &str) -> DatabaseUrl {
    DatabaseUrl::Server(url.parse().unwrap())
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
        config.admin.users.iter().map(|(_, grant)| (grant.name.as_str(), grant.may_edit)).collect();
    assert_eq!(users, [("ann", true), ("bob", false)]);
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
