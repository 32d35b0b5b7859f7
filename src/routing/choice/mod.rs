//! From a group to a backend, and where to fall back.

use std::sync::Arc;

use fastrand::Rng;

use super::eligibility::{Judgement, judge, required_engine};
use super::{Ineligible, Wanted, balancer};
use crate::engine::{Engine, ErrorKind, QueryError};
use crate::fleet::rollout::WHOLE;
use crate::fleet::{Group, Health, Member, Readiness, Snapshot};
use crate::link::BackendId;
use crate::upstream::CallError;

/// Why each backend of a group and its fallbacks was passed over.
#[derive(Debug)]
pub struct NoBackend {
    pub group: String,
    pub reasons: Vec<(String, Ineligible)>,
}

impl NoBackend {
    /// False if it would take an operator to change the answer: no backend could ever run the query.
    pub fn is_transient(&self) -> bool {
        self.reasons.iter().any(|(_, reason)| match reason {
            Ineligible::OtherEngine(_) | Ineligible::LacksCatalog(_) | Ineligible::IgnoresPasswords => false,
            Ineligible::Failed(cause) => cause.is_transient(),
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
/// group that is only full or asleep has no outage to fall back from.
pub fn choose<'s>(
    snapshot: &'s Snapshot,
    group: &'s Group,
    wanted: &Wanted,
    rng: &mut Rng,
) -> Result<&'s Arc<Member>, NoBackend> {
    let required = required_engine(group, wanted.family);
    let translated = required.and_then(Engine::counterpart).filter(|_| group.settings.cross_engines);
    let passes = candidates(snapshot, group).flat_map(|candidate| {
        [required].into_iter().chain(translated.map(Some)).map(move |engine| (candidate, engine))
    });
    for (candidate, required) in passes {
        if let Some(member) = canary(candidate, required, wanted) {
            return Ok(member);
        }
        if let Some(few) = balancer::shortlist(candidate, wanted, rng)
            && let Some(member) = preferred(candidate, &judge(candidate, few, required, wanted), wanted, rng)
        {
            return Ok(member);
        }
        let verdicts = judge(candidate, &candidate.members, required, wanted);
        let chosen = if wanted.by_hash { None } else { preferred(candidate, &verdicts, wanted, rng) };
        let all_ready = || ready(&verdicts).map(|(member, _)| member).collect::<Vec<_>>();
        if let Some(member) = chosen.or_else(|| balancer::pick(candidate, &all_ready(), wanted, rng)) {
            return Ok(member);
        }
        if verdicts.iter().any(|(_, verdict)| verdict.as_ref().is_err_and(Ineligible::is_worth_waiting_for)) {
            break;
        }
    }
    let reasons = survey(snapshot, group, wanted)
        .filter_map(|(member, reason)| Some((member.name().to_owned(), reason?)));
    Err(NoBackend { group: group.name.clone(), reasons: reasons.collect() })
}

/// A rollout's new backend, if it is its turn. It gets only reads that can be run again elsewhere.
fn canary<'s>(group: &'s Group, required: Option<Engine>, wanted: &Wanted) -> Option<&'s Arc<Member>> {
    let member = group.canary.as_ref().filter(|_| wanted.retryable && !wanted.is_probe && !wanted.by_hash)?;
    let can_take =
        judge(group, [member], required, &Wanted { is_for_canary: true, ..*wanted }).pop()?.1.is_ok();
    (can_take && member.backend.takes_share(member.share?, wanted.dry_run)).then_some(member)
}

/// The on-demand backends that could take a statement for which `choose` found none, if they were running.
pub fn sleepers(snapshot: &Snapshot, group: &Group, wanted: &Wanted) -> Vec<BackendId> {
    let (mut found, mut last_group) = (Vec::new(), None);
    for (member, reason) in survey(snapshot, group, wanted) {
        if last_group.is_some_and(|last| !member.group.eq_ignore_ascii_case(last)) {
            break;
        }
        let Some(reason) = reason.filter(|reason| *reason != Ineligible::JustStarted) else {
            return Vec::new();
        };
        last_group = last_group.or(reason.is_worth_waiting_for().then_some(member.group.as_str()));
        let is_off = matches!(reason, Ineligible::Asleep(_) | Ineligible::Unhealthy(Health::Down(_)));
        found.extend((is_off && member.power.is_some()).then_some(member.backend.id));
    }
    found
}

fn ready<'s>(verdicts: &[Judgement<'s>]) -> impl Iterator<Item = (&'s Arc<Member>, Readiness)> {
    verdicts.iter().filter_map(|(member, verdict)| Some((*member, *verdict.as_ref().ok()?)))
}

/// One that is due for a trial, or else the balancer's pick, which one that is warming up may sit out.
fn preferred<'s>(
    group: &Group,
    verdicts: &[Judgement<'s>],
    wanted: &Wanted,
    rng: &mut Rng,
) -> Option<&'s Arc<Member>> {
    let on_trial =
        ready(verdicts).find(|(_, readiness)| *readiness == Readiness::DueForTrial && !wanted.is_probe);
    if let Some((member, _)) = on_trial {
        if !wanted.dry_run {
            member.backend.outliers.lock().begin_trial(wanted.now);
        }
        return Some(member);
    }
    let mut sits_out =
        |readiness| matches!(readiness, Readiness::Ready(share) if share < 1.0 && rng.f64() > share);
    let eligible: Vec<_> =
        ready(verdicts).filter(|(_, readiness)| !sits_out(*readiness)).map(|(member, _)| member).collect();
    balancer::pick(group, &eligible, wanted, rng)
}

/// Each backend of the group and its fallbacks, with any reason why it cannot take the statement.
pub fn survey<'s>(
    snapshot: &'s Snapshot,
    group: &'s Group,
    wanted: &Wanted,
) -> impl Iterator<Item = (&'s Arc<Member>, Option<Ineligible>)> {
    let required = required_engine(group, wanted.family);
    let required = required.filter(|engine| !group.settings.cross_engines || engine.counterpart().is_none());
    let verdicts = candidates(snapshot, group)
        .flat_map(move |candidate| judge(candidate, &candidate.members, required, wanted));
    verdicts.map(|(member, verdict)| (member, verdict.err()))
}

/// The backends that `choose` could have given by chance in place of `chosen`, which is among them.
pub fn possible_choices<'s>(
    snapshot: &'s Snapshot,
    chosen: &'s Arc<Member>,
    wanted: &Wanted,
) -> Vec<&'s Arc<Member>> {
    let Some(group) =
        snapshot.group(&chosen.group).filter(|_| chosen.share.is_none_or(|share| share == WHOLE))
    else {
        return vec![chosen];
    };
    let verdicts = judge(group, &group.members, chosen.engine, wanted);
    if ready(&verdicts).any(|(_, readiness)| readiness == Readiness::DueForTrial) {
        return vec![chosen];
    }
    let eligible = ready(&verdicts).map(|(member, _)| member).collect();
    let is_warming_up = |readiness| matches!(readiness, Readiness::Ready(share) if share < 1.0);
    if ready(&verdicts).any(|(_, readiness)| is_warming_up(readiness)) {
        return eligible;
    }
    balancer::could_pick(group, eligible).unwrap_or_else(|| vec![chosen])
}

/// Carries on from why the statement went to its group, to why it went to `chosen`.
pub fn full_reason(
    start: &str,
    snapshot: &Snapshot,
    group: &str,
    chosen: &Member,
    tried: &[(BackendId, CallError)],
) -> String {
    let mut steps = vec![start.to_owned()];
    if !group.eq_ignore_ascii_case(&chosen.group) {
        steps.push(format!("fell back from {group}"));
    }
    steps.extend(tried.iter().filter_map(|(backend_id, cause)| {
        Some(format!("{} failed ({cause})", snapshot.by_id(*backend_id)?.name()))
    }));
    let balancer = || snapshot.group(&chosen.group).map(|group| group.settings.balancer.to_string());
    steps.extend(chosen.share.map(|share| format!("the {share}% step of a rollout")).or_else(balancer));
    steps.join("; ")
}

/// Why the backend did not take a statement, if its `full_reason` says that it did not.
pub fn failure_in<'a>(reason: &'a str, backend: &str) -> Option<&'a str> {
    reason.split_once(&format!("; {backend} failed ("))?.1.split("); ").next()
}

fn candidates<'s>(snapshot: &'s Snapshot, group: &'s Group) -> impl Iterator<Item = &'s Group> {
    let fallbacks = group.settings.fallback.iter().filter_map(|name| snapshot.group(name));
    let fallbacks = fallbacks.filter(|_| group.settings.pause.is_none());
    [group].into_iter().chain(fallbacks.filter(|fallback| fallback.name != group.name))
}

#[cfg(test)]
mod tests;
