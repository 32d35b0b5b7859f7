//! The resource-group routes, and their effect on real engines.

use crate::support::database::{Database, Kind};
use crate::support::*;

fn group(changes: Value) -> Value {
    let mut group = json!({"name": "g", "softMemoryLimit": "80%", "maxQueued": 9, "hardConcurrencyLimit": 9, "environment": "test"});
    group.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    group
}

pub async fn the_documented_calls_work(database: &Database) {
    let mut segue = Segue::on(&database.create("documented").await).await;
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
        post("selector/delete", selectors[0].to_string()).await;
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
        refused("selector/create", json!({"resourceGroupId": 1, field: value}), field).await;
    }
    refused("selector/create", json!({"resourceGroupId": 2}), "name").await;
    refused("resourcegroup/update", group(json!({"resourceGroupId": 1, "parent": 2})), "parent").await;
    refused("resourcegroup/update", group(json!({"resourceGroupId": 1, "environment": "other"})), "parent")
        .await;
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

#[tokio::test]
async fn rows_written_through_segue_govern_real_engines() {
    let Some(database) = Database::start(Kind::MariaDb).await else { return };
    let segue = Segue::on(&(database.create("engines").await + "probes: {timeout: 60s}")).await;
    segue
        .post_ok("/presto/resourcegroup/create", group(json!({"resourceGroupId": 1, "name": "team_${team}"})))
        .await;
    let selector = json!({"resourceGroupId": 1, "priority": 1, "userRegex": "(?!mallory)(?<team>[a-z]+)"});
    segue.post_ok("/presto/selector/create", selector).await;

    for (engine, rejection) in [(Trino, "QUERY_REJECTED"), (Presto, "MISSING_RESOURCE_GROUP_SELECTOR")] {
        let url = format!("jdbc:mysql://127.0.0.1:{}/engines?user=root&useSSL=false", database.port);
        let settings =
            format!("resource-groups.configuration-manager=db\nresource-groups.config-db-url={url}\n");
        let settings = settings
            + if engine == Trino {
                "resource-groups.config-db-user=root\nresource-groups.config-db-password=\n"
            } else {
                ""
            };
        let Some(running) = engines::with_resource_groups(engine, &settings).await else { return };
        segue
            .post_ok("/gateway/backend/modify/update", json!({"name": "real", "proxyTo": running.url}))
            .await;
        let own_group =
            "SELECT array_join(resource_group_id, '.') FROM system.runtime.queries WHERE \"user\" = 'ann'";
        assert_eq!(segue.client(engine).run(own_group).await.rows, [json!(["team_ann"])]);
        assert_contains(
            &segue.client(engine).with("user", "mallory").run("SELECT 1").await.error(),
            rejection,
        );
    }
}
