//! From a statement to a group, and from a group to a backend.

mod balancer;
mod catalogs;
mod choice;
mod eligibility;
mod external;
mod incoming;
mod mvel;
mod router;
mod rules;

pub use catalogs::needed_catalogs;
pub use choice::{NoBackend, choose, find_group, full_reason, note_on_group, survey};
pub use eligibility::{Ineligible, Wanted};
pub use incoming::{Incoming, Statement};
pub use router::{Decision, Router};
pub use rules::{Rules, WatchedRules};
