//! The state machine of a query. It does no I/O, and reads no clock.

mod events;
mod left_behind;
mod query;
mod retry;
mod status;
mod step;
#[cfg(test)]
mod tests;
mod waits;

pub use events::{Action, Check, Event, Purpose, Reply, Source};
pub use query::Query;
pub use retry::{FailedPoll, NoRetry, PollError, Recovery, Rerun, poll_digest};
pub use status::OUTCOME_UNKNOWN;
pub use step::{Details, Ending, Outcome, Progress, State, Step};
