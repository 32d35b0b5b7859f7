//! A query in the line. Only its own client's poll sends it to a cluster.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;
use tokio::time::Instant;

use super::line::Blocked;
use super::logins::Login;
use super::ticket::Claim;
use super::{
    Answer, Attempt, Clusters, Dispatcher, Ending, Entry, Event, Origin, Outcome, Posted, Stage, Started,
    Submission, Ticket,
};
use crate::clock::{self, Millis, millis};
use crate::config::GroupSettings;
use crate::engine::request::waiting_path;
use crate::engine::{ErrorKind, QueryError, QueryId, translation};
use crate::link::{Token, UrlState};
use crate::telemetry::METRICS;

/// As long as the engines hold a poll.
pub(super) const HOLD_POLL: Duration = Duration::from_secs(1);
/// Between two polls that cannot be served. Clients add no pause of their own.
pub(super) const PACE: Duration = Duration::from_millis(250);
/// How long a client is kept polling in the hope that it reaches the instance that has its statement.
pub(super) const WAIT_FOR_OWNER: Millis = 10_000;
/// Even in a group where no query may wait for a place.
const LEAST_VETTED_AT_ONCE: u32 = 100;
pub(super) const NOT_SHARED: &str = "this instance does not have its statement: the database was down, or the statement is too large to store";

pub(super) enum Proof {
    Holds(Entry, Arc<Origin>),
    /// Nothing is known of the query's token.
    Missing(Option<Entry>),
    Fails,
}

impl Dispatcher {
    /// With no obstacle, the query is only to be vetted.
    pub(super) async fn enqueue(
        &self,
        submission: &mut Submission,
        obstacle: Option<QueryError>,
        clusters: &impl Clusters,
    ) -> Result<Answer, QueryError> {
        let Submission { ticket, origin, url, .. } = submission;
        let group = origin.account.group.clone();
        let limit = self.fleet.snapshot().routing.of_group(&group).max_waiting;
        let limit = if obstacle.is_none() { limit.max(LEAST_VETTED_AT_ONCE) } else { limit };
        let obstacle =
            obstacle.unwrap_or_else(|| QueryError::new(ErrorKind::QueueFull, "it is to be checked first"));
        let Some(token) = url.token.filter(|_| limit > 0) else { return Err(obstacle) };
        origin.unverified = match self.verify(origin, &ticket.headers, clusters).await {
            Login::Refused(posted) => return Ok(Answer::Cluster(posted, *url)),
            login => matches!(login, Login::Unverified),
        };
        let full = |what: &str| {
            let message =
                format!("the waiting line of group '{group}' is full ({what}), and {}", obstacle.message);
            Err(QueryError::new(ErrorKind::QueueFull, message))
        };
        let (waiting, unverified) = self.live.line.waiting(&group);
        if waiting >= limit {
            return full("max_waiting");
        } else if origin.unverified && unverified >= limit.div_ceil(4) {
            return full("a quarter of max_waiting, for callers whose login no cluster can check");
        }
        let claim = if origin.unverified { Claim::Unverified } else { Claim::Waiting };
        if !self.live.tickets.keep(token, origin.proof, ticket, claim) {
            return full("limits.kept_statements");
        }
        url.retryable = origin.need.retryable;
        let reason = format!("{}; waited, as {}", origin.reason, obstacle.message);
        // History gets the rest once a cluster has accepted the statement.
        self.live
            .journal
            .record(origin.first, Event::Started(Started::new(ticket, Some(origin), reason).abridged()));
        origin.reason.push_str(if origin.vetting.is_none() { "; waited" } else { "" });
        Ok(self
            .join_line(origin.first, origin.clone(), *url, format!("waiting, as {}", obstacle.message))
            .await)
    }

    /// Stores the query, if the database is up, before its client hears of it.
    pub(super) async fn join_line(&self, id: QueryId, origin: Origin, url: UrlState, note: String) -> Answer {
        let (first, proof) = (origin.first, origin.proof);
        self.live
            .note(id, Entry { stage: Stage::Waiting, origin: Some(Arc::new(origin)), ..Entry::default() });
        while self.sharing.round().await && self.live.tickets.awaits_storing(proof) {}
        queued(first, id, url, Some(note))
    }

    /// Asks the database before it gives up.
    pub(super) async fn prove(&self, id: QueryId, token: Token) -> Proof {
        if self.live.get(id).is_none_or(|entry| entry.origin.is_none() && entry.is_open()) {
            self.sharing.round().await;
        }
        match self.live.get(id).map(|entry| (entry.origin.clone(), entry)) {
            Some((Some(origin), entry)) if origin.proof == token.proof() => Proof::Holds(entry, origin),
            Some((Some(_), _)) => Proof::Fails,
            other => Proof::Missing(other.map(|(_, entry)| entry)),
        }
    }

    /// The error says why this instance cannot send the statement.
    pub(super) async fn ticket(&self, token: Token, poll: &HeaderMap) -> Result<Ticket, String> {
        if let Some(ticket) = self.live.tickets.get(token.proof()) {
            return Ok(ticket.with_login_of(poll));
        }
        match tokio::time::timeout(HOLD_POLL * 2, self.sharing.ledger.ticket(token.proof())).await {
            Ok(Ok(Some(sealed))) => Ticket::open(sealed, &token, poll),
            _ => Err(NOT_SHARED.to_owned()),
        }
    }

    /// Serves a poll of a waiting query.
    pub async fn resume(
        &self,
        id: QueryId,
        url: UrlState,
        poll: &HeaderMap,
        clusters: &impl Clusters,
    ) -> Answer {
        let Some(token) = url.token else { return Answer::NotFound(id) };
        let (entry, origin) = match self.prove(id, token).await {
            Proof::Holds(entry, origin) if entry.stage == Stage::Waiting => (entry, origin),
            Proof::Missing(_) => {
                let problem = "this instance does not know it: it has expired, or the database was down";
                return self.wait_for_owner(id, None, url, problem).await;
            }
            _ => return Answer::NotFound(id),
        };
        let url = origin.restrict(url);
        if entry.is_open() && !entry.polled {
            self.retire_replaced(&origin, token, poll, clusters).await;
        }
        let (bell, until) = (self.live.line.bell(id, &origin), Instant::now() + HOLD_POLL);
        let (served, mut tried) = (UrlState { stalled_since: None, ..url }, Vec::new());
        loop {
            if let Some(ending) = self.live.note(id, Entry { polled: true, ..Entry::default() }).end {
                return self.after_waiting(&origin, ending, token);
            }
            if let Some(nature) = origin.vetting {
                return self.await_verdict((id, &origin, nature), (token, url), poll, clusters).await;
            }
            let blocked = match self.live.line.take_turn(id, &origin, &tried) {
                Ok(place) => {
                    let ticket = match self.ticket(token, poll).await {
                        Ok(ticket) => ticket,
                        Err(problem) => {
                            drop(place);
                            return self.wait_for_owner(id, Some(&origin), url, &problem).await;
                        }
                    };
                    match clusters.post(&place.member, &ticket).await {
                        Ok(posted) => {
                            let (origin, url) = (origin.next_step(clock::now()), served);
                            let answer =
                                self.hand_over(id, Submission { ticket, origin, url, tried }, posted);
                            drop(place);
                            return self.unless_withdrawn(id, answer).await;
                        }
                        Err(cause) => tried.push((place.member.backend.id, cause)),
                    }
                    None
                }
                Err(blocked) => blocked,
            };
            if let Some(error) = self.reason_to_give_up(&origin, blocked) {
                return self.fail(id, &origin, error);
            }
            if tokio::time::timeout_at(until, bell.notified()).await.is_err() || Instant::now() >= until {
                return queued(origin.first, id, served, None);
            }
        }
    }

    fn reason_to_give_up(&self, origin: &Origin, blocked: Option<Blocked>) -> Option<QueryError> {
        let GroupSettings { queue_timeout: limit, max_waiting, .. } =
            *self.fleet.snapshot().routing.of_group(&origin.account.group);
        let obstacle = match blocked {
            Some(Blocked { error, is_transient, .. }) if !is_transient || max_waiting == 0 => {
                return Some(error);
            }
            _ if clock::now() - origin.began < millis(limit) => return None,
            Some(blocked) => blocked.error.message,
            None => "other queries were ahead of it".to_owned(),
        };
        let (group, limit) = (&origin.account.group, humantime::format_duration(limit));
        let message = format!("the query waited for {limit} in group '{group}' (queue_timeout): {obstacle}");
        Some(QueryError::new(ErrorKind::QueueTimeout, message))
    }

    fn hand_over(&self, waiting: QueryId, mut submission: Submission, posted: Posted) -> Answer {
        let Some(page) = &posted.page else {
            // The client may come back with a fresh token.
            if !posted.refuses_login() {
                self.live
                    .close(waiting, Ending::Ended(Outcome::Failed(ErrorKind::Rejected.name().to_owned())));
            }
            return Answer::Cluster(Box::new(posted), submission.url);
        };
        submission.url.retryable &= !page.has_rows;
        submission.url.translated_from =
            translation::translated_from(submission.origin.need.family, posted.from.engine);
        let owner = page.next.as_ref().map_or(&posted.from, |(owner, _)| owner);
        let Submission { ticket, origin, url, .. } = &submission;
        let whole = Started::new(ticket, Some(origin), origin.reason.clone());
        if origin.retries == 0 && whole.is_long() {
            self.live.journal.record(origin.first, Event::Started(whole));
        }
        let waited =
            self.live.get(waiting).and_then(|entry| entry.origin).map_or(0, |it| origin.began - it.began);
        METRICS.waiting_time.with_label_values(&[&origin.account.group]).observe(waited as f64 / 1000.0);
        let reason = Some(self.full_reason(&submission, owner));
        let attempt = Attempt {
            id: page.id,
            step: origin.step,
            began: origin.began,
            owner: owner.clone(),
            reason,
            failure: None,
        };
        self.live.journal.record(origin.first, Event::Attempted(Box::new(attempt)));
        self.accept(&submission, page, owner);
        match page.next.as_ref().zip(url.token) {
            Some(((owner, target), token)) => {
                self.leave_link(waiting, token, url.on(target, Some(owner.backend.id)))
            }
            None => self.live.close(waiting, Ending::Superseded),
        }
        Answer::Cluster(Box::new(posted), *url)
    }

    /// So that a repeated poll, on any instance, leads to the same place.
    pub(super) fn leave_link(&self, id: QueryId, token: Token, link: String) {
        self.live.close(id, Ending::HandedOver(BASE64_STANDARD.encode(token.seal(link.into_bytes()))));
    }

    /// A cancel may have reached another instance meanwhile.
    async fn unless_withdrawn(&self, id: QueryId, answer: Answer) -> Answer {
        self.sharing.round().await;
        match self.live.get(id) {
            Some(Entry { end: Some(Ending::Withdrawn), origin: Some(origin), .. }) => cancelled(origin.first),
            _ => answer,
        }
    }

    /// For a poll that is repeated, or comes after a cancel.
    fn after_waiting(&self, origin: &Origin, ending: Ending, token: Token) -> Answer {
        let id = origin.first;
        if ending.outcome() == Some(&Outcome::Cancelled) {
            return cancelled(id);
        }
        let (kind, what) = match ending {
            Ending::HandedOver(sealed) => {
                let link = BASE64_STANDARD.decode(sealed).ok().and_then(|sealed| token.open(sealed));
                let next = link.and_then(|link| String::from_utf8(link).ok());
                return next.map_or(Answer::NotFound(id), |next| Answer::Queued { id, next, note: None });
            }
            Ending::Ended(Outcome::Failed(name)) => (ErrorKind::named(&name), "failed while it waited"),
            _ => (ErrorKind::Lost, "has moved on from this URL"),
        };
        Answer::Failed(
            id,
            QueryError::new(kind, format!("the query {what}, in group '{}'", origin.account.group)),
        )
    }

    pub(super) async fn wait_for_owner(
        &self,
        id: QueryId,
        origin: Option<&Origin>,
        url: UrlState,
        problem: &str,
    ) -> Answer {
        let (now, first) = (clock::now(), origin.map_or(id, |origin| origin.first));
        let since = url.stalled_since.unwrap_or(now);
        let message = format!("the waiting query cannot be started, as {problem}");
        if now - since < WAIT_FOR_OWNER {
            tokio::time::sleep(PACE).await;
            return queued(first, id, UrlState { stalled_since: Some(since), ..url }, Some(message));
        }
        let error = QueryError::new(ErrorKind::Lost, message);
        match origin {
            Some(origin) => self.fail(id, origin, error),
            None => Answer::Failed(id, error),
        }
    }

    pub(super) fn fail(&self, id: QueryId, origin: &Origin, error: QueryError) -> Answer {
        self.live.close(id, Ending::Ended(Outcome::Failed(error.kind.name().to_owned())));
        Answer::Failed(origin.first, error)
    }
}

pub(super) fn queued(first: QueryId, id: QueryId, url: UrlState, note: Option<String>) -> Answer {
    Answer::Queued { id: first, next: UrlState::on(&url, &waiting_path(id), None), note }
}

pub(super) fn cancelled(id: QueryId) -> Answer {
    Answer::Failed(id, QueryError::new(ErrorKind::Cancelled, "the query was cancelled"))
}
