//! What can happen to a query, and what is to be done about it.

use super::retry::{FailedPoll, Recovery};
use super::{Ending, Outcome, Progress, Step};
use crate::admission::Blocked;
use crate::config::GroupSettings;
use crate::engine::{QueryError, QueryId, QueryStatus};
use crate::link::BackendId;

/// Something that has happened on this instance. Each `QueryId` is that of a step.
pub enum Event<'a> {
    /// The query has joined a queue, or a cluster has taken its statement.
    Began(Step),
    /// The client has polled a wait, and shown the query's token.
    WaitPolled(QueryId),
    /// A wait has got no place. `blocked` is `None` if other queries are only ahead of it.
    StillBlocked {
        step: QueryId,
        blocked: Option<Blocked>,
        settings: &'a GroupSettings,
    },
    /// The client's poll is about to start a write. `proof` is that of the token in its URL.
    Starting {
        step: QueryId,
        proof: Option<u64>,
    },
    /// Since `Starting`, other instances have been told of that poll, and have been heard from.
    StartShared(QueryId),
    /// A backend has answered a poll or a heartbeat.
    Answered {
        step: QueryId,
        backend: BackendId,
        progress: Progress,
    },
    PollFailed(&'a FailedPoll<'a>),
    Closed {
        step: QueryId,
        backend: Option<BackendId>,
        ending: Ending,
    },
    /// An operator or the query's own user wants it cancelled.
    CancelRequested,
    /// Since `CancelRequested`, other instances have been told of it, and have been heard from.
    CancelShared,
    /// A backend has acknowledged a DELETE. The engines do so for a query that has finished, too.
    CancelAcknowledged {
        step: QueryId,
        backend: BackendId,
        by_own_uri: bool,
    },
    /// Somebody who may cancel this run wants to, and what its cluster says no longer matters: it is out of reach, or
    /// the client lacks rows that Segue is holding. This does nothing to a write.
    ReadGivenUp(QueryId),
    /// The result of an `Action::Check`. `status` is `None` if the cluster would not say.
    Checked {
        check: Check,
        status: Option<QueryStatus>,
    },
    /// Probes have seen the run's coordinator start since the run was last seen. Every instance sees that by itself.
    BackendRestarted(QueryId),
    /// Time has passed. `is_urgent` is set if a drain waits for the query.
    Tick {
        is_urgent: bool,
    },
}

pub enum Action {
    /// Tell the other instances.
    Share,
    /// Tell history that the client is still polling.
    RecordAlive,
    /// The query has an outcome. This step gave it.
    RecordOutcome {
        step: Box<Step>,
        outcome: Outcome,
        source: Source,
    },
    /// History may have a read as finished, since a cluster finished it while its client was silent. This is how it
    /// ended for the client.
    CorrectOutcome(Outcome),
    /// End the span of one step among several.
    TraceStep(Box<Step>),
    /// End the query's span.
    TraceQuery(Box<Step>),
    /// Note which coordinator process gives out ids like this one.
    LearnCoordinator(QueryId, BackendId),
    /// No instance will send the statement with this proof again, so its delivered rows are not needed either.
    DiscardStatement(u64),
    /// Cancel a run whose result nobody wants. `failure` is what went wrong with it, if another run replaces it.
    DiscardRun {
        step: Box<Step>,
        failure: Option<String>,
    },
    Check(Check),
    /// For the request that the event came with.
    Reply(Reply),
}

pub enum Reply {
    /// Send the client this link again, which is sealed with the query's token.
    Repeat(String),
    Fail(QueryError),
    Recover(Recovery),
}

/// Where something happened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Here,
    Elsewhere,
}

/// A question to a cluster: what has become of this run?
#[derive(Clone, Copy)]
pub struct Check {
    pub step: QueryId,
    pub backend: BackendId,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Its client has gone silent.
    Silence,
    /// Cancel it first.
    Cancel,
    /// The cluster has acknowledged a cancel. The client may still poll for the last page.
    AfterCancel,
    /// The cluster has acknowledged a cancel by the client, which will not poll again.
    AfterClientsCancel,
}
