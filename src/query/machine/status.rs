//! What a cluster's word on a run means for its step.

use super::events::Purpose;
use super::{Ending, Outcome, Progress, State, Step, retry};
use crate::engine::QueryStatus;

/// The name under which history has a write of which nobody can say whether it committed.
pub const OUTCOME_UNKNOWN: &str = "OUTCOME_UNKNOWN";

/// `status` is `None` if the cluster would not say. The result is `None` if the step learns nothing.
pub(super) fn state_after(
    step: &Step,
    status: Option<QueryStatus>,
    purpose: Purpose,
    is_cancel_requested: bool,
) -> Option<State> {
    let client_has_left = purpose == Purpose::AfterClientsCancel;
    let unknown = || State::Closed(Ending::Ended(Outcome::Failed(OUTCOME_UNKNOWN.to_owned())));
    let ended = |error: Option<&str>| match Outcome::of_error(error) {
        outcome if client_has_left || outcome == Outcome::Cancelled => State::Closed(Ending::Ended(outcome)),
        Outcome::Failed(name) if retry::could_run_again(step, &name) && !is_cancel_requested => {
            State::Stopped(None)
        }
        outcome => State::Stopped(Some(outcome)),
    };
    let state = match status {
        Some(QueryStatus::Finishing) if step.may_write() => State::Stopped(None),
        Some(QueryStatus::Active | QueryStatus::Finishing) if step.state == State::Posted => State::Running,
        Some(QueryStatus::Active | QueryStatus::Finishing) => return None,
        Some(QueryStatus::CutShort(_)) if step.may_write() => unknown(),
        Some(QueryStatus::CutShort(name)) => ended(Some(&name)),
        Some(QueryStatus::Ended(error)) => ended(error.as_deref()),
        Some(QueryStatus::Unknown) | None if client_has_left => {
            let was_never_started = status.is_some() && step.progress == Progress::Offered;
            if step.may_write() && !was_never_started {
                unknown()
            } else {
                State::Closed(Ending::Ended(Outcome::Cancelled))
            }
        }
        // A cluster knows no query that has only been posted, and that one may still start.
        Some(QueryStatus::Unknown) | None if step.state < State::Running => return None,
        Some(QueryStatus::Unknown) => State::Stopped(None),
        None => return None,
    };
    Some(state)
}
