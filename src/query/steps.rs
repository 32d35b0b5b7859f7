//! The steps of a query that waited or was run again.

use super::{Ending, Entry, LiveQueries, Stage};
use crate::engine::QueryId;

impl LiveQueries {
    fn steps_of(&self, first: QueryId) -> Vec<(QueryId, Entry)> {
        let later = self.steps.get(&first).map(|steps| steps.clone()).unwrap_or_default();
        [first].into_iter().chain(later).filter_map(|id| Some((id, self.get(id)?))).collect()
    }

    fn first_id(&self, id: QueryId) -> QueryId {
        self.get(id).and_then(|entry| entry.origin).map_or(id, |origin| origin.first)
    }

    /// The step that the client is at, by any id that it has seen.
    pub fn current(&self, id: QueryId) -> Option<(QueryId, Entry)> {
        self.steps_of(self.first_id(id)).into_iter().max_by_key(|(_, entry)| {
            let is_left_behind = matches!(entry.end, Some(Ending::Superseded | Ending::HandedOver(_)));
            // Its client may never have heard of it, and be polling the step before.
            let is_only_offered = entry.stage != Stage::Running && !entry.polled;
            (!is_left_behind, !is_only_offered, entry.step())
        })
    }

    /// Cancels every step that is open.
    pub fn withdraw(&self, id: QueryId) {
        for (id, _) in self.steps_of(self.first_id(id)).iter().filter(|(_, entry)| entry.is_open()) {
            self.close(*id, Ending::Withdrawn);
        }
    }

    /// A repeated poll can start two successors. The client's next poll shows which one it took.
    pub(super) fn settle_steps(&self, first: QueryId, changed: QueryId, entry: &Entry) {
        if entry.step() > 0 {
            let mut steps = self.steps.entry(first).or_default();
            if !steps.contains(&changed) {
                steps.push(changed);
            }
        } else if !self.steps.contains_key(&first) {
            return;
        }
        let steps = self.steps_of(first);
        let entries = || steps.iter().map(|(_, entry)| entry);
        let reached = entries().filter(|entry| entry.polled).map(Entry::step).max().unwrap_or(0);
        let is_withdrawn = entries().any(|entry| entry.end == Some(Ending::Withdrawn));
        let is_over = entries().any(|entry| entry.outcome().is_some());
        for (id, entry) in steps.iter().filter(|(_, entry)| entry.is_open()) {
            let is_passed_by = reached > 0 && entry.step() < reached + u32::from(!entry.polled);
            if is_withdrawn {
                self.close(*id, Ending::Withdrawn);
            } else if is_passed_by || (is_over && !entry.polled) {
                self.close(*id, Ending::Superseded);
            }
        }
    }
}
