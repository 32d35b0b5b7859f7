//! A query, and how each event moves it on.

use super::events::{Action, Check, Event, Purpose, Reply, Source};
use super::retry::{self, FailedPoll, Recovery};
use super::{Details, Ending, OUTCOME_UNKNOWN, Outcome, Progress, State, Step, left_behind, status, waits};
use crate::admission::Blocked;
use crate::clock::Millis;
use crate::config::GroupSettings;
use crate::engine::{QueryError, QueryId, QueryStatus};
use crate::link::BackendId;

/// Late news from another instance must not reopen a query that has ended.
const KEEP_ENDED: Millis = 60_000;
/// This is well within the time for which a queue reserves a place, or a drain waits for a stopped query.
const SHARE_OFTEN: Millis = 1500;
/// The engines answer a poll within a second, so a client that is silent for this long is not polling.
const SILENT_AFTER: Millis = 2000;
const LONGEST_BETWEEN_CHECKS: Millis = 15_000;

/// All that this instance knows of one query.
///
/// Most queries have one step. One that waits or runs again has more, and the client is at the `current` one.
#[derive(Clone)]
pub struct Query {
    /// The id that the client saw first.
    id: QueryId,
    /// Steps are only ever added.
    steps: Vec<Step>,
    is_cancel_requested: bool,
    abandoned_after: Millis,
    /// This instance served the client last, so it knows if the client has gone silent.
    is_served_here: bool,
    has_recorded_outcome: bool,
    /// It ended here before news of its beginning came, so its span is still to be ended.
    owes_trace: bool,
    next_check: Millis,
    last_shared: Millis,
    last_recorded: Millis,
}

impl Query {
    /// A query with no step yet. It is forgotten once its client has been silent for `abandoned_after`.
    pub fn new(id: QueryId, abandoned_after: Millis) -> Self {
        Self {
            id,
            steps: Vec::new(),
            is_cancel_requested: false,
            abandoned_after,
            is_served_here: false,
            has_recorded_outcome: false,
            owes_trace: false,
            next_check: 0,
            last_shared: 0,
            last_recorded: 0,
        }
    }

    pub fn handle(&mut self, event: Event, now: Millis) -> Vec<Action> {
        let mut actions = Vec::new();
        let out = &mut actions;
        match event {
            Event::Began(step) => {
                self.is_served_here = true;
                self.last_recorded = now;
                self.learn(step, Source::Here, now, out);
            }
            Event::WaitPolled(step) => self.on_wait_polled(step, now, out),
            Event::StillBlocked { step, blocked, settings } => {
                self.on_blocked(step, blocked, settings, now, out)
            }
            Event::Starting { step, proof } => self.on_starting(step, proof, now, out),
            Event::StartShared(step) => {
                if self.is_cancel_requested
                    && self.step(step).is_some_and(|step| step.state <= State::Running)
                {
                    self.close(step, Ending::Withdrawn, now, out);
                }
                self.refuse_if_withdrawn(step, out);
            }
            Event::Answered { step, backend, progress } => {
                self.on_answered(step, backend, progress, now, out)
            }
            Event::PollFailed(poll) => self.on_poll_failed(poll, now, out),
            Event::Closed { step, backend: None, ending } => self.close(step, ending, now, out),
            Event::Closed { step, backend: Some(backend), ending } => {
                let news = Step { state: State::Closed(ending), ..Step::posted(step, backend, None, now) };
                self.learn(news, Source::Here, now, out);
            }
            Event::CancelRequested => {
                self.request_cancel(out);
                // Whoever asked tells the cluster.
                self.next_check = now + SILENT_AFTER;
            }
            Event::CancelShared => self.withdraw_if_cancelled(now, out),
            Event::CancelAcknowledged { step, backend, by_own_uri } => {
                self.on_cancel_acknowledged(step, backend, by_own_uri, now, out);
            }
            Event::ReadGivenUp(step) => self.on_read_given_up(step, now, out),
            Event::Checked { check, status } => self.on_checked(check, status, now, out),
            Event::BackendRestarted(step) => {
                if let Some(step) = self.step(step) {
                    self.learn(
                        Step { state: State::Stopped(None), ..step.clone() },
                        Source::Elsewhere,
                        now,
                        out,
                    );
                }
            }
            Event::Tick { is_urgent } => self.check_if_due(is_urgent, now, out),
        }
        actions
    }

    /// Adds what another instance knows of one step. The order of such news does not matter, nor do repeats.
    pub fn merge(&mut self, news: Step, is_cancel_requested: bool, now: Millis) -> Vec<Action> {
        let mut actions = Vec::new();
        if news.is_open() && news.seen > self.seen() {
            self.is_served_here = false;
        }
        self.learn(news, Source::Elsewhere, now, &mut actions);
        if is_cancel_requested && !self.is_cancel_requested {
            self.is_cancel_requested = true;
            self.next_check = now;
            self.check_if_due(false, now, &mut actions);
        }
        actions
    }

    fn on_wait_polled(&mut self, id: QueryId, now: Millis, out: &mut Vec<Action>) {
        let Some(step) = self.step(id) else { return };
        if step.is_open() && step.progress == Progress::Offered {
            // Only now is it sure that the client has left the run that this wait replaces.
            if let Some((replaced, failure)) =
                step.details.as_ref().and_then(|details| details.replaces.as_deref())
                && let Some(replaced) = self.step(*replaced)
            {
                out.push(Action::DiscardRun {
                    step: Box::new(replaced.clone()),
                    failure: Some(failure.clone()),
                });
            }
        }
        self.advance(id, None, Progress::Polled, now, out);
        self.withdraw_if_cancelled(now, out);
        let Some(step @ Step { state: State::Closed(ending), .. }) = self.step(id) else { return };
        let group = step.route().map_or("", |route| &route.group);
        out.push(Action::Reply(waits::reply_after(ending, group, self.outcome())));
    }

    fn on_blocked(
        &mut self,
        id: QueryId,
        blocked: Option<Blocked>,
        settings: &GroupSettings,
        now: Millis,
        out: &mut Vec<Action>,
    ) {
        let Some(details) =
            self.step(id).filter(|step| step.is_open()).and_then(|step| step.details.as_ref())
        else {
            return;
        };
        let Some(error) = waits::refusal(details, blocked, settings, now) else { return };
        self.close(id, Ending::Ended(Outcome::of_error(Some(error.kind.name()))), now, out);
        out.push(Action::Reply(Reply::Fail(error)));
    }

    fn on_starting(&mut self, id: QueryId, proof: Option<u64>, now: Millis, out: &mut Vec<Action>) {
        self.withdraw_if_cancelled(now, out);
        if !self.refuse_if_withdrawn(id, out) && self.details_for(id, proof).is_some() {
            self.advance(id, None, Progress::Polled, now, out);
        }
    }

    fn refuse_if_withdrawn(&self, id: QueryId, out: &mut Vec<Action>) -> bool {
        let Some(step) = self.step(id).filter(|step| step.state == State::Closed(Ending::Withdrawn)) else {
            return false;
        };
        out.push(Action::DiscardRun { step: Box::new(step.clone()), failure: None });
        out.push(Action::Reply(Reply::Fail(QueryError::cancelled())));
        true
    }

    fn on_answered(
        &mut self,
        id: QueryId,
        backend: BackendId,
        progress: Progress,
        now: Millis,
        out: &mut Vec<Action>,
    ) {
        self.is_served_here = true;
        let news = Step { state: State::Running, progress, ..Step::posted(id, backend, None, now) };
        self.learn(news, Source::Here, now, out);
        if self.is_cancel_requested {
            self.check_if_due(false, now, out);
        } else {
            self.next_check = 0;
        }
        if let Some(step) = self.step(id).filter(|step| step.state == State::Closed(Ending::Withdrawn)) {
            out.push(Action::DiscardRun { step: Box::new(step.clone()), failure: None });
        }
    }

    fn on_poll_failed(&mut self, poll: &FailedPoll, now: Millis, out: &mut Vec<Action>) {
        let recovery = retry::recover(self, poll, now);
        // A stranger who knows the id must not keep the query alive, or end it.
        if self.details_for(poll.step, Some(poll.proof)).is_some() {
            match &recovery {
                Recovery::KeepPolling { .. } => self.advance(poll.step, None, Progress::Offered, now, out),
                Recovery::Fail(error) => {
                    let is_write = self.step(poll.step).is_some_and(Step::may_write);
                    let name = if is_write { OUTCOME_UNKNOWN } else { error.kind.name() };
                    self.close(poll.step, Ending::Ended(Outcome::of_error(Some(name))), now, out);
                }
                Recovery::PassOn | Recovery::RunAgain(_) => {}
            }
        }
        out.push(Action::Reply(Reply::Recover(recovery)));
    }

    fn request_cancel(&mut self, out: &mut Vec<Action>) {
        if !self.is_cancel_requested && self.steps.iter().any(Step::is_open) {
            self.is_cancel_requested = true;
            out.push(Action::Share);
        }
    }

    /// Segue itself cancels only what no cluster has started. After that, the outcome is the cluster's.
    fn withdraw_if_cancelled(&mut self, now: Millis, out: &mut Vec<Action>) {
        if self.is_cancel_requested
            && let Some(step) = self.current().filter(|step| step.is_open() && step.is_in_segues_hands())
        {
            self.close(step.id, Ending::Withdrawn, now, out);
        }
    }

    fn on_cancel_acknowledged(
        &mut self,
        id: QueryId,
        backend: BackendId,
        by_own_uri: bool,
        now: Millis,
        out: &mut Vec<Action>,
    ) {
        // The engines acknowledge a cancel by a bare id even if they do not know the id, so that proves nothing.
        if by_own_uri {
            let news = Step { state: State::Stopped(None), ..Step::posted(id, backend, None, now) };
            self.learn(news, Source::Here, now, out);
            self.request_cancel(out);
        }
        match self.step(id).filter(|step| step.is_open()).map(Step::outcome) {
            None => {}
            Some(Some(outcome)) if by_own_uri => self.close(id, Ending::Ended(outcome.clone()), now, out),
            Some(Some(_)) => {}
            Some(None) => {
                let purpose = if by_own_uri { Purpose::AfterClientsCancel } else { Purpose::AfterCancel };
                self.next_check = now + SILENT_AFTER;
                out.push(Action::Check(Check { step: id, backend, purpose }));
            }
        }
    }

    fn on_read_given_up(&mut self, id: QueryId, now: Millis, out: &mut Vec<Action>) {
        if let Some(step) = self.step(id).filter(|step| step.is_open() && !step.may_write()) {
            out.push(Action::DiscardRun { step: Box::new(step.clone()), failure: None });
            self.request_cancel(out);
            self.close(id, Ending::Ended(Outcome::Cancelled), now, out);
        }
    }

    fn on_checked(&mut self, check: Check, status: Option<QueryStatus>, now: Millis, out: &mut Vec<Action>) {
        let Some(step) = self.step(check.step).filter(|step| step.is_open()) else { return };
        if status.is_none() && check.purpose == Purpose::AfterCancel && step.state >= State::Running {
            self.request_cancel(out);
            return self.advance(check.step, Some(State::Stopped(None)), Progress::Offered, now, out);
        }
        let Some(state) = status::state_after(step, status, check.purpose, self.is_cancel_requested) else {
            return;
        };
        if state > step.state {
            // Only a poll starts a run.
            let progress = if state == State::Running { Progress::Polled } else { Progress::Offered };
            self.advance(check.step, Some(state), progress, now, out);
        }
    }

    /// Asks about a run that is to be cancelled, or whose client has gone silent. It asks less often as time passes.
    fn check_if_due(&mut self, is_urgent: bool, now: Millis, out: &mut Vec<Action>) {
        if now < self.next_check {
            return;
        }
        let Some(step @ &Step { id, backend: Some(backend), .. }) = self.current() else { return };
        let silence = now - step.seen;
        // Other instances report an active client only so often.
        let patience = if self.is_served_here || is_urgent { 0 } else { self.abandoned_after / 10 };
        let purpose = match step.state {
            State::Posted | State::Running if self.is_cancel_requested => Purpose::Cancel,
            State::Stopped(None) if self.is_cancel_requested => Purpose::Silence,
            _ if silence < patience + SILENT_AFTER => return,
            State::Running => Purpose::Silence,
            State::Stopped(None) if step.may_write() => Purpose::Silence,
            _ => return,
        };
        self.next_check = now + (silence / 2).clamp(SILENT_AFTER / 2, LONGEST_BETWEEN_CHECKS);
        out.push(Action::Check(Check { step: id, backend, purpose }));
    }

    fn close(&mut self, id: QueryId, ending: Ending, now: Millis, out: &mut Vec<Action>) {
        self.advance(id, Some(State::Closed(ending)), Progress::Offered, now, out);
    }

    /// Moves a known step to at least this state and progress, and notes that it was seen.
    fn advance(
        &mut self,
        id: QueryId,
        state: Option<State>,
        progress: Progress,
        now: Millis,
        out: &mut Vec<Action>,
    ) {
        let Some(step) = self.step(id) else { return };
        let state = state.unwrap_or_else(|| step.state.clone());
        self.learn(
            Step { id, state, progress, backend: None, details: None, seen: now },
            Source::Here,
            now,
            out,
        );
    }

    /// Every change to a step comes through here.
    fn learn(&mut self, news: Step, source: Source, now: Millis, out: &mut Vec<Action>) {
        let needed_statement = self.needed_statement();
        let known = self.steps.iter().position(|step| step.id == news.id);
        let was_open = known.is_none_or(|index| self.steps[index].is_open());
        let has_changed = match known {
            Some(index) => self.steps[index].merge(news),
            None => {
                if let (Some(backend), Source::Here) = (news.backend, source) {
                    out.push(Action::LearnCoordinator(news.id, backend));
                }
                self.steps.reserve_exact(1);
                self.steps.push(news);
                true
            }
        };
        let index = known.unwrap_or(self.steps.len() - 1);
        if source == Source::Here {
            self.report(index, has_changed, now, out);
        }
        if !has_changed {
            return;
        }
        let step = &self.steps[index];
        if was_open && !step.is_open() && source == Source::Here && self.has_moved() && is_traced(step) {
            out.push(Action::TraceStep(Box::new(step.clone())));
        }
        if let Some(outcome) = step.outcome() {
            let may_seem_finished =
                self.has_recorded_outcome || step.details.as_ref().is_some_and(|it| it.retries > 0);
            let is_news = *outcome != Outcome::Finished || step.number() > 0;
            if may_seem_finished
                && is_news
                && was_open
                && !step.is_open()
                && !step.may_write()
                && source == Source::Here
            {
                out.push(Action::CorrectOutcome(outcome.clone()));
            }
            if !self.has_recorded_outcome {
                self.has_recorded_outcome = true;
                out.push(Action::RecordOutcome {
                    step: Box::new(step.clone()),
                    outcome: outcome.clone(),
                    source,
                });
                self.owes_trace = source == Source::Here;
            }
            if self.owes_trace && is_traced(step) {
                out.push(Action::TraceQuery(Box::new(step.clone())));
                self.owes_trace = false;
            }
        }
        if let (Some(proof), None) = (needed_statement, self.needed_statement()) {
            out.push(Action::DiscardStatement(proof));
        }
        if self.has_moved() {
            self.close_steps_left_behind(now, out);
        } else if !self.steps[index].is_open() {
            // Only its id is kept, to tell late news from a new query.
            self.steps[index].details = None;
        }
    }

    /// Tells other instances of a change at once. Tells them and history now and then that the client is still there.
    fn report(&mut self, index: usize, has_changed: bool, now: Millis, out: &mut Vec<Action>) {
        let step = &self.steps[index];
        let rarely = self.abandoned_after / 10;
        let share_every = match step.state {
            State::Preflight | State::Queued | State::Stopped(_) => SHARE_OFTEN.min(rarely),
            State::Posted | State::Running | State::Closed(_) => rarely,
        };
        if has_changed || now - self.last_shared >= share_every {
            self.last_shared = now;
            out.push(Action::Share);
        }
        if step.is_open() && now - self.last_recorded >= rarely {
            self.last_recorded = now;
            out.push(Action::RecordAlive);
        }
    }

    fn close_steps_left_behind(&mut self, now: Millis, out: &mut Vec<Action>) {
        let is_withdrawn = self.steps.iter().any(|step| step.state == State::Closed(Ending::Withdrawn));
        if is_withdrawn {
            self.request_cancel(out);
        }
        // Closing one comes back here for the next.
        if let Some((id, ending)) = left_behind::find(&self.steps, is_withdrawn) {
            self.close(id, ending, now, out);
        }
    }

    pub fn id(&self) -> QueryId {
        self.id
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn step(&self, id: QueryId) -> Option<&Step> {
        self.steps.iter().find(|step| step.id == id)
    }

    /// The details of a step, for a caller who shows the query's token.
    pub fn details_for(&self, id: QueryId, proof: Option<u64>) -> Option<&Details> {
        self.step(id)?.details.as_deref().filter(|details| Some(details.proof) == proof)
    }

    /// The step that the client is at.
    pub fn current(&self) -> Option<&Step> {
        self.steps.iter().max_by_key(|step| {
            let is_left_behind =
                matches!(step.state, State::Closed(Ending::Superseded | Ending::HandedOver(_)));
            // The client may never have heard of such a wait, and be polling the run before it.
            let is_only_offered = step.is_wait() && step.progress == Progress::Offered;
            (!is_left_behind, !is_only_offered, step.number(), step.progress)
        })
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.steps.iter().find_map(Step::outcome)
    }

    /// It waits or runs, as far as Segue knows.
    pub fn is_live(&self) -> bool {
        self.outcome().is_none() && self.has_open_step()
    }

    pub fn has_open_step(&self) -> bool {
        self.steps.iter().any(Step::is_open)
    }

    pub fn is_cancel_requested(&self) -> bool {
        self.is_cancel_requested
    }

    /// It has waited or been run again. So no cluster knows it by its first id, or not as it is now.
    pub fn has_moved(&self) -> bool {
        self.steps.len() > 1 || self.steps.iter().any(Step::has_waited)
    }

    /// The proof of its statement, if an instance may yet have to send that.
    pub fn needed_statement(&self) -> Option<u64> {
        self.steps.iter().filter(|step| step.is_open()).find_map(|step| {
            (step.is_wait() || step.may_be_replaced()).then_some(step.details.as_ref()?.proof)
        })
    }

    pub fn seen(&self) -> Millis {
        self.steps.iter().map(|step| step.seen).max().unwrap_or(0)
    }

    /// After this time nothing more can be asked about it, unless something happens meanwhile.
    pub fn forgotten_at(&self) -> Millis {
        let is_hit = matches!(&self.steps[..], [step] if step.route().is_some_and(|route| route.is_cached));
        let is_over = (is_hit || !self.has_moved()) && !self.steps.iter().any(Step::is_open);
        self.seen() + if is_over { KEEP_ENDED.min(self.abandoned_after) } else { self.abandoned_after }
    }
}

fn is_traced(step: &Step) -> bool {
    step.details.as_ref().is_some_and(|details| details.trace.is_some())
}
