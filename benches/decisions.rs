//! The work that Segue does for each request, without any I/O. Run with `cargo bench`.

use std::hint::black_box;
use std::path::Path;

use criterion::{Criterion, criterion_group, criterion_main};
use segue::config::Config;
use segue::engine::Tag;
use segue::engine::page::Head;
use segue::engine::request::classify;
use segue::fleet::Fleet;
use segue::routing::{self, Wanted};

fn poll(criterion: &mut Criterion) {
    let target =
        "/v1/statement/executing/20261231_100953_00013_j85aw/y6e87ea21c269f876fcc/2?segue=0123456789ab";
    criterion.bench_function("classify a poll", |bencher| {
        let (path, query) = target.split_once('?').unwrap();
        bencher.iter(|| {
            (classify(&http::Method::GET, black_box(path), Some(query)), Tag::take_from(black_box(target)))
        });
    });

    let reply = include_str!("../tests/captures/trino/3-executing-data.http");
    let page = &reply.as_bytes()[reply.find('{').unwrap()..];
    let tag = Tag::parse("0123456789ab").unwrap();
    criterion.bench_function("rewrite a page", |bencher| {
        bencher.iter(|| {
            Head::parse(black_box(page)).unwrap().rewrite(page, |_, uri, out| tag.append_to(uri, out))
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
        criterion.bench_function(&format!("choose among {size} backends"), |bencher| {
            bencher.iter(|| routing::choose(&snapshot, group, &Wanted::default(), &mut rng).unwrap().weight);
        });
    }
}

criterion_group!(benches, poll, choose);
criterion_main!(benches);
