//! What becomes of each query: where it runs, when, and whether it runs again.

mod bequest;
mod cancel;
mod clusters;
mod consequences;
mod dispatch;
mod drain;
mod entry;
mod failover;
mod journal;
mod line;
mod locate;
mod logins;
mod plan;
mod shadow;
mod sharing;
#[cfg(test)]
mod simulation;
mod steps;
mod streamed;
mod table;
mod ticket;
mod verdicts;
mod vetting;
mod waiting;

pub use cancel::NotCancelled;
pub use clusters::{Clusters, FirstPage, Posted};
pub use dispatch::{Answer, Dispatcher, Submission};
pub use drain::Drain;
pub use entry::{Account, Ending, Entry, Need, Origin, Outcome, Stage};
pub use failover::{Poll, Trouble};
pub use journal::{ABRIDGED_SIZE, Attempt, Event, HistorySink, Shadowed, Started};
pub use locate::{Locator, NotLocated};
pub use plan::{Destination, Plan, Planner};
pub use sharing::{Ledger, Replicator, Report};
pub use table::LiveQueries;
pub use ticket::Ticket;
pub use vetting::{Nature, Preflight};
