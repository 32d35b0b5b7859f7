//! The manual's examples, as they are typed.

use std::collections::BTreeSet;

use crate::support::*;

#[tokio::test]
async fn every_route_that_takes_a_body_has_an_example_that_works() {
    let (old, new) = (Sim::start("trino1", Trino), Sim::start("trino2", Trino));
    let segue = Segue::on("# Everything comes from the examples.").await;
    let manual = std::fs::read_to_string(project_file("docs/admin-api.md")).unwrap();
    let manual = manual.replace("http://trino1:8080", &old.url).replace("http://trino2:8080", &new.url);
    let mut shown = BTreeSet::new();
    for row in manual.split("## Bodies").nth(1).unwrap().lines().filter(|line| line.starts_with("| `")) {
        let parts: Vec<_> = row.split('`').collect();
        let ((method, path), body) = (parts[1].split_once(' ').unwrap(), parts[3]);
        shown.insert((method.to_lowercase(), path.split('?').next().unwrap()));
        // sign_in.rs has the users and the provider that these need.
        if !path.contains("/session") {
            let request = http().request(method.parse().unwrap(), format!("{}{path}", segue.admin));
            let reply = request.body(body.to_owned()).send().await.unwrap();
            assert!(reply.status().is_success(), "{row}: {}", reply.text().await.unwrap());
        }
    }
    for (path, methods) in segue.get("/api/v1/openapi.json").await["paths"].as_object().unwrap() {
        let path = path.replace("/presto/", "/trino/");
        let is_route = |example: &str| {
            let mut parts = path.split('/').zip(example.split('/'));
            path.matches('/').count() == example.matches('/').count()
                && parts.all(|(part, given)| part == given || part.starts_with('{'))
        };
        for (method, operation) in methods.as_object().unwrap() {
            let has_example = shown.iter().any(|(shown, example)| shown == method && is_route(example));
            assert!(has_example || operation["requestBody"].is_null(), "{method} {path}");
        }
    }
}
