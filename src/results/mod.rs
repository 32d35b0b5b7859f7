//! Pages that Segue holds: to resume a read on another cluster, to have the next page ready, and to answer a repeat.
//!
//! All of it belongs to one instance. Losing it never makes a result wrong.

mod affinity;
mod budget;
pub mod cache;
mod delivered;
mod encoding;
mod matcher;
mod read_ahead;
mod resume;
mod spool;
#[cfg(test)]
mod tests;

pub use affinity::Affinity;
pub use budget::{Budget, Share};
pub use delivered::SentPage;
pub use encoding::Encoding;
pub use read_ahead::{PollKey, ReadAhead};
pub use resume::{NewRun, NotResumed, Passage, Results, note_not_kept};
