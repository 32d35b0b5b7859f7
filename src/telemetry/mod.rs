//! Logs, metrics and traces. Every other module may use this one.

mod logs;
mod metrics;
pub mod traces;

pub use logs::{ACCESS, flush_logs, start_logging};
pub use metrics::METRICS;
