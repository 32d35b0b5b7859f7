//! Turns a run of probe results into a backend's health.

use std::fmt;

use crate::engine::probe::{Info, Load};
use crate::upstream::CallError;

/// Three quick failures in a row take a backend out, or two timeouts, which take longer to see.
const OUT_AT_STRIKES: u8 = 6;
const FAILURE_STRIKES: u8 = 2;
const TIMEOUT_STRIKES: u8 = 3;
const ANSWERS_TO_RETURN: u8 = 2;
const LOAD_MISSES_TO_FORGET: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    NotProbedYet,
    Healthy,
    Starting,
    ShuttingDown,
    /// By its own word. It is not what an operator sets in Segue.
    Inactive,
    NoWorkers,
    NotACoordinator,
    Down(CallError),
    /// An on-demand backend that is off.
    Asleep,
    Waking,
}

impl Health {
    pub const UNCHECKED: &str = "healthy (unchecked: it refuses the probes' login; set probes.credentials)";

    pub fn is_down(&self) -> bool {
        matches!(self, Self::Down(_) | Self::Asleep | Self::Waking)
    }

    /// A word for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotProbedYet => "unknown",
            Self::Healthy => "healthy",
            Self::Starting => "starting",
            Self::ShuttingDown => "shutting_down",
            Self::Inactive => "inactive",
            Self::NoWorkers => "no_workers",
            Self::NotACoordinator => "not_a_coordinator",
            Self::Down(_) => "down",
            Self::Asleep => "asleep",
            Self::Waking => "waking",
        }
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotProbedYet => f.write_str("not probed yet"),
            Self::Inactive => f.write_str("inactive (its /v1/info/state says so)"),
            Self::NoWorkers => f.write_str("without workers"),
            Self::Down(cause) => write!(f, "down ({cause})"),
            other => f.write_str(&other.code().replace('_', " ")),
        }
    }
}

#[derive(Default)]
pub(super) struct Observations {
    pub info: Option<Info>,
    pub load: Option<Load>,
    down: Option<CallError>,
    strikes: u8,
    answers: u8,
    load_misses: u8,
}

impl Observations {
    /// A `decisive` probe is one that an operator is waiting for: its success needs no second one.
    pub fn record_info(&mut self, result: Result<Info, CallError>, decisive: bool) {
        match result {
            Ok(info) => {
                self.info = Some(info);
                self.strikes = 0;
                self.answers = self.answers.saturating_add(1);
                if decisive || self.answers >= ANSWERS_TO_RETURN {
                    self.down = None;
                }
            }
            Err(error) => {
                let strikes = if error == CallError::TimedOut { TIMEOUT_STRIKES } else { FAILURE_STRIKES };
                self.strikes = self.strikes.saturating_add(strikes);
                self.answers = 0;
                if self.strikes >= OUT_AT_STRIKES || self.info.is_none() || self.down.is_some() {
                    self.down = Some(error);
                    self.load = None;
                }
            }
        }
    }

    pub fn record_load(&mut self, load: Option<Load>) {
        self.load_misses = if load.is_some() { 0 } else { self.load_misses.saturating_add(1) };
        if load.is_some() || self.load_misses >= LOAD_MISSES_TO_FORGET {
            self.load = load;
        }
    }

    pub fn health(&self) -> Health {
        match (&self.down, &self.info) {
            (Some(cause), _) => Health::Down(cause.clone()),
            (None, None) => Health::NotProbedYet,
            (None, Some(info)) if info.is_worker => Health::NotACoordinator,
            (None, Some(info)) if info.shutting_down => Health::ShuttingDown,
            (None, Some(info)) if info.starting => Health::Starting,
            (None, Some(info)) if info.is_inactive => Health::Inactive,
            _ if self.load.is_some_and(|load| load.workers == Some(0)) => Health::NoWorkers,
            _ => Health::Healthy,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `.` is an answer, `x` a refusal and `t` a timeout. Gives `+` after each probe while healthy.
    fn run(probes: &str) -> String {
        let mut seen = Observations::default();
        let step = |probe| {
            let result = match probe {
                '.' => Ok(Info::default()),
                'x' => Err(CallError::Refused),
                _ => Err(CallError::TimedOut),
            };
            seen.record_info(result, false);
            if seen.health() == Health::Healthy { '+' } else { '-' }
        };
        probes.chars().map(step).collect()
    }

    #[test]
    fn one_lost_probe_takes_nothing_out() {
        assert_eq!(run(".x....t....xx."), "++++++++++++++");
    }

    #[test]
    fn a_dead_backend_goes_out_and_returns_after_two_answers() {
        assert_eq!(run(".xxx.x.."), "+++----+");
        assert_eq!(run(".tt.."), "++--+");
    }

    #[test]
    fn one_lost_count_does_not_bring_back_a_backend_without_workers() {
        let mut seen = Observations::default();
        seen.record_info(Ok(Info::default()), false);
        seen.record_load(Some(Load { running: 0, queued: 0, workers: Some(0) }));
        seen.record_load(None);
        assert_eq!(seen.health(), Health::NoWorkers);
        seen.record_load(None);
        seen.record_load(None);
        assert_eq!(seen.health(), Health::Healthy);
    }
}
