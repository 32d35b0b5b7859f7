//! Logs go to standard error by way of a thread, so that a stalled reader holds up no query.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::METRICS;

/// The target of the access log's lines, which no level hides.
pub const ACCESS: &str = "segue::access";
const MAX_WAITING_LINES: usize = 16_384;

enum Item {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
}

static QUEUE: LazyLock<SyncSender<Item>> = LazyLock::new(|| {
    let (sender, items) = sync_channel(MAX_WAITING_LINES);
    std::thread::spawn(move || {
        for item in items {
            match item {
                Item::Line(line) => drop(io::stderr().write_all(&line)),
                Item::Flush(done) => drop(done),
            }
        }
    });
    sender
});

struct Queued;

impl Write for Queued {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        METRICS.log_lines_dropped.inc_by(QUEUE.try_send(Item::Line(line.to_vec())).is_err().into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Libraries stay at `warn` whatever the level: below that they print headers, URIs and SQL. Pingora's
/// proxy does so at any level.
pub fn start_logging(level: Level, is_json: bool) {
    let filter = Targets::new()
        .with_target("segue", level)
        .with_target(ACCESS, Level::INFO)
        .with_target("pingora_proxy", tracing::level_filters::LevelFilter::OFF)
        .with_default(level.min(Level::WARN));
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Queued).with_target(false);
    let lines = if is_json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(filter).init();
}

pub fn flush_logs() {
    let (done, flushed) = sync_channel(0);
    if QUEUE.try_send(Item::Flush(done)).is_ok() {
        let _ = flushed.recv_timeout(Duration::from_secs(1));
    }
}
