//! New statements.

use std::sync::Arc;

use super::cancel::{self, NotCancelled};
use super::dispatch::Dispatch;
use super::locate::{self, NotLocated};
use super::{Answer, Driver, PACE, cached, new_id, waiting};
use crate::admission::{Blocked, Permit};
use crate::clock;
use crate::engine::{Engine, ErrorKind, QueryError, QueryId, Statement};
use crate::fleet::Member;
use crate::identity::Principal;
use crate::link::{Token, UrlState};
use crate::query::{Claim, Details, HistoryEvent, Outcome, Posted, Started};
use crate::routing::{Destination, Plan, Route, Ruling, Submission, Verdict, Victim};
use crate::telemetry::METRICS;
use crate::telemetry::traces::Trace;

pub async fn plan(driver: &Driver, submission: &mut Submission) -> Plan {
    driver.planner.plan(submission, |id, killer| find_victim(driver, id, killer)).await
}

async fn find_victim(driver: &Driver, named: QueryId, killer: Principal) -> Result<Victim, QueryError> {
    let id = match locate::current_step(driver, named, true).await {
        Some(step) if step.is_cancelled_in_segue(&killer) => {
            return Ok(Victim::InSegue);
        }
        step => step.map_or(named, |step| step.id),
    };
    match locate::backend(driver, id).await {
        Ok(backend) => Ok(Victim::OnBackend(backend, id)),
        Err(NotLocated::Unknown(_)) => Ok(Victim::Unknown),
        Err(miss) => Err(QueryError::new(ErrorKind::NoNodes, miss.to_string())),
    }
}

pub async fn submit(driver: &Driver, mut submission: Submission) -> Answer {
    let Plan { facts, route, verdict, destination, ruling, .. } = plan(driver, &mut submission).await;
    let Submission { mut statement, caller, .. } = submission;
    let destination = match destination {
        Ok(destination) => destination,
        Err(error) => {
            let is_blocked = ruling.is_blocked;
            let answer = refuse(driver, &statement, &route, ruling, &error);
            // A client that loops would otherwise only loop faster.
            if is_blocked {
                Box::pin(tokio::time::sleep(PACE)).await;
            }
            return answer;
        }
    };
    if let Some(verdict) = &verdict {
        count_verdict(verdict);
    }
    let token = Token::generate();
    let url = UrlState {
        token: Some(token),
        retryable: route.need.retryable,
        writes: route.writes,
        has_second_chance: route.second_chance.is_some(),
        spools: statement.headers.contains_key(&Engine::Trino.headers().data_encoding),
        ..UrlState::default()
    };
    // It gets its first id from the cluster that takes it, or else when it joins a queue.
    let mut details = Details::new(QueryId::NONE, token.proof(), route, facts.fingerprint, clock::now());
    details.trace = begin_trace(&mut statement);
    let dispatch = Dispatch { statement, caller, details, url, ruling, tried: Vec::new() };
    match destination {
        Destination::Group { may_wait } => match cached::cacheable(driver, &dispatch, &facts) {
            Some(cacheable) => Box::pin(cached::submit(driver, dispatch, cacheable)).await,
            None => to_group(driver, dispatch, may_wait).await,
        },
        Destination::Backend { backend, transaction } => {
            Box::pin(to_backend(driver, dispatch, backend, transaction)).await
        }
        Destination::Cancel(victim) => Box::pin(cancel_in_segue(driver, dispatch, victim)).await,
    }
}

/// The client gets the error on its first poll.
pub fn refuse(
    driver: &Driver,
    statement: &Statement,
    route: &Route,
    ruling: Ruling,
    error: &QueryError,
) -> Answer {
    let id = new_id();
    METRICS.refused.with_label_values(&[error.kind.name()]).inc();
    let started = Started::routed(statement, route, error.message.clone()).after(ruling).abridged();
    driver.queries.history.record(id, HistoryEvent::Refused(started, error.kind.name()));
    Answer::Queued { id, next: error.target(id), note: None }
}

pub(super) fn refuse_dispatch(driver: &Driver, dispatch: &Dispatch, error: &QueryError) -> Answer {
    refuse(driver, &dispatch.statement, &dispatch.details.route, dispatch.ruling.clone(), error)
}

pub(super) fn count_verdict(verdict: &Verdict) {
    METRICS.verdicts_reused.inc_by(verdict.is_remembered.into());
    if let Some(label) = verdict.label {
        METRICS.plan_checks.with_label_values(&[label]).inc();
    }
}

/// Makes the engine's spans children of the query's.
fn begin_trace(statement: &mut Statement) -> Option<Box<Trace>> {
    let trace = Trace::begin(statement.headers.get("traceparent").and_then(|value| value.to_str().ok()))?;
    statement.headers.insert("traceparent", trace.traceparent().parse().ok()?);
    Some(Box::new(trace))
}

pub(super) async fn to_group(driver: &Driver, mut dispatch: Dispatch, may_wait: bool) -> Answer {
    dispatch.details.may_be_shadowed = may_wait;
    if dispatch.details.route.preflight.is_some() {
        let why = Blocked::by_limit("it is to be checked first".to_owned());
        return Box::pin(waiting::enqueue(driver, dispatch, why)).await;
    }
    loop {
        let permit = match driver.queries.admission.admit(&dispatch.details.route, &dispatch.tried) {
            Ok(permit) => permit,
            Err(why) if why.is_transient && may_wait => {
                return Box::pin(waiting::enqueue(driver, dispatch, why)).await;
            }
            Err(Blocked { error, .. }) => return refuse_dispatch(driver, &dispatch, &error),
        };
        if let Some(posted) = dispatch.post(driver, &permit).await {
            let reason = dispatch.reason(driver, &permit.backend);
            return take_reply(driver, dispatch, posted, reason, permit);
        }
    }
}

async fn to_backend(
    driver: &Driver,
    mut dispatch: Dispatch,
    backend: Arc<Member>,
    transaction: Option<u64>,
) -> Answer {
    backend.mark_used();
    dispatch.url.transaction = transaction;
    let reason = dispatch.details.route.reason.clone();
    let permit = driver.queries.admission.admit_to(backend.clone(), &dispatch.details.route);
    match driver.clusters.post(&backend, &dispatch.statement, &dispatch.caller).await {
        Ok(posted) => take_reply(driver, dispatch, posted, reason, permit),
        Err(cause) => {
            let (name, group) = (backend.name(), &backend.group);
            let message = format!(
                "backend {name} of group '{group}', which is {reason}, did not take the statement: {cause}"
            );
            refuse_dispatch(driver, &dispatch, &QueryError::new(ErrorKind::NoNodes, message))
        }
    }
}

/// The permit is kept until the query's own place has been counted.
fn take_reply(
    driver: &Driver,
    mut dispatch: Dispatch,
    posted: Posted,
    reason: String,
    permit: Permit,
) -> Answer {
    let Some(page) = &posted.page else { return Answer::Cluster(Box::new(posted), dispatch.url) };
    permit.spend();
    dispatch.details.first = page.id;
    let keep = |token| {
        driver.queries.statements.keep(token, dispatch.details.proof, &dispatch.statement, Claim::Running)
    };
    if !dispatch.url.retryable || page.has_rows || !dispatch.url.token.is_some_and(keep) {
        dispatch.forbid_retries();
    }
    let mut started = Started::of(&dispatch.statement, &dispatch.details, reason).on(posted.holder());
    started.ruling = std::mem::take(&mut dispatch.ruling);
    started.transaction = dispatch.url.transaction;
    driver.queries.history.record(page.id, HistoryEvent::Started(started));
    let url = dispatch.accept(driver, &posted, page);
    Answer::Cluster(Box::new(posted), url)
}

/// Serves a `kill_query` of a query that no cluster has started.
async fn cancel_in_segue(driver: &Driver, dispatch: Dispatch, victim: QueryId) -> Answer {
    let why = match cancel::by_id(driver, victim, &dispatch.statement.headers, &dispatch.caller).await {
        Ok(()) => {
            let (id, history) = (new_id(), &driver.queries.history);
            let started =
                Started::of(&dispatch.statement, &dispatch.details, dispatch.details.route.reason.clone());
            history.record(id, HistoryEvent::Started(started.abridged()));
            history.record(id, HistoryEvent::Ended(Outcome::Finished));
            return Answer::Finished(id);
        }
        Err(NotCancelled::Login(posted)) => return Answer::Cluster(posted, dispatch.url),
        Err(NotCancelled::Forbidden(why)) => why,
        Err(NotCancelled::NotFound) => "the query has ended",
    };
    refuse_dispatch(driver, &dispatch, &QueryError::new(ErrorKind::Rejected, why))
}
