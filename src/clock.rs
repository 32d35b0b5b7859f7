//! The time that instances share, so their clocks must agree to within a second.

use std::time::Duration;

use jiff::civil::{self, DateTime};
use jiff::fmt::strtime;
use jiff::tz::Offset;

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
    1_800_000_000_000 + millis(START.with(|start| start.elapsed())) + SKEW.get()
}

#[cfg(test)]
thread_local! {
    /// The simulation sets this to the error of an instance's clock while that instance runs.
    pub static SKEW: std::cell::Cell<Millis> = const { std::cell::Cell::new(0) };
}

pub const fn millis(duration: Duration) -> Millis {
    duration.as_millis() as Millis
}

/// A time with no offset is in UTC. This avoids jiff's `Timestamp`, which ends before 9999-12-31, the
/// date that people write for "no end".
pub fn millis_at(time: DateTime, offset: Option<Offset>) -> Millis {
    let since_1970 = time.duration_since(civil::datetime(1970, 1, 1, 0, 0, 0, 0));
    since_1970.as_nanos().div_euclid(1_000_000) as Millis
        - Millis::from(offset.map_or(0, Offset::seconds)) * 1000
}

/// Reads a date and time in a `strptime` format.
pub fn parse(format: &str, text: &str) -> Option<Millis> {
    let parts = strtime::parse(format, text).ok()?;
    Some(millis_at(parts.to_datetime().ok()?, parts.offset()))
}

/// In RFC 3339, to the second.
pub fn written(time: Millis) -> String {
    format!("{:.0}", jiff::Timestamp::from_millisecond(time).unwrap_or_default())
}
