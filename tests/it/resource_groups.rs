//! The resource-group routes.

use crate::support::database::Database;
use crate::support::*;

fn group(changes: Value) -> Value {
    let mut group = json!({"name": "g", "softMemoryLimit": "80%", "maxQueued": 9, "hardConcurrencyLimit": 9, "environment": "test"});
    group.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    group
}

pub async fn the_documented_calls_work(database: &Database) {
    let mut segue = Segue::on(&(database.create("documented").await + LOOPBACK_ADMIN)).await;
    database.create("second").await;
    for (base, prefix, suffix) in
        [(segue.url.clone(), "/presto", ""), (segue.admin.clone(), "/trino", "?useSchema=second")]
    {
        segue.admin = base;
        let get = async |path| segue.get(&format!("{prefix}/{path}{suffix}")).await;
        let post = async |path, body: String| segue.post_ok(&format!("{prefix}/{path}{suffix}"), body).await;
        assert_eq!(get("resourcegroup/read/").await, json!([]));
        let body = r#"{"resourceGroupId": 1, "name": "one", "softMemoryLimit": "100%", "maxQueued": 100,
            "hardConcurrencyLimit": 100, "environment": "test", "jmxExport": null, "environment": "test"}"#;
        let echo: Value = serde_json::from_str(&post("resourcegroup/create", body.into()).await).unwrap();
        assert_eq!((get("resourcegroup/read/1").await, &echo["parent"]), (json!([echo]), &Value::Null));
        post("resourcegroup/create", group(json!({"parent": 1, "jmxExport": true})).to_string()).await;
        post("resourcegroup/update", group(json!({"resourceGroupId": 1, "name": "renamed"})).to_string())
            .await;
        let groups = get("resourcegroup/read").await;
        assert_eq!(
            (&groups[0]["name"], &groups[1]["resourceGroupId"], &groups[1]["jmxExport"]),
            (&json!("renamed"), &json!(2), &json!(true))
        );

        let selector =
            |regex| json!({"resourceGroupId": 2, "priority": 1, "userRegex": regex, "queryType": "insert"});
        post("selector/create", selector(r"'\d").to_string()).await;
        post("selector/create", selector(r"'\D").to_string()).await;
        post(
            "selector/update",
            json!({"current": selector(r"'\d"), "update": selector("(?<!x)(?<team>a)")}).to_string(),
        )
        .await;
        post("selector/delete/", selector(r"'\D").to_string()).await;
        let selectors = get("selector/read/2").await;
        assert_eq!((&selectors[0]["userRegex"], &selectors[1]), (&json!("(?<!x)(?<team>a)"), &Value::Null));
        assert_eq!(get("selector/read/1").await, json!([]));
        assert_eq!(segue.get(&format!("/entity/SELECTOR{suffix}")).await, selectors);
        assert_eq!(segue.post(&format!("{prefix}/resourcegroup/delete/2{suffix}"), "").await.0, 409);
        let force = if suffix.is_empty() { "?force=true" } else { "&force=true" };
        segue.post_ok(&format!("{prefix}/selector/delete{suffix}{force}"), &selectors[0]).await;
        post("resourcegroup/delete/2", String::new()).await;
        assert_eq!(get("resourcegroup/read/2").await, json!([]));

        let period = |value| json!({"name": "cpu_quota_period", "value": value});
        post("globalproperty/create", period("1h").to_string()).await;
        post("globalproperty/update", period("2h").to_string()).await;
        assert_eq!(get("globalproperty/read/cpu_quota_period").await, json!([period("2h")]));
        post("globalproperty/delete/cpu_quota_period", String::new()).await;
        assert_eq!(get("globalproperty/read/").await, json!([]));

        let exact = json!({"resourceGroupId": "a.b", "updateTime": "2020-07-06", "source": "s", "environment": "test"});
        post("exactmatchsourceselector/create", exact.to_string()).await;
        assert_contains(
            &post("exactmatchsourceselector/read", String::new()).await,
            r#""updateTime":"2020-07-06"#,
        );
    }
    for (name, status) in [("missing", 404), ("..%2Fsecond", 400), ("a%3Fb", 400)] {
        let (got, text) =
            segue.post(&format!("/presto/resourcegroup/create?useSchema={name}"), group(json!({}))).await;
        assert_eq!((got, text.contains("useSchema")), (status, true), "{text}");
    }
}

pub async fn what_would_break_an_engine_is_refused(database: &Database) {
    let segue = Segue::on(&database.create("refused").await).await;
    let period = json!({"name": "cpu_quota_period", "value": "1h"});
    segue.post_ok("/presto/globalproperty/create", period).await;
    for made in [
        json!({"resourceGroupId": 1, "name": "root", "hardCpuLimit": "1m", "schedulingPolicy": "FAIR"}),
        json!({"resourceGroupId": 2, "name": "${team}", "parent": 1, "softMemoryLimit": "10.5%"}),
    ] {
        segue.post_ok("/presto/resourcegroup/create", group(made)).await;
    }
    segue.post_ok("/presto/selector/create", json!({"resourceGroupId": 2, "userRegex": "(?<team>.+)"})).await;
    let tables = async || [segue.get("/entity/RESOURCE_GROUP").await, segue.get("/entity/SELECTOR").await];
    let before = tables().await;
    let refused = async |path, body: Value, field: &str| {
        let (status, text) = segue.post(&format!("/presto/{path}"), &body).await;
        assert!(status == 400 && text.contains(&format!("{field}: ")), "{body}: {status} {text}");
    };
    for (field, value) in [
        ("softMemoryLimit", json!("10gb")),
        ("softMemoryLimit", json!("10")),
        ("softMemoryLimit", json!("150%")),
        ("name", json!("root")),
        ("name", json!("a.b")),
        ("parent", json!(99)),
        ("schedulingPolicy", json!("random")),
        ("schedulingWeight", json!(0)),
        ("softConcurrencyLimit", json!(10)),
        ("maxQueued", json!(-1)),
        ("maxQueued", json!(1_i64 << 40)),
        ("hardCpuLimit", json!("soon")),
        ("softCpuLimit", json!("1m")),
        ("typo", json!(1)),
    ] {
        refused("resourcegroup/create", group(json!({field: value})), field).await;
    }
    for (field, value) in [
        ("userRegex", "(?P<a>b)"),
        ("sourceRegex", "*"),
        ("queryType", ""),
        ("queryType", "READ"),
        ("clientTags", "a,b"),
        ("selectorResourceEstimate", "{"),
        ("resourceGroupId", "99"),
    ] {
        refused(
            "selector/create",
            json!({"resourceGroupId": 2, "userRegex": "(?<team>x)", field: value}),
            field,
        )
        .await;
    }
    refused("selector/create", json!({"resourceGroupId": 2}), "name").await;
    refused("resourcegroup/update", group(json!({"resourceGroupId": 1, "parent": 2})), "parent").await;
    refused("resourcegroup/update", json!({"resourceGroupId": 2, "environment": "other"}), "parent").await;
    refused("resourcegroup/update", group(json!({"resourceGroupId": 1, "name": "${who}"})), "name").await;
    refused("globalproperty/delete/cpu_quota_period", json!({}), "hardCpuLimit").await;
    refused("globalproperty/update", json!({"name": "cpu_quota_period", "value": "1"}), "value").await;
    assert_contains(&segue.post("/presto/selector/create", "{\n\"priority\": 1,}").await.1, "line 2 column");
    assert_eq!(tables().await, before);
}

pub async fn edits_at_once_cannot_combine_into_a_fault(database: &Database) {
    let config = database.create("racing").await;
    let instances = [Segue::on(&config).await, Segue::on(&config).await];
    let same_name =
        (0..6).map(|turn| instances[turn % 2].post("/trino/resourcegroup/create", group(json!({}))));
    let mut statuses: Vec<_> =
        futures::future::join_all(same_name).await.into_iter().map(|(status, _)| status).collect();
    statuses.sort();
    assert_eq!(statuses, [200, 400, 400, 400, 400, 400]);
}

pub async fn a_stale_edit_is_a_conflict(database: &Database) {
    let segue = Segue::on(&database.create("stale").await).await;
    let post = async |path: &str, body: Value| segue.post(&format!("/trino/{path}"), body).await;
    let made =
        post("resourcegroup/create", group(json!({"environment": null, "schedulingWeight": 3}))).await.1;
    let first: Value = serde_json::from_str(&made).unwrap();
    assert_eq!(first["resourceGroupId"], 1);
    assert_eq!(post("resourcegroup/create", json!({"name": "bare", "softMemoryLimit": "1%"})).await.0, 400);
    post("resourcegroup/create", group(json!({"parent": 1, "environment": null}))).await;

    // What an update leaves out stays, and a tree follows its root into an environment.
    let moved = json!({"resourceGroupId": 1, "environment": "test", "current": first});
    assert_eq!(post("resourcegroup/update", moved).await.0, 200);
    let groups = segue.get("/trino/resourcegroup/read").await;
    assert_eq!(
        json!([groups[0]["maxQueued"], groups[0]["schedulingWeight"], groups[1]["environment"]]),
        json!([9, 3, "test"])
    );
    assert_eq!(
        post("resourcegroup/update", json!({"resourceGroupId": 1, "maxQueued": 1, "current": first})).await.0,
        409
    );

    let selector = |user| json!({"resourceGroupId": 2, "priority": 1, "userRegex": user});
    let update = |from, to| json!({"current": selector(from), "update": selector(to)});
    for (path, body, status) in [
        ("selector/create", selector("ann"), 200),
        ("selector/create", selector("ann"), 409),
        ("selector/update", update("ann", "bob"), 200),
        ("selector/update", update("ann", "cy"), 409),
        ("selector/delete", selector("bob"), 400),
        ("selector/delete?force=true", selector("bob"), 200),
        ("resourcegroup/delete/2", json!({}), 200),
        (
            "resourcegroup/update",
            group(json!({"resourceGroupId": 2, "parent": 1, "current": groups[1]})),
            409,
        ),
    ] {
        let (got, text) = post(path, body.clone()).await;
        assert_eq!(got, status, "{path} {body}: {text}");
    }

    let backend = |url| json!({"name": "a", "proxyTo": url});
    segue.post_ok("/gateway/backend/modify/add", backend("http://127.0.0.1:1")).await;
    let mut edit = backend("http://127.0.0.1:2");
    edit["current"] = segue.get("/gateway/backend/all").await[0].clone();
    segue.post_ok("/gateway/backend/deactivate/a", "").await;
    assert_eq!(segue.post("/gateway/backend/modify/update", edit).await.0, 409);
    segue.post_ok("/gateway/backend/modify/update", backend("http://127.0.0.1:2")).await;
    let saved = &segue.get("/gateway/backend/all").await[0];
    assert_eq!(json!([saved["active"], saved["externalUrl"]]), json!([false, "http://127.0.0.1:2"]));
}
