//! One step in the life of a query: a wait in Segue, or a run on a cluster.
//!
//! Each field only moves forward. So instances can merge what they know of a step in any order, and any number
//! of times.

use std::sync::Arc;

use crate::clock::Millis;
use crate::engine::QueryId;
use crate::identity::Principal;
use crate::link::BackendId;
use crate::routing::Route;
use crate::telemetry::traces::Trace;

/// Of two states, the one listed later stands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// A cluster is being asked about the statement, to choose its group.
    Preflight,
    /// It waits in its group's queue.
    Queued,
    /// A cluster has the statement, and will start it at the client's first poll.
    Posted,
    Running,
    /// The cluster has done with it, but its client has not had the last page. It counts against no limit. It has
    /// no outcome if the cluster has not given one, or if it may yet run again.
    Stopped(Option<Outcome>),
    Closed(Ending),
}

/// How far the client has come with a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// The client was sent a link to the step, and may never have got it.
    Offered,
    Polled,
    /// The first rows were sent, in reply to the poll with this digest. If the client repeats that poll, it never
    /// got them.
    FirstRowsSent(u64),
    /// The client may have rows.
    RowsDelivered,
}

/// Of two endings, the one listed later stands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// The client went on with another step.
    Superseded,
    /// The wait is over. This is the link that the client was sent, sealed with the query's token.
    HandedOver(String),
    Ended(Outcome),
    /// Segue cancelled the query before any cluster started it.
    Withdrawn,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Finished,
    /// With the name of the error.
    Failed(String),
    Cancelled,
}

impl Outcome {
    /// From the name of the error with which a query ended, if it had one.
    pub fn of_error(name: Option<&str>) -> Self {
        match name {
            None => Self::Finished,
            Some("USER_CANCELED") => Self::Cancelled,
            Some(name) => Self::Failed(name.to_owned()),
        }
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Failed(_) => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

/// The part of a step that is fixed when it begins.
#[derive(Clone, Debug)]
pub struct Details {
    /// The id that the client saw first.
    pub first: QueryId,
    /// Steps are numbered from 0.
    pub number: u32,
    /// What may be stored of the query's token.
    pub proof: u64,
    pub route: Arc<Route>,
    /// When the query arrived, which is its position in a queue.
    pub arrived: Millis,
    /// When this step began.
    pub began: Millis,
    /// How many milliseconds the query has waited in Segue, in the steps before this one.
    pub waited: u32,
    /// No cluster could be asked about its credentials.
    pub is_unverified: bool,
    /// It stands alone, and has not been run before.
    pub may_be_shadowed: bool,
    pub fingerprint: u64,
    pub trace: Option<Box<Trace>>,
    pub retries: u32,
    /// How many coordinators or workers it has seen die.
    pub crashes: u32,
    /// The run that this step replaces, and what went wrong with it.
    pub replaces: Option<Box<(QueryId, String)>>,
}

impl Details {
    pub fn new(first: QueryId, proof: u64, route: Route, fingerprint: u64, now: Millis) -> Self {
        Self {
            first,
            number: 0,
            proof,
            route: Arc::new(route),
            arrived: now,
            began: now,
            waited: 0,
            is_unverified: false,
            may_be_shadowed: false,
            fingerprint,
            trace: None,
            retries: 0,
            crashes: 0,
            replaces: None,
        }
    }

    pub fn next_step(&self, now: Millis) -> Self {
        Self { number: self.number + 1, began: now, is_unverified: false, replaces: None, ..self.clone() }
    }

    /// The step that follows this one, which is a wait.
    pub fn after_wait(&self, now: Millis) -> Self {
        let waited = u32::try_from((now - self.began).max(0)).unwrap_or(u32::MAX);
        Self { waited: self.waited.saturating_add(waited), ..self.next_step(now) }
    }

    pub fn route_mut(&mut self) -> &mut Route {
        Arc::make_mut(&mut self.route)
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    /// The cluster's id for a run, and one of Segue's for a wait.
    pub id: QueryId,
    pub state: State,
    pub progress: Progress,
    /// `None` for a wait.
    pub backend: Option<BackendId>,
    /// `None` while this instance knows the step only from its polls.
    pub details: Option<Arc<Details>>,
    /// When its client last polled it, or its state last changed.
    pub seen: Millis,
}

impl Step {
    /// A wait for a preflight check or a place, as its route says.
    pub fn waiting(id: QueryId, details: Details, now: Millis) -> Self {
        let state = if details.route.preflight.is_some() { State::Preflight } else { State::Queued };
        Self {
            id,
            state,
            progress: Progress::Offered,
            backend: None,
            details: Some(Arc::new(details)),
            seen: now,
        }
    }

    pub fn posted(id: QueryId, backend: BackendId, details: Option<Arc<Details>>, now: Millis) -> Self {
        Self {
            id,
            state: State::Posted,
            progress: Progress::Offered,
            backend: Some(backend),
            details,
            seen: now,
        }
    }

    /// Adds news of the same step. True if that changes more than when it was seen.
    pub(super) fn merge(&mut self, news: Self) -> bool {
        let progress = match (self.progress, news.progress) {
            (Progress::FirstRowsSent(one), Progress::FirstRowsSent(other)) if one != other => {
                Progress::RowsDelivered
            }
            (known, new) => known.max(new),
        };
        let backend = if news.seen >= self.seen {
            news.backend.or(self.backend)
        } else {
            self.backend.or(news.backend)
        };
        let gains_details = self.details.is_none() && news.details.is_some();
        let has_changed =
            news.state > self.state || progress != self.progress || backend != self.backend || gains_details;
        if news.state > self.state {
            self.state = news.state;
        }
        if gains_details {
            self.details = news.details;
        }
        self.progress = progress;
        self.backend = backend;
        self.seen = self.seen.max(news.seen);
        has_changed
    }

    pub fn number(&self) -> u32 {
        self.details.as_ref().map_or(0, |details| details.number)
    }

    pub fn route(&self) -> Option<&Arc<Route>> {
        self.details.as_ref().map(|details| &details.route)
    }

    /// A step whose statement is not known counts as a write.
    pub fn may_write(&self) -> bool {
        self.route().is_none_or(|route| route.writes)
    }

    /// Another run could take its place, as far as this instance knows.
    pub fn may_be_replaced(&self) -> bool {
        self.route().is_some_and(|route| {
            route.need.retryable && (route.resumable || self.progress < Progress::RowsDelivered)
        })
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.state, State::Closed(_))
    }

    /// It is a wait in Segue, or was one.
    pub fn is_wait(&self) -> bool {
        self.backend.is_none() && self.details.is_some()
    }

    /// No cluster has started it, so none can judge a cancel of it.
    pub fn is_in_segues_hands(&self) -> bool {
        match self.state {
            State::Preflight | State::Queued => true,
            State::Posted => self.progress == Progress::Offered,
            State::Running | State::Stopped(_) => false,
            State::Closed(_) => self.is_wait(),
        }
    }

    /// True if a cancel by this user is Segue's to carry out. A cluster knows nothing of a step in Segue's hands.
    /// But one that never waited may just have started through another instance, so others' cancels go to its cluster.
    pub fn is_cancelled_in_segue(&self, by: &Principal) -> bool {
        self.is_in_segues_hands()
            && (self.has_waited() || self.route().is_some_and(|route| route.principal == *by))
    }

    pub fn has_waited(&self) -> bool {
        self.is_wait() || self.number() > 0
    }

    /// `None` if the query goes on, in this step or another.
    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.state {
            State::Stopped(outcome) => outcome.as_ref(),
            State::Closed(Ending::Ended(outcome)) => Some(outcome),
            State::Closed(Ending::Withdrawn) => Some(&Outcome::Cancelled),
            _ => None,
        }
    }
}
