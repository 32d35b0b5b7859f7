//! What becomes of each query: where it runs, when, and whether it runs again.
//!
//! `machine` decides, and does no I/O. `queries` keeps the live queries and carries out the actions that need no
//! waiting. `driver` serves requests, and does all that must wait for a cluster or the database.

mod clusters;
pub mod driver;
mod history;
mod holds;
mod machine;
mod queries;
mod statements;
mod table;

pub use clusters::{Access, Clusters, FirstPage, Posted};
pub use driver::{Answer, Driver, Peers};
pub use history::{
    ABRIDGED_SIZE, Attempt, Basis, Compared, HistoryEvent, HistorySink, Reported, Shadowed, Started,
};
pub use holds::{Hold, HoldKind};
pub use machine::{Details, Ending, Outcome, PollError, Progress, Query, State, Step};
pub use queries::Queries;
pub use statements::Claim;
