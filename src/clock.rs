//! The time that instances share, so their clocks must agree to within a second.

use std::time::Duration;

/// Milliseconds since 1970.
pub type Millis = i64;

#[cfg(not(test))]
pub fn now() -> Millis {
    std::time::UNIX_EPOCH.elapsed().map_or(0, millis)
}

/// Follows tokio's clock, which a test can pause and move.
#[cfg(test)]
pub fn now() -> Millis {
    thread_local!(static START: tokio::time::Instant = tokio::time::Instant::now());
    1_800_000_000_000 + millis(START.with(|start| start.elapsed()))
}

pub const fn millis(duration: Duration) -> Millis {
    duration.as_millis() as Millis
}
