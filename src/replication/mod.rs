//! How instances learn of one another's queries: through their logs in the database, and down a pipe at an upgrade.

pub mod handover;
mod hearing;
mod instances;
mod ledger;
mod record;
mod replicator;
mod sealed;

pub use instances::{Instance, NotForgotten};
pub use ledger::{Files, Ledger, Reload, Report};
pub use replicator::Replicator;
