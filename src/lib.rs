//! Segue: one address in front of a fleet of Presto and Trino clusters.
//!
//! ARCHITECTURE.md says what each module is for, and which others it may use.

pub mod admin;
pub mod admission;
pub mod app;
mod blocking;
pub mod cli;
pub mod clock;
pub mod compare;
pub mod compat;
pub mod config;
mod digest;
pub mod engine;
mod figures;
pub mod fleet;
pub mod identity;
pub mod inbound;
pub mod link;
mod maps;
pub mod notifications;
mod private_file;
pub mod proxy;
pub mod query;
pub mod replay;
pub mod replication;
pub mod results;
pub mod routing;
#[cfg(test)]
mod simulation;
pub mod sql;
pub mod steward;
pub mod store;
pub mod telemetry;
pub mod upstream;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded_properties() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 2000,
        ..Default::default()
    }
}
