//! Real Trino and real Presto judge the resource-group edits that Segue accepts, and those that it refuses.
//!
//! `SEGUE_TEST_ROUNDS` makes the seeded run longer, and `SEGUE_TEST_SEED` changes it.

use fastrand::Rng;
use futures::future::join_all;

use crate::support::database::{Database, Kind};
use crate::support::engines::{self, Running};
use crate::support::*;

const EDITS_IN_A_ROUND: usize = 40;
const CANARY: i64 = 1000;

struct Court {
    database: Database,
    segue: Segue,
    engines: Vec<(Engine, Running)>,
    loads: u32,
}

fn group(id: i64, name: &str, parent: Option<i64>) -> Value {
    json!({"resourceGroupId": id, "name": name, "parent": parent, "softMemoryLimit": "80%", "maxQueued": 99,
        "hardConcurrencyLimit": 9, "environment": "test"})
}

impl Court {
    async fn open() -> Option<Self> {
        let database = Database::start(Kind::MariaDb).await?;
        let segue = Segue::on(&(database.create("engines").await + "probes: {timeout: 60s}")).await;
        segue.post_ok("/presto/resourcegroup/create", group(CANARY, "team_${team}", None)).await;
        let selector =
            json!({"resourceGroupId": CANARY, "priority": 1, "userRegex": "(?!mallory)(?<team>[a-z]+)"});
        segue.post_ok("/presto/selector/create", selector).await;
        let url = format!("jdbc:mysql://127.0.0.1:{}/engines?user=root&useSSL=false", database.port);
        let start = async |engine| {
            let login = "resource-groups.config-db-user=root\nresource-groups.config-db-password=";
            let settings = format!(
                "resource-groups.configuration-manager=db\nresource-groups.config-db-url={url}\n{}",
                if engine == Trino { login } else { "" }
            );
            Some((engine, engines::with_resource_groups(engine, &settings).await?))
        };
        let engines = vec![start(Trino).await?, start(Presto).await?];
        for (engine, running) in &engines {
            let backend = json!({"name": engine.to_string(), "proxyTo": running.url, "routingGroup": engine.to_string()});
            segue.post_ok("/gateway/backend/modify/add", backend).await;
            segue.until_health(&engine.to_string(), "healthy").await;
        }
        Some(Self { database, segue, engines, loads: 0 })
    }

    fn client(&self, engine: Engine, user: &str) -> Client {
        self.segue.client(engine).with("routing-group", &engine.to_string()).with("user", user)
    }

    /// Trino's error and Presto's, each empty if the query ran.
    async fn errors(&self, user: &str) -> Vec<String> {
        join_all(
            self.engines
                .iter()
                .map(async |(engine, _)| self.client(*engine, user).run("SELECT 1").await.error()),
        )
        .await
    }

    /// Adds a selector for a new user, who can run a query only once both engines have loaded the tables again.
    async fn until_loaded(&mut self, story: &str) {
        self.loads += 1;
        let user = format!("load{}", self.loads);
        let row = format!(
            "INSERT INTO selectors (resource_group_id, priority, user_regex) VALUES ({CANARY}, 0, '(?<team>{user})')"
        );
        self.database.run("engines", &row).await;
        eventually(&format!("both engines load the tables after {story}"), async || {
            self.errors(&user).await == ["", ""]
        })
        .await;
    }

    async fn accepted(&self, path: &str, body: Value) {
        self.segue.post_ok(&format!("/trino/{path}"), body).await;
    }

    async fn refused(&self, path: &str, body: Value, reason: &str) {
        let (status, text) = self.segue.post(&format!("/trino/{path}"), &body).await;
        assert!(status == 400 && text.contains(reason), "{body}: {status} {text}");
    }

    async fn until_both_fail(&self, user: &str) {
        eventually(&format!("both engines fail {user}"), async || {
            !self.errors(user).await.contains(&String::new())
        })
        .await;
    }
}

fn any<T: Clone>(random: &mut Rng, values: &[T]) -> T {
    values[random.usize(..values.len())].clone()
}

/// No value here is one with which an operator shuts a group on purpose, such as a limit of 0.
fn edit(random: &mut Rng, selectors: &[Value]) -> (String, Value) {
    let (id, other) = (random.i64(1..9), random.i64(1..9));
    let mut changes = json!({"resourceGroupId": id});
    for _ in 0..random.usize(1..4) {
        let (field, values) = any(
            random,
            &[
                (
                    "name",
                    json!(["a", "b", "c", "${USER}", "x_${team}", "${SOURCE}", "${nobody}", "a.b", "$", ""]),
                ),
                ("parent", json!([other, other, null])),
                ("environment", json!(["test", "test", "other", null, ""])),
                ("softMemoryLimit", json!(["10%", "100%", "10GB", "10.5%", "150%", "10gb", "10", null])),
                ("maxQueued", json!([50, 1000, -1, null])),
                ("hardConcurrencyLimit", json!([1, 20, -1, null])),
                ("softConcurrencyLimit", json!([1, 15, 99, -1, null])),
                (
                    "schedulingPolicy",
                    json!(["fair", "weighted", "WEIGHTED_FAIR", "query_priority", "random", null]),
                ),
                ("schedulingWeight", json!([1, 7, 0, null])),
                ("softCpuLimit", json!(["1h", "9d", "soon", null])),
                ("hardCpuLimit", json!(["2h", "2 h", "2", null])),
                ("jmxExport", json!([true, false, null])),
            ],
        );
        changes[field] = any(random, values.as_array().unwrap());
    }
    let user = format!("u{}", random.u32(..));
    let pattern = any(
        random,
        &[user.clone(), format!("(?<team>{user})"), format!("(?<team>{user})"), format!("({user}")],
    );
    let mut selector = json!({"resourceGroupId": id, "priority": random.i64(1..4), "userRegex": pattern});
    if random.u8(..4) == 0 {
        selector["queryType"] = any(random, &["SELECT", "select", "READ"]).into();
    }
    let existing = selectors.get(random.usize(..selectors.len().max(1))).cloned().unwrap_or(selector.clone());
    let period = json!({"name": "cpu_quota_period", "value": any(random, &["1h", "1d", "1", "0s"])});
    let (path, body) = match random.u8(..20) {
        0..5 => {
            let mut made = group(id, &format!("g{}", random.u16(..)), random.bool().then_some(other));
            made.as_object_mut()
                .unwrap()
                .extend(changes.as_object().unwrap().clone().into_iter().filter(|_| random.bool()));
            ("resourcegroup/create".into(), made)
        }
        5..11 => ("resourcegroup/update".into(), changes),
        11 => (format!("resourcegroup/delete/{id}"), json!({})),
        12..16 => ("selector/create".into(), selector),
        16 => ("selector/update".into(), json!({"current": existing, "update": selector})),
        17 => ("selector/delete".into(), existing),
        18 => ("globalproperty/update".into(), period),
        _ => ("globalproperty/delete/cpu_quota_period".into(), json!({})),
    };
    (format!("/trino/{path}"), body)
}

async fn accepted_edits_leave_every_selector_working(court: &mut Court) {
    let setting = |name, default| std::env::var(name).map_or(default, |value: String| value.parse().unwrap());
    let (mut random, mut story, mut tried) =
        (Rng::with_seed(setting("SEGUE_TEST_SEED", 1)), String::new(), 0);
    let own_selectors = async |segue: &Segue| {
        let mut all = segue.get("/trino/selector/read").await.as_array().unwrap().clone();
        all.retain(|selector| selector["resourceGroupId"] != CANARY);
        all
    };
    for _ in 0..setting("SEGUE_TEST_ROUNDS", 8) {
        for _ in 0..EDITS_IN_A_ROUND {
            let (path, body) = edit(&mut random, &own_selectors(&court.segue).await);
            match court.segue.post(&path, &body).await {
                (200, _) => story += &format!("\n{path} {body}"),
                (status, text) => {
                    assert!([400, 404, 409].contains(&status), "{path} {body}: {status} {text}")
                }
            }
        }
        court.until_loaded(&story).await;
        for selector in own_selectors(&court.segue).await {
            let group =
                court.segue.get(&format!("/trino/resourcegroup/read/{}", selector["resourceGroupId"])).await;
            if group[0]["environment"] == "test" {
                let user = selector["userRegex"].as_str().unwrap().replace("(?<team>", "").replace(')', "");
                assert_eq!(court.errors(&user).await, ["", ""], "{selector} after {story}");
                tried += 1;
            }
        }
    }
    eprintln!("{} edits were accepted, and {tried} selectors were tried", story.lines().count() - 1);
    assert!(story.lines().count() > 50 && tried > 10, "{tried} selectors were tried after {story}");
}

/// Each is then made behind Segue's back.
async fn refused_edits_would_fail_queries(court: &mut Court) {
    let selector =
        |id, user| json!({"resourceGroupId": id, "priority": 1, "userRegex": format!("(?<team>{user})")});
    court.accepted("resourcegroup/create", group(101, "parent", None)).await;
    court.accepted("resourcegroup/create", group(102, "child", Some(101))).await;
    court.accepted("selector/create", selector(102, "child1")).await;
    court.until_loaded("a subgroup").await;
    assert_eq!(court.errors("child1").await, ["", ""]);

    court.refused("selector/create", selector(101, "parent1"), "subgroups").await;
    court.refused("resourcegroup/create", group(103, "grandchild", Some(102)), "subgroups").await;
    let row =
        "INSERT INTO selectors (resource_group_id, priority, user_regex) VALUES (101, 1, '(?<team>parent1)')";
    court.database.run("engines", row).await;
    court.until_loaded("a selector on a parent").await;
    court.until_both_fail("parent1").await;
    court.accepted("selector/delete", selector(101, "parent1")).await;

    court.accepted("resourcegroup/create", group(104, "unused", None)).await;
    let plain = json!({"resourceGroupId": 104, "priority": 1, "userRegex": "plain1"});
    court.refused("selector/create", plain.clone(), "Presto needs the selector to define ${team}").await;
    let row = "INSERT INTO selectors (resource_group_id, priority, user_regex) VALUES (104, 1, 'plain1')";
    court.database.run("engines", row).await;
    court.until_loaded("a selector without the variable of a group beside its own").await;
    let errors = court.errors("plain1").await;
    assert!(errors[0].is_empty() && errors[1].contains("team"), "{errors:?}");
    court.accepted("selector/delete", plain).await;

    court.accepted("resourcegroup/update", json!({"resourceGroupId": 102, "softMemoryLimit": "70%"})).await;
    court.until_loaded("an update that leaves out the limits").await;
    assert_eq!(court.errors("child1").await, ["", ""]);
    let zeros =
        "UPDATE resource_groups SET max_queued = 0, hard_concurrency_limit = 0 WHERE resource_group_id = 102";
    court.database.run("engines", zeros).await;
    court.until_both_fail("child1").await;

    court.accepted("selector/delete", selector(102, "child1")).await;
    court.accepted("resourcegroup/delete/102", json!({})).await;
    court.refused("selector/create", selector(101, "parent2"), "has had subgroups").await;
    court.accepted("selector/create?force=true", selector(101, "parent2")).await;
    court.until_loaded("a selector on a former parent").await;
    court.until_both_fail("parent2").await;

    let others = format!("DELETE FROM selectors WHERE resource_group_id <> {CANARY} OR priority = 0");
    court.database.run("engines", &others).await;
    let last = court.segue.get("/trino/selector/read").await[0].clone();
    court.refused("selector/delete", last.clone(), "force=true").await;
    court
        .refused(
            "resourcegroup/update",
            json!({"resourceGroupId": CANARY, "environment": null}),
            "force=true",
        )
        .await;
    court.accepted("selector/delete?force=true", last).await;
    court.until_both_fail("ann").await;
}

#[tokio::test]
async fn real_engines_judge_the_edits() {
    let Some(mut court) = Court::open().await else { return };
    for (engine, rejection) in [(Trino, "QUERY_REJECTED"), (Presto, "MISSING_RESOURCE_GROUP_SELECTOR")] {
        let own_group =
            "SELECT array_join(resource_group_id, '.') FROM system.runtime.queries WHERE \"user\" = 'ann'";
        assert_eq!(court.client(engine, "ann").run(own_group).await.rows, [json!(["team_ann"])]);
        assert_contains(&court.client(engine, "mallory").run("SELECT 1").await.error(), rejection);
    }
    accepted_edits_leave_every_selector_working(&mut court).await;
    refused_edits_would_fail_queries(&mut court).await;
}
