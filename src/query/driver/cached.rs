//! Queries that get their result from the cache, or from an identical query's run.
//!
//! Such a query is a wait that is in no queue. Its statement is stored as any wait's is, so an instance that does not
//! have its result simply runs it.

use std::sync::Arc;

use tokio::time::{Instant, timeout, timeout_at};

use super::dispatch::Dispatch;
use super::submit::to_group;
use super::waiting::{self, HOLD_POLL, WaitPoll};
use super::{Answer, Driver, new_id};
use crate::clock;
use crate::engine::request::waiting_path;
use crate::engine::{ErrorKind, QueryError, QueryId};
use crate::link::{CacheRole, UrlState};
use crate::query::machine::Event;
use crate::query::{Claim, Ending, HistoryEvent, Outcome, Query, Started};
use crate::results::cache::{Cacheable, Entry, Fill, Found, Reader, Stage};
use crate::sql::Facts;
use crate::telemetry::METRICS;

const SHARING: &str = "an identical query is running";

/// A page of a result from the cache.
pub struct CachedPage {
    pub id: QueryId,
    /// Only the last page can do without.
    pub entry: Option<Arc<Entry>>,
    /// The page with a link has all the rows, and the last one has none.
    pub next: Option<String>,
}

/// What clients are told of a result.
pub fn note(entry: &Entry) -> String {
    format!(
        "this result is from the cache, and is {} old; it was first run as query {}",
        age(entry),
        entry.filled_by
    )
}

fn age(entry: &Entry) -> String {
    crate::figures::duration((clock::now() - entry.got_at).max(0))
}

/// `None` if the statement is simply to run.
pub(super) fn cacheable(driver: &Driver, dispatch: &Dispatch, facts: &Facts) -> Option<Arc<Cacheable>> {
    let (route, fleet) = (&dispatch.details.route, driver.fleet.snapshot());
    let settings = fleet.routing.of_group(&route.group);
    let cache = settings.cache.as_ref()?;
    let is_paused = fleet.group(&route.group).is_some_and(|group| group.settings.pause.is_some());
    let cacheable = || {
        driver.queries.cache.keys.cacheable(
            (&dispatch.statement, facts),
            &dispatch.caller,
            (&route.group, cache),
        )
    };
    let cacheable = (route.resumable && !is_paused).then(cacheable).flatten();
    if cacheable.is_none() {
        count(&route.group, "not_cacheable");
    }
    cacheable.map(Arc::new)
}

fn count(group: &str, result: &str) {
    METRICS.cache_lookups.with_label_values(&[group, result]).inc();
}

pub(super) async fn submit(driver: &Driver, mut dispatch: Dispatch, cacheable: Arc<Cacheable>) -> Answer {
    let (cache, proof) = (&driver.queries.cache, dispatch.details.proof);
    let mut found = cache.find(&cacheable, proof);
    // A wrong password is refused at once, as it would be without the cache.
    if let Found::Running(fill) = &found {
        let is_accepted = |stage: &Stage| !matches!(stage, Stage::Offered | Stage::Lost);
        let mut stage = fill.stage.subscribe();
        let _ = timeout(HOLD_POLL, stage.wait_for(|stage| !matches!(stage, Stage::Offered))).await;
        if !is_accepted(&fill.current()) {
            found = Found::Nothing;
        }
    }
    let keep = |token| driver.queries.statements.keep(token, proof, &dispatch.statement, Claim::Running);
    let note = match &found {
        Found::Kept(entry) if dispatch.url.token.is_some_and(keep) => {
            // Some clients show only the first page's warnings. A write may yet come before the poll.
            format!(
                "the cache has a result that is {} old, which is used unless a write comes first",
                age(entry)
            )
        }
        Found::Running(_) if dispatch.url.token.is_some_and(keep) => format!("waiting, as {SHARING}"),
        Found::Missing(fill) => {
            count(&cacheable.group, "miss");
            dispatch.url.cache = Some(CacheRole::Fills);
            let answer = to_group(driver, dispatch, true).await;
            let first = match &answer {
                Answer::Cluster(posted, _) => posted.page.as_ref().map(|page| page.id),
                Answer::Queued { id, .. } => driver.queries.table.read(*id, Query::id),
                _ => None,
            };
            first.map_or_else(|| cache.end(fill, Stage::Lost), |first| fill.accepted(first));
            return answer;
        }
        _ => {
            count(&cacheable.group, "bypass");
            return to_group(driver, dispatch, true).await;
        }
    };
    let Dispatch { statement, mut details, url, ruling, .. } = dispatch;
    let (id, history) = (new_id(), &driver.queries.history);
    details.first = id;
    details.route_mut().is_cached = true;
    let started = Started::of(&statement, &details, details.route.reason.clone()).after(ruling);
    let is_unverified = matches!(found, Found::Running(_));
    history.record(id, HistoryEvent::Started(if is_unverified { started.abridged() } else { started }));
    if is_unverified {
        history.record(id, HistoryEvent::Waits(SHARING.to_owned()));
    }
    cache.attend(proof, Reader { id, cacheable, found, has_lost_one: false, has_rows: false });
    waiting::begin_wait(driver, id, details, url, note).await
}

pub(super) async fn poll(wait: &WaitPoll<'_>) -> Answer {
    let (cache, proof, until) = (&wait.driver.queries.cache, wait.details.proof, Instant::now() + HOLD_POLL);
    loop {
        if let Some(answer) = wait.tell(Event::WaitPolled(wait.id)) {
            return answer;
        }
        if let Some(refusal) = wait.refusal_by_block() {
            return wait.fail(QueryError::new(ErrorKind::Rejected, refusal));
        }
        let Some(mut reader) = cache.reader(proof) else { return run(wait, None).await };
        let (entry, result) = match reader.found.clone() {
            Found::Kept(entry) => (entry, "hit"),
            Found::Missing(fill) => {
                fill.accepted(wait.id);
                return run(wait, Some(CacheRole::Fills)).await;
            }
            Found::Nothing => return run(wait, None).await,
            Found::Running(fill) => {
                let mut changes = fill.stage.subscribe();
                match stage_of(wait.driver, &fill) {
                    Stage::Kept(entry) => (entry, "shared"),
                    Stage::Lost if !reader.has_lost_one => {
                        reader.found = cache.find(&reader.cacheable, proof);
                        reader.has_lost_one = true;
                        cache.attend(proof, reader);
                        continue;
                    }
                    Stage::Lost | Stage::Failed => return run(wait, None).await,
                    Stage::Offered | Stage::Running | Stage::Complete => {
                        cache.attend(proof, reader);
                        if let Some(adoption) = fill.adopt() {
                            return Answer::Adopt(adoption, Box::new(wait.still_queued(None)));
                        }
                        if timeout_at(until, changes.changed()).await.is_err() {
                            return wait.still_queued(None);
                        }
                        continue;
                    }
                }
            }
        };
        if !cache.is_fresh(&entry, &reader.cacheable) {
            return run(wait, None).await;
        }
        if !std::mem::replace(&mut reader.has_rows, true) {
            record(wait, &entry, result);
        }
        cache.attend(proof, Reader { found: Found::Kept(entry.clone()), ..reader });
        let next = UrlState { cache: Some(CacheRole::HasRows), ..wait.url }.on(&waiting_path(wait.id), None);
        return Answer::Cached(CachedPage { id: wait.id, entry: Some(entry), next: Some(next) });
    }
}

/// Also ends a fill whose query has ended without it, or is stuck.
fn stage_of(driver: &Driver, fill: &Fill) -> Stage {
    if matches!(fill.current(), Stage::Running) {
        let judge = |query: &Query| {
            let has_failed = matches!(query.outcome(), Some(Outcome::Failed(_)));
            (has_failed, query.has_open_step(), query.seen())
        };
        let (has_failed, is_open, seen) =
            driver.queries.table.read(fill.first_id(), judge).unwrap_or_default();
        if (has_failed || !is_open || fill.is_stuck(seen)) && matches!(fill.current(), Stage::Running) {
            driver.queries.cache.end(fill, if has_failed { Stage::Failed } else { Stage::Lost });
        }
    }
    fill.current()
}

fn record(wait: &WaitPoll, entry: &Entry, result: &str) {
    let (group, history) = (&wait.details.route.group, &wait.driver.queries.history);
    count(group, result);
    METRICS.cache_saved_cpu.with_label_values(&[group]).inc_by(entry.cpu_millis as f64 / 1000.0);
    let (filled_by, saved_cpu_millis, delivered) = (entry.filled_by, entry.cpu_millis, entry.rows.row_bytes);
    history.record(wait.id, HistoryEvent::Cached { filled_by, saved_cpu_millis, delivered });
    // Some clients never ask for the last page.
    history.record(wait.id, HistoryEvent::Ended(Outcome::Finished));
}

/// Sends the query to its group's queue, as an ordinary one.
async fn run(wait: &WaitPoll<'_>, cache: Option<CacheRole>) -> Answer {
    wait.driver.queries.cache.take_reader(wait.details.proof);
    count(&wait.details.route.group, if cache.is_some() { "miss" } else { "bypass" });
    let mut next = wait.details.after_wait(clock::now());
    next.route_mut().is_cached = false;
    wait.move_to_queue(next, UrlState { cache, ..wait.url }).await
}

/// For the poll that follows the rows. Any instance can answer it.
pub(super) fn last_page(driver: &Driver, id: QueryId, proof: u64) -> Answer {
    let is_own =
        |query: &Query| query.details_for(id, Some(proof)).is_some_and(|details| details.route.is_cached);
    if driver.queries.table.read(id, is_own) == Some(true) {
        finish(driver, id);
    }
    let entry = driver.queries.cache.take_reader(proof).and_then(|reader| match reader.found {
        Found::Kept(entry) if reader.has_rows => Some(entry),
        _ => None,
    });
    Answer::Cached(CachedPage { id, entry, next: None })
}

pub(super) fn finish(driver: &Driver, id: QueryId) {
    driver
        .queries
        .handle(id, Event::Closed { step: id, backend: None, ending: Ending::Ended(Outcome::Finished) });
}
