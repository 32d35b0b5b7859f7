//! Whether a backend can take a statement, and if not, why.

use std::fmt;
use std::sync::Arc;

use crate::clock::{Millis, millis};
use crate::engine::Engine;
use crate::fleet::power::Phase;
use crate::fleet::rollout::WHOLE;
use crate::fleet::{Group, Health, Member, Readiness};
use crate::link::BackendId;
use crate::upstream::CallError;

/// What a statement needs of a backend.
#[derive(Clone, Copy, Default)]
pub struct Wanted<'a> {
    pub family: Option<Engine>,
    pub user: &'a str,
    /// Backends that have had their chance at it, and how each failed.
    pub tried: &'a [(BackendId, CallError)],
    /// Backends that failed an earlier run of it, and until when each is passed over.
    pub avoid: &'a [(BackendId, Millis)],
    /// It can be run again, so it may go to a backend in doubt.
    pub retryable: bool,
    /// Counts the queries on a backend. Without it, limits don't apply.
    pub running: Option<&'a (dyn Fn(BackendId) -> u32 + Sync)>,
    /// It came over TLS with credentials, which its backend must check.
    pub has_login: bool,
    /// For groups that match catalogs.
    pub catalogs: &'a [String],
    /// Its outcome will not be seen, so it is no trial for an ejected backend.
    pub is_probe: bool,
    /// The same `user` must get the same backend, whatever the balancer.
    pub by_hash: bool,
    /// It is one of the share that a rollout gives to its new backend.
    pub is_for_canary: bool,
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
    Paused,
    Asleep(Phase),
    DidNotStart,
    InRollout,
    Replaced,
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
            Self::Asleep(Phase::Starting) => f.write_str("is being started"),
            Self::Asleep(Phase::Draining) => {
                f.write_str("was going to sleep, and is woken when a query waits for it")
            }
            Self::Asleep(_) => f.write_str("is asleep, and is started when a query waits for it"),
            Self::DidNotStart => f.write_str("failed to start"),
            Self::InRollout => f.write_str("gets only the share that its rollout gives it"),
            Self::Replaced => f.write_str("is being replaced by a rollout"),
            Self::Paused => f.write_str("is in a group that is paused"),
            Self::Full(limit) => write!(f, "is at its limit (max_running_per_backend: {limit})"),
        }
    }
}

pub type Judgement<'s> = (&'s Arc<Member>, Result<Readiness, Ineligible>);

/// `members` are some or all of the group's.
pub fn judge<'s>(
    group: &Group,
    members: impl IntoIterator<Item = &'s Arc<Member>>,
    required: Option<Engine>,
    wanted: &Wanted,
) -> Vec<Judgement<'s>> {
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
        None if group.settings.pause.is_some() && !wanted.is_probe => Err(Ineligible::Paused),
        None => Ok(member.backend.outliers.lock().readiness(
            wanted.retryable,
            millis(group.settings.warm_up),
            wanted.now,
        )),
    };
    let mut verdicts: Vec<_> = members.into_iter().map(|member| (member, readiness(member))).collect();
    // The last of a group is never ejected, which only the whole group can show.
    let has_sound_one = verdicts.len() < group.members.len()
        || verdicts.iter().any(|(_, verdict)| matches!(verdict, Ok(Readiness::Ready(_))));
    let has_successor = verdicts.len() < group.members.len()
        || verdicts
            .iter()
            .any(|(member, verdict)| !member.is_replaced && matches!(verdict, Ok(Readiness::Ready(_))));
    for (member, verdict) in &mut verdicts {
        let is_reached =
            |limit: &u32| wanted.running.is_some_and(|running| running(member.backend.id) >= *limit);
        let full_at = group.settings.max_running_per_backend.filter(is_reached);
        match (&verdict, full_at) {
            (Ok(_), _) if member.is_replaced && has_successor => *verdict = Err(Ineligible::Replaced),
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

/// The SQL dialects differ, so an outage must never change a query's engine. That is the client's
/// own, unless the group has only the other.
pub fn required_engine(group: &Group, family: Option<Engine>) -> Option<Engine> {
    let may_be_own =
        |member: &Arc<Member>| member.engine == family || (member.engine.is_none() && member.active);
    if group.kinds.iter().any(may_be_own) || matches!(family, Some(Engine::Streaming(_))) {
        return family;
    }
    let mut engines =
        group.kinds.iter().filter(|member| !member.is_streaming()).filter_map(|member| member.engine);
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
    } else if member.share.is_some_and(|share| share < WHOLE) && !wanted.is_for_canary {
        Some(Ineligible::InRollout)
    } else if let Some(reason) = sleep_of(member, wanted.now).filter(|_| member.weight > 0) {
        Some(reason)
    } else if member.health != Health::Healthy {
        Some(Ineligible::Unhealthy(member.health.clone()))
    } else if member.weight == 0 {
        Some(Ineligible::WeightZero)
    } else if wanted
        .avoid
        .iter()
        .any(|(backend_id, until)| *backend_id == member.backend.id && wanted.now < *until)
    {
        Some(Ineligible::FailedBefore)
    } else {
        let failure = wanted.tried.iter().find(|(backend_id, _)| *backend_id == member.backend.id);
        failure.map(|(_, cause)| Ineligible::Failed(cause.clone()))
    }
}

fn sleep_of(member: &Member, now: Millis) -> Option<Ineligible> {
    let power = member.power.as_ref()?;
    let is_off = power.is_on_its_way_down() || matches!(member.health, Health::Asleep | Health::Waking);
    let is_due = power.failures == 0 || (power.phase == Phase::Asleep && power.retry_at <= now);
    is_off.then_some(if is_due { Ineligible::Asleep(power.phase) } else { Ineligible::DidNotStart })
}

impl Ineligible {
    /// Room will come, so this is no outage to fall back from.
    pub fn is_worth_waiting_for(&self) -> bool {
        matches!(self, Self::Full(_) | Self::Asleep(_))
    }
}
