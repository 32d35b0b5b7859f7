//! Logs go to standard error by way of a thread, so that a stalled reader holds up no query.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::IntCounter;
use tracing::Level;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::METRICS;

/// The target of the access log's lines, which no level hides.
pub const ACCESS: &str = "segue::access";
const MAX_WAITING_LINES: usize = 16_384;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static WORKER: Mutex<Option<WorkerGuard>> = Mutex::new(None);

/// Queues lines for the writing thread, and keeps a metric level with its count of those that did not fit.
struct Queue {
    lines: NonBlocking,
    dropped: IntCounter,
    /// How many dropped lines the metric has been told of.
    reported: AtomicUsize,
}

impl Queue {
    fn new(output: impl Write + Send + 'static, dropped: IntCounter) -> (Self, WorkerGuard) {
        let builder = NonBlockingBuilder::default().lossy(true).buffered_lines_limit(MAX_WAITING_LINES);
        let (lines, worker) = builder.thread_name("logs").finish(output);
        (Self { lines, dropped, reported: AtomicUsize::new(0) }, worker)
    }
}

impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let written = self.lines.clone().write(line);
        let dropped = self.lines.error_counter().dropped_lines();
        let reported = self.reported.fetch_max(dropped, Ordering::Relaxed);
        if dropped > reported {
            self.dropped.inc_by((dropped - reported) as u64);
        }
        written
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
        // It would show the value of an unknown option, which may be a misspelt password.
        .with_target("sqlx_postgres::options", tracing::level_filters::LevelFilter::OFF)
        .with_target("pingora_proxy", tracing::level_filters::LevelFilter::OFF)
        .with_default(level.min(Level::WARN));
    let (queue, worker) = Queue::new(io::stderr(), METRICS.log_lines_dropped.clone());
    *WORKER.lock() = Some(worker);
    let lines = tracing_subscriber::fmt::layer().with_writer(Arc::new(queue)).with_target(false);
    let lines = if is_json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(filter).init();
}

/// Writes the lines that wait, for a second at most. It is for the end of the process: later lines are dropped.
pub fn flush_logs() {
    let worker = WORKER.lock().take();
    let (done, flushed) = mpsc::sync_channel::<()>(0);
    // With a full queue the guard complains on standard output, which may be the same stalled pipe.
    let _ = std::thread::Builder::new().spawn(move || {
        drop(worker);
        drop(done);
    });
    let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn every_line_is_written_or_counted_while_the_reader_stalls() {
        const LINE: [u8; 100] = [b'x'; 100];
        let (mut reader, pipe) = io::pipe().unwrap();
        let dropped = IntCounter::new("dropped", "Lines.").unwrap();
        let (queue, worker) = Queue::new(pipe, dropped.clone());
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..MAX_WAITING_LINES).for_each(|_| (&queue).write_all(&LINE).unwrap()));
            }
        });
        let kept = 3 * MAX_WAITING_LINES - dropped.get() as usize;
        assert!((MAX_WAITING_LINES..2 * MAX_WAITING_LINES).contains(&kept), "{kept}");

        let reading = std::thread::spawn(move || reader.read_to_end(&mut Vec::new()).unwrap());
        drop((queue, worker));
        assert_eq!(reading.join().unwrap(), kept * LINE.len());
    }
}
