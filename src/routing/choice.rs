//! From a group to a backend: who is eligible, and where to fall back.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use fastrand::Rng;

use super::balancer;
use crate::client::CallError;
use crate::clock::{Millis, millis};
use crate::engine::error_page::{ErrorKind, QueryError};
use crate::engine::{Engine, Tag};
use crate::fleet::{Group, Health, Member, Readiness, Snapshot};

/// What a statement needs of a backend.
#[derive(Clone, Copy, Default)]
pub struct Wanted<'a> {
    pub family: Option<Engine>,
    pub user: &'a str,
    /// Backends that have had their chance at it, and how each failed.
    pub tried: &'a [(Tag, CallError)],
    /// Backends that failed an earlier run of it, and until when each is passed over.
    pub avoid: &'a [(Tag, Millis)],
    /// It can be run again, so it may go to a backend in doubt.
    pub movable: bool,
    /// The queries on each backend. Without it, limits don't apply.
    pub running: Option<&'a HashMap<Tag, u32>>,
    /// It came over TLS with credentials, which its backend must check.
    pub has_login: bool,
    /// For groups that match catalogs.
    pub catalogs: &'a [String],
    /// Its outcome will not be seen, so it is no trial for an ejected backend.
    pub is_probe: bool,
    /// The same `user` must get the same backend, whatever the balancer.
    pub by_hash: bool,
    pub now: Millis,
    pub dry_run: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ineligible {
    Deactivated,
    Unhealthy(Health),
    WeightZero,
    OtherEngine(Engine),
    LacksCatalog(String),
    CatalogsUnknown,
    IgnoresPasswords,
    Failed(CallError),
    FailedBefore,
    JustStarted,
    Ejected,
    Full(u32),
}

impl fmt::Display for Ineligible {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deactivated => f.write_str("is deactivated"),
            Self::Unhealthy(health) => write!(f, "is {health}"),
            Self::WeightZero => f.write_str("has weight 0"),
            Self::OtherEngine(engine) => write!(f, "runs {engine}, which is not the client's engine"),
            Self::Failed(cause) => write!(f, "did not take the statement ({cause})"),
            Self::LacksCatalog(name) => write!(f, "has no catalog {name}"),
            Self::CatalogsUnknown => f.write_str("has not listed its catalogs"),
            Self::IgnoresPasswords => {
                f.write_str("may check no password on a plain port (use https, or unchecked_passwords)")
            }
            Self::FailedBefore => f.write_str("has just failed this query"),
            Self::JustStarted => f.write_str("has only just started"),
            Self::Ejected => f.write_str("is ejected, after a run of failed queries"),
            Self::Full(limit) => write!(f, "is running {limit} queries (max_running_per_backend)"),
        }
    }
}

/// Why each backend of a group and its fallbacks was passed over.
#[derive(Debug)]
pub struct NoBackend {
    pub group: String,
    pub reasons: Vec<(String, Ineligible)>,
}

impl NoBackend {
    /// False if it would take an operator to change the answer: no backend could ever run the query.
    pub fn may_pass(&self) -> bool {
        self.reasons.iter().any(|(_, reason)| match reason {
            Ineligible::OtherEngine(_) | Ineligible::LacksCatalog(_) | Ineligible::IgnoresPasswords => false,
            Ineligible::Failed(cause) => cause.may_pass(),
            _ => true,
        })
    }
}

impl From<NoBackend> for QueryError {
    fn from(NoBackend { group, reasons }: NoBackend) -> Self {
        let reasons: Vec<_> = reasons.iter().map(|(backend, reason)| format!("{backend} {reason}")).collect();
        let detail = if reasons.is_empty() { "it has no backends".to_owned() } else { reasons.join("; ") };
        Self::new(ErrorKind::NoNodes, format!("no backend in group '{group}' can take the query: {detail}"))
    }
}

/// `None` asks for the default group.
pub fn find_group<'s>(snapshot: &'s Snapshot, asked: Option<&str>) -> Result<&'s Group, QueryError> {
    let routing = &snapshot.routing;
    let name = asked.unwrap_or(&routing.default_group);
    snapshot
        .group(name)
        .or_else(|| snapshot.group(&routing.default_group).filter(|_| routing.unknown_group_is_default))
        .ok_or_else(|| {
            QueryError::new(ErrorKind::Rejected, format!("there is no routing group named '{name}'"))
        })
}

/// Tries the group, then each of its fallbacks in order. A fallback's own fallbacks don't apply, and a
/// group that is only full has no outage to fall back from.
pub fn choose<'s>(
    snapshot: &'s Snapshot,
    group: &'s Group,
    wanted: &Wanted,
    rng: &mut Rng,
) -> Result<&'s Arc<Member>, NoBackend> {
    let required = required_engine(group, wanted.family);
    let crossing = required.and_then(Engine::counterpart).filter(|_| group.settings.cross_engines);
    let passes = candidates(snapshot, group).flat_map(|candidate| {
        [required].into_iter().chain(crossing.map(Some)).map(move |engine| (candidate, engine))
    });
    for (candidate, required) in passes {
        let verdicts = judge(candidate, required, wanted);
        let ready = verdicts.iter().filter_map(|(member, verdict)| Some((*member, *verdict.as_ref().ok()?)));
        if let Some((member, _)) = ready.clone().find(|(_, readiness)| {
            *readiness == Readiness::DueForTrial && !wanted.is_probe && !wanted.by_hash
        }) {
            if !wanted.dry_run {
                member.backend.standing.lock().begin_trial(wanted.now);
            }
            return Ok(member);
        }
        let sits_out = |readiness, rng: &mut Rng| matches!(readiness, Readiness::Ready(share) if share < 1.0 && rng.f64() > share);
        let mut eligible: Vec<_> = ready
            .clone()
            .filter(|(_, readiness)| !sits_out(*readiness, rng))
            .map(|(member, _)| member)
            .collect();
        if eligible.is_empty() || wanted.by_hash {
            eligible.clear();
            eligible.extend(ready.map(|(member, _)| member));
        }
        if let Some(member) = balancer::pick(candidate, &eligible, wanted, rng) {
            return Ok(member);
        }
        if verdicts.iter().any(|(_, verdict)| matches!(verdict, Err(Ineligible::Full(_)))) {
            break;
        }
    }
    let reasons = survey(snapshot, group, wanted)
        .filter_map(|(member, reason)| Some((member.name().to_owned(), reason?)));
    Err(NoBackend { group: group.name.clone(), reasons: reasons.collect() })
}

/// Each backend of the group and its fallbacks, with any reason why it cannot take the statement.
pub fn survey<'s>(
    snapshot: &'s Snapshot,
    group: &'s Group,
    wanted: &Wanted,
) -> impl Iterator<Item = (&'s Arc<Member>, Option<Ineligible>)> {
    let required = required_engine(group, wanted.family);
    let required = required.filter(|engine| !group.settings.cross_engines || engine.counterpart().is_none());
    let verdicts = candidates(snapshot, group).flat_map(move |candidate| judge(candidate, required, wanted));
    verdicts.map(|(member, verdict)| (member, verdict.err()))
}

fn judge<'s>(
    group: &'s Group,
    required: Option<Engine>,
    wanted: &Wanted,
) -> Vec<(&'s Arc<Member>, Result<Readiness, Ineligible>)> {
    let needed = if group.settings.match_catalogs { wanted.catalogs } else { &[] };
    let missing =
        |member: &Member| member.catalogs().map(|has| needed.iter().find(|name| !has.contains(*name)));
    let one_surely_fits =
        !needed.is_empty() && group.members.iter().any(|member| missing(member) == Some(None));
    let unfit = |member: &Member| match missing(member) {
        Some(missing) => missing.cloned().map(Ineligible::LacksCatalog),
        None => one_surely_fits.then_some(Ineligible::CatalogsUnknown),
    };
    let readiness = |member: &Member| match unfit(member).or_else(|| ineligible(member, required, wanted)) {
        Some(reason) => Err(reason),
        None => Ok(member.backend.standing.lock().readiness(
            wanted.movable,
            millis(group.settings.warm_up),
            wanted.now,
        )),
    };
    let mut verdicts: Vec<_> = group.members.iter().map(|member| (member, readiness(member))).collect();
    // The last of a group is never ejected.
    let has_sound_one = verdicts.iter().any(|(_, verdict)| matches!(verdict, Ok(Readiness::Ready(_))));
    for (member, verdict) in &mut verdicts {
        let full_at = group.settings.max_running_per_backend.filter(|limit| {
            wanted
                .running
                .and_then(|running| running.get(&member.backend.tag))
                .is_some_and(|count| count >= limit)
        });
        match (&verdict, full_at) {
            (Ok(Readiness::JustStarted), _) => *verdict = Err(Ineligible::JustStarted),
            (Ok(Readiness::DueForTrial), _) if has_sound_one && wanted.is_probe => {
                *verdict = Err(Ineligible::Ejected)
            }
            (Ok(Readiness::Ejected), _) if has_sound_one => *verdict = Err(Ineligible::Ejected),
            (Ok(_), Some(limit)) => *verdict = Err(Ineligible::Full(limit)),
            _ => {}
        }
    }
    verdicts
}

/// What to add to the reason why a group was `asked` for.
pub fn note_on_group(snapshot: &Snapshot, asked: Option<&str>) -> &'static str {
    if asked.is_some_and(|name| snapshot.group(name).is_none()) {
        "; no such group, so the default"
    } else {
        ""
    }
}

/// Carries on from why the statement went to its group, to why it went to `chosen`.
pub fn full_reason(
    start: &str,
    snapshot: &Snapshot,
    group: &str,
    chosen: &Member,
    tried: &[(Tag, CallError)],
) -> String {
    let mut steps = vec![start.to_owned()];
    if !group.eq_ignore_ascii_case(&chosen.group) {
        steps.push(format!("fell back from {group}"));
    }
    steps.extend(
        tried
            .iter()
            .filter_map(|(tag, cause)| Some(format!("{} failed ({cause})", snapshot.tagged(*tag)?.name()))),
    );
    steps.extend(snapshot.group(&chosen.group).map(|group| group.settings.balancer.to_string()));
    steps.join("; ")
}

fn candidates<'s>(snapshot: &'s Snapshot, group: &'s Group) -> impl Iterator<Item = &'s Group> {
    let fallbacks = group.settings.fallback.iter().filter_map(|name| snapshot.group(name));
    [group].into_iter().chain(fallbacks.filter(|fallback| fallback.name != group.name))
}

/// The SQL dialects differ, so an outage must never change a query's engine. That is the client's
/// own, unless the group has only the other.
fn required_engine(group: &Group, family: Option<Engine>) -> Option<Engine> {
    let may_be_own =
        |member: &Arc<Member>| member.engine == family || (member.engine.is_none() && member.active);
    if group.members.iter().any(may_be_own) || matches!(family, Some(Engine::Streaming(_))) {
        return family;
    }
    let mut engines =
        group.members.iter().filter(|member| !member.is_streaming()).filter_map(|member| member.engine);
    engines.next().filter(|first| engines.all(|other| other == *first)).or(family)
}

fn ineligible(member: &Member, required: Option<Engine>, wanted: &Wanted) -> Option<Ineligible> {
    if let Some(engine) =
        member.engine.filter(|engine| required.map_or(member.is_streaming(), |required| required != *engine))
    {
        Some(Ineligible::OtherEngine(engine))
    } else if member.engine.is_none()
        && member.health == Health::Healthy
        && matches!(required, Some(Engine::Streaming(_)))
    {
        Some(Ineligible::Unhealthy(Health::NotProbedYet))
    } else if wanted.has_login
        && member.ignores_passwords()
        && (member.engine.is_some() || member.health == Health::Healthy)
    {
        Some(Ineligible::IgnoresPasswords)
    } else if !member.active {
        Some(Ineligible::Deactivated)
    } else if member.health != Health::Healthy {
        Some(Ineligible::Unhealthy(member.health.clone()))
    } else if member.weight == 0 {
        Some(Ineligible::WeightZero)
    } else if wanted.avoid.iter().any(|(tag, until)| *tag == member.backend.tag && wanted.now < *until) {
        Some(Ineligible::FailedBefore)
    } else {
        let failure = wanted.tried.iter().find(|(tag, _)| *tag == member.backend.tag);
        failure.map(|(_, cause)| Ineligible::Failed(cause.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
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
            (0..5).for_each(|_| _ = snapshot.named("a").unwrap().backend.standing.lock().failed(NOW));
            route_users(&snapshot, 20).concat()
        };
        assert_eq!(eject_a(fleet("a; b", "", &[])), "b".repeat(20));
        assert_eq!(eject_a(fleet("a; b", "", &["b"])), "a".repeat(20));
    }

    #[test]
    fn a_backend_that_returns_is_eased_back_in() {
        let snapshot = fleet("a; b", "groups: {adhoc: {balancer: random, warm_up: 10s}}", &[]);
        let mut standing = snapshot.named("a").unwrap().backend.standing.lock();
        (0..5).for_each(|_| _ = standing.failed(0));
        standing.succeeded(0, NOW - 2000);
        drop(standing);
        let share = route_users(&snapshot, 2000).iter().filter(|name| *name == "a").count();
        assert!((160..=240).contains(&share), "{share}");
    }

    #[test]
    fn a_full_group_does_not_fall_back() {
        let groups = "groups: {adhoc: {max_running_per_backend: 2, fallback: [spare]}}";
        let snapshot = fleet("a; s: group: spare", groups, &[]);
        let route = |count| {
            let running = HashMap::from([(snapshot.named("a").unwrap().backend.tag, count)]);
            route(
                &snapshot,
                None,
                &Wanted { running: Some(&running), ..Wanted::default() },
                &mut Rng::with_seed(1),
            )
        };
        assert_eq!(route(1), "a");
        assert!(route(2).ends_with("a is running 2 queries (max_running_per_backend)"));
    }

    #[test]
    fn weight_zero_gets_nothing() {
        assert_eq!(
            route_once(&fleet("a: weight: 0; b: weight: 0", "", &[]), None),
            "no backend in group 'adhoc' can take the query: a has weight 0; b has weight 0"
        );
        assert!(
            route_users(&fleet("a: weight: 0; b: weight: 5", "", &[]), 50).iter().all(|name| name == "b")
        );
    }

    #[test]
    fn a_query_leaves_its_group_only_by_its_fallback() {
        let backends = "any; s: group: secure; o: group: online; n: group: analytics";
        let snapshot =
            fleet(backends, "groups: {online: {fallback: [gone, secure, analytics]}}", &["s", "o"]);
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
        assert!(
            route(fleet(spare, "groups: {adhoc: {fallback: [spare]}}", &["t"])).contains("p runs presto")
        );
    }
}
