//! What one step's queries say of a rollout's new backend.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::rollout::Rollout;
use crate::clock::Millis;

/// Fewer failures than this never undo a rollout. They only keep its step from passing.
const LEAST_FAILURES: usize = 3;
/// A run that is slower by less than this is not slower.
const NOISE: Millis = 100;
const MAX_FINDINGS: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Finding {
    /// The query's id in history.
    pub id: String,
    pub text: String,
}

/// One run of one query.
pub struct Sample {
    pub id: String,
    /// Runs with the same value should take about as long.
    pub like: Option<i64>,
    pub result: Sampled,
}

pub enum Sampled {
    Passed(Option<Millis>),
    Failed(String),
    Mismatched(String),
}

#[derive(Default)]
pub struct Evidence {
    pub new: Vec<Sample>,
    /// From the rest of the group.
    pub others: Vec<Sample>,
}

fn count_failed(samples: &[Sample]) -> usize {
    samples.iter().filter(|sample| matches!(sample.result, Sampled::Failed(_))).count()
}

impl Evidence {
    pub fn passed(&self) -> usize {
        self.new.iter().filter(|sample| matches!(sample.result, Sampled::Passed(_))).count()
    }

    pub fn failed(&self) -> usize {
        count_failed(&self.new)
    }

    fn usual_error_rate(&self) -> f64 {
        count_failed(&self.others) as f64 / self.others.len().max(1) as f64
    }

    fn findings(&self, text: impl Fn(&Sample) -> Option<String>) -> Vec<Finding> {
        let finding = |sample: &Sample| Some(Finding { id: sample.id.clone(), text: text(sample)? });
        self.new.iter().filter_map(finding).take(MAX_FINDINGS).collect()
    }

    pub fn failures(&self) -> Vec<Finding> {
        self.findings(
            |sample| if let Sampled::Failed(cause) = &sample.result { Some(cause.clone()) } else { None },
        )
    }

    /// True if the step may pass, unless there is an objection.
    pub fn suffices(&self, rollout: &Rollout) -> bool {
        let allowed = (self.usual_error_rate() + rollout.max_error_rise) * self.new.len() as f64;
        self.passed() >= rollout.min_queries && self.failed() as f64 <= allowed
    }

    /// Why the rollout must be undone. A new cluster is slow at first, so times count only once the step `is_held`.
    pub fn objection(&self, rollout: &Rollout, is_held: bool) -> Option<(String, Vec<Finding>)> {
        let new = &rollout.new;
        let mismatches =
            self.findings(
                |it| if let Sampled::Mismatched(kind) = &it.result { Some(kind.clone()) } else { None },
            );
        if !mismatches.is_empty() {
            return Some((format!("{new} gave another answer than the control"), mismatches));
        }
        // Users' own mistakes come by chance, so their number varies by about its root.
        let (failed, count) = (self.failed(), self.new.len().max(rollout.min_queries) as f64);
        let usual = self.usual_error_rate() * count;
        if failed >= LEAST_FAILURES
            && failed as f64 > usual + 3.0 * usual.sqrt() + rollout.max_error_rise * count
        {
            let (all, percent) = (self.new.len(), self.usual_error_rate() * 100.0);
            return Some((
                format!("{failed} of {all} queries failed on {new}, and {percent:.0}% elsewhere"),
                self.failures(),
            ));
        }
        is_held.then(|| self.slowness(rollout)).flatten()
    }

    fn slowness(&self, rollout: &Rollout) -> Option<(String, Vec<Finding>)> {
        let timed = |sample: &Sample| {
            if let Sampled::Passed(millis) = sample.result { sample.like.zip(millis) } else { None }
        };
        let mut usual = HashMap::<_, Vec<_>>::new();
        self.others
            .iter()
            .filter_map(timed)
            .for_each(|(like, millis)| usual.entry(like).or_default().push(millis));
        for times in usual.values_mut() {
            times.sort_unstable();
        }
        let pair = |sample: &Sample| {
            let (like, millis) = timed(sample)?;
            usual.get(&like).map(|times| (millis, times[times.len() / 2]))
        };
        let is_slow = |(millis, usual): &(Millis, Millis)| {
            (millis - NOISE) as f64 > *usual as f64 * rollout.max_slowdown
        };
        let pairs = Vec::from_iter(self.new.iter().filter_map(pair));
        let (slow, all) = (pairs.iter().filter(|pair| is_slow(pair)).count(), pairs.len());
        (all * 2 >= rollout.min_queries && slow * 2 > all).then(|| {
            let why = format!(
                "{slow} of {all} queries took over {} times as long on {}",
                rollout.max_slowdown, rollout.new
            );
            let text = |(millis, usual)| format!("{millis} ms, and {usual} ms elsewhere");
            (why, self.findings(|sample| pair(sample).filter(is_slow).map(text)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// So many that passed in that time, and so many that failed.
    fn samples((passed, millis, failed): (usize, Millis, usize)) -> Vec<Sample> {
        let result =
            |at| if at < passed { Sampled::Passed(Some(millis)) } else { Sampled::Failed("OOPS".to_owned()) };
        (0..passed + failed)
            .map(|at| Sample { id: at.to_string(), like: Some(1), result: result(at) })
            .collect()
    }

    #[test]
    fn a_step_passes_waits_or_is_undone() {
        let rollout =
            Rollout { min_queries: 20, max_error_rise: 0.02, max_slowdown: 1.5, ..Rollout::default() };
        for (new, others, expected) in [
            ((20, 1000, 0), (100, 1000, 0), "passes"),
            ((19, 1000, 0), (100, 1000, 0), "waits"),
            ((20, 1000, 2), (100, 1000, 0), "waits"),
            ((200, 1000, 2), (100, 1000, 0), "passes"),
            ((0, 1000, 3), (100, 1000, 0), "3 of 3 queries failed"),
            ((20, 1000, 5), (90, 1000, 10), "waits"),
            ((20, 1000, 2), (90, 1000, 10), "passes"),
            ((20, 1700, 0), (100, 1000, 0), "20 of 20 queries took over 1.5 times"),
            ((20, 90, 0), (100, 10, 0), "passes"),
        ] {
            let evidence = Evidence { new: samples(new), others: samples(others) };
            let otherwise = if evidence.suffices(&rollout) { "passes" } else { "waits" };
            let found = evidence.objection(&rollout, true).map_or(otherwise.to_owned(), |(why, _)| why);
            assert!(found.starts_with(expected), "{new:?} {others:?}: {found}");
        }
    }
}
