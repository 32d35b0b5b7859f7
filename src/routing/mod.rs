//! Which group a statement belongs to, and which backend gets it. Plain functions, with no I/O.

mod balancer;
mod choice;

pub use choice::{Ineligible, NoBackend, Wanted, choose, find_group};
