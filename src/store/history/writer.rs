//! Takes events from the query path without waiting, and writes them in batches.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::messages::{self, Subject};
use super::row::{Batch, ClusterError, Row, figure, rows_of};
use crate::clock::{Millis, millis};
use crate::config::HistorySettings;
use crate::engine::QueryId;
use crate::query::{ABRIDGED_SIZE, HistoryEvent, HistorySink};
use crate::store::{Store, StoreError};
use crate::telemetry::METRICS;

const WRITE_PERIOD: Duration = Duration::from_millis(200);
const PURGE_PERIOD: Duration = Duration::from_secs(60);
/// An error's message is masked by what its statement holds, which another instance may not have written yet.
const WAIT_FOR_STATEMENT: Millis = 3000;
const MAX_WAITING_ERRORS: usize = 1000;
const BATCH_EVENTS: usize = 1500;
/// Even text that is all different trigrams then holds SQLite's lock for under a second.
const BATCH_BYTES: usize = 256 << 10;
/// Anybody can have a statement refused, so refusals may fill only about 1 GB of history a day.
const REFUSED_BYTES_A_MILLISECOND: usize = 12;
const REFUSED_BURST: usize = 16 << 20;

pub struct HistoryWriter {
    store: Arc<Store>,
    settings: HistorySettings,
    waiting: Mutex<Waiting>,
    /// The batch that is being written, kept until the database has taken it.
    batch: tokio::sync::Mutex<Batch>,
    early_errors: Mutex<Vec<ClusterError>>,
}

#[derive(Default)]
struct Waiting {
    events: VecDeque<(QueryId, i64, HistoryEvent)>,
    bytes: usize,
    /// The time up to which the allowance for refusals is spent.
    refusals_until: Millis,
}

impl Waiting {
    fn has_allowance_for_refusal(&mut self, size: usize, now: Millis) -> bool {
        let until = self.refusals_until.max(now) + size.div_ceil(REFUSED_BYTES_A_MILLISECOND) as Millis;
        let has_allowance = until - now <= (REFUSED_BURST / REFUSED_BYTES_A_MILLISECOND) as Millis;
        if has_allowance {
            self.refusals_until = until;
        }
        has_allowance
    }
}

impl HistorySink for HistoryWriter {
    fn record(&self, id: QueryId, event: HistoryEvent) {
        let (at, mut waiting) = (crate::clock::now(), self.waiting.lock());
        // Long statements may fill only three quarters of the buffer, so that they push out nobody else's.
        let is_short_of_room = waiting.bytes + size(&event) > self.settings.buffer / 4 * 3;
        let event = match event {
            HistoryEvent::Started(started)
                if is_short_of_room && !started.is_abridged && started.is_long() =>
            {
                METRICS.history_abridged.inc();
                HistoryEvent::Started(started.abridged())
            }
            event => event,
        };
        let size = size(&event);
        if matches!(event, HistoryEvent::Refused(..)) && !waiting.has_allowance_for_refusal(size, at) {
            return METRICS.refusals_unrecorded.inc();
        }
        if waiting.bytes + size > self.settings.buffer {
            return METRICS.history_dropped.inc();
        }
        waiting.bytes += size;
        waiting.events.push_back((id, at, event));
        METRICS.history_waiting.set(waiting.events.len() as i64);
    }
}

impl HistoryWriter {
    pub fn new(store: Arc<Store>, settings: HistorySettings) -> Self {
        Self {
            store,
            settings,
            waiting: Mutex::default(),
            batch: Default::default(),
            early_errors: Mutex::default(),
        }
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>) {
        let write = async {
            let mut was_writing = true;
            loop {
                tokio::time::sleep(WRITE_PERIOD).await;
                let result = self.flush().await;
                if let (Err(error), true) = (&result, was_writing) {
                    tracing::warn!("history waits in memory: {error}");
                }
                was_writing = result.is_ok();
            }
        };
        let purge = async {
            let HistorySettings { retention, old_gateway_retention, .. } = self.settings;
            loop {
                let cutoff = |retention| crate::clock::now() - millis(retention);
                let pause = match self
                    .store
                    .purge_history(cutoff(retention), old_gateway_retention.map(cutoff))
                    .await
                {
                    Ok(true) => Duration::from_millis(50),
                    Ok(false) => PURGE_PERIOD.min(retention),
                    Err(_) => Duration::from_secs(2),
                };
                tokio::time::sleep(pause).await;
            }
        };
        tokio::join!(write, purge);
    }

    /// Writes all that is waiting.
    pub async fn flush(&self) -> Result<(), StoreError> {
        let mut batch = self.batch.lock().await;
        let mut is_last = false;
        while !is_last {
            if batch.rows.is_empty() && batch.corrections.is_empty() && batch.errors.is_empty() {
                let events;
                (events, is_last) = self.take_batch();
                let (kept, early) = (self.settings.sql, std::mem::take(&mut *self.early_errors.lock()));
                if events.is_empty() && early.is_empty() {
                    break;
                }
                *batch = tokio::task::spawn_blocking(move || rows_of(events, kept)).await.unwrap_or_default();
                batch.errors.extend(early);
            }
            let began = Instant::now();
            let written = self.write(&mut batch).await;
            self.store.history_failed.store(written.is_err(), Ordering::Relaxed);
            written?;
            *batch = Batch::default();
            // Edits and heartbeats need SQLite's one lock too, and they look for it only now and then.
            if !is_last && began.elapsed() > WRITE_PERIOD {
                tokio::time::sleep(WRITE_PERIOD).await;
            }
        }
        Ok(())
    }

    /// An error means that the database is unavailable, and that what is left of the batch must wait.
    async fn write(&self, batch: &mut Batch) -> Result<(), StoreError> {
        self.add_errors(batch).await?;
        match self.store.write_runs(batch).await {
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => tracing::error!("attempts and shadows are lost to history: {error}"),
            Ok(()) => {}
        }
        if self.store.write_rows(&batch.rows).await.is_err() {
            // One row may be the cause, and it must not hold up the rest.
            while let Some(row) = batch.rows.last() {
                self.write_alone(row).await?;
                batch.rows.pop();
            }
        }
        match self.store.write_corrections(&batch.corrections).await {
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => tracing::error!("the outcomes of some reads stay finished in history: {error}"),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Masks the batch's errors, and puts them in its rows.
    async fn add_errors(&self, batch: &mut Batch) -> Result<(), StoreError> {
        let place = |rows: &[Row], id: &String| rows.binary_search_by(|row| row.query_id.cmp(id));
        let own = |rows: &[Row], id: &String| {
            let row = &rows[place(rows, id).ok()?];
            row.query_text.as_ref().map(|_| row.subject())
        };
        let others =
            batch.errors.iter().map(|error| &error.query_id).filter(|id| own(&batch.rows, id).is_none());
        let others: Vec<_> = others.cloned().collect();
        let written =
            if others.is_empty() { Default::default() } else { self.store.subjects(others).await? };
        let (now, unknown, mut early) = (crate::clock::now(), Subject::default(), self.early_errors.lock());
        for found in std::mem::take(&mut batch.errors) {
            let own = own(&batch.rows, &found.query_id);
            let subject = own.as_ref().or(written.get(&found.query_id));
            if subject.is_none() && now - found.at < WAIT_FOR_STATEMENT && early.len() < MAX_WAITING_ERRORS {
                early.push(found);
                continue;
            }
            let ClusterError { query_id, at, error } = found;
            let index = place(&batch.rows, &query_id).unwrap_or_else(|index| {
                batch.rows.insert(index, Row { query_id, created: at, ..Row::default() });
                index
            });
            let row = &mut batch.rows[index];
            if row.error_message.is_none() {
                let message =
                    messages::masked(&error.message, subject.unwrap_or(&unknown), self.settings.sql);
                row.error_message = message.filter(|message| !message.is_empty());
                row.error_line = error.line.map(figure);
                row.error_column = error.column.map(figure);
            }
        }
        Ok(())
    }

    async fn write_alone(&self, row: &Row) -> Result<(), StoreError> {
        let is_long = row.text_size() > ABRIDGED_SIZE;
        let short = if is_long { row.abridged() } else { row.clone() };
        match self.store.write_rows(&[short]).await {
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                tracing::error!(query = row.query_id, "a row of history is lost: {error}");
                METRICS.history_dropped.inc();
            }
            // The database has just taken a write, so a failure now is the row's own.
            Ok(()) if is_long => {
                if let Err(error) = self.store.write_rows(std::slice::from_ref(row)).await {
                    tracing::warn!(
                        query = row.query_id,
                        "history keeps only the start of a statement: {error}"
                    );
                    METRICS.history_abridged.inc();
                }
            }
            Ok(()) => {}
        }
        Ok(())
    }

    /// Also says whether it took the last.
    fn take_batch(&self) -> (Vec<(QueryId, i64, HistoryEvent)>, bool) {
        let mut waiting = self.waiting.lock();
        let (mut events, mut bytes) = (Vec::new(), 0);
        while events.len() < BATCH_EVENTS
            && bytes < BATCH_BYTES
            && let Some(next) = waiting.events.pop_front()
        {
            bytes += size(&next.2);
            events.push(next);
        }
        waiting.bytes -= bytes;
        METRICS.history_waiting.set(waiting.events.len() as i64);
        (events, waiting.events.is_empty())
    }
}

/// About the memory that it holds.
fn size(event: &HistoryEvent) -> usize {
    const QUEUE_SLOT: usize = 2 * size_of::<(QueryId, i64, HistoryEvent)>();
    let started = match event {
        HistoryEvent::Started(started) | HistoryEvent::Refused(started, _) => started,
        HistoryEvent::Attempted(_) | HistoryEvent::Shadowed(_) => return QUEUE_SLOT + 512,
        HistoryEvent::Reported(reported) => {
            let message = reported.report.error.as_ref().map_or(0, |error| error.message.len());
            return QUEUE_SLOT + size_of_val(&**reported) + message;
        }
        HistoryEvent::Explained(text) | HistoryEvent::Waits(text) => return QUEUE_SLOT + text.len(),
        HistoryEvent::Seen
        | HistoryEvent::Cached { .. }
        | HistoryEvent::Waited(_)
        | HistoryEvent::Ended(_)
        | HistoryEvent::Corrected(_) => return QUEUE_SLOT,
    };
    let headers: usize = started.headers.values().map(|value| 128 + value.len()).sum();
    let texts = started.user.as_ref().map_or(0, |user| user.len()) + started.reason.len();
    let texts = texts + started.ruling.fired.iter().map(|name| 32 + name.len()).sum::<usize>();
    QUEUE_SLOT + size_of_val(&**started) + started.sql.len() + headers + texts
}
