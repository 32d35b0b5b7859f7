//! Gives events to live queries, and carries out the actions that need no waiting.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::clusters::Access;
use super::history::{Attempt, HistoryEvent, HistorySink};
use super::holds::{HoldKind, Holds};
use super::machine::{
    Action, Check, Ending, Event, OUTCOME_UNKNOWN, Outcome, Progress, Recovery, Reply, Source, State, Step,
};
use super::statements::Statements;
use super::table::{Held, Table};
use crate::admission::Admission;
use crate::clock::{self, Millis, millis};
use crate::config::Config;
use crate::engine::{Fault, QueryError, QueryId};
use crate::fleet::{Fleet, Member};
use crate::link::BackendId;
use crate::results::Results;
use crate::results::cache::Cache;
use crate::telemetry::METRICS;
use crate::telemetry::traces::Span;

/// A check that finds no room is made again later, and a cluster gives up a discarded run by itself.
const MAX_WAITING_CALLS: usize = 1000;
const TICK: Millis = 1000;
const FOLLOW_RESTART_FOR: Millis = 15_000;
/// Instances' clocks may differ by this much.
const CLOCK_MARGIN: Millis = 1000;

/// Makes the `Access` of the client whose request an event came with. It is called only if that is needed.
pub type Client<'a> = &'a (dyn Fn() -> Access + Sync);

/// A run to cancel, whose result nobody wants.
pub struct Discard {
    pub step: QueryId,
    pub backend: Arc<Member>,
    pub access: Option<Access>,
}

pub struct Queries {
    pub table: Table,
    pub holds: Holds,
    pub statements: Statements,
    pub results: Results,
    pub cache: Cache,
    pub admission: Arc<Admission>,
    pub fleet: Arc<Fleet>,
    pub history: Arc<dyn HistorySink>,
    pub abandoned_after: Millis,
    pub(super) checks: Calls<Check>,
    pub(super) discards: Calls<Discard>,
    pub(super) stopped: Calls<super::driver::reports::Stopped>,
    pub(super) fills: Calls<super::driver::filling::Complete>,
}

/// Calls to clusters that the driver is to make.
pub(super) struct Calls<T> {
    sender: mpsc::Sender<T>,
    pub receiver: tokio::sync::Mutex<mpsc::Receiver<T>>,
}

impl<T> Calls<T> {
    fn new() -> Self {
        let (sender, receiver) = mpsc::channel(MAX_WAITING_CALLS);
        Self { sender, receiver: receiver.into() }
    }

    /// False if there is no room.
    pub fn offer(&self, call: T) -> bool {
        self.sender.try_send(call).is_ok()
    }
}

impl Queries {
    pub fn new(config: &Config, fleet: Arc<Fleet>, history: Arc<dyn HistorySink>) -> Self {
        let abandoned_after = millis(config.timeouts.abandoned_query);
        let admission = Admission::new(fleet.clone());
        let results = Results::new(&config.limits, &config.state_dir);
        Self {
            table: Table::new(admission.clone(), abandoned_after),
            holds: Holds::new(abandoned_after),
            statements: Statements::new(config.limits.kept_statements),
            cache: Cache::new(config.limits.cache_memory, results.memory().clone()),
            results,
            admission,
            fleet,
            history,
            abandoned_after,
            checks: Calls::new(),
            discards: Calls::new(),
            fills: Calls::new(),
            stopped: Calls::new(),
        }
    }

    /// Gives an event to the query that has a step with this id.
    pub(super) fn handle(&self, id: QueryId, event: Event) -> Option<Reply> {
        self.handle_with(id, event, None, |_| {})
    }

    /// The same for an event that came with a client's request. `hold` is given what the step then holds.
    pub(super) fn handle_with(
        &self,
        id: QueryId,
        event: Event,
        client: Option<Client>,
        hold: impl FnOnce(&mut Held),
    ) -> Option<Reply> {
        if let Event::Began(step) = &event {
            self.file(step);
        }
        let (first, actions) = self.table.change(id, |query| query.handle(event, clock::now()), hold);
        let ends = actions
            .iter()
            .any(|action| matches!(action, Action::RecordOutcome { .. } | Action::CorrectOutcome(_)));
        let mut reply = None;
        for action in actions {
            reply = self.carry_out(first, action, client).or(reply);
        }
        if let (true, Some(Reply::Fail(error) | Reply::Recover(Recovery::Fail(error)))) = (ends, &reply) {
            self.history.record(first, HistoryEvent::Explained(error.message.clone()));
        }
        reply
    }

    /// Ends a step with an error of Segue's own.
    pub(super) fn fail(&self, step: QueryId, backend: Option<BackendId>, error: &QueryError) {
        let ending = Ending::Ended(Outcome::of_error(Some(error.kind.name())));
        self.handle(step, Event::Closed { step, backend, ending });
        let first = self.table.read(step, |query| query.id()).unwrap_or(step);
        self.history.record(first, HistoryEvent::Explained(error.message.clone()));
    }

    /// Adds what another instance knows of one step.
    pub fn merge(&self, step: Step, is_cancel_requested: bool) {
        let now = clock::now();
        let first = step.details.as_ref().map_or(step.id, |details| details.first);
        if now - step.seen >= self.abandoned_after && self.table.read(first, |_| ()).is_none() {
            return;
        }
        self.file(&step);
        self.merge_filed(step, is_cancel_requested);
    }

    fn merge_filed(&self, step: Step, is_cancel_requested: bool) {
        let id = step.id;
        let (first, actions) =
            self.table.change(id, |query| query.merge(step, is_cancel_requested, clock::now()), |_| {});
        for action in actions {
            self.carry_out(first, action, None);
        }
    }

    /// Until a step's details come, its polls make it look like a query of its own.
    fn file(&self, step: &Step) {
        let Some(details) = &step.details else { return };
        let Some(alone) = self.table.file_under(step.id, details.first) else { return };
        for known in alone.steps() {
            self.merge_filed(
                Step { details: Some(details.clone()), ..known.clone() },
                alone.is_cancel_requested(),
            );
        }
        self.table.still_unshared(&[details.first]);
    }

    fn carry_out(&self, first: QueryId, action: Action, client: Option<Client>) -> Option<Reply> {
        match action {
            Action::Reply(reply) => return Some(reply),
            // The table has seen to it, under the query's lock.
            Action::Share => {}
            Action::RecordAlive => self.history.record(first, HistoryEvent::Seen),
            Action::RecordOutcome { step, outcome, source } => {
                self.record_outcome(first, &step, outcome, source)
            }
            Action::CorrectOutcome(outcome) => self.history.record(first, HistoryEvent::Corrected(outcome)),
            Action::TraceStep(step) => self.trace_step(&step),
            Action::TraceQuery(step) => self.trace_query(&step),
            Action::LearnCoordinator(id, backend) => {
                if let Some(member) = self.fleet.snapshot().by_id(backend) {
                    member.backend.learn_coordinator(id.coordinator());
                }
            }
            Action::DiscardStatement(proof) => {
                self.statements.discard(proof);
                self.results.discard(proof);
            }
            Action::DiscardRun { step, failure } => self.discard_run(first, &step, failure, client),
            Action::Check(check) => _ = self.checks.offer(check),
        }
        None
    }

    pub fn backend_of(&self, step: &Step) -> Option<Arc<Member>> {
        self.fleet.snapshot().by_id(step.backend?).cloned()
    }

    fn record_outcome(&self, first: QueryId, step: &Step, outcome: Outcome, source: Source) {
        if step.may_write() {
            self.cache.writes.end(step.id);
        }
        let backend = self.backend_of(step);
        if let (Some(backend), Some(details)) = (&backend, &step.details) {
            match &outcome {
                Outcome::Finished => backend.backend.query_succeeded(details.began),
                Outcome::Failed(name) => backend.backend.query_failed(Fault::of_error(name)),
                Outcome::Cancelled => {}
            }
        }
        // Clients cancel queries that ended so long ago that Segue has forgotten them.
        let is_stray = step.details.is_none() && step.progress == Progress::Offered;
        if source == Source::Here && !is_stray {
            let group =
                backend.as_ref().map(|backend| &*backend.group).or(step.route().map(|route| &*route.group));
            let (group, name) = (group.unwrap_or_default(), backend.as_deref().map_or("", Member::name));
            METRICS.ended.with_label_values(&[group, name, outcome.code()]).inc();
            let is_by_fault = matches!(&outcome, Outcome::Failed(name) if Fault::of_error(name).is_some());
            if is_by_fault && !step.may_write() && step.progress > Progress::Polled {
                METRICS.reads_not_resumed.with_label_values(&[group, "not_run_again"]).inc();
            }
            if let Some(details) = &step.details {
                let seconds = (clock::now() - details.arrived) as f64 / 1000.0;
                METRICS.query_time.with_label_values(&[group, outcome.code()]).observe(seconds);
            }
        }
        if let (Source::Here, Some(details), true) = (source, &step.details, step.is_wait()) {
            self.history.record(first, HistoryEvent::Waited(details.after_wait(clock::now()).waited.into()));
        }
        if source == Source::Here && matches!(&outcome, Outcome::Failed(name) if name == OUTCOME_UNKNOWN) {
            let backend = backend.as_deref().map(Member::name);
            tracing::warn!(query = %first, backend, "a write may or may not have committed");
        }
        // The instance that saw a later step end may not have known its first id.
        if source == Source::Here || step.number() > 0 {
            self.history.record(first, HistoryEvent::Ended(outcome));
        }
    }

    fn discard_run(&self, first: QueryId, step: &Step, failure: Option<String>, client: Option<Client>) {
        let Some(backend) = self.backend_of(step) else { return };
        self.discards.offer(Discard {
            step: step.id,
            backend: backend.clone(),
            access: client.map(|client| client()),
        });
        if let (Some(_), Some(details)) = (&failure, &step.details) {
            let attempt = Attempt {
                id: step.id,
                step: details.number,
                began: details.began,
                waited: details.waited,
                owner: backend,
                reason: None,
                failure,
            };
            self.history.record(first, HistoryEvent::Attempted(Box::new(attempt)));
        }
    }

    fn span_attributes(&self, id: QueryId, step: &Step) -> Vec<(&'static str, String)> {
        let mut attributes = vec![("segue.query_id", id.to_string())];
        attributes.extend(step.route().map(|route| ("segue.group", route.group.clone())));
        attributes.extend(self.backend_of(step).map(|backend| ("segue.backend", backend.name().to_owned())));
        attributes
    }

    fn trace_step(&self, step: &Step) {
        let Some((details, trace)) = step.details.as_ref().and_then(|it| Some((it, it.trace.as_ref()?)))
        else {
            return;
        };
        let name = match step.backend {
            Some(_) => "attempt",
            None if details.route.preflight.is_some() => "check",
            None => "wait",
        };
        let attributes = self.span_attributes(step.id, step);
        trace.child().end(Span { name, began: details.began, attributes, error: None });
    }

    fn trace_query(&self, step: &Step) {
        let (Some(details), Some(outcome)) = (&step.details, step.outcome()) else { return };
        let Some(trace) = &details.trace else { return };
        let mut attributes = self.span_attributes(details.first, step);
        attributes.push(("segue.outcome", outcome.code().to_owned()));
        attributes.push(("user.name", details.route.principal.user.to_string()));
        let error = if let Outcome::Failed(name) = outcome { Some(name.clone()) } else { None };
        trace.end(Span { name: "query", began: details.arrived, attributes, error });
    }

    /// The proofs of the queries whose statements may yet be sent.
    pub fn needed_statements(&self) -> HashSet<u64> {
        let mut needed = HashSet::new();
        self.table.for_each_open(|query| needed.extend(query.needed_statement()));
        needed
    }

    /// What was on a coordinator before it restarted is gone, and holds nothing.
    fn follow_restarts(&self, now: Millis) {
        let snapshot = self.fleet.snapshot();
        let starts = snapshot
            .members
            .iter()
            .map(|member| (member.backend.id, member.backend.outliers.lock().last_starting()));
        let starts: HashMap<_, _> = starts.filter(|(_, at)| now - at < FOLLOW_RESTART_FOR).collect();
        if starts.is_empty() {
            return;
        }
        let is_lost =
            |backend, seen: Millis| starts.get(&backend).is_some_and(|at| seen + CLOCK_MARGIN < *at);
        let (mut steps, mut holds) = (Vec::new(), Vec::new());
        self.table.for_each(|query| {
            let lost =
                query.steps().iter().filter(|step| step.backend.is_some_and(|it| is_lost(it, step.seen)));
            steps.extend(lost.filter(|step| step.state <= State::Running).map(|step| step.id));
        });
        self.holds.for_each(|digest, hold| {
            // Spooled rows outlive their coordinator.
            if hold.kind == HoldKind::Transaction && !hold.is_released && is_lost(hold.backend, hold.seen) {
                holds.push((digest, hold.backend));
            }
        });
        for id in steps {
            self.handle(id, Event::BackendRestarted(id));
        }
        for (digest, backend) in holds {
            self.holds.release(HoldKind::Transaction, digest, backend);
        }
    }

    /// A new quota counts the queries that run already. Never returns.
    pub(super) async fn follow_settings(&self) {
        let (mut published, mut counted) = (self.fleet.subscribe(), 0);
        loop {
            let stamp = self.fleet.snapshot().policy.stamp;
            if std::mem::replace(&mut counted, stamp) != stamp {
                self.table.recount(stamp);
            }
            let _ = published.changed().await;
        }
    }

    /// Gives queries their ticks, and forgets what is over. Never returns.
    pub(super) async fn run(&self) {
        let period = Duration::from_millis((self.abandoned_after / 10).clamp(10, TICK).unsigned_abs());
        for count in 0_u64.. {
            tokio::time::sleep(period).await;
            let now = clock::now();
            self.table.tick(now, |action| {
                if let Action::Check(check) = action {
                    self.checks.offer(check);
                }
            });
            if count % 5 == 0 {
                self.follow_restarts(now);
                self.holds.expire(now);
                let needed = self.needed_statements();
                self.statements.keep_only(&needed, now);
                self.results.keep_only(&needed, now);
            }
        }
    }
}
