//! Keeps the queries of all instances in step, by way of the database.
//!
//! In each round an instance appends its news to its own log, and then reads the others' logs. So of two that act
//! at once and then wait for a round, at least one learns of the other.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::hearing::Hearing;
use super::instances::{self, Instance, NotForgotten};
use super::ledger::SILENT_AFTER;
use super::record::Record;
use super::{Files, Ledger, Report, sealed};
use crate::clock::{self, Millis};
use crate::engine::{QueryId, Statement};
use crate::link::{BackendId, Token};
use crate::query::driver::drain::Unconfirmed;
use crate::query::{Peers, Queries};

const PERIOD: Duration = Duration::from_millis(200);
/// The period while queries wait, since a place may come free on another instance.
const BUSY_PERIOD: Duration = Duration::from_millis(15);
/// Rounds are at least this far apart, however many requests ask for one.
const LEAST_PAUSE: Duration = Duration::from_millis(2);
const WAIT_FOR_ROUND: Duration = Duration::from_secs(1);
const HEARTBEAT: Millis = 1000;
/// This often, all that is open is written again, and older logs are deleted.
const CHECKPOINT: Millis = 30_000;
const LOOK_FOR_DEAD: Duration = Duration::from_secs(5);
const QUERIES_A_BATCH: usize = 2000;
const STATEMENT_BYTES_A_ROUND: usize = 8 << 20;

#[derive(Clone, Copy, Default)]
struct Rounds {
    begun: u64,
    ended: u64,
    has_failed: bool,
}

struct Log {
    own: Report,
    /// The number of the latest batch that has been read, for each other instance.
    read_up_to: HashMap<i64, i64>,
    checkpoint: Millis,
    hearing: Hearing,
}

pub struct Replicator {
    queries: Arc<Queries>,
    ledger: Arc<dyn Ledger>,
    /// The fields of its own report that never change.
    identity: Report,
    /// What its next report is to say of its files.
    pub files: Mutex<Files>,
    /// It is locked for the whole of a round.
    log: tokio::sync::Mutex<Log>,
    rounds: Mutex<Rounds>,
    round_wanted: Notify,
    round_ended: Notify,
    /// Each instance's log has been read up to the sequence in its report. This instance is among them.
    reports: Mutex<Arc<[Report]>>,
}

impl Replicator {
    /// `name` is the host's name and the query port. `endpoint` is where others can connect to that port.
    pub fn new(
        queries: Arc<Queries>,
        ledger: Arc<dyn Ledger>,
        name: String,
        endpoint: Option<String>,
    ) -> Self {
        let identity = Report {
            instance: fastrand::i64(0..),
            address: name,
            endpoint,
            version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            ..Report::default()
        };
        let log = Log {
            own: identity.clone(),
            read_up_to: HashMap::new(),
            checkpoint: clock::now(),
            hearing: Hearing::default(),
        };
        Self {
            queries,
            ledger,
            identity,
            files: Mutex::default(),
            log: log.into(),
            rounds: Mutex::default(),
            round_wanted: Notify::new(),
            round_ended: Notify::new(),
            reports: Mutex::default(),
        }
    }

    fn reports(&self) -> Arc<[Report]> {
        self.reports.lock().clone()
    }

    /// Never returns.
    pub async fn run(&self) {
        let rounds = async {
            loop {
                let is_up = self.round().await.is_ok();
                let now = clock::now();
                let alive = self.reports().iter().filter(|it| !it.stopped && !it.is_silent(now)).count();
                let is_busy = is_up && alive > 1 && self.queries.admission.is_anyone_waiting();
                sleep(LEAST_PAUSE).await;
                let _ =
                    timeout(if is_busy { BUSY_PERIOD } else { PERIOD }, self.round_wanted.notified()).await;
            }
        };
        tokio::join!(rounds, self.forget_the_dead());
    }

    /// Tells the others that this instance will do no more.
    pub async fn sign_off(&self) -> Result<()> {
        let own = &mut self.log.lock().await.own;
        own.stopped = true;
        own.renewed = 0;
        self.write(own, false).await
    }

    pub async fn round(&self) -> Result<()> {
        let mut log = self.log.lock().await;
        let follows_failure = {
            let mut rounds = self.rounds.lock();
            rounds.begun += 1;
            rounds.has_failed
        };
        let result = self.try_round(&mut log, follows_failure).await;
        let mut rounds = self.rounds.lock();
        *rounds = Rounds { ended: rounds.begun, has_failed: result.is_err(), ..*rounds };
        self.round_ended.notify_waiters();
        result
    }

    async fn try_round(&self, log: &mut Log, follows_failure: bool) -> Result<()> {
        let now = clock::now();
        let is_checkpoint = now - log.checkpoint >= CHECKPOINT;
        // An instance that has been out of touch must learn what has ended before it says what is open.
        if follows_failure || is_checkpoint {
            self.read(log).await?;
        }
        self.write(&mut log.own, is_checkpoint).await?;
        self.read(log).await?;
        if is_checkpoint {
            let last_checkpoint = std::mem::replace(&mut log.checkpoint, now);
            // After an outage, the others need time to write their checkpoints.
            if !follows_failure {
                self.purge(last_checkpoint, now).await?;
            }
        }
        Ok(())
    }

    /// Keeps what a silent instance has not read. Otherwise it would come back with ended queries as open. Once
    /// those are abandoned, it has forgotten them by itself.
    async fn purge(&self, last_checkpoint: Millis, now: Millis) -> Result<()> {
        let reports = self.reports();
        let long_ago = last_checkpoint - self.queries.abandoned_after;
        let (gone, present): (Vec<_>, Vec<_>) =
            reports.iter().partition(|report| report.is_gone(&reports, now));
        let all_have_read = present.iter().map(|report| report.renewed - SILENT_AFTER).min().unwrap_or(now);
        let before = last_checkpoint.min(all_have_read.max(long_ago));
        let spent: Vec<_> =
            gone.iter().filter(|report| report.renewed < long_ago).map(|report| report.instance).collect();
        self.ledger.purge(before, &self.queries.needed_statements(), &spent).await
    }

    async fn write(&self, own: &mut Report, all: bool) -> Result<()> {
        let Queries { table, holds, statements, admission, fleet, cache, .. } = &*self.queries;
        // In this order, a statement that was sent on an older view of the fleet is in `sending` or in the batches.
        let (now, as_of) = (clock::now(), fleet.read_at.load(Ordering::Acquire));
        let sending = admission.sending();
        let writes = Vec::from_iter(cache.writes.take_unshared(all));
        let (ids, digests) = (table.take_unshared(all), holds.take_unshared(all));

        let mut batches = Vec::new();
        // This comes first, since others stop reserving a query's share of a rate when they hear that it has started.
        for some in admission.accounts().take_unshared(all).chunks(QUERIES_A_BATCH) {
            batches.push(pack(own, &Vec::from_iter(some.iter().map(|it| Record::of_spending(*it, now))))?);
        }
        for ids in ids.chunks(QUERIES_A_BATCH) {
            let mut records = Vec::with_capacity(ids.len());
            for id in ids {
                table.share(*id, |query| records.extend(Record::of_query(query)));
            }
            batches.push(pack(own, &records)?);
        }
        for digests in Vec::from_iter(&digests).chunks(QUERIES_A_BATCH) {
            let record = |digest: &&u64| Some(Record::of_hold(**digest, &holds.get(**digest)?));
            batches.push(pack(own, &digests.iter().filter_map(record).collect::<Vec<_>>())?);
        }
        for some in writes.chunks(QUERIES_A_BATCH) {
            batches.push(pack(own, &Vec::from_iter(some.iter().copied().map(Record::of_write)))?);
        }
        let mut to_store = Vec::new();
        for (proof, kept) in statements.unstored(STATEMENT_BYTES_A_ROUND) {
            match sealed::seal(&kept.statement, &kept.token) {
                Some(sealed) => to_store.push((proof, sealed)),
                None => statements.stop_storing(proof),
            }
        }
        let files = self.files.lock().clone();
        if batches.is_empty() && to_store.is_empty() && files == own.files && now - own.renewed < HEARTBEAT {
            return Ok(());
        }
        *own = Report { renewed: now, as_of, sending, files, ..own.clone() };
        let written = self.ledger.write(own, &batches, &to_store).await;
        if written.is_ok() {
            for (proof, _) in &to_store {
                statements.stop_storing(*proof);
            }
        } else {
            table.still_unshared(&ids);
            holds.still_unshared(digests);
            cache.writes.still_unshared(writes);
        }
        written
    }

    async fn read(&self, log: &mut Log) -> Result<()> {
        let began = clock::now();
        let reports = self.ledger.reports().await?;
        log.read_up_to.retain(|instance, _| reports.iter().any(|report| report.instance == *instance));
        for report in reports.iter().filter(|report| report.instance != self.identity.instance) {
            let read_up_to = log.read_up_to.entry(report.instance).or_default();
            while *read_up_to < report.sequence {
                let batches = self.ledger.batches(report.instance, *read_up_to).await?;
                *read_up_to = batches.last().map_or(report.sequence, |(sequence, _)| *sequence);
                for (_, batch) in batches {
                    if let Err(error) = self.merge(&batch) {
                        tracing::warn!("news from the instance at {} is ignored: {error}", report.address);
                        // It may have told of a write.
                        self.queries
                            .cache
                            .writes
                            .hear((crate::engine::QueryId::NONE, crate::sql::Changes::EVERYTHING));
                    }
                }
            }
        }
        log.hearing.follow(&reports, self.identity.instance, began, &self.queries.cache.writes);
        *self.reports.lock() = reports.into();
        Ok(())
    }

    fn merge(&self, batch: &[u8]) -> Result<()> {
        for (id, record) in serde_json::from_slice::<Vec<(QueryId, Record)>>(&zstd::decode_all(batch)?)? {
            record.merge_into(id, &self.queries);
        }
        Ok(())
    }

    /// The other instances, if the database is down. This one then does not know their latest queries.
    pub fn out_of_reach(&self) -> Vec<String> {
        let (reports, has_failed) = (self.reports(), self.rounds.lock().has_failed);
        let others = reports.iter().filter(|report| has_failed && report.instance != self.identity.instance);
        others
            .filter(|report| !report.is_gone(&reports, clock::now()))
            .map(|report| report.address.clone())
            .collect()
    }

    pub async fn instances(&self) -> Result<Vec<Instance>> {
        Ok(instances::list(&self.ledger.reports().await?, self.identity.instance, clock::now()))
    }

    /// Stops drains from waiting for a silent instance. If it writes again, they wait for it again.
    pub async fn forget(&self, name: &str, force: bool) -> Result<(), NotForgotten> {
        let reports = self.ledger.reports().await.map_err(NotForgotten::Database)?;
        let now = clock::now();
        let named =
            || reports.iter().filter(|report| report.address == name && !report.is_gone(&reports, now));
        if !named().any(|report| report.is_silent(now)) {
            let name = name.to_owned();
            return Err(if named().next().is_some() {
                NotForgotten::Alive(name)
            } else {
                NotForgotten::Unknown(name)
            });
        }
        for report in named().filter(|report| report.is_silent(now)) {
            if !force && instances::is_listening(report, &self.identity, &reports, now).await == Some(true) {
                return Err(NotForgotten::Listening(
                    name.to_owned(),
                    report.endpoint.clone().unwrap_or_default(),
                ));
            }
            self.mark_stopped(report).await.map_err(NotForgotten::Database)?;
        }
        self.exchange().await;
        Ok(())
    }

    async fn mark_stopped(&self, report: &Report) -> Result<()> {
        self.ledger.write(&Report { stopped: true, ..report.clone() }, &[], &[]).await
    }

    /// Forgets an instance that has been silent for long, but only if its port takes no connection. Never returns.
    async fn forget_the_dead(&self) {
        loop {
            sleep(LOOK_FOR_DEAD).await;
            let (reports, now) = (self.reports(), clock::now());
            let is_long_silent =
                |report: &Report| now - report.renewed > self.queries.abandoned_after.max(SILENT_AFTER);
            // If this instance looks silent too, these reports are only old.
            if reports.iter().any(|report| report.instance == self.identity.instance && report.is_silent(now))
            {
                continue;
            }
            for report in
                reports.iter().filter(|report| is_long_silent(report) && !report.is_gone(&reports, now))
            {
                if instances::is_listening(report, &self.identity, &reports, now).await == Some(false)
                    && self.mark_stopped(report).await.is_ok()
                {
                    tracing::info!(
                        "the instance at {} is forgotten: it is silent, and takes no connection",
                        report.address
                    );
                }
            }
        }
    }
}

fn pack(own: &mut Report, records: &[(QueryId, Record)]) -> Result<(i64, Vec<u8>)> {
    own.sequence += 1;
    let mut batch = zstd::bulk::compress(&serde_json::to_vec(records)?, 1)?;
    batch.shrink_to_fit();
    Ok((own.sequence, batch))
}

#[async_trait::async_trait]
impl Peers for Replicator {
    async fn exchange(&self) -> bool {
        let Rounds { begun, has_failed, .. } = *self.rounds.lock();
        if has_failed {
            return false;
        }
        self.round_wanted.notify_one();
        let next_round = async {
            loop {
                let round_ended = self.round_ended.notified();
                let rounds = *self.rounds.lock();
                if rounds.ended > begun {
                    return !rounds.has_failed;
                }
                round_ended.await;
            }
        };
        timeout(WAIT_FOR_ROUND, next_round).await.unwrap_or(false)
    }

    async fn stored_statement(&self, token: Token, poll: &HeaderMap) -> Result<Option<Statement>, String> {
        let sealed = self.ledger.statement(token.proof()).await.unwrap_or(None);
        sealed.map(|sealed| sealed::open(sealed, &token, poll)).transpose()
    }

    fn unconfirmed(&self, backend: BackendId, since: Millis) -> Vec<Unconfirmed> {
        let (reports, now) = (self.reports(), clock::now());
        let is_unsure = |report: &&Report| {
            report.as_of < since.max(now - SILENT_AFTER) || report.sending.contains(&backend)
        };
        let unsure = reports.iter().filter(|report| !report.is_gone(&reports, now)).filter(is_unsure);
        unsure
            .map(|report| Unconfirmed { name: report.address.clone(), is_silent: report.is_silent(now) })
            .collect()
    }
}
