//! A repeated poll can begin two steps. The client's next poll shows which one it took.

use super::{Ending, Outcome, Progress, State, Step};
use crate::engine::QueryId;

/// An open step that the client will not come to, and how it ends. `is_withdrawn` says that Segue has cancelled one of them.
pub(super) fn find(steps: &[Step], is_withdrawn: bool) -> Option<(QueryId, Ending)> {
    let polled = steps.iter().filter(|step| step.progress >= Progress::Polled);
    let reached = polled.map(Step::number).max().unwrap_or(0);
    // A run's last page may have gone to a poll that its client had given up, before it went on to a later step.
    let is_over_for = |step: &Step| {
        steps.iter().any(|other| match &other.state {
            State::Closed(Ending::Ended(Outcome::Finished)) => other.number() >= step.number(),
            state => matches!(state, State::Closed(Ending::Ended(_))),
        })
    };
    let ending_of = |step: &Step| match step.progress {
        _ if !step.is_open() => None,
        _ if is_withdrawn && step.is_in_segues_hands() => Some(Ending::Withdrawn),
        Progress::Offered if is_over_for(step) || (reached > 0 && step.number() == reached) => {
            Some(Ending::Superseded)
        }
        _ if step.number() < reached => Some(Ending::Superseded),
        _ => None,
    };
    steps.iter().find_map(|step| Some((step.id, ending_of(step)?)))
}
