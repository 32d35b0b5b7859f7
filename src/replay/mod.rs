//! Replays a recorded workload on one cluster, or on two to compare them.

mod history_file;
mod judge;
pub mod properties;
pub mod report;
mod schedule;
mod sources;
mod target;
mod transactions;
mod workload;

pub use crate::compare::{Comparer, Tolerance};
pub use history_file::{parse_time, read_file};
pub use judge::Trial;
pub use schedule::{Pace, replay};
pub use sources::{HistoryTable, from_history};
pub use target::{Target, TargetSettings};
pub use workload::{Filter, Workload};
