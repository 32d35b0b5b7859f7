//! Who may run now: the counts behind limits and quotas, and a queue for each group.
//!
//! Every instance keeps every queue whole, and reserves places for all who wait in it. So instances agree on the
//! order without a leader.

mod accounts;
mod gate;
mod guards;
mod order;
mod places;
mod queue;
#[cfg(test)]
mod tests;

pub use accounts::{Accounts, CpuSpent, Spending};
pub use gate::Admission;
pub use guards::{Occupancy, Permit, Waiting};
pub use places::Blocked;
pub use queue::Arrival;
