//! Segue's own calls about runs: to learn what has become of one, and to cancel one.

use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{Driver, reports};
use crate::engine::{QueryId, QueryStatus, Report};
use crate::fleet::Member;
use crate::query::machine::{Check, Event, OUTCOME_UNKNOWN, Purpose};
use crate::query::queries::Discard;
use crate::query::{Access, Basis, HistoryEvent, Outcome, Query, Step};
use crate::upstream::CallError;

const STOPPED_WRITE: &str = "the write was stopped, but it may have committed first. Its outcome is unknown: check before you run it again";
const CHECKS_AT_ONCE: usize = 32;
const DISCARDS_AT_ONCE: usize = 2000;
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A cluster takes a moment to stop a query, so it is asked after each of these pauses.
const MILLIS_BEFORE_ASKING: [u64; 4] = [0, 50, 250, 1000];
/// A coordinator that stays out of reach for longer gives the query up by itself.
const SECONDS_BEFORE_DISCARDS: [u64; 4] = [0, 2, 10, 30];

/// Never returns.
pub(super) async fn make_checks(driver: &Driver) {
    let mut checks = driver.queries.checks.receiver.lock().await;
    let checks = futures::stream::poll_fn(|context| checks.poll_recv(context));
    checks.for_each_concurrent(CHECKS_AT_ONCE, |it| async move { drop(check(driver, it).await) }).await;
}

/// Never returns.
pub(super) async fn discard_runs(driver: &Driver) {
    let mut discards = driver.queries.discards.receiver.lock().await;
    let discards = futures::stream::poll_fn(|context| discards.poll_recv(context));
    discards.for_each_concurrent(DISCARDS_AT_ONCE, |it| discard(driver, it)).await;
}

async fn discard(driver: &Driver, Discard { step, backend, access }: Discard) {
    for seconds in SECONDS_BEFORE_DISCARDS {
        sleep(Duration::from_secs(seconds)).await;
        match cancel(driver, &backend, step, access.as_ref()).await {
            Err(cause) if cause.is_transient() => {}
            _ => return,
        }
    }
}

/// Tells the query what its cluster says. The error is why the cluster did not take a cancel.
pub(super) async fn check(driver: &Driver, mut check: Check) -> Result<(), CallError> {
    let backend = driver.fleet.snapshot().by_id(check.backend).cloned().ok_or(CallError::Unreachable)?;
    // A streaming engine's query lasts as long as its connection, which the instance that has it closes.
    if backend.is_streaming() || (backend.health.is_down() && check.purpose == Purpose::Silence) {
        return Ok(());
    }
    let Some(mut access) = driver.queries.table.with_held(check.step, |held| held.access.clone()) else {
        return Ok(());
    };
    // The address of a removed backend may be somebody else's by now, so it gets no credentials unasked.
    if backend.retired && check.purpose == Purpose::Silence {
        access = None;
    }
    let latest = Mutex::new(Report::default());
    let ask = async || {
        let ask = |access| driver.clusters.status(&backend, check.step, access);
        let (status, report) = as_client_or_segue(access.as_deref(), ask).await.ok()?;
        *latest.lock() = report;
        Some(status)
    };
    let may_write =
        driver.queries.table.read(check.step, |query| query.step(check.step).map(Step::may_write));
    let (mut status, mut taken) = (None, Ok(()));
    if check.purpose == Purpose::Silence
        || (check.purpose == Purpose::Cancel && may_write == Some(Some(true)))
    {
        status = ask().await;
    }
    // A write that is finishing commits whatever happens. Cancelled then, it would only look as if it had not.
    if check.purpose == Purpose::Cancel
        && matches!(status, None | Some(QueryStatus::Active | QueryStatus::Unknown))
    {
        taken = cancel(driver, &backend, check.step, access.as_deref()).await;
        if taken.is_ok() {
            check.purpose = Purpose::AfterCancel;
        } else if may_write == Some(Some(false))
            && (backend.health.is_down() || taken == Err(CallError::Refused))
        {
            driver.queries.handle(check.step, Event::ReadGivenUp(check.step));
            return Ok(());
        } else if status.is_none() {
            status = ask().await;
        }
    }
    if matches!(check.purpose, Purpose::AfterCancel | Purpose::AfterClientsCancel) {
        for millis in MILLIS_BEFORE_ASKING {
            sleep(Duration::from_millis(millis)).await;
            status = ask().await;
            if !matches!(status, Some(QueryStatus::Active | QueryStatus::Unknown)) {
                break;
            }
        }
    }
    let basis = match status {
        None | Some(QueryStatus::Unknown) => None,
        Some(QueryStatus::Active | QueryStatus::Finishing) => Some(Basis::SoFar),
        Some(QueryStatus::Ended(_) | QueryStatus::CutShort(_)) => Some(Basis::Status),
    };
    let was_stopped = matches!(status, Some(QueryStatus::Ended(Some(_)) | QueryStatus::CutShort(_)));
    driver.queries.handle(check.step, Event::Checked { check, status });
    if was_stopped && driver.queries.table.read(check.step, |query| query.outcome().is_some()) == Some(true) {
        driver.queries.stopped.offer(reports::Stopped { id: check.step, backend: backend.clone(), access });
    }
    let is_unknown = |query: &Query| {
        matches!(query.outcome(), Some(Outcome::Failed(name)) if name == OUTCOME_UNKNOWN).then(|| query.id())
    };
    if let Some(first) = driver.queries.table.read(check.step, is_unknown).flatten() {
        driver.queries.history.record(first, HistoryEvent::Explained(STOPPED_WRITE.to_owned()));
    }
    if let Some(basis) = basis {
        reports::record(driver, check.step, basis, latest.into_inner(), None);
    }
    taken
}

async fn cancel(
    driver: &Driver,
    backend: &Member,
    id: QueryId,
    access: Option<&Access>,
) -> Result<(), CallError> {
    as_client_or_segue(access, |access| driver.clusters.cancel(backend, id, access)).await
}

/// A cluster may deny Segue's own login what it allows a query's user, and that user's login may have expired.
pub(super) async fn as_client_or_segue<'a, T, F>(
    access: Option<&'a Access>,
    call: impl Fn(Option<&'a Access>) -> F,
) -> Result<T, CallError>
where
    F: Future<Output = Result<T, CallError>>,
{
    let result = timeout(CALL_TIMEOUT, call(access)).await.unwrap_or(Err(CallError::TimedOut));
    match result {
        Err(CallError::Status(status)) if access.is_some() && status.is_client_error() => {
            timeout(CALL_TIMEOUT, call(None)).await.unwrap_or(Err(CallError::TimedOut))
        }
        result => result,
    }
}
