//! What to do when a poll goes wrong: ask again, run the query elsewhere, or say what is known.

use std::collections::HashMap;
use std::sync::Arc;

use http::HeaderMap;

use super::waiting::{NOT_SHARED, PACE, Proof, WAIT_FOR_OWNER, cancelled};
use super::{Answer, Attempt, Clusters, Dispatcher, Entry, Event, Origin, Outcome, Stage};
use crate::clock::{self, Millis, millis};
use crate::digest::short_digest;
use crate::engine::{ErrorKind, Fault, QueryError, QueryId};
use crate::fleet::Member;
use crate::link::{Token, UrlState};
use crate::routing;
use crate::telemetry::METRICS;
use crate::upstream::CallError;

/// A backend that answers probes and no poll is given up after this.
const BLIP: Millis = 5000;
/// A query that has seen this many coordinators or workers die may be what kills them.
const MAX_CRASHES: u32 = 2;
/// Before the same backend is tried again. It doubles with each retry.
const BACK_OFF: Millis = 3000;
const RETRIES_A_SECOND: Millis = 20;
const RETRY_BURST: Millis = 100;

pub struct Poll<'a> {
    pub id: QueryId,
    pub owner: &'a Arc<Member>,
    /// The target as the cluster issued it.
    pub issued: &'a str,
    pub url: UrlState,
    pub headers: &'a HeaderMap,
}

pub enum Trouble {
    Unreachable(CallError),
    /// The coordinator answers, and does not know the query.
    Forgotten,
    /// With the name of the error on its last page.
    Failed(String),
}

impl Trouble {
    fn describe(&self, owner: &Member) -> String {
        let backend = format!("backend {} of group '{}'", owner.name(), owner.group);
        match self {
            Self::Unreachable(cause) => format!("{backend} is not answering ({cause})"),
            Self::Forgotten => format!("{backend} has restarted, or has given the query up"),
            Self::Failed(name) => format!("{backend} failed the query with {name}"),
        }
    }
}

enum Obstacle {
    Final(&'static str),
    /// Another instance may be able to move it.
    NoStatement(String),
    NoBudget,
}

/// For each group, the time up to which its allowance of retries is spent.
#[derive(Default)]
pub(super) struct RetryBudgets(HashMap<String, Millis>);

impl RetryBudgets {
    fn spend(&mut self, group: &str, now: Millis) -> bool {
        const COST: Millis = 1000 / RETRIES_A_SECOND;
        self.0.retain(|_, spent| *spent > now);
        let spent = self.0.entry(group.to_owned()).or_insert(now);
        let has_room = *spent - now < RETRY_BURST * COST;
        *spent += if has_room { COST } else { 0 };
        has_room
    }
}

impl Dispatcher {
    /// `None` leaves the client with whatever the backend said.
    pub async fn rescue(&self, poll: &Poll<'_>, trouble: &Trouble) -> Option<Answer> {
        let (Poll { id, owner, url, .. }, token) = (poll, poll.url.token?);
        let (entry, origin) = match self.prove(*id, token).await {
            Proof::Holds(entry, origin) => (Some(entry), Some(origin)),
            Proof::Missing(entry) => (entry, None),
            Proof::Fails => return None,
        };
        let outcome = entry.as_ref().and_then(Entry::outcome);
        let (first, now) = (origin.as_ref().map_or(*id, |origin| origin.first), clock::now());
        // A write may have committed just before its cancel.
        if outcome == Some(&Outcome::Cancelled) && !url.writes {
            return Some(cancelled(first));
        }
        let group = origin.as_ref().map_or(&owner.group, |origin| &origin.account.group);
        let timeout = millis(self.fleet.snapshot().routing.of_group(group).unreachable_timeout);
        let since = url.stalled_since.unwrap_or(now);
        let is_blip = matches!(trouble, Trouble::Unreachable(_))
            && (url.stalled_since.is_none() || (now - since < BLIP.min(timeout) && !owner.health.is_down()));

        let obstacle = match (&entry, &origin) {
            _ if !url.retryable || is_blip => None,
            _ if outcome.is_some() => Some(Obstacle::Final("it has ended")),
            (Some(entry), Some(_)) if !entry.is_retryable(*url) => None,
            (Some(entry), Some(origin)) => match self.run_again(poll, entry, origin, token, trouble).await {
                Ok(answer) => return Some(answer),
                Err(obstacle) => Some(obstacle),
            },
            _ => Some(Obstacle::NoStatement(NOT_SHARED.to_owned())),
        };
        let patience = match (trouble, &obstacle) {
            (Trouble::Unreachable(_), _) | (Trouble::Forgotten, Some(Obstacle::NoBudget)) => timeout,
            (_, Some(Obstacle::NoStatement(_))) => WAIT_FOR_OWNER,
            _ => 0,
        };
        if now - since < patience || is_blip {
            if origin.is_some() {
                self.live.note(*id, Entry::default());
            }
            tokio::time::sleep(PACE).await;
            let next =
                UrlState { stalled_since: Some(since), ..*url }.on(poll.issued, Some(owner.backend.id));
            let note = (!is_blip).then(|| format!("{}; still trying", trouble.describe(owner)));
            return Some(Answer::Queued { id: first, next, note });
        }
        if matches!(trouble, Trouble::Failed(..)) {
            return None;
        }
        let error = lost(poll, trouble, obstacle);
        let Some(origin) = origin else { return Some(Answer::Failed(first, error)) };
        if let (Some(digest), Trouble::Forgotten) = (url.transaction, trouble) {
            self.live.hold(Stage::Transaction, digest, owner.backend.id, false);
        }
        Some(self.fail(*id, &origin, error))
    }

    /// Puts the query back in the line, in its old position.
    async fn run_again(
        &self,
        poll: &Poll<'_>,
        entry: &Entry,
        origin: &Origin,
        token: Token,
        trouble: &Trouble,
    ) -> Result<Answer, Obstacle> {
        // The same poll leads to the same step, on any instance.
        let id = QueryId::internal('w', origin.proof ^ short_digest(poll.issued.as_bytes()));
        let (now, mut url) = (clock::now(), UrlState { stalled_since: None, ..poll.url });
        let failure = trouble.describe(poll.owner);
        let fault = match trouble {
            Trouble::Failed(name) => Fault::of_error(name),
            _ if entry.polled => Some(Fault::Crash),
            _ => Some(Fault::NotReady),
        };
        let is_lasting = matches!(fault, None | Some(Fault::Full | Fault::Misconfigured));
        let mut next = origin.next_step(now);
        (next.retries, next.may_be_shadowed) = (next.retries + 1, false);
        next.crashes += u32::from(fault == Some(Fault::Crash));
        next.need.avoid.push((
            poll.owner.backend.id,
            if is_lasting { Millis::MAX } else { now + (BACK_OFF << origin.retries) },
        ));
        next.replaces = Some(Box::new((poll.id, failure.clone())));
        // The native group keeps a query only while the fault is a cluster's, and it has another.
        let stays = fault.is_some() && self.may_run_again(&next, true).is_ok();
        let second_chance = next.second_chance.take_if(|_| !stays);
        if let Some(group) = &second_chance {
            next.reason = format!("{}; {failure}, so {group}", next.reason);
            (next.account.group, next.retries, url.has_second_chance) = (group.clone(), 0, false);
        }
        if self.live.get(id).is_none() {
            self.may_run_again(&next, is_lasting && second_chance.is_none())?;
            self.ticket(token, poll.headers).await.map_err(Obstacle::NoStatement)?;
            if !self.retry_budgets.lock().spend(&origin.account.group, now) {
                return Err(Obstacle::NoBudget);
            }
            METRICS.retries.with_label_values(&[&poll.owner.group, poll.owner.name()]).inc();
            tracing::info!(query = %origin.first, "the query is to run again: {failure}");
            METRICS.retries_on_java.inc_by(second_chance.is_some().into());
            if let Trouble::Failed(_) = trouble {
                poll.owner.backend.query_failed(fault);
            }
        }
        Ok(self.join_line(id, next, url, format!("{failure}, so the query is to run again")).await)
    }

    fn may_run_again(&self, next: &Origin, is_lasting: bool) -> Result<(), Obstacle> {
        let snapshot = self.fleet.snapshot();
        let group = snapshot.group(&next.account.group).ok_or(Obstacle::Final("its group is gone"))?;
        let wanted = routing::Wanted { dry_run: true, ..next.wanted(next.began) };
        if next.retries > group.settings.max_retries {
            Err(Obstacle::Final("it has used up max_retries"))
        } else if next.crashes >= MAX_CRASHES {
            Err(Obstacle::Final("this is the second crash that it has seen, and it may be their cause"))
        } else if (is_lasting || group.settings.max_waiting == 0)
            && routing::choose(&snapshot, group, &wanted, &mut fastrand::Rng::new()).is_err()
        {
            Err(Obstacle::Final("no other backend can take it"))
        } else {
            Ok(())
        }
    }

    /// Only now is it sure that the client has left the attempt that this step replaces.
    pub(super) async fn retire_replaced(
        &self,
        origin: &Origin,
        token: Token,
        poll: &HeaderMap,
        clusters: &impl Clusters,
    ) {
        let Some((id, failure)) = origin.replaces.as_deref().cloned() else { return };
        let (Some(entry), Some(owner)) = (self.live.get(id), self.live.owner(id)) else { return };
        let ticket = self.ticket(token, poll).await;
        clusters.cancel(&owner, id, ticket.as_ref().map_or(poll, |ticket| &ticket.headers));
        let began = entry.origin.as_ref().map_or(origin.arrived, |replaced| replaced.began);
        let attempt = Attempt { id, step: entry.step(), began, owner, reason: None, failure: Some(failure) };
        self.live.journal.record(origin.first, Event::Attempted(Box::new(attempt)));
    }

    /// A client keeps the first columns that it sees.
    pub fn columns_differ(&self, poll: &Poll<'_>, clusters: &impl Clusters) -> Answer {
        clusters.cancel(poll.owner, poll.id, poll.headers);
        self.live.ended(poll.id, poll.owner, Outcome::Failed(ErrorKind::Lost.name().to_owned()));
        let message =
            format!("the query was run again on backend {}, where its columns differ", poll.owner.name());
        Answer::Failed(poll.id, QueryError::new(ErrorKind::Lost, message))
    }
}

fn lost(Poll { id, owner, url, .. }: &Poll, trouble: &Trouble, obstacle: Option<Obstacle>) -> QueryError {
    let why = match &obstacle {
        Some(Obstacle::Final(why)) => why,
        Some(Obstacle::NoStatement(why)) => why.as_str(),
        Some(Obstacle::NoBudget) => "too many queries are being run again",
        None if url.writes => "it may write. Its outcome is unknown: check before you run it again",
        None if url.transaction.is_some() => "it is in a transaction",
        None => "it has delivered rows, or its statement was not kept",
    };
    let what = trouble.describe(owner);
    QueryError::new(ErrorKind::Lost, format!("{what}. Query {id} was not run again, as {why}"))
}
