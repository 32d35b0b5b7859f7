//! Whether this instance has heard of every other instance's writes. The cache serves nothing otherwise.

use std::collections::BTreeMap;

use super::Report;
use crate::clock::Millis;
use crate::engine::QueryId;
use crate::results::cache::Writes;
use crate::sql::Changes;

/// The cache's contract allows 2 s.
const ALLOWANCE: Millis = 1900;
const MAX_SKEW: Millis = 1000;

#[derive(Default)]
pub(super) struct Hearing {
    last_read: Millis,
    /// For each other instance: the time in its latest report, and the earliest that this can be by our clock.
    others: BTreeMap<i64, (Millis, Millis)>,
}

impl Hearing {
    /// Call it once the logs have been read up to these reports, with the time at which that read began.
    pub fn follow(&mut self, reports: &[Report], own: i64, began: Millis, writes: &Writes) {
        let present =
            reports.iter().filter(|report| report.instance != own && !report.is_gone(reports, began));
        let heard = |report: &Report| match self.others.get(&report.instance) {
            // Segue 0.1.0 does not tell of its writes.
            _ if report.version.is_none() => 0,
            Some((renewed, at)) if *renewed == report.renewed => *at,
            _ => self.last_read.clamp(report.renewed - MAX_SKEW, report.renewed + MAX_SKEW).min(began),
        };
        let others: BTreeMap<_, _> =
            present.map(|report| (report.instance, (report.renewed, heard(report)))).collect();
        // One that has died may not have told of its last writes.
        if self.others.keys().any(|instance| !others.contains_key(instance)) {
            writes.hear((QueryId::NONE, Changes::EVERYTHING));
        }
        writes.set_heard_until(others.values().map(|(_, at)| *at).fold(began, Millis::min) + ALLOWANCE);
        *self = Self { last_read: began, others };
    }
}
