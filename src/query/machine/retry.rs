//! What to do when a poll goes wrong: ask again, run the query again, or say what is known.

use super::{Details, Outcome, Progress, Query, State, Step};
use crate::clock::{Millis, millis};
use crate::digest::short_digest;
use crate::engine::{ErrorKind, Fault, QueryError, QueryId};
use crate::fleet::{Member, Snapshot};
use crate::link::{Position, Resuming, UrlState};
use crate::routing::{self, Wanted};
use crate::upstream::CallError;

/// A backend that answers probes and no poll is given up after this.
const BLIP: Millis = 5000;
/// A query that has seen this many coordinators or workers die may be what kills them. One that has
/// delivered rows has run well for a time, and gets one more.
const MAX_CRASHES: u32 = 2;
/// The same backend is tried again only after this. It doubles with each retry.
const BACK_OFF: Millis = 3000;

pub struct FailedPoll<'a> {
    pub step: QueryId,
    pub backend: &'a Member,
    /// The poll's target, as the cluster issued it.
    pub issued: &'a str,
    pub url: UrlState,
    /// That of the token in the URL.
    pub proof: u64,
    pub error: &'a PollError,
    pub fleet: &'a Snapshot,
    /// What the driver met when it tried to carry out `Recovery::RunAgain` for this poll.
    pub hindrance: Option<&'a NoRetry>,
}

pub enum PollError {
    Unreachable(CallError),
    /// The coordinator answers, and does not know the query.
    Forgotten,
    /// The coordinator has dropped the page, since an instance has read ahead of the client.
    Overtaken,
    /// With the name of the error on the query's last page.
    Failed(String),
}

/// Why a query is not run again.
#[derive(Clone)]
pub enum NoRetry {
    Never(&'static str),
    /// Another instance may have the statement.
    NoStatement(String),
    /// The group's allowance of retries is spent, for now.
    NoBudget,
}

impl NoRetry {
    /// How long a client is kept polling, in the hope that it reaches the instance that has its statement.
    pub const WAIT_FOR_STATEMENT: Millis = 10_000;
    pub const NOT_SHARED: &str = "this instance does not have its statement: the database was down, or the statement is too large to store";
}

pub enum Recovery {
    /// Give the client whatever the backend said.
    PassOn,
    /// Send the client back to the same URI, with this state.
    KeepPolling {
        url: UrlState,
        note: Option<String>,
    },
    RunAgain(Box<Rerun>),
    Fail(QueryError),
}

/// The wait by which a query goes back to its queue, in its old position.
pub struct Rerun {
    pub id: QueryId,
    pub details: Details,
    pub url: UrlState,
    /// What went wrong, for people.
    pub failure: String,
    /// An earlier copy of this poll has begun the same wait.
    pub is_repeat: bool,
    pub changes_group: bool,
}

/// Stands for the target of a poll, as the cluster issued it.
pub fn poll_digest(issued: &str) -> u64 {
    short_digest(issued.as_bytes())
}

impl PollError {
    /// False for an error that the query would get on any backend.
    pub fn may_do_better(error_name: &str, has_second_chance: bool) -> bool {
        Fault::of_error(error_name).is_some() || (has_second_chance && !Fault::is_deliberate(error_name))
    }

    fn describe(&self, backend: &Member) -> String {
        let backend = format!("backend {} of group '{}'", backend.name(), backend.group);
        match self {
            Self::Unreachable(cause) => format!("{backend} is not answering ({cause})"),
            Self::Forgotten => format!("{backend} has restarted, or has given the query up"),
            Self::Overtaken => format!("{backend} has dropped a page that did not reach the client"),
            Self::Failed(name) => format!("{backend} failed the query with {name}"),
        }
    }
}

/// True if a run that has failed with this error may be run again at its client's next poll.
pub(super) fn could_run_again(step: &Step, error_name: &str) -> bool {
    step.route().is_some_and(|route| {
        route.need.retryable
            && (route.resumable || step.progress <= Progress::Polled)
            && PollError::may_do_better(error_name, route.second_chance.is_some())
    })
}

pub(super) fn recover(query: &Query, poll: &FailedPoll, now: Millis) -> Recovery {
    let known = query.step(poll.step).and_then(|step| step.details.as_deref());
    if known.is_some_and(|details| details.proof != poll.proof) {
        return Recovery::PassOn;
    }
    // A write may have committed just before its cancel.
    let writes = poll.url.writes || known.is_some_and(|details| details.route.writes);
    if !writes && (query.is_cancel_requested() || query.outcome() == Some(&Outcome::Cancelled)) {
        return Recovery::Fail(QueryError::cancelled());
    }
    let group = known.map_or(&poll.backend.group, |details| &details.route.group);
    let timeout = millis(poll.fleet.routing.of_group(group).unreachable_timeout);
    let since = poll.url.stalled_since.unwrap_or(now);
    let keep_polling =
        |note| Recovery::KeepPolling { url: UrlState { stalled_since: Some(since), ..poll.url }, note };

    let is_first_failure = poll.url.stalled_since.is_none();
    let may_be_blip = now - since < BLIP.min(timeout) && !poll.backend.health.is_down();
    if matches!(poll.error, PollError::Unreachable(_)) && (is_first_failure || may_be_blip) {
        return keep_polling(None);
    }
    let no_retry = match may_run_again(query, poll, now) {
        Ok(rerun) => return Recovery::RunAgain(Box::new(rerun)),
        Err(no_retry) => no_retry,
    };
    // A query that cannot move may still be running behind a partition.
    let patience = match (poll.error, &no_retry) {
        (PollError::Unreachable(_), _) | (PollError::Forgotten, NoRetry::NoBudget) => timeout,
        (_, NoRetry::NoStatement(_)) => NoRetry::WAIT_FOR_STATEMENT,
        _ => 0,
    };
    let what = poll.error.describe(poll.backend);
    if now - since < patience {
        return keep_polling(Some(format!("{what}; still trying")));
    }
    let why = match (poll.error, &no_retry) {
        // A poll that its client has long given up is overtaken too, and must not end the query.
        (PollError::Failed(_) | PollError::Overtaken, _) => return Recovery::PassOn,
        (_, NoRetry::Never(why)) => why,
        (_, NoRetry::NoStatement(why)) => why.as_str(),
        (_, NoRetry::NoBudget) => "too many queries are being run again",
    };
    let message = format!("{what}. Query {} was not run again, as {why}", poll.step);
    Recovery::Fail(QueryError::new(ErrorKind::Lost, message))
}

/// The one place that decides whether a query runs again.
///
/// Permission comes only from what Segue knows of the query. The URL can withhold it, since the client knows best
/// whether it has rows, but an edited URL can never grant it.
fn may_run_again(query: &Query, poll: &FailedPoll, now: Millis) -> Result<Rerun, NoRetry> {
    const HAS_ROWS: &str = "it has delivered rows and cannot be resumed, or its statement was not kept";
    const ENDED: &str = "it has ended";
    let never = |why| Err(NoRetry::Never(why));
    let step = query.step(poll.step);
    let details = step.and_then(|step| step.details.as_deref());

    if poll.url.writes || details.is_some_and(|details| details.route.writes) {
        return never("it may write. Its outcome is unknown: check before you run it again");
    }
    if poll.url.transaction.is_some() {
        return never("it is in a transaction");
    }
    let resumes = poll.url.resumes_from().is_some();
    if !poll.url.retryable && !resumes {
        return never(HAS_ROWS);
    }
    let has_ended = step.is_some_and(|step| !step.is_open() && step.outcome().is_some());
    let (Some(step), Some(details)) = (step, details) else {
        return if has_ended {
            never(ENDED)
        } else {
            Err(NoRetry::NoStatement(NoRetry::NOT_SHARED.to_owned()))
        };
    };
    let has_rows = match step.progress {
        Progress::Offered | Progress::Polled => false,
        Progress::FirstRowsSent(digest) => digest != poll_digest(poll.issued),
        Progress::RowsDelivered => true,
    };
    // No row of a resumed read goes out until its new run has produced those that the URL says the client has.
    if !details.route.need.retryable || if resumes { !details.route.resumable } else { has_rows } {
        return never(HAS_ROWS);
    }

    let fault = match poll.error {
        PollError::Failed(name) if !PollError::may_do_better(name, details.route.second_chance.is_some()) => {
            return never("its error is its own");
        }
        PollError::Failed(name) => Fault::of_error(name),
        PollError::Overtaken => Some(Fault::NotReady),
        _ if step.state == State::Posted => Some(Fault::NotReady),
        _ => Some(Fault::Crash),
    };
    let rerun = next_wait(query, details, poll, fault, now);
    if !rerun.is_repeat {
        check_limits(&rerun.details, poll, is_lasting(fault) && !rerun.changes_group)?;
    }
    // This comes last, so that a repeated poll is told the same reason.
    if has_ended {
        return never(ENDED);
    }
    poll.hindrance.filter(|_| !rerun.is_repeat).cloned().map_or(Ok(rerun), Err)
}

/// True if the same backend would fail the query in the same way again.
fn is_lasting(fault: Option<Fault>) -> bool {
    matches!(fault, None | Some(Fault::Full | Fault::Misconfigured))
}

/// `fault` is `None` if the error was the query's own.
fn next_wait(
    query: &Query,
    details: &Details,
    poll: &FailedPoll,
    fault: Option<Fault>,
    now: Millis,
) -> Rerun {
    let failure = poll.error.describe(poll.backend);
    let avoid_until = if is_lasting(fault) { Millis::MAX } else { now + (BACK_OFF << details.retries) };
    let mut next = details.next_step(now);
    next.retries += 1;
    next.crashes += u32::from(fault == Some(Fault::Crash));
    next.may_be_shadowed = false;
    next.replaces = Some(Box::new((poll.step, failure.clone())));
    next.route_mut().need.avoid.push((poll.backend.backend.id, avoid_until));

    // The native group keeps a query only while the fault is a cluster's, and the group has another backend.
    let changes_group = details.route.second_chance.is_some()
        && (fault.is_none() || check_limits(&next, poll, true).is_err());
    if changes_group {
        next.retries = 0;
        let route = next.route_mut();
        route.group = route.second_chance.take().unwrap_or_default();
        route.reason = format!("{}; {failure}, so {}", route.reason, route.group);
    }
    // The same poll leads to the same wait, on any instance.
    let resumes_from = poll.url.resumes_from();
    let delivered = resumes_from.map_or(0, |position| position.bytes);
    let id = QueryId::internal('w', details.proof ^ poll_digest(poll.issued) ^ delivered);
    let url = UrlState {
        retryable: resumes_from.is_none(),
        resuming: resumes_from.map(|_| Resuming::CatchingUp(Position::default())),
        stalled_since: None,
        has_second_chance: next.route.second_chance.is_some(),
        ..poll.url
    };
    Rerun { id, details: next, url, failure, is_repeat: query.step(id).is_some(), changes_group }
}

/// `needs_backend_now` is set if waiting would not help.
fn check_limits(next: &Details, poll: &FailedPoll, needs_backend_now: bool) -> Result<(), NoRetry> {
    let (fleet, resumes) = (poll.fleet, poll.url.resumes_from().is_some());
    let group = fleet.group(&next.route.group).ok_or(NoRetry::Never("its group is gone"))?;
    let wanted = Wanted { dry_run: true, ..next.route.wanted(next.began) };
    let has_backend = || routing::choose(fleet, group, &wanted, &mut fastrand::Rng::with_seed(0)).is_ok();
    if next.retries > group.settings.max_retries {
        Err(NoRetry::Never("it has used up max_retries"))
    } else if next.crashes > MAX_CRASHES {
        Err(NoRetry::Never("this is the third crash that it has seen, and it may be their cause"))
    } else if next.crashes == MAX_CRASHES && !resumes {
        Err(NoRetry::Never("this is the second crash that it has seen, and it may be their cause"))
    } else if (needs_backend_now || group.settings.max_waiting == 0) && !has_backend() {
        Err(NoRetry::Never("no other backend can take it"))
    } else {
        Ok(())
    }
}
