//! The queries that this process has seen, and how to find the backend of any other.

mod journal;
mod locate;
mod plan;
mod table;

pub use journal::{Event, Journal, Started};
pub use locate::{Locator, NotLocated};
pub use plan::{Destination, Plan, Planner};
pub use table::{LiveQueries, Outcome};
