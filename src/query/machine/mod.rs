//! The state machine of a query. It does no I/O, and reads no clock.

mod events;
mod query;
mod retry;
mod step;
#[cfg(test)]
mod tests;

pub use events::{Action, Check, Event, Purpose, Reply, Source};
pub use query::{OUTCOME_UNKNOWN, Query};
pub use retry::{FailedPoll, NoRetry, PollError, Recovery, Rerun, poll_digest};
pub use step::{Details, Ending, Outcome, Progress, State, Step};
