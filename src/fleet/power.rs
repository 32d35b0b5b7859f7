//! When an on-demand backend starts and stops. This only decides, and `steward` acts.

use serde::{Deserialize, Serialize};

use super::{Health, SettingKind};
use crate::clock::{Millis, millis};
use crate::config::ScalingSettings;

/// A backend that has just woken gets this long to shorten the queue, before another is started.
const BETWEEN_STARTS: Millis = 10_000;
const FIRST_BACK_OFF: Millis = 30_000;
const MOST_DOUBLINGS: u32 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Asleep,
    Starting,
    Awake,
    Draining,
    Stopping,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Power {
    pub phase: Phase,
    /// Milliseconds since 1970, like `retryAt`. It is 0 until Segue has first started or found the backend.
    pub since: Millis,
    /// How many starts in a row have failed.
    pub failures: u32,
    /// Why the last of them did. With none, it is why the last stop failed.
    pub failure: Option<String>,
    pub retry_at: Millis,
    /// In all, before this phase.
    pub asleep_millis: Millis,
}

impl SettingKind for Power {
    const KIND: &'static str = "power";
}

impl Power {
    pub fn entering(&self, phase: Phase, now: Millis) -> Self {
        let slept = if self.phase == Phase::Asleep && self.since > 0 { (now - self.since).max(0) } else { 0 };
        let kept = if phase == Phase::Awake || self.failures == 0 { Self::default() } else { self.clone() };
        Self { phase, since: now, asleep_millis: self.asleep_millis + slept, ..kept }
    }

    pub fn is_on_its_way_down(&self) -> bool {
        matches!(self.phase, Phase::Draining | Phase::Stopping)
    }

    /// A cluster that is off on purpose is not down.
    pub(super) fn explain(&self, probed: Health) -> Health {
        match (self.phase, &probed) {
            (Phase::Awake, _) | (_, Health::Healthy | Health::NotProbedYet) => probed,
            (Phase::Starting, _) => Health::Waking,
            (_, Health::Down(_) | Health::NoWorkers) => Health::Asleep,
            _ => probed,
        }
    }
}

/// One on-demand backend, as the acting instance sees it.
pub struct Sleeper {
    pub power: Power,
    pub health: Health,
    /// An operator has not taken it out of use.
    pub is_active: bool,
    /// A waiting query could run on it.
    pub is_wanted: bool,
    /// When the group last could not have done without it.
    pub needed_at: Millis,
    /// How the hook or the drain of this phase has ended, if it has.
    pub work: Option<Result<(), String>>,
}

pub struct Transition {
    /// An index into the group's sleepers.
    pub backend: usize,
    pub power: Power,
    /// It follows the backend's name in a sentence.
    pub what: String,
    /// The event of the notice that it calls for.
    pub notice: Option<&'static str>,
}

impl Sleeper {
    fn is_up(&self) -> bool {
        self.health == Health::Healthy
    }

    fn is_on(&self) -> bool {
        self.is_active
            && (self.power.phase == Phase::Starting
                || (self.power.phase == Phase::Awake && !self.health.is_down()))
    }

    /// One that has died while awake is started again like one that sleeps.
    fn can_start(&self, now: Millis) -> bool {
        let is_off =
            self.power.phase == Phase::Asleep || (self.power.phase == Phase::Awake && self.health.is_down());
        is_off && self.is_active && self.power.retry_at <= now
    }

    /// What follows from this backend's own state.
    fn next(
        &self,
        is_short: bool,
        settings: &ScalingSettings,
        now: Millis,
    ) -> Option<(Power, String, Option<&'static str>)> {
        let to = |phase, what: &str| Some((self.power.entering(phase, now), what.to_owned(), None));
        let failure = match &self.work {
            Some(Err(cause)) => Some(cause.clone()),
            _ => (now - self.power.since > millis(settings.start_timeout))
                .then(|| "scaling.start_timeout has passed".to_owned()),
        };
        match (self.power.phase, failure) {
            (Phase::Asleep | Phase::Starting, _) if self.is_up() => to(Phase::Awake, "is awake"),
            // It is stopped again, since a start that hangs may cost as much as a cluster that runs.
            (Phase::Starting, Some(cause)) => {
                let power = Power {
                    failures: self.power.failures.saturating_add(1),
                    retry_at: now + (FIRST_BACK_OFF << self.power.failures.min(MOST_DOUBLINGS)),
                    failure: Some(cause.clone()),
                    ..self.power.entering(Phase::Draining, now)
                };
                Some((power, format!("did not start: {cause}"), Some("start_failed")))
            }
            (Phase::Draining, _) if self.is_up() && (self.is_wanted || is_short) => {
                to(Phase::Awake, "is needed again")
            }
            (Phase::Draining, _) if self.work == Some(Ok(())) => {
                to(Phase::Stopping, "is drained, and is being stopped")
            }
            (Phase::Stopping, _) if self.work.is_some() && self.health.is_down() => {
                to(Phase::Asleep, "is asleep")
            }
            (Phase::Stopping, Some(cause)) if self.work.is_some() => {
                let power = Power { failure: Some(cause.clone()), ..self.power.entering(Phase::Awake, now) };
                Some((power, format!("did not stop: {cause}"), Some("stop_failed")))
            }
            _ => None,
        }
    }
}

/// The next change among one group's on-demand backends.
pub fn decide(group: &[Sleeper], settings: &ScalingSettings, now: Millis) -> Option<Transition> {
    let (on, min) = (group.iter().filter(|it| it.is_on()).count(), settings.min_at(now));
    for (backend, sleeper) in group.iter().enumerate() {
        if let Some((power, what, notice)) = sleeper.next(on < min && sleeper.is_active, settings, now) {
            return Some(Transition { backend, power, what, notice });
        }
    }
    let to = |backend: usize, phase, what: &str| {
        Some(Transition {
            backend,
            power: group[backend].power.entering(phase, now),
            what: what.to_owned(),
            notice: None,
        })
    };
    let is_settling = group.iter().any(|Sleeper { power, .. }| {
        power.phase == Phase::Starting || (power.phase == Phase::Awake && now - power.since < BETWEEN_STARTS)
    });
    let startable = group
        .iter()
        .enumerate()
        .filter(|(_, it)| it.can_start(now) && (on < min || (it.is_wanted && !is_settling)));
    if let Some((backend, _)) = startable.min_by_key(|(_, it)| it.power.failures) {
        let why =
            if on < min { "is being started, for scaling.min" } else { "is being started, as a query waits" };
        return to(backend, Phase::Starting, why);
    }
    let is_idle = |it: &Sleeper| {
        let is_spare = it.is_active && it.power.phase == Phase::Awake && on - usize::from(it.is_on()) >= min;
        is_spare && now - it.needed_at.max(it.power.since) >= millis(settings.idle)
    };
    to(group.iter().rposition(is_idle)?, Phase::Draining, "is idle, and is being drained")
}
