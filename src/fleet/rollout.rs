//! The steps by which a new backend takes an old one's place, and when they are undone. This only decides, and
//! `steward` acts.

use serde::{Deserialize, Serialize};

use super::SettingKind;
use super::evidence::{Evidence, Finding};
use crate::clock::Millis;

/// The step at which no client reaches the new backend.
pub const SHADOW: u8 = 0;
/// The step at which it takes the old one's place, and gets writes.
pub const WHOLE: u8 = 100;
const WAIT_FOR_HEALTH: Millis = 600_000;
/// An instance reads the backends before the rollouts. By this time, none can see the one as it was and the other as it is.
const INACTIVE_BEFORE_THE_END: Millis = 3000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// For the new backend to be healthy.
    #[default]
    Waiting,
    Running,
    /// The old backend is finishing its queries.
    Draining,
    Done,
    Undoing,
    Undone,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    pub group: String,
    pub new: String,
    pub old: String,
    /// Percentages. 0 is the shadow step, and the last is 100.
    #[schema(value_type = Vec<u32>)]
    pub steps: Vec<u8>,
    pub hold_millis: Millis,
    pub min_queries: usize,
    pub max_error_rise: f64,
    pub max_slowdown: f64,
    pub stage: Stage,
    /// An index into `steps`. It is past their end once all have passed.
    pub step: usize,
    /// Oldest first.
    pub events: Vec<RolloutEvent>,
    /// Some of the queries for which it was undone.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct RolloutEvent {
    /// Milliseconds since 1970.
    pub at: Millis,
    pub text: String,
}

impl SettingKind for Rollout {
    const KIND: &'static str = "rollout";
}

/// What the acting instance sees of a rollout.
pub struct Facts {
    /// What keeps the new backend from running queries, as in "is down".
    pub trouble: Option<String>,
    /// When the new backend was deactivated, if it is.
    pub inactive_since: Option<Millis>,
    pub evidence: Evidence,
    pub is_old_drained: bool,
    pub is_old_gone: bool,
}

impl Rollout {
    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Done | Stage::Undone)
    }

    pub fn began(&self) -> Millis {
        self.events.first().map_or(0, |event| event.at)
    }

    /// When this stage or step began.
    pub fn since(&self) -> Millis {
        self.events.last().map_or(0, |event| event.at)
    }

    /// The percentage of the group's queries that the new backend gets. `None` if the rollout no longer decides that.
    pub fn share(&self) -> Option<u8> {
        match self.stage {
            Stage::Waiting | Stage::Undoing => Some(SHADOW),
            Stage::Running => self.steps.get(self.step).copied(),
            Stage::Draining | Stage::Done | Stage::Undone => None,
        }
    }

    pub fn is_shadowing(&self) -> bool {
        self.stage == Stage::Running && self.share() == Some(SHADOW)
    }

    /// The backends that this stage switches on or off, in order.
    pub fn switches(&self) -> Vec<(&str, bool)> {
        match self.stage {
            Stage::Draining => vec![(&self.old, false)],
            // From the last step on, the group may have done without the old one.
            Stage::Undoing if self.step + 1 >= self.steps.len() => {
                vec![(&self.old, true), (&self.new, false)]
            }
            Stage::Undoing => vec![(&self.new, false)],
            _ => Vec::new(),
        }
    }

    pub fn entering(&self, stage: Stage, text: String, now: Millis) -> Self {
        let mut next = Self { stage, ..self.clone() };
        next.events.push(RolloutEvent { at: now, text });
        next
    }

    pub fn undoing(&self, why: &str, now: Millis) -> Self {
        self.entering(Stage::Undoing, format!("Undoing, as {why}"), now)
    }

    fn at_step(&self, step: usize, after: &str, now: Millis) -> Self {
        let Self { new, old, .. } = self;
        let (stage, text) = match self.steps.get(step) {
            Some(&SHADOW) => (Stage::Running, format!("Shadowing reads to {new}")),
            Some(&WHOLE) => (Stage::Running, format!("Sending reads and writes to {new} in place of {old}")),
            Some(share) => (Stage::Running, format!("Sending {share}% of reads to {new}")),
            None => (Stage::Draining, format!("Draining {old}")),
        };
        Self { step, ..self.entering(stage, format!("{text}, as {after}"), now) }
    }

    /// `None` if it stays as it is.
    pub fn advance(&self, facts: &Facts, now: Millis) -> Option<Self> {
        let (Self { new, old, .. }, waited) = (self, now - self.since());
        match (self.stage, &facts.trouble) {
            (Stage::Done | Stage::Undone, _) => None,
            (Stage::Undoing, _) => (now - facts.inactive_since? >= INACTIVE_BEFORE_THE_END)
                .then(|| self.entering(Stage::Undone, format!("Undone: {new} gets no queries"), now)),
            _ if facts.is_old_gone && self.share().is_some_and(|share| share < WHOLE) => {
                Some(self.undoing(&format!("{old} has left the fleet"), now))
            }
            (Stage::Waiting, None) => Some(self.at_step(0, "it is healthy", now)),
            (Stage::Waiting, Some(_)) if waited < WAIT_FOR_HEALTH => None,
            (_, Some(trouble)) => Some(Self {
                findings: facts.evidence.failures(),
                ..self.undoing(&format!("{new} {trouble}"), now)
            }),
            (Stage::Draining, None) => facts.is_old_drained.then(|| {
                self.entering(Stage::Done, format!("Done: {old} is drained, and can be stopped"), now)
            }),
            (Stage::Running, None) => {
                let is_held = waited >= self.hold_millis;
                match facts.evidence.objection(self, is_held) {
                    Some((why, findings)) => Some(Self { findings, ..self.undoing(&why, now) }),
                    None => (is_held && facts.evidence.suffices(self)).then(|| {
                        self.at_step(
                            self.step + 1,
                            &format!("{} queries have passed", facts.evidence.passed()),
                            now,
                        )
                    }),
                }
            }
        }
    }
}

/// Such as `shadow,5,25,100`. The last is added if it is missing.
pub fn parse_steps(text: &str) -> Result<Vec<u8>, &'static str> {
    let step = |word: &str| match word.trim() {
        word if word.eq_ignore_ascii_case("shadow") => Some(SHADOW),
        word => word.trim_end_matches('%').parse().ok().filter(|share| (1..=WHOLE).contains(share)),
    };
    let steps = text
        .split(',')
        .map(step)
        .collect::<Option<Vec<_>>>()
        .filter(|steps| steps.is_sorted_by(|one, next| one < next));
    let mut steps = steps.ok_or("expected shadow and then rising percentages, such as shadow,5,25,100")?;
    steps.extend((steps.last() != Some(&WHOLE)).then_some(WHOLE));
    Ok(steps)
}
