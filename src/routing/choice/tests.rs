use super::*;
use crate::clock::Millis;
use crate::fleet::tests::snapshot;

const NOW: Millis = 1_800_000_000_000;

/// Backends are written `name[:more settings]`, and separated by `;`.
fn fleet(backends: &str, rest: &str, down: &[&str]) -> Snapshot {
    let backends = backends.split(';').map(|backend| {
        let (name, more) = backend.trim().split_once(':').unwrap_or((backend.trim(), ""));
        format!("  - {{name: {name}, url: 'http://{name}', {more}}}\n")
    });
    snapshot(&format!("backends:\n{}{rest}", backends.collect::<String>()), down)
}

fn route(snapshot: &Snapshot, group: Option<&str>, wanted: &Wanted, rng: &mut Rng) -> String {
    find_group(snapshot, group)
        .and_then(|group| Ok(choose(snapshot, group, &Wanted { now: NOW, ..*wanted }, rng)?))
        .map_or_else(|error| error.message, |member| member.name().to_owned())
}

fn route_once(snapshot: &Snapshot, group: Option<&str>) -> String {
    route(snapshot, group, &Wanted::default(), &mut Rng::with_seed(1))
}

fn route_users(snapshot: &Snapshot, count: usize) -> Vec<String> {
    let mut rng = Rng::with_seed(1);
    let route_user =
        |n| route(snapshot, None, &Wanted { user: &format!("u{n}"), ..Wanted::default() }, &mut rng);
    (0..count).map(route_user).collect()
}

#[test]
fn every_balancer_gives_a_canary_one_query_in_a_hundred() {
    for balancer in ["least_loaded", "round_robin", "random", "user_hash"] {
        let groups = format!("groups: {{adhoc: {{balancer: {balancer}}}}}");
        let snapshot = fleet("canary: weight: 1; main: weight: 99", &groups, &[]);
        let share = route_users(&snapshot, 20_000).iter().filter(|name| *name == "canary").count();
        assert!((160..=240).contains(&share), "{balancer}: {share}");
    }
}

#[test]
fn a_large_group_honours_weights_and_finds_its_one_usable_backend() {
    let light: Vec<_> = (0..100).map(|number| format!("b{number}")).collect();
    let backends = format!("{}; heavy: weight: 100", light.join(";"));
    for balancer in ["least_loaded", "round_robin", "random"] {
        let snapshot = fleet(&backends, &format!("groups: {{adhoc: {{balancer: {balancer}}}}}"), &["b7"]);
        let (mut rng, mut running) = (Rng::with_seed(1), Vec::new());
        for _ in 0..4000 {
            let name = route(&snapshot, None, &Wanted::default(), &mut rng);
            running.push(snapshot.named(&name).unwrap().backend.count_query());
        }
        let load = |name: &str| snapshot.named(name).unwrap().backend.load();
        assert!((1850..=2150).contains(&load("heavy")) && load("b7") == 0, "{balancer}: {}", load("heavy"));

        for member in snapshot.members.iter().filter(|member| member.name() != "b42") {
            (0..5).for_each(|_| _ = member.backend.outliers.lock().failed(NOW));
        }
        assert_eq!(route_users(&snapshot, 20).concat(), "b42".repeat(20), "{balancer}");
    }
}

#[test]
fn round_robin_is_exact_and_not_bursty() {
    let snapshot = fleet("a: weight: 5; b: weight: 5", "groups: {adhoc: {balancer: round_robin}}", &[]);
    let order = route_users(&snapshot, 100).concat();
    assert_eq!(order.matches('a').count(), 50);
    assert!(!order.contains("aaa") && !order.contains("bbb"), "{order}");
}

#[test]
fn user_hash_moves_only_the_users_of_a_backend_that_left() {
    let groups = "groups: {adhoc: {balancer: user_hash}}";
    let before = route_users(&fleet("a; b; c", groups, &[]), 1000);
    let after = route_users(&fleet("a; b; c", groups, &["b"]), 1000);
    assert!(before.contains(&"b".to_owned()));
    assert!(before.iter().zip(&after).all(|(before, after)| (before == "b") == (before != after)));
}

#[test]
fn user_hash_in_a_large_group_keeps_to_the_same_order_of_choices() {
    let names: Vec<_> = (0..17).map(|number| format!("b{number}")).collect();
    let groups = "groups: {adhoc: {balancer: user_hash}}";
    let small = route_users(&fleet(&names[..16].join(";"), groups, &["b3"]), 500);
    let large = fleet(&names.join(";"), groups, &["b3", "b16"]);
    // The second round finds every user's first choice remembered.
    assert_eq!([route_users(&large, 500), route_users(&large, 500)], [small.clone(), small]);
}

#[test]
fn least_loaded_spreads_a_burst_by_weight() {
    let snapshot = fleet("a: weight: 3; b", "", &[]);
    let mut rng = Rng::with_seed(1);
    let mut running = Vec::new();
    for _ in 0..400 {
        let name = route(&snapshot, None, &Wanted::default(), &mut rng);
        running.push(snapshot.named(&name).unwrap().backend.count_query());
    }
    assert!(snapshot.named("a").unwrap().backend.load().abs_diff(300) <= 2);
}

#[test]
fn the_last_backend_of_a_group_is_never_ejected() {
    let eject_a = |snapshot: Snapshot| {
        (0..5).for_each(|_| _ = snapshot.named("a").unwrap().backend.outliers.lock().failed(NOW));
        route_users(&snapshot, 20).concat()
    };
    assert_eq!(eject_a(fleet("a; b", "", &[])), "b".repeat(20));
    assert_eq!(eject_a(fleet("a; b", "", &["b"])), "a".repeat(20));
}

#[test]
fn a_backend_that_returns_is_eased_back_in() {
    let snapshot = fleet("a; b", "groups: {adhoc: {balancer: random, warm_up: 10s}}", &[]);
    let mut outliers = snapshot.named("a").unwrap().backend.outliers.lock();
    (0..5).for_each(|_| _ = outliers.failed(0));
    outliers.succeeded(0, NOW - 2000);
    drop(outliers);
    let share = route_users(&snapshot, 2000).iter().filter(|name| *name == "a").count();
    assert!((160..=240).contains(&share), "{share}");
}

#[test]
fn a_full_group_does_not_fall_back() {
    let groups = "groups: {adhoc: {max_running_per_backend: 2, fallback: [spare]}}";
    let snapshot = fleet("a; s: group: spare", groups, &[]);
    let route = |count| {
        let running = |backend| if backend == snapshot.named("a").unwrap().backend.id { count } else { 0 };
        route(
            &snapshot,
            None,
            &Wanted { running: Some(&running), ..Wanted::default() },
            &mut Rng::with_seed(1),
        )
    };
    assert_eq!(route(1), "a");
    assert!(route(2).ends_with("a is at its limit (max_running_per_backend: 2)"));
}

#[test]
fn weight_zero_gets_nothing() {
    assert_eq!(
        route_once(&fleet("a: weight: 0; b: weight: 0", "", &[]), None),
        "no backend in group 'adhoc' can take the query: a has weight 0; b has weight 0"
    );
    assert!(route_users(&fleet("a: weight: 0; b: weight: 5", "", &[]), 50).iter().all(|name| name == "b"));
}

#[test]
fn a_query_leaves_its_group_only_by_its_fallback() {
    let backends = "any; s: group: secure; o: group: online; n: group: analytics";
    let snapshot = fleet(backends, "groups: {online: {fallback: [gone, secure, analytics]}}", &["s", "o"]);
    assert_eq!(
        route_once(&snapshot, Some("secure")),
        "no backend in group 'secure' can take the query: s is down (connection refused)"
    );
    assert_eq!(route_once(&snapshot, Some("Online")), "n");
}

#[test]
fn an_unknown_group_is_an_error_unless_the_file_says_otherwise() {
    assert_eq!(route_once(&fleet("a", "", &[]), Some("etl")), "there is no routing group named 'etl'");
    assert_eq!(route_once(&fleet("a", "routing: {unknown_group: default}", &[]), Some("etl")), "a");
}

#[test]
fn an_outage_never_changes_the_engine() {
    let presto_client = Wanted { family: Some(Engine::Presto), ..Wanted::default() };
    let route = |snapshot| route(&snapshot, None, &presto_client, &mut Rng::with_seed(1));
    let mixed = "p: engine: presto; t: engine: trino";
    assert_eq!(route(fleet(mixed, "", &[])), "p");
    assert!(route(fleet(mixed, "", &["p"])).contains("t runs trino"));
    assert_eq!(route(fleet("t: engine: trino", "", &[])), "t");
    let spare = "t: engine: trino; p: engine: presto, group: spare";
    assert!(route(fleet(spare, "groups: {adhoc: {fallback: [spare]}}", &["t"])).contains("p runs presto"));
}
