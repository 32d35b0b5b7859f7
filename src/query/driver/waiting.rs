//! A query that waits in Segue, for a preflight check or a place. Only its own client's poll sends it to a cluster.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::dispatch::Dispatch;
use super::logins::{self, Login};
use super::submit::{count_verdict, refuse_dispatch};
use super::{Answer, Driver, PACE, cached, new_id};
use crate::admission::{Admission, Blocked};
use crate::clock;
use crate::engine::request::waiting_path;
use crate::engine::{Engine, ErrorKind, QueryError, QueryId, Statement};
use crate::identity::Caller;
use crate::link::{CacheRole, Token, UrlState};
use crate::query::machine::{Event, NoRetry, Reply};
use crate::query::table::PendingVerdict;
use crate::query::{Access, Attempt, Claim, Details, Ending, HistoryEvent, Outcome, Posted, Started, Step};
use crate::routing::Verdict;
use crate::telemetry::METRICS;

/// The engines hold a poll for as long.
pub(super) const HOLD_POLL: Duration = Duration::from_secs(1);

/// Puts a new query in its group's queue. `blocked` is what it waits for.
pub(super) async fn enqueue(driver: &Driver, dispatch: Dispatch, blocked: Blocked) -> Answer {
    let (route, why) = (dispatch.details.route.clone(), &blocked.error);
    let has_room = |is_unverified| driver.queries.admission.check_room(&route, is_unverified, &blocked);
    if route.preflight.is_none() && driver.fleet.snapshot().routing.of_group(&route.group).max_waiting == 0 {
        return refuse_dispatch(driver, &dispatch, why);
    }
    let is_unverified =
        match logins::verify(driver, &route, &dispatch.statement.headers, &dispatch.caller).await {
            Login::Refused(posted) => return Answer::Cluster(posted, dispatch.url),
            Login::Accepted => false,
            Login::Unverified => true,
        };
    if let Err(error) = has_room(is_unverified) {
        return refuse_dispatch(driver, &dispatch, &error);
    }
    let claim = if is_unverified { Claim::Unverified } else { Claim::Waiting };
    let keep =
        |token| driver.queries.statements.keep(token, dispatch.details.proof, &dispatch.statement, claim);
    if !dispatch.url.token.is_some_and(keep) {
        return refuse_dispatch(
            driver,
            &dispatch,
            &Admission::queue_is_full(&route.group, "limits.kept_statements", why),
        );
    }
    let Dispatch { statement, mut details, url, ruling, .. } = dispatch;
    details.first = new_id();
    details.is_unverified = is_unverified;
    // History gets the rest of the statement once a cluster has accepted it.
    let started = Started::of(&statement, &details, format!("{}; waited, as {}", route.reason, why.message));
    driver.queries.history.record(details.first, HistoryEvent::Started(started.after(ruling).abridged()));
    driver.queries.history.record(details.first, HistoryEvent::Waits(why.message.clone()));
    if route.preflight.is_none() {
        details.route_mut().reason.push_str("; waited");
    }
    begin_wait(driver, details.first, details, url, format!("waiting, as {}", why.message)).await
}

/// Stores the wait and its statement, if the database is up, before the client hears of it.
pub(super) async fn begin_wait(
    driver: &Driver,
    id: QueryId,
    details: Details,
    url: UrlState,
    note: String,
) -> Answer {
    let (first, proof) = (details.first, details.proof);
    driver.queries.handle(id, Event::Began(Step::waiting(id, details, clock::now())));
    while driver.peers.exchange().await && driver.queries.statements.is_unstored(proof) {}
    queued(first, id, url, Some(note))
}

/// Serves a poll of a wait. `headers` are the poll's, as a cluster would get them.
pub async fn poll(
    driver: &Driver,
    id: QueryId,
    url: UrlState,
    headers: &HeaderMap,
    caller: &Arc<Caller>,
) -> Answer {
    let Some(token) = url.token else { return Answer::NotFound(id) };
    if url.cache == Some(CacheRole::HasRows) {
        return cached::last_page(driver, id, token.proof());
    }
    let details = match driver.find_step(id).await {
        Some(Step { details: Some(details), backend: None, .. }) if details.proof == token.proof() => details,
        Some(Step { details: Some(_), .. }) => return Answer::NotFound(id),
        _ => {
            let problem = "this instance does not know it: it has expired, or the database was down";
            return wait_for_statement(id, id, url, problem).await;
        }
    };
    let url = UrlState {
        writes: url.writes || details.route.writes,
        retryable: url.retryable && details.route.need.retryable,
        has_waited: true,
        ..url
    };
    let poll = WaitPoll { driver, id, details, token, url, headers, caller };
    match poll.details.route.preflight {
        Some(_) => poll.await_verdict().await,
        None if poll.details.route.is_cached => cached::poll(&poll).await,
        None => poll.await_turn().await,
    }
}

pub(super) struct WaitPoll<'a> {
    pub driver: &'a Driver,
    pub id: QueryId,
    pub details: Arc<Details>,
    token: Token,
    pub url: UrlState,
    headers: &'a HeaderMap,
    caller: &'a Arc<Caller>,
}

impl WaitPoll<'_> {
    /// Tells the query of an event. `Some` if that ends this poll.
    pub fn tell(&self, event: Event) -> Option<Answer> {
        let first = self.details.first;
        let client = || {
            // Some clients send no user with their polls.
            let mut headers = self.headers.clone();
            if let Some(statement) = self.driver.queries.statements.get(self.details.proof) {
                headers = statement.headers.clone();
                headers.extend(self.headers.clone());
            }
            Access::new(self.caller, &headers, None)
        };
        match self.driver.queries.handle_with(self.id, event, Some(&client), |_| {})? {
            Reply::Fail(error) => Some(Answer::Failed(first, error)),
            Reply::Repeat(sealed) => {
                let link = BASE64_STANDARD.decode(sealed).ok().and_then(|sealed| self.token.open(sealed));
                let next = link.and_then(|link| String::from_utf8(link).ok());
                Some(next.map_or(Answer::NotFound(first), |next| Answer::Queued {
                    id: first,
                    next,
                    note: None,
                }))
            }
            Reply::Recover(_) => None,
        }
    }

    fn close(&self, ending: Ending) {
        self.tell(Event::Closed { step: self.id, backend: None, ending });
    }

    /// Keeps the link that the client is sent, so that a repeated poll leads to the same place on any instance.
    fn close_with_link(&self, link: String) {
        self.close(Ending::HandedOver(BASE64_STANDARD.encode(self.token.seal(link.into_bytes()))));
    }

    pub fn fail(&self, error: QueryError) -> Answer {
        self.driver.queries.fail(self.id, None, &error);
        Answer::Failed(self.details.first, error)
    }

    pub fn still_queued(&self, note: Option<String>) -> Answer {
        queued(self.details.first, self.id, UrlState { stalled_since: None, ..self.url }, note)
    }

    async fn lacks_statement(&self, problem: &str) -> Answer {
        match wait_for_statement(self.details.first, self.id, self.url, problem).await {
            Answer::Failed(_, error) => self.fail(error),
            answer => answer,
        }
    }

    async fn await_turn(&self) -> Answer {
        let (admission, route) = (&self.driver.queries.admission, &self.details.route);
        let bell = admission.bell(self.id, &route.group);
        let until = Instant::now() + HOLD_POLL;
        let (mut tried, mut note) = (Vec::new(), None);
        loop {
            if let Some(answer) = self.tell(Event::WaitPolled(self.id)) {
                return answer;
            }
            if let Some(refusal) = self.refusal_by_block() {
                return self.fail(QueryError::new(ErrorKind::Rejected, refusal));
            }
            let blocked = match admission.take_turn(self.id, route, &tried) {
                Ok(permit) => {
                    let mut dispatch =
                        match self.driver.statement(self.token, self.headers, self.caller).await {
                            Ok(statement) => self.dispatch(statement),
                            Err(problem) => {
                                drop(permit);
                                return self.lacks_statement(&problem).await;
                            }
                        };
                    dispatch.tried = tried;
                    if let Some(posted) = dispatch.post(self.driver, &permit).await {
                        if posted.page.is_some() {
                            permit.spend();
                        }
                        let answer = self.hand_over(dispatch, posted);
                        drop(permit);
                        return self.unless_cancelled(answer).await;
                    }
                    tried = dispatch.tried;
                    None
                }
                Err(blocked) => blocked,
            };
            if let (Some(blocked), 1..) = (&blocked, self.details.number) {
                note = note.or_else(|| self.tell_cause(&blocked.error));
            }
            let routing = self.driver.fleet.snapshot().routing.clone();
            let settings = routing.of_group(&route.group);
            if let Some(answer) = self.tell(Event::StillBlocked { step: self.id, blocked, settings }) {
                return answer;
            }
            if timeout_at(until, bell.notified()).await.is_err() || Instant::now() >= until {
                return self.still_queued(note);
            }
        }
    }

    /// A block stops the queries that wait too, but not one that has run and is only moving.
    pub fn refusal_by_block(&self) -> Option<String> {
        let sender = self.details.route.sender(Some(self.details.fingerprint));
        let snapshot = self.driver.fleet.snapshot();
        Some(snapshot.policy.block_of(&sender, clock::now()).filter(|_| self.details.retries == 0)?.refusal())
    }

    /// For a wait that follows a check or a failed run, whose cause is not known until it is polled.
    ///
    /// Returns the note for the client, the first time.
    fn tell_cause(&self, why: &QueryError) -> Option<String> {
        let queries = &self.driver.queries;
        let is_news =
            !queries.table.with_held(self.id, |held| std::mem::replace(&mut held.has_told_cause, true))?;
        is_news.then(|| {
            queries.history.record(self.details.first, HistoryEvent::Waits(why.message.clone()));
            format!("waiting, as {}", why.message)
        })
    }

    fn dispatch(&self, mut statement: Statement) -> Dispatch {
        if self.url.resuming.is_some() {
            // The rows of a spooled result could not be matched.
            statement.headers.remove(&Engine::Trino.headers().data_encoding);
        }
        Dispatch {
            statement,
            caller: self.caller.clone(),
            details: self.details.after_wait(clock::now()),
            url: UrlState { stalled_since: None, ..self.url },
            ruling: Default::default(),
            tried: Vec::new(),
        }
    }

    fn hand_over(&self, dispatch: Dispatch, posted: Posted) -> Answer {
        let Some(page) = &posted.page else {
            // A client whose login is refused may come back with a fresh token.
            if !posted.refuses_login() {
                let message =
                    format!("backend {} refused the statement, with {}", posted.from.name(), posted.status);
                self.fail(QueryError::new(ErrorKind::Rejected, message));
            }
            return Answer::Cluster(Box::new(posted), dispatch.url);
        };
        if self.url.resuming.is_some() && (page.has_rows || page.next.is_none()) {
            let message =
                format!("backend {} ended the new run at once, so it cannot be resumed", posted.from.name());
            return self.fail(QueryError::new(ErrorKind::Lost, message));
        }
        let (history, details) = (&self.driver.queries.history, &dispatch.details);
        let whole = Started::of(&dispatch.statement, details, details.route.reason.clone());
        if details.retries == 0 && whole.is_long() {
            history.record(details.first, HistoryEvent::Started(whole));
        }
        let attempt = Attempt {
            id: page.id,
            step: details.number,
            began: details.began,
            waited: details.waited,
            owner: posted.holder().clone(),
            reason: Some(dispatch.reason(self.driver, posted.holder())),
            failure: None,
        };
        history.record(details.first, HistoryEvent::Attempted(Box::new(attempt)));
        let waited = (details.began - self.details.began) as f64 / 1000.0;
        METRICS.waiting_time.with_label_values(&[&details.route.group]).observe(waited);

        let url = dispatch.accept(self.driver, &posted, page);
        match &page.next {
            Some((holder, target)) => self.close_with_link(url.on(target, Some(holder.backend.id))),
            None => self.close(Ending::Superseded),
        }
        Answer::Cluster(Box::new(posted), url)
    }

    /// Stores the hand-over before the client hears of it. A cancel may have reached another instance meanwhile.
    async fn unless_cancelled(&self, answer: Answer) -> Answer {
        self.driver.peers.exchange().await;
        self.tell(Event::CancelShared);
        let is_cancelled =
            self.driver.queries.table.read(self.id, |query| query.outcome() == Some(&Outcome::Cancelled));
        if is_cancelled == Some(true) {
            Answer::Failed(self.details.first, QueryError::cancelled())
        } else {
            answer
        }
    }

    async fn await_verdict(&self) -> Answer {
        if let Some(answer) = self.tell(Event::WaitPolled(self.id)) {
            return answer;
        }
        let table = &self.driver.queries.table;
        let mut pending = table.with_held(self.id, |held| Some(held.preflight.as_ref()?.0.clone())).flatten();
        if pending.is_none() {
            let statement = match self.driver.statement(self.token, self.headers, self.caller).await {
                Ok(statement) => statement,
                Err(problem) => return self.lacks_statement(&problem).await,
            };
            pending = table.with_held(self.id, |held| {
                held.preflight.get_or_insert_with(|| Box::new(self.start_preflight(statement))).0.clone()
            });
        }
        let Some(mut pending) = pending else { return self.still_queued(None) };
        let _ = timeout(HOLD_POLL, pending.wait_for(Option::is_some)).await;
        let verdict = pending.borrow().clone();
        if let Some(answer) = self.tell(Event::WaitPolled(self.id)) {
            return answer;
        }
        match verdict {
            None => self.still_queued(None),
            Some(Ok(verdict)) => self.join_queue(&verdict).await,
            Some(Err(error)) => {
                METRICS.plan_checks.with_label_values(&["unavailable"]).inc();
                self.fail(error)
            }
        }
    }

    /// The preflight outlives this poll. The table drops it, and so cancels its probes, when the wait is closed.
    fn start_preflight(&self, statement: Statement) -> (PendingVerdict, AbortOnDropHandle<()>) {
        let (planner, route, caller) =
            (self.driver.planner.clone(), self.details.route.clone(), self.caller.clone());
        let (sender, pending) = watch::channel(None);
        let task = tokio::spawn(async move {
            sender.send_replace(Some(planner.preflight(&route, &statement, &caller).await));
        });
        (pending, AbortOnDropHandle::new(task))
    }

    async fn join_queue(&self, verdict: &Verdict) -> Answer {
        count_verdict(verdict);
        let mut next = self.details.after_wait(clock::now());
        let route = next.route_mut();
        route.writes = self.url.writes;
        route.follow(verdict);
        route.allow_retries(&self.driver.fleet.snapshot());
        let url = UrlState {
            retryable: route.need.retryable,
            has_second_chance: route.second_chance.is_some(),
            stalled_since: None,
            ..self.url
        };
        self.move_to_queue(next, url).await
    }

    /// Ends a wait that was not for a place, and begins the one that is.
    pub async fn move_to_queue(&self, next: Details, url: UrlState) -> Answer {
        let id = QueryId::internal('w', self.details.proof);
        self.driver.queries.handle(id, Event::Began(Step::waiting(id, next, clock::now())));
        self.close_with_link(url.on(&waiting_path(id), None));
        self.driver.peers.exchange().await;
        queued(self.details.first, id, url, None)
    }
}

/// Keeps the client polling for a while, since it may reach the instance that has its statement.
async fn wait_for_statement(first: QueryId, id: QueryId, url: UrlState, problem: &str) -> Answer {
    let now = clock::now();
    let since = url.stalled_since.unwrap_or(now);
    let message = format!("the waiting query cannot be started, as {problem}");
    if now - since >= NoRetry::WAIT_FOR_STATEMENT {
        return Answer::Failed(first, QueryError::new(ErrorKind::Lost, message));
    }
    tokio::time::sleep(PACE).await;
    queued(first, id, UrlState { stalled_since: Some(since), ..url }, Some(message))
}

fn queued(first: QueryId, id: QueryId, url: UrlState, note: Option<String>) -> Answer {
    Answer::Queued { id: first, next: url.on(&waiting_path(id), None), note }
}
