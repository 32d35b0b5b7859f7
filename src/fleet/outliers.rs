//! What a backend's queries, and its recent past, say of it beyond what probes do.

use crate::clock::Millis;

const FAILURES_TO_EJECT: u32 = 5;
const BETWEEN_TRIALS: Millis = 10_000;
/// A failed trial costs a write its run, so one is tried only where no read has come for this long.
const UNTIL_A_WRITE_IS_TRIED: Millis = 120_000;
/// Trino says that it has started some seconds before it can scan a table.
const SETTLING: Millis = 15_000;
const LEAST_SHARE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readiness {
    /// For this share of the queries that it would otherwise get.
    Ready(f64),
    /// Only for a query that can be run again.
    JustStarted,
    DueForTrial,
    Ejected,
}

#[derive(Default)]
pub struct OutlierDetector {
    failures_in_a_row: u32,
    ejected_at: Option<Millis>,
    next_trial: Millis,
    returned_at: Millis,
    last_starting: Millis,
}

impl OutlierDetector {
    /// A query failed by the cluster's fault. True if that ejects it.
    pub fn failed(&mut self, now: Millis) -> bool {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        let ejects = self.failures_in_a_row >= FAILURES_TO_EJECT && self.ejected_at.is_none();
        if ejects {
            self.ejected_at = Some(now);
            self.next_trial = now + BETWEEN_TRIALS;
        }
        ejects
    }

    /// A query that began at `since` finished. True if that readmits it.
    pub fn succeeded(&mut self, since: Millis, now: Millis) -> bool {
        self.failures_in_a_row = 0;
        let readmits = self.ejected_at.take_if(|ejected_at| since >= *ejected_at).is_some();
        if readmits {
            self.returned_at = now;
        }
        readmits
    }

    pub fn begin_trial(&mut self, now: Millis) {
        self.next_trial = now + BETWEEN_TRIALS;
    }

    pub(super) fn is_starting(&mut self, now: Millis) {
        self.last_starting = now;
    }

    pub(super) fn returned(&mut self, now: Millis) {
        self.returned_at = now;
    }

    /// When a probe last found that it was starting, or 0.
    pub fn last_starting(&self) -> Millis {
        self.last_starting
    }

    pub fn is_ejected(&self) -> bool {
        self.ejected_at.is_some()
    }

    pub fn readiness(&self, retryable: bool, warm_up: Millis, now: Millis) -> Readiness {
        if !retryable && now - self.last_starting < SETTLING {
            Readiness::JustStarted
        } else if !self.is_ejected() {
            Readiness::Ready(
                ((now - self.returned_at + 1) as f64 / (warm_up + 1) as f64).clamp(LEAST_SHARE, 1.0),
            )
        } else if now >= self.next_trial + if retryable { 0 } else { UNTIL_A_WRITE_IS_TRIED } {
            Readiness::DueForTrial
        } else {
            Readiness::Ejected
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Millis = 1_000_000;

    #[test]
    fn a_run_of_failures_ejects_and_only_a_later_success_readmits() {
        let mut outliers = OutlierDetector::default();
        assert!(!(0..4).any(|_| outliers.failed(START)));
        outliers.succeeded(START, START);
        assert_eq!(
            (0..6).map(|_| outliers.failed(START)).collect::<Vec<_>>(),
            [false, false, false, false, true, false]
        );
        assert!(!outliers.succeeded(START - 1, START));

        let due = START + BETWEEN_TRIALS;
        assert_eq!(outliers.readiness(true, 0, due - 1), Readiness::Ejected);
        assert_eq!(outliers.readiness(false, 0, due), Readiness::Ejected);
        assert_eq!(outliers.readiness(true, 0, due), Readiness::DueForTrial);
        outliers.begin_trial(due);
        assert_eq!(outliers.readiness(true, 0, due), Readiness::Ejected);
        assert!(outliers.succeeded(due, due));
        let shares = [0, 500, 2000].map(|later| outliers.readiness(true, 1001, due + later));
        assert_eq!(shares, [0.1, 0.5, 1.0].map(Readiness::Ready));
    }

    #[test]
    fn a_write_waits_for_a_backend_that_has_just_started() {
        let mut outliers = OutlierDetector::default();
        outliers.is_starting(START);
        assert_eq!(outliers.readiness(false, 0, START + 1), Readiness::JustStarted);
        assert_eq!(outliers.readiness(true, 0, START + 1), Readiness::Ready(1.0));
        assert_eq!(outliers.readiness(false, 0, START + SETTLING), Readiness::Ready(1.0));
    }
}
