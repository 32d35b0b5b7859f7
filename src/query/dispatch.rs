//! New statements. A POST starts nothing on a cluster, so until its reply has gone to the client it
//! may be sent to another.

use std::sync::Arc;

use http::{HeaderValue, Method};
use parking_lot::Mutex;

use super::failover::RetryBudgets;
use super::line::{Blocked, Place};
use super::logins::KnownLogins;
use super::shadow::Shadows;
use super::ticket::Claim;
use super::verdicts::Verdicts;
use super::vetting::{Nature, is_vetted};
use super::{
    Clusters, Destination, Entry, Event, FirstPage, LiveQueries, Origin, Outcome, Plan, Posted, Replicator,
    Started, Ticket,
};
use crate::engine::{ClientHeaders, Engine, ErrorKind, QueryError, QueryId, translation};
use crate::fleet::{Fleet, Member};
use crate::link::transaction::Transaction;
use crate::link::{BackendId, Token, UrlState};
use crate::routing;
use crate::sql::Facts;
use crate::telemetry::METRICS;
use crate::telemetry::traces::Trace;
use crate::upstream::CallError;

pub struct Dispatcher {
    pub live: Arc<LiveQueries>,
    pub sharing: Arc<Replicator>,
    pub(super) fleet: Arc<Fleet>,
    pub shadows: Arc<Shadows>,
    pub verdicts: Arc<Verdicts>,
    pub(super) logins: KnownLogins,
    pub(super) retry_budgets: Mutex<RetryBudgets>,
}

/// What the client is told.
pub enum Answer {
    /// The cluster's own reply, with this state on its links.
    Cluster(Box<Posted>, UrlState),
    Queued {
        id: QueryId,
        next: String,
        note: Option<String>,
    },
    Failed(QueryId, QueryError),
    Finished(QueryId),
    /// The URL is not one that Segue gave out.
    NotFound(QueryId),
}

/// A statement on its way.
pub struct Submission {
    pub(super) ticket: Ticket,
    pub(super) origin: Origin,
    pub(super) url: UrlState,
    /// Backends that have had their chance at it, and how each failed.
    pub(super) tried: Vec<(BackendId, CallError)>,
}

impl Dispatcher {
    pub fn new(live: Arc<LiveQueries>, sharing: Arc<Replicator>) -> Self {
        let fleet = live.fleet.clone();
        Self {
            live,
            sharing,
            fleet,
            shadows: Arc::default(),
            verdicts: Arc::default(),
            logins: KnownLogins::default(),
            retry_budgets: Mutex::default(),
        }
    }

    pub async fn submit(&self, mut ticket: Ticket, plan: Plan, clusters: &impl Clusters) -> Answer {
        let Plan { facts, has_login, decision, destination } = plan;
        for (name, value) in decision.headers {
            ticket.set_by_router.push(name.clone());
            ticket.headers.insert(name, value);
        }
        let token = Token::generate();
        let mut origin = Origin::new(&ClientHeaders::new(&ticket.headers), token.proof(), decision.reason);
        origin.need.has_login = has_login;
        origin.fingerprint = facts.fingerprint;
        origin.writes = !facts.only_reads;
        origin.trace = Trace::begin(ticket.headers.get("traceparent").and_then(|value| value.to_str().ok()))
            .map(Box::new);
        if let Some(value) = origin.trace.as_ref().and_then(|trace| trace.traceparent().parse().ok()) {
            ticket.headers.insert("traceparent", value);
        }
        let spools = ticket.headers.contains_key(&Engine::Trino.headers().data_encoding);
        let url = UrlState { token: Some(token), spools, writes: origin.writes, ..UrlState::default() };
        let mut submission = Submission { ticket, origin, url, tried: Vec::new() };
        let answer = match destination {
            Ok(Destination::Group { stands_alone }) => {
                let asked = decision.group.as_deref();
                self.submit_to_group(&mut submission, (asked, &facts), stands_alone, clusters).await
            }
            Ok(Destination::Backend(owner, transaction)) => {
                self.submit_to_owner(&mut submission, owner, transaction, clusters).await
            }
            Ok(Destination::Victim(named)) => self.kill(&mut submission, named, clusters).await,
            Err(error) => Err(error),
        };
        answer.unwrap_or_else(|error| self.refuse(&submission.ticket, &error))
    }

    /// The client gets the error on its first poll.
    pub fn refuse(&self, ticket: &Ticket, error: &QueryError) -> Answer {
        let id = QueryId::generate();
        METRICS.refused.with_label_values(&[error.kind.name()]).inc();
        let started = Started::new(ticket, None, error.message.clone()).abridged();
        self.live.journal.record(id, Event::Refused(started, error.kind.name()));
        Answer::Queued { id, next: error.target(id), note: None }
    }

    async fn submit_to_group(
        &self,
        submission: &mut Submission,
        (asked, facts): (Option<&str>, &Facts),
        stands_alone: bool,
        clusters: &impl Clusters,
    ) -> Result<Answer, QueryError> {
        self.fleet.wait_until_ready().await;
        // A statement whose id the client chose can only be where that id is.
        let may_wait = stands_alone && submission.ticket.method == Method::POST;
        submission.origin.may_be_shadowed = may_wait;
        submission
            .origin
            .enter(&self.fleet, asked, facts, &ClientHeaders::new(&submission.ticket.headers))
            .await?;
        if is_vetted(&self.fleet.snapshot(), &submission.origin.account.group) {
            self.vet_at_once(submission, if may_wait { Nature::of(facts) } else { Nature::Opaque }).await?;
        }
        if submission.origin.vetting.is_some() {
            return self.enqueue(submission, None, clusters).await;
        }
        submission.origin.need.retryable = may_wait && self.may_move(&submission.origin, &submission.url);
        loop {
            match self.live.line.admit(&submission.origin, &submission.tried) {
                Ok(place) => match clusters.post(&place.member, &submission.ticket).await {
                    Ok(posted) => {
                        let reason = self.full_reason(submission, &place.member);
                        return Ok(self.take_reply(submission, posted, reason, place));
                    }
                    Err(cause) => submission.tried.push((place.member.backend.id, cause)),
                },
                Err(Blocked { error, is_transient: true, .. }) if may_wait => {
                    return self.enqueue(submission, Some(error), clusters).await;
                }
                Err(Blocked { error, .. }) => return Err(error),
            }
        }
    }

    pub(super) fn may_move(&self, origin: &Origin, url: &UrlState) -> bool {
        let retries = self.fleet.snapshot().routing.of_group(&origin.account.group).max_retries;
        !url.writes && (retries > 0 || origin.second_chance.is_some())
    }

    pub(super) async fn submit_to_owner(
        &self,
        submission: &mut Submission,
        owner: Arc<Member>,
        transaction: Option<Transaction>,
        clusters: &impl Clusters,
    ) -> Result<Answer, QueryError> {
        let Submission { ticket, origin, url, .. } = submission;
        if origin.need.has_login && owner.ignores_passwords() {
            let message = format!("backend {} {}", owner.name(), routing::Ineligible::IgnoresPasswords);
            return Err(QueryError::new(ErrorKind::Rejected, message));
        }
        owner.mark_used();
        origin.account.group.clone_from(&owner.group);
        url.transaction = transaction.as_ref().and_then(Transaction::digest);
        match transaction {
            Some(transaction) => transaction.untag(&mut ticket.headers, owner.engine),
            // Any transaction that its client is in belongs to another backend.
            None => Engine::ALL.iter().for_each(|engine| {
                if let Some(id) = ticket.headers.get_mut(&engine.headers().transaction_id) {
                    *id = HeaderValue::from_static("NONE");
                }
            }),
        }
        let (place, reason) =
            (self.live.line.admit_to(owner.clone(), &origin.account), origin.reason.clone());
        let posted = clusters.post(&owner, ticket).await.map_err(|cause| {
            let (name, group) = (owner.name(), &owner.group);
            let message = format!(
                "backend {name} of group '{group}', which is {reason}, did not take the statement: {cause}"
            );
            QueryError::new(ErrorKind::NoNodes, message)
        })?;
        Ok(self.take_reply(submission, posted, reason, place))
    }

    pub(super) fn full_reason(
        &self,
        Submission { origin, tried, .. }: &Submission,
        chosen: &Member,
    ) -> String {
        routing::full_reason(&origin.reason, &self.fleet.snapshot(), &origin.account.group, chosen, tried)
    }

    fn take_reply(
        &self,
        submission: &mut Submission,
        posted: Posted,
        reason: String,
        place: Place,
    ) -> Answer {
        if let Some(page) = &posted.page {
            let Submission { ticket, origin, url, .. } = submission;
            origin.first = page.id;
            url.translated_from = translation::translated_from(origin.need.family, posted.from.engine);
            url.retryable = origin.need.retryable
                && !page.has_rows
                && url
                    .token
                    .is_some_and(|token| self.live.tickets.keep(token, origin.proof, ticket, Claim::Running));
            let owner = page.next.as_ref().map_or(&posted.from, |(owner, _)| owner);
            let mut started = Started::new(ticket, Some(origin), reason).on(owner);
            started.transaction = url.transaction;
            self.live.journal.record(page.id, Event::Started(started));
            self.accept(submission, page, owner);
        }
        drop(place);
        Answer::Cluster(Box::new(posted), submission.url)
    }

    pub(super) fn accept(
        &self,
        Submission { ticket, origin, url, .. }: &Submission,
        page: &FirstPage,
        owner: &Member,
    ) {
        self.logins.accepted(&origin.account.group, &ticket.headers);
        if let Some(shadow) = &self.fleet.snapshot().routing.of_group(&origin.account.group).shadow
            && !url.writes
            && origin.may_be_shadowed
        {
            self.shadows.offer(shadow, origin, ticket);
        }
        let mut kept = origin.clone();
        if !url.retryable {
            // History has it, and only a later step would add to it.
            kept.reason = String::new();
        }
        let entry = Entry { origin: Some(Arc::new(kept)), fixed: !url.retryable, ..Entry::default() };
        self.live.submitted(page.id, owner, entry);
        if page.next.is_none() {
            self.live.ended(page.id, owner, Outcome::of_last_page(page.error_name.as_deref()));
        }
    }
}

impl Origin {
    /// Takes on the group that was asked for, and what the statement needs of it.
    pub async fn enter(
        &mut self,
        fleet: &Fleet,
        asked: Option<&str>,
        facts: &Facts,
        client: &ClientHeaders<'_>,
    ) -> Result<(), QueryError> {
        let snapshot = fleet.snapshot().clone();
        let group = routing::find_group(&snapshot, asked)?;
        self.reason.push_str(routing::note_on_group(&snapshot, asked));
        self.account.group.clone_from(&group.name);
        // It may yet go to another group, which matches catalogs though this one does not.
        if snapshot.matches_catalogs {
            let needed = routing::needed_catalogs(group, facts, client);
            let fits = |member: &Arc<Member>| {
                member.catalogs().is_some_and(|has| needed.iter().all(|name| has.contains(name)))
            };
            if group.settings.match_catalogs && !needed.is_empty() {
                if !group.members.iter().any(fits) {
                    fleet.relearn_catalogs(&group.name).await;
                }
                self.reason = format!("{}; it needs the catalogs {}", self.reason, needed.join(", "));
            }
            self.need.catalogs = needed;
        }
        Ok(())
    }
}
