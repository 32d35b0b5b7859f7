//! What the Helm chart renders. load-tests/packages/chart.py installs it and runs its pods.

use std::process::Command;

use crate::support::*;

/// The objects, or Helm's error. `None` if Helm is not installed.
fn render(values: &Value) -> Option<Result<Vec<Value>, String>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, values.to_string()).unwrap();
    let mut helm = Command::new(installed(cache_file("helm/bin/helm"))?);
    let output =
        helm.arg("template").arg(project_file("deploy/helm/segue")).arg("-f").arg(file.path()).output();
    let output = output.unwrap();
    Some(if output.status.success() {
        Ok(serde_saphyr::from_multiple(&String::from_utf8_lossy(&output.stdout)).unwrap())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into_owned())
    })
}

#[test]
fn the_chart_refuses_values_that_would_lose_queries_or_show_a_password() {
    for (values, cause) in [
        (json!({"replicaCount": 2}), "set database.existingSecret"),
        (json!({"replicas": 2}), "replicas"),
        (json!({"stopDelaySeconds": null}), "stopDelaySeconds"),
        (json!({"config": {"admin": {"tokens": [{"name": "a", "token": "a\"b"}]}}}), r#"has a "token" that"#),
        (json!({"config": {"probes": {"credentials": {"password": 1234}}}}), r#"has a "password" that"#),
        (json!({"config": {"backend": []}}), "backend"),
        (json!({"config": {"database": "mysql://a:b@c/d"}}), "put the URL into a Secret"),
        (json!({"config": {"admin": {"listen": "0.0.0.0:1"}}}), "adminService.port"),
        (json!({"config": {"timeouts": {"stop_delay": "5m"}}}), "stopDelaySeconds"),
    ] {
        let Some(rendered) = render(&values) else { return };
        assert_contains(&rendered.unwrap_err(), cause);
    }
}

#[tokio::test]
async fn segue_reads_the_charts_files_as_the_values_had_them() {
    let rules = std::fs::read_to_string(project_file("conf/rules.yml")).unwrap();
    let config = json!({
        "limits": {"connections": 2_000_000},
        "probes": {"credentials": {"user": "a", "password": "${SEGUE_DATABASE}"}},
        "backends": [{"name": "no", "url": "http://a:8080", "group": "etl"}],
        "routing": {"rules": {"dialect": "trino_gateway"}},
    });
    let values =
        json!({"config": config, "rules": rules, "replicaCount": 2, "database": {"existingSecret": "db"}});
    let Some(objects) = render(&values) else { return };
    let objects = objects.unwrap();
    let (files, folder) =
        (&objects.iter().find(|it| it["kind"] == "ConfigMap").unwrap()["data"], tempfile::tempdir().unwrap());
    assert_eq!(files["rules.yml"], rules);
    for (name, text) in files.as_object().unwrap() {
        std::fs::write(folder.path().join(name), text.as_str().unwrap()).unwrap();
    }
    let mut check = segue_command(&["check", "--config", "segue.yml"]);
    check.current_dir(&folder).env("SEGUE_DATABASE", "mysql://user:secret@db/fleet");
    let told = output_of(check).await;
    for part in ["db/fleet", "no at http://a:8080", "rules in the order of firing (trino_gateway)"] {
        assert_contains(&told, part);
    }
}
