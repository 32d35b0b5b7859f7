//! The work that Segue does for each request, without any I/O. Run with `cargo bench`.

use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use segue::admission::Admission;
use segue::config::{Config, Dialect};
use segue::engine::page::Head;
use segue::engine::request::classify;
use segue::fleet::{Fleet, Setting, Settings, Stored};
use segue::identity::{Labels, Principal};
use segue::link::{BackendId, Link, UrlState};
use segue::routing::{self, Route, RuleInput, Rules, Wanted, example_submission};
use segue::sql::{Context, analyze};
use serde_json::json;

fn poll(criterion: &mut Criterion) {
    let target =
        "/v1/statement/executing/20261231_100953_00013_j85aw/y6e87ea21c269f876fcc/2?segue=0123456789ab";
    criterion.bench_function("classify a poll", |bencher| {
        let (path, query) = target.split_once('?').unwrap();
        bencher.iter(|| {
            (classify(&http::Method::GET, black_box(path), Some(query)), Link::parse(black_box(target)))
        });
    });

    let reply = include_str!("../tests/captures/trino/3-executing-data.http");
    let page = &reply.as_bytes()[reply.find('{').unwrap()..];
    let tag = BackendId::parse("0123456789ab").unwrap();
    criterion.bench_function("rewrite a page", |bencher| {
        bencher.iter(|| {
            Head::parse(black_box(page))
                .unwrap()
                .rewrite(page, |_, uri, out| UrlState::default().append_to(uri, Some(tag), out))
        });
    });
}

fn choose(criterion: &mut Criterion) {
    for size in [10, 1000] {
        let backends: String =
            (0..size).map(|n| format!("  - {{name: b{n}, url: 'http://b{n}'}}\n")).collect();
        let file = format!("probes: {{enabled: false}}\nbackends:\n{backends}");
        let fleet = Fleet::new(&Config::parse(&file, Path::new(""), &|_| None).unwrap());
        let snapshot = fleet.snapshot();
        let _running: Vec<_> = snapshot.members.iter().map(|member| member.backend.count_query()).collect();
        let (group, mut rng) = (routing::find_group(&snapshot, None).unwrap(), fastrand::Rng::with_seed(1));
        let wanted = Wanted { now: segue::clock::now(), ..Wanted::default() };
        criterion.bench_function(&format!("choose among {size} backends"), |bencher| {
            bencher.iter(|| routing::choose(&snapshot, group, &wanted, &mut rng).unwrap().weight);
        });
    }
}

fn rules(criterion: &mut Criterion) {
    let rule = |n: usize| {
        let condition = match n % 4 {
            0 => format!(r#"request.getHeader("X-Trino-Source") == "source{n}""#),
            1 => format!(r#"request.getHeader("X-Trino-Client-Tags") contains "team={n}""#),
            2 => format!(r#"trinoQueryProperties.tablesContains("hive.sales.table{n}")"#),
            _ => format!(
                r#"trinoRequestUser.userExistsAndEquals("user{n}") || request.getHeader("X-Trino-User") ~= "svc{n}_.*""#
            ),
        };
        format!(
            "---\nname: r{n}\ncondition: '{condition}'\nactions: ['result.put(\"routingGroup\", \"g{n}\")']\n"
        )
    };
    let rules =
        Rules::parse(&(0..100).map(rule).collect::<String>(), Path::new(""), Some(Dialect::Lyft)).unwrap();
    let headers =
        [("x-trino-user", "user7"), ("x-trino-source", "source40"), ("x-trino-client-tags", "a,team=13")];
    let submission =
        example_submission("/v1/statement", &headers, "SELECT * FROM hive.sales.table98").unwrap();
    let facts = submission.facts();
    let decide = || rules.decide(&RuleInput::new(black_box(&submission), &facts));
    assert_eq!(decide().ruling.fired.len(), 5);
    criterion.bench_function("decide by 100 rules", |bencher| bencher.iter(decide));
}

fn admission(criterion: &mut Criterion) {
    for count in [0, 1000] {
        let file = "probes: {enabled: false}\nbackends: [{name: a, url: 'http://a'}]";
        let fleet = Arc::new(Fleet::new(&Config::parse(file, Path::new(""), &|_| None).unwrap()));
        let setting = |n: usize| {
            let (kind, value) = match n % 5 {
                0 => ("block", json!({"user": format!("blocked{n}")})),
                1 => ("block", json!({"fingerprint": format!("{n:016x}")})),
                2 => (
                    "quota",
                    json!({"user": format!("user{n}"), "maxRunning": 10, "cpu": "10h/d", "rate": "1000000/s"}),
                ),
                3 => ("quota", json!({"source": format!("source{n}"), "eachUser": true, "maxRunning": 10})),
                _ => ("quota", json!({"tag": format!("team={n}"), "priority": 3})),
            };
            Setting { kind: kind.to_owned(), name: n.to_string(), version: 1, value }
        };
        let settings = Arc::new(Settings { stamp: 1, items: (0..count).map(setting).collect() });
        fleet.set_stored(Stored { settings, ..Stored::default() });
        let (admission, backend) = (Admission::new(fleet.clone()), fleet.snapshot().members[0].backend.id);
        // Three quotas apply to it.
        let route = Arc::new(Route {
            group: "adhoc".to_owned(),
            principal: Principal { user: "user7".into(), login: None },
            labels: Labels { source: Some("source43".into()), tags: ["a".into(), "team=14".into()].into() },
            ..Route::default()
        });
        criterion.bench_function(
            &format!("admit and count a query under {count} quotas and blocks"),
            |bencher| {
                bencher.iter(|| {
                    assert!(fleet.snapshot().policy.block_of(&route.sender(Some(u64::MAX)), 0).is_none());
                    let permit = admission.admit(&route, &[]).ok().unwrap();
                    permit.spend();
                    admission.occupy(backend, Some(&route))
                });
            },
        );
    }
}

fn lexer(criterion: &mut Criterion) {
    let select = "SELECT o.customer_id, count(*) AS orders, sum(l.extended_price * (1 - l.discount)) -- net\n\
        FROM hive.sales.orders o JOIN line_items l ON l.order_id = o.id \
        WHERE o.status IN ('open', 'shipped') AND o.created > DATE '2026-01-01' GROUP BY 1\nUNION ALL\n";
    let context = Context { catalog: Some("hive"), schema: Some("sales"), ..Context::NONE };
    let mut group = criterion.benchmark_group("lex");
    for size in [10_000, 1_000_000, 10_000_000] {
        let sql = select.repeat(size / select.len()) + "SELECT 1, 2, 3";
        group.sample_size(20).throughput(Throughput::BytesDecimal(sql.len() as u64));
        group.bench_function(size.to_string(), |bencher| {
            bencher.iter(|| analyze(black_box(sql.as_bytes()), &context))
        });
    }
}

criterion_group!(benches, poll, choose, rules, admission, lexer);
criterion_main!(benches);
