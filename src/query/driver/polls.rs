//! Requests to the URIs of a run on a cluster. The proxy relays them, and calls these functions on the way.

use std::collections::HashMap;
use std::sync::Arc;

use http::HeaderMap;
use parking_lot::Mutex;

use super::reports::{self, LastPage};
use super::{Answer, Driver, PACE, rows, waiting};
use crate::clock::{self, Millis};
use crate::engine::request::starts_query;
use crate::engine::{ErrorKind, Fault, QueryId, Report};
use crate::fleet::Member;
use crate::identity::Caller;
use crate::link::{Link, Token, UrlState};
use crate::query::machine::{Event, FailedPoll, NoRetry, Recovery, Reply, Rerun, poll_digest};
use crate::query::{Access, Basis, Ending, HoldKind, Outcome, PollError, Progress, Query, State, Step};
use crate::results::NotResumed;
use crate::telemetry::METRICS;

const RETRIES_A_SECOND: Millis = 20;
const RETRY_BURST: Millis = 100;

pub struct Poll<'a> {
    pub id: QueryId,
    pub backend: &'a Arc<Member>,
    pub link: &'a Link<'a>,
    /// As the client sent them.
    pub headers: &'a HeaderMap,
    pub caller: &'a Arc<Caller>,
}

/// What Segue has read of a page before any of it goes to the client.
pub struct PageFacts {
    pub id: QueryId,
    /// The backend of the next poll. The last page has none.
    pub next: Option<Arc<Member>>,
    /// These three are read only for a poll whose URL says that the query may be run again.
    pub may_have_rows: bool,
    pub columns: Option<u64>,
    pub error_name: Option<String>,
}

impl Poll<'_> {
    /// True if `before_start` must be called for it.
    pub fn needs_leave_to_start(&self, driver: &Driver) -> bool {
        let path = self.link.issued.split_once('?').map_or(self.link.issued, |(path, _)| path);
        let is_withdrawn = |query: &Query| {
            query.step(self.id).is_some_and(|step| step.state == State::Closed(Ending::Withdrawn))
        };
        starts_query(path)
            && (self.link.state.writes || driver.queries.table.read(self.id, is_withdrawn) == Some(true))
    }

    /// True if `recover_page` must be called for this page.
    pub fn needs_recovery(&self, page: &PageFacts) -> bool {
        let has_second_chance = self.link.state.has_second_chance;
        self.has_other_columns(page)
            || page.error_name.as_ref().is_some_and(|name| PollError::may_do_better(name, has_second_chance))
    }

    fn has_other_columns(&self, page: &PageFacts) -> bool {
        matches!((self.link.state.columns, page.columns), (Some(seen), Some(now)) if seen != now)
    }

    pub(super) fn access(&self) -> Access {
        Access::new(self.caller, &self.caller.for_cluster(self.headers), Some(self.link.issued))
    }

    /// Tells the query of an event, and keeps the means to act on the run as its client.
    fn tell(&self, driver: &Driver, step: QueryId, event: Event) -> Option<Reply> {
        driver.queries.handle_with(step, event, Some(&|| self.access()), |held| {
            held.access.get_or_insert_with(|| Arc::new(self.access()));
        })
    }

    fn first_id(&self, driver: &Driver) -> QueryId {
        driver.queries.table.read(self.id, |query| query.id()).unwrap_or(self.id)
    }
}

/// For the poll that would start a write, or a read that is cancelled. `Some` if Segue has acknowledged a cancel, of which no cluster has heard.
///
/// A query that has waited already depends on the database, so for one of those this is exact across instances.
pub async fn before_start(driver: &Driver, poll: &Poll<'_>) -> Option<Answer> {
    let is_unstarted = || {
        let step =
            driver.queries.table.read(poll.id, |query| query.step(poll.id).map(Step::is_in_segues_hands));
        step.flatten().unwrap_or(true)
    };
    let mut must_agree = poll.link.state.has_waited && is_unstarted();
    if must_agree {
        // An earlier copy of this poll may have started it through another instance.
        must_agree = driver.peers.exchange().await && is_unstarted();
    }
    let tell = |event| driver.queries.handle_with(poll.id, event, Some(&|| poll.access()), |_| {});
    let mut reply =
        tell(Event::Starting { step: poll.id, proof: poll.link.state.token.as_ref().map(Token::proof) });
    if must_agree && reply.is_none() {
        driver.peers.exchange().await;
        reply = tell(Event::StartShared(poll.id));
    }
    match reply? {
        Reply::Fail(error) => Some(Answer::Failed(poll.first_id(driver), error)),
        Reply::Repeat(_) | Reply::Recover(_) => None,
    }
}

/// The page is going to the client.
pub fn page_served(driver: &Driver, poll: &Poll, page: &PageFacts) {
    if page.id != poll.id {
        follow_new_id(driver, poll, page.id);
    }
    if let Some(changes) = poll.link.state.changes {
        super::filling::note_write(driver, page.id, changes);
    }
    let progress = if !poll.link.state.retryable {
        Progress::RowsDelivered
    } else if page.may_have_rows {
        Progress::FirstRowsSent(poll_digest(poll.link.issued))
    } else {
        Progress::Polled
    };
    let backend = page.next.as_ref().unwrap_or(poll.backend).backend.id;
    poll.tell(driver, page.id, Event::Answered { step: page.id, backend, progress });
}

/// Presto may run a query again by itself, under a new id.
fn follow_new_id(driver: &Driver, poll: &Poll, id: QueryId) {
    let (queries, backend, now) = (&driver.queries, poll.backend.backend.id, clock::now());
    let details = queries.table.read(poll.id, |query| query.step(poll.id)?.details.clone()).flatten();
    if let Some(details) = details {
        queries
            .handle(id, Event::Began(Step::posted(id, backend, Some(Arc::new(details.next_step(now))), now)));
    }
    queries
        .handle(poll.id, Event::Closed { step: poll.id, backend: Some(backend), ending: Ending::Superseded });
}

pub fn heartbeat_served(driver: &Driver, poll: &Poll) {
    let progress = if poll.link.state.retryable { Progress::Polled } else { Progress::RowsDelivered };
    poll.tell(driver, poll.id, Event::Answered { step: poll.id, backend: poll.backend.backend.id, progress });
}

/// The cluster has acknowledged a DELETE of one of the run's own URIs.
pub fn cancel_served(driver: &Driver, poll: &Poll) {
    if poll.link.state.resuming.is_some() {
        poll.tell(driver, poll.id, Event::ReadGivenUp(poll.id));
    }
    if let Some(delivered) = poll.link.state.delivered {
        reports::record(driver, poll.id, Basis::SoFar, Report::default(), Some(delivered.bytes));
    }
    let event =
        Event::CancelAcknowledged { step: poll.id, backend: poll.backend.backend.id, by_own_uri: true };
    poll.tell(driver, poll.id, event);
}

/// The cluster has not answered such a DELETE. True if the query is cancelled all the same, as a read can be.
pub async fn cancel_failed(driver: &Driver, poll: &Poll<'_>) -> bool {
    let details = driver.find_step(poll.id).await.and_then(|step| step.details);
    let proof = poll.link.state.token.as_ref().map(Token::proof);
    let is_own_read = details.is_some_and(|details| Some(details.proof) == proof && !details.route.writes);
    if is_own_read {
        poll.tell(driver, poll.id, Event::ReadGivenUp(poll.id));
    }
    is_own_read
}

/// The client has had the whole of the last page. `url` is the state of its poll.
pub async fn last_page_delivered(
    driver: &Driver,
    id: QueryId,
    backend: &Arc<Member>,
    url: &UrlState,
    page: LastPage,
) {
    // One that fails before it runs has no workers.
    let has_run = page.report.cost.elapsed_millis
        > page.report.cost.queued_millis.map(|queued| queued.saturating_add(500));
    if page.report.error.is_some() && has_run {
        let access = driver.queries.table.with_held(id, |held| held.access.clone()).flatten();
        driver.queries.stopped.offer(reports::Stopped { id, backend: backend.clone(), access });
    }
    let ending = Ending::Ended(Outcome::of_error(page.report.error_name()));
    driver.queries.handle(id, Event::Closed { step: id, backend: Some(backend.backend.id), ending });
    // History has the query under its first id, which only another instance may know yet.
    if url.waited.is_some() && driver.queries.table.read(id, Query::has_moved) == Some(false) {
        driver.peers.exchange().await;
    }
    reports::record(driver, id, Basis::LastPage, page.report, page.delivered);
}

/// `None` if the page is to go to the client after all.
pub async fn recover_page(driver: &Driver, poll: &Poll<'_>, page: &PageFacts) -> Option<Answer> {
    if !poll.has_other_columns(page) {
        return recover(driver, poll, &PollError::Failed(page.error_name.clone()?)).await;
    }
    // A client keeps the first columns that it sees.
    Some(rows::give_up(driver, poll, &NotResumed::OtherColumns))
}

/// For a poll that has gone wrong. `None` leaves the client with whatever the backend said.
pub async fn recover(driver: &Driver, poll: &Poll<'_>, error: &PollError) -> Option<Answer> {
    let token = poll.link.state.token?;
    let step = driver.find_step(poll.id).await;
    let first = poll.first_id(driver);
    let mut hindrance = None;
    loop {
        match ask_query(driver, poll, token, error, hindrance.as_ref())? {
            Recovery::PassOn => return None,
            Recovery::KeepPolling { url, note } => {
                tokio::time::sleep(PACE).await;
                let next = url.on(poll.link.issued, Some(poll.backend.backend.id));
                return Some(Answer::Queued { id: first, next, note });
            }
            Recovery::Fail(failure) => {
                let is_proven = step.as_ref().is_some_and(|step| step.details.is_some());
                if let (Some(digest), PollError::Forgotten, true) =
                    (poll.link.state.transaction, error, is_proven)
                {
                    driver.queries.holds.release(HoldKind::Transaction, digest, poll.backend.backend.id);
                }
                let url = &poll.link.state;
                if is_proven
                    && step.is_some_and(|step| step.is_open())
                    && failure.kind == ErrorKind::Lost
                    && !url.retryable
                    && !url.writes
                {
                    METRICS
                        .reads_not_resumed
                        .with_label_values(&[&*poll.backend.group, "not_run_again"])
                        .inc();
                }
                return Some(Answer::Failed(first, failure));
            }
            Recovery::RunAgain(rerun) => match prepare(driver, poll, token, error, &rerun).await {
                Ok(()) => {
                    let rest = if rerun.url.resuming.is_some() {
                        ", and to deliver the rest of its rows"
                    } else {
                        ""
                    };
                    let note = format!("{}, so the query is to run again{rest}", rerun.failure);
                    return Some(waiting::begin_wait(driver, rerun.id, rerun.details, rerun.url, note).await);
                }
                Err(why) => hindrance = Some(why),
            },
        }
    }
}

fn ask_query(
    driver: &Driver,
    poll: &Poll,
    token: Token,
    error: &PollError,
    hindrance: Option<&NoRetry>,
) -> Option<Recovery> {
    let failed = FailedPoll {
        step: poll.id,
        backend: poll.backend,
        issued: poll.link.issued,
        url: poll.link.state,
        proof: token.proof(),
        error,
        fleet: &driver.fleet.snapshot(),
        hindrance,
    };
    match driver.queries.handle(poll.id, Event::PollFailed(&failed))? {
        Reply::Recover(recovery) => Some(recovery),
        Reply::Repeat(_) | Reply::Fail(_) => None,
    }
}

/// Makes sure that the statement can be had, and spends from the group's allowance.
async fn prepare(
    driver: &Driver,
    poll: &Poll<'_>,
    token: Token,
    error: &PollError,
    rerun: &Rerun,
) -> Result<(), NoRetry> {
    if rerun.is_repeat {
        return Ok(());
    }
    driver
        .statement(token, &poll.caller.for_cluster(poll.headers), poll.caller)
        .await
        .map_err(NoRetry::NoStatement)?;
    if !driver.retry_budgets.spend(&rerun.details.route.group, clock::now()) {
        return Err(NoRetry::NoBudget);
    }
    tracing::info!(query = %rerun.details.first, "the query is to run again: {}", rerun.failure);
    METRICS.retries.with_label_values(&[&poll.backend.group, poll.backend.name()]).inc();
    METRICS.retries_on_java.inc_by(rerun.changes_group.into());
    if let PollError::Failed(name) = error {
        poll.backend.backend.query_failed(Fault::of_error(name));
    }
    Ok(())
}

/// For each group, the time up to which its allowance of retries is spent.
#[derive(Default)]
pub(super) struct RetryBudgets(Mutex<HashMap<String, Millis>>);

impl RetryBudgets {
    fn spend(&self, group: &str, now: Millis) -> bool {
        const COST: Millis = 1000 / RETRIES_A_SECOND;
        let mut budgets = self.0.lock();
        budgets.retain(|_, spent| *spent > now);
        let spent = budgets.entry(group.to_owned()).or_insert(now);
        let has_room = *spent - now < RETRY_BURST * COST;
        if has_room {
            *spent += COST;
        }
        has_room
    }
}
