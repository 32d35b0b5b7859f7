//! Who may run now: the counts behind the limits, and a queue for each group.
//!
//! Every instance keeps every queue whole, and reserves places for all who wait in it. So instances agree on the
//! order without a leader.

mod gate;
mod order;
mod places;
mod queue;
#[cfg(test)]
mod tests;

pub use gate::{Admission, Occupancy, Permit, Waiting};
pub use places::Blocked;
pub use queue::Arrival;
