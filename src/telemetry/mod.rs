//! Logs and metrics. Every other module may use this one.

mod metrics;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub use metrics::{InFlight, METRICS};

/// Libraries stay at `warn` whatever the level: below that they print headers, URIs and SQL.
pub fn start_logging(level: Level) {
    let filter = Targets::new().with_target("segue", level).with_default(level.min(Level::WARN));
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(lines).with(filter).init();
}
