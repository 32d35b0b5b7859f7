use std::time::Duration;

use super::*;

fn parse(text: &str) -> Result<Config, Problems> {
    let environment = |name: &str| (name == "SECRET").then(|| "p: #w\"${X}".to_owned());
    Config::parse(text, Path::new("/etc/segue/segue.yml"), &environment)
}

pub(crate) fn config(text: &str) -> Config {
    parse(text).unwrap()
}

fn problems(text: &str) -> String {
    parse(text).unwrap_err().to_string().replace("/etc/segue/segue.yml", "F")
}

#[test]
fn a_file_with_no_setting_serves_on_loopback_with_sqlite() {
    for text in ["", "# nothing\n", "---\n", "backends:\ngroups:\n  etl:\n"] {
        let config = config(text);
        assert!(config.listen.ip().is_loopback() && config.admin.listen.ip().is_loopback());
        assert_eq!(config.database.to_string(), "sqlite:///etc/segue/segue.db");
    }
}

#[test]
fn the_sample_file_loads() {
    let config = config(include_str!("../../conf/segue.yml"));
    assert_eq!(config.backends[0].url.as_str(), "http://trino1.example.com:8080");
}

#[test]
fn every_bad_value_is_reported_with_its_line_and_key() {
    let text =
        "threads: many\nbackends:\n  - {name: a, url: 'a:8080'}\n  - name: b\ntimeouts:\n  connect: 5\n";
    assert_eq!(
        problems(text),
        "F:1: threads: expected a whole number from 1 to 1024\n\
         F:3: backends[0].url: expected an http or https URL, such as http://trino.example.com:8080\n\
         F:4: backends[1].url: is missing\n\
         F:6: timeouts.connect: expected a duration with a unit, such as 500ms, 30s, 10m or 7d"
    );
}

#[test]
fn a_wrong_key_or_shape_is_reported_with_its_line() {
    for (text, start, detail) in [
        ("threads: 1\nbackends:\n  - name: a\n    wieght: 2\n", "F:4: backends[0]", "weight"),
        ("threads: 1\nthreads: 2\n", "F:2: ", "threads"),
        ("threads: 1\nbackends: http://a\n", "F:2: backends", "sequence"),
        ("threads: 1\nlisten: [a]\n", "F:2: listen", "string"),
        ("threads: 1\n---\nthreads: 2\n", "F:", "document"),
    ] {
        let found = problems(text);
        assert!(found.starts_with(start) && found.contains(detail), "{found}");
    }
}

#[test]
fn a_variable_is_text_whatever_it_holds() {
    let config = config(r#"probes: {credentials: {user: "$${USER}", password: "${SECRET}"}, timeout: 10M}"#);
    assert_eq!(config.probes.credentials.user, "${USER}");
    assert_eq!(config.probes.credentials.password, Some(Secret("p: #w\"${X}".to_owned())));
    assert_eq!(config.probes.timeout, Duration::from_secs(600));
    assert_eq!(problems("listen: ${ADDRESS}"), "F:1: listen: the environment variable ADDRESS is not set");
}

#[test]
fn secrets_are_not_printed() {
    let config =
        config("database: mysql://u:hunter2@db/x\nprobes: {credentials: {user: u, password: hunter2}}");
    assert!(!format!("{config:?}").contains("hunter2"));
    assert!(!problems("database: mysql://u:hunter2@db:x/x\n").contains("hunter2"));
    assert!(!problems("database: mysql://u:hunter2@db/x\n  oops: 1\n").contains("hunter2"));
}

#[test]
fn a_variable_moves_only_the_listeners_that_the_file_leaves_out() {
    let with = |address: &'static str| {
        let environment = |name: &str| (name == "SEGUE_BIND").then(|| address.to_owned());
        Config::parse("admin: {listen: '127.0.0.1:9'}", Path::new("F"), &environment)
    };
    let config = with("::").unwrap();
    assert_eq!([config.listen, config.admin.listen].map(|it| it.to_string()), ["[::]:8080", "127.0.0.1:9"]);
    assert!(with("0.0.0.0:80").unwrap_err().to_string().contains("SEGUE_BIND: expected an IP address"));
}
