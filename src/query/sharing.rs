//! Keeps the tables of all instances in step, by way of the database.
//!
//! In each round an instance appends its news to its own log, and then reads the others'. So of two
//! that act at once and then wait for a round, at least one learns of the other.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use super::table::Source;
use super::{Entry, LiveQueries};
use crate::clock::{self, Millis};
use crate::engine::QueryId;
use crate::link::BackendId;

const PERIOD: Duration = Duration::from_millis(200);
/// While queries wait, and a place may come free on another instance.
const BUSY_PERIOD: Duration = Duration::from_millis(15);
/// However many ask for a round.
const LEAST_PAUSE: Duration = Duration::from_millis(2);
const WAIT_FOR_ROUND: Duration = Duration::from_secs(1);
const HEARTBEAT: Millis = 1000;
/// So often the whole table is written, and the logs before the last such time are deleted.
const CHECKPOINT: Millis = 30_000;
pub(super) const SILENT_AFTER: Millis = 5000;
const BATCH_ENTRIES: usize = 2000;
const ROUND_TICKET_BYTES: usize = 8 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub instance: i64,
    /// Its host and port.
    pub address: String,
    /// The number of its latest batch.
    pub sequence: i64,
    pub renewed: Millis,
    /// It knows every edit of the fleet before this time, and has shared all that it did before.
    pub as_of: Millis,
    pub sending: Vec<BackendId>,
    pub stopped: bool,
}

#[async_trait::async_trait]
pub trait Ledger: Send + Sync {
    /// All or nothing. A ticket may be there already.
    async fn write(
        &self,
        report: &Report,
        batches: &[(i64, Vec<u8>)],
        tickets: &[(u64, Vec<u8>)],
    ) -> Result<()>;
    async fn reports(&self) -> Result<Vec<Report>>;
    /// Some of those after this number, in order.
    async fn batches(&self, instance: i64, after: i64) -> Result<Vec<(i64, Vec<u8>)>>;
    async fn ticket(&self, proof: u64) -> Result<Option<Vec<u8>>>;
    /// Deletes the batches and unneeded tickets from before one time, and the reports from before another.
    async fn purge(&self, before: Millis, needed: &HashSet<u64>, reports_before: Millis) -> Result<()>;
}

#[derive(Clone, Copy, Default)]
struct Rounds {
    begun: u64,
    ended: u64,
    failed: bool,
}

#[derive(Default)]
struct Progress {
    own: Report,
    read_up_to: HashMap<i64, i64>,
    checkpoint: Millis,
}

pub struct Replicator {
    live: Arc<LiveQueries>,
    pub(super) ledger: Arc<dyn Ledger>,
    progress: tokio::sync::Mutex<Progress>,
    wanted: Notify,
    rounds: watch::Sender<Rounds>,
    /// Each with its log read up to its sequence. This instance is among them.
    reports: Mutex<Vec<Report>>,
}

impl Replicator {
    pub fn new(live: Arc<LiveQueries>, ledger: Arc<dyn Ledger>, address: String) -> Self {
        let own = Report { instance: fastrand::i64(0..), address, ..Report::default() };
        Self {
            live,
            ledger,
            progress: Progress { own, checkpoint: clock::now(), ..Progress::default() }.into(),
            wanted: Notify::new(),
            rounds: watch::Sender::default(),
            reports: Mutex::default(),
        }
    }

    /// Shares what has happened here and learns what has elsewhere. False if the database is down or slow.
    pub async fn round(&self) -> bool {
        let Rounds { begun, failed, .. } = *self.rounds.borrow();
        if failed {
            return false;
        }
        self.wanted.notify_one();
        let mut rounds = self.rounds.subscribe();
        let ended =
            tokio::time::timeout(WAIT_FOR_ROUND, rounds.wait_for(|rounds| rounds.ended > begun)).await;
        matches!(ended, Ok(Ok(rounds)) if !rounds.failed)
    }

    pub(super) fn reports(&self) -> Vec<Report> {
        self.reports.lock().clone()
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>) {
        loop {
            let is_up = self.exchange().await.is_ok();
            let now = clock::now();
            let alive = self
                .reports
                .lock()
                .iter()
                .filter(|it| !it.stopped && now - it.renewed < SILENT_AFTER)
                .count();
            let period = if is_up && alive > 1 && !self.live.line.is_empty() { BUSY_PERIOD } else { PERIOD };
            tokio::time::sleep(LEAST_PAUSE).await;
            let _ = tokio::time::timeout(period, self.wanted.notified()).await;
        }
    }

    /// Tells the others that this instance will do no more.
    pub async fn sign_off(&self) -> Result<()> {
        let own = &mut self.progress.lock().await.own;
        (own.stopped, own.renewed) = (true, 0);
        self.write(own, false).await
    }

    pub async fn exchange(&self) -> Result<()> {
        let mut progress = self.progress.lock().await;
        self.rounds.send_modify(|rounds| rounds.begun += 1);
        let result = self.try_exchange(&mut progress).await;
        self.rounds.send_modify(|rounds| (rounds.ended, rounds.failed) = (rounds.begun, result.is_err()));
        result
    }

    async fn try_exchange(&self, progress: &mut Progress) -> Result<()> {
        let (now, failed) = (clock::now(), self.rounds.borrow().failed);
        let is_checkpoint = now - progress.checkpoint >= CHECKPOINT;
        // A checkpoint must hold what it replaces, and an outage should not cost a batch each round.
        if failed || is_checkpoint {
            self.read(progress).await?;
        }
        self.write(&mut progress.own, is_checkpoint).await?;
        self.read(progress).await?;
        if is_checkpoint {
            // After an outage the others need time to write theirs.
            let before = std::mem::replace(&mut progress.checkpoint, now);
            if !failed {
                self.ledger
                    .purge(before, &self.live.needed_tickets(), before - self.live.abandoned_after)
                    .await?;
            }
        }
        Ok(())
    }

    async fn write(&self, own: &mut Report, all: bool) -> Result<()> {
        // In this order, a statement sent on an older view of the fleet is among `sending` or the entries.
        let (now, as_of) = (clock::now(), self.live.fleet.read_at.load(Ordering::Acquire));
        let sending = self.live.line.sending();
        let ids = self.live.take_unshared(all);
        let mut batches = Vec::new();
        for ids in ids.chunks(BATCH_ENTRIES) {
            let entries: Vec<_> = ids.iter().filter_map(|id| self.live.share(*id)).collect();
            own.sequence += 1;
            let mut batch = zstd::bulk::compress(&serde_json::to_vec(&entries)?, 1)?;
            batch.shrink_to_fit();
            batches.push((own.sequence, batch));
        }
        let tickets = self.live.tickets.seal_unstored(ROUND_TICKET_BYTES);
        if ids.is_empty() && tickets.is_empty() && now - own.renewed < HEARTBEAT {
            return Ok(());
        }
        (own.renewed, own.as_of, own.sending) = (now, as_of, sending);
        let written = self.ledger.write(own, &batches, &tickets).await;
        match written {
            Ok(()) => tickets.iter().for_each(|(proof, _)| self.live.tickets.stop_storing(*proof)),
            Err(_) => self.live.still_unshared(ids),
        }
        written
    }

    async fn read(&self, progress: &mut Progress) -> Result<()> {
        let reports = self.ledger.reports().await?;
        progress.read_up_to.retain(|instance, _| reports.iter().any(|report| report.instance == *instance));
        for report in reports.iter().filter(|report| report.instance != progress.own.instance) {
            let read_up_to = progress.read_up_to.entry(report.instance).or_default();
            while *read_up_to < report.sequence {
                let batches = self.ledger.batches(report.instance, *read_up_to).await?;
                *read_up_to = batches.last().map_or(report.sequence, |(sequence, _)| *sequence);
                for (_, batch) in batches {
                    if let Err(error) = self.absorb(&batch) {
                        tracing::warn!("news from the instance at {} is ignored: {error}", report.address);
                    }
                }
            }
        }
        *self.reports.lock() = reports;
        Ok(())
    }

    fn absorb(&self, batch: &[u8]) -> Result<()> {
        for (id, entry) in serde_json::from_slice::<Vec<(QueryId, Entry)>>(&zstd::decode_all(batch)?)? {
            self.live.learn(id, entry, Source::Elsewhere);
        }
        Ok(())
    }
}
