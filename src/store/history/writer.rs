//! Takes events from the query path without waiting, and writes them in batches.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::row::{Batch, rows_of};
use crate::config::HistorySettings;
use crate::engine::QueryId;
use crate::queries::{Event, Journal};
use crate::store::{Store, StoreError};
use crate::telemetry::METRICS;

const WRITE_PERIOD: Duration = Duration::from_millis(200);
const PURGE_PERIOD: Duration = Duration::from_secs(60);
const BATCH_EVENTS: usize = 1000;
const BATCH_BYTES: usize = 1 << 20;

pub struct HistoryWriter {
    store: Arc<Store>,
    settings: HistorySettings,
    waiting: Mutex<Waiting>,
    /// The batch that is being written, kept until the database has taken it.
    batch: tokio::sync::Mutex<Batch>,
}

#[derive(Default)]
struct Waiting {
    events: VecDeque<(QueryId, i64, Event)>,
    bytes: usize,
}

impl Journal for HistoryWriter {
    fn record(&self, id: QueryId, event: Event) {
        let (size, at) = (size(&event), crate::clock::now());
        let mut waiting = self.waiting.lock();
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
        Self { store, settings, waiting: Mutex::default(), batch: Default::default() }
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
            let HistorySettings { retention, purges_old_gateway, .. } = self.settings;
            loop {
                let cutoff = crate::clock::now() - retention.as_millis() as i64;
                let pause = match self.store.purge_history(cutoff, purges_old_gateway).await {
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
            if batch.rows.is_empty() {
                let events;
                (events, is_last) = self.take_batch();
                if events.is_empty() {
                    break;
                }
                *batch = tokio::task::spawn_blocking(|| rows_of(events)).await.unwrap_or_default();
            }
            match self.store.write_history(&mut batch).await {
                Ok(()) => {}
                Err(
                    error @ (StoreError::Unavailable(_) | StoreError::NoDatabase(_) | StoreError::Contended),
                ) => return Err(error),
                Err(error) => {
                    tracing::error!("{} rows of history are lost: {error}", batch.rows.len());
                    METRICS.history_dropped.inc_by(batch.rows.len() as u64);
                }
            }
            *batch = Batch::default();
        }
        Ok(())
    }

    /// Also says whether it took the last.
    fn take_batch(&self) -> (Vec<(QueryId, i64, Event)>, bool) {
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
fn size(event: &Event) -> usize {
    const QUEUE_SLOT: usize = 2 * size_of::<(QueryId, i64, Event)>();
    let started = match event {
        Event::Started(started) => started,
        Event::Attempted(_) | Event::Shadowed(_) => return QUEUE_SLOT + 512,
        Event::Seen | Event::Ended(_) => return QUEUE_SLOT,
    };
    let headers: usize = started.headers.values().map(|value| 128 + value.len()).sum();
    let texts: usize = [&started.user, &started.reason].into_iter().flatten().map(String::len).sum();
    QUEUE_SLOT + size_of_val(&**started) + started.sql.len() + headers + texts
}
