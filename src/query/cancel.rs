//! Cancelling a query that is in Segue's hands, or whose id on its cluster is not the one that is named.

use std::sync::Arc;

use http::HeaderMap;

use super::logins::Login;
use super::waiting::{Proof, cancelled};
use super::{
    Account, Answer, Clusters, Dispatcher, Ending, Entry, Event, Outcome, Posted, Stage, Started, Submission,
};
use crate::engine::{ClientHeaders, ErrorKind, QueryError, QueryId};
use crate::link::Token;
use crate::link::transaction::Transaction;

pub enum NotCancelled {
    NotFound,
    Login(Box<Posted>),
    Forbidden(&'static str),
}

impl Entry {
    /// No cluster has started it, so none can judge a cancel.
    pub fn is_in_segues_hands(&self) -> bool {
        self.stage != Stage::Running || (self.step() > 0 && !self.polled && self.is_open())
    }
}

impl Dispatcher {
    /// For the holder of the query's URL.
    pub async fn cancel_by_token(&self, id: QueryId, token: Option<Token>) -> Result<(), NotCancelled> {
        match self.prove(id, token.ok_or(NotCancelled::NotFound)?).await {
            Proof::Holds(..) => self.withdraw(id).await,
            _ => return Err(NotCancelled::NotFound),
        }
        Ok(())
    }

    /// The id is public, so the caller must be the query's own user.
    pub async fn cancel_by_id(
        &self,
        id: QueryId,
        headers: &HeaderMap,
        clusters: &impl Clusters,
    ) -> Result<(), NotCancelled> {
        let origin = self.live.get(id).and_then(|entry| entry.origin).ok_or(NotCancelled::NotFound)?;
        let group = &origin.account.group;
        match self.verify(&origin, headers, clusters).await {
            Login::Refused(posted) => return Err(NotCancelled::Login(posted)),
            _ if Account::of(&ClientHeaders::new(headers), group.clone()) != origin.account => {
                return Err(NotCancelled::Forbidden("only its own user can cancel a query that is waiting"));
            }
            Login::Unverified if !self.has_same_login(origin.proof, headers) => {
                return Err(NotCancelled::Forbidden(
                    "no cluster can check this login now; cancel by the query's nextUri",
                ));
            }
            _ => self.withdraw(id).await,
        }
        Ok(())
    }

    fn has_same_login(&self, proof: u64, headers: &HeaderMap) -> bool {
        self.live.tickets.get(proof).is_some_and(|ticket| self.logins.are_same(&ticket.headers, headers))
    }

    /// Its next poll ends it, even one that another instance has just sent to a cluster.
    async fn withdraw(&self, id: QueryId) {
        self.live.withdraw(id);
        self.sharing.round().await;
    }

    /// For the poll that would start a write. `Some` if Segue has acknowledged a cancel since it posted the
    /// statement, which no cluster has then heard of.
    pub async fn cancelled_before_start(&self, id: QueryId) -> Option<Answer> {
        if self.live.get(id)?.is_in_segues_hands() {
            // The cancel may have gone to another instance.
            self.sharing.round().await;
        }
        let entry =
            self.live.get(id).filter(|entry| !entry.polled && entry.end == Some(Ending::Withdrawn))?;
        Some(cancelled(entry.origin.map_or(id, |origin| origin.first)))
    }

    /// The step that a bare id stands for now, if the query has any that another instance may have moved on.
    pub async fn current_step(&self, id: QueryId) -> Option<(QueryId, Entry)> {
        let is_settled = |(_, entry): (_, Entry)| entry.fixed && !entry.is_in_segues_hands();
        if !self.live.current(id).is_some_and(is_settled) {
            self.sharing.round().await;
        }
        self.live.current(id).filter(|(_, entry)| entry.is_segues_own())
    }

    /// For a `kill_query` that names a query which has waited or moved.
    pub(super) async fn kill(
        &self,
        submission: &mut Submission,
        named: QueryId,
        clusters: &impl Clusters,
    ) -> Result<Answer, QueryError> {
        let rejected = |message: &str| QueryError::new(ErrorKind::Rejected, message);
        let (id, entry) = self.live.current(named).ok_or_else(|| rejected("the query has ended"))?;
        let ticket = &mut submission.ticket;
        if let Some(owner) = self.live.owner(id).filter(|_| !entry.is_in_segues_hands()) {
            ticket.sql = String::from_utf8_lossy(&ticket.sql).replace(named.as_str(), id.as_str()).into();
            let transaction = Transaction::of(&ClientHeaders::new(&ticket.headers)).filter(
                |it| matches!(it, Transaction::Tagged { backend, .. } if *backend == owner.backend.id),
            );
            return self.submit_to_owner(submission, Arc::clone(&owner), transaction, clusters).await;
        }
        match self.cancel_by_id(id, &ticket.headers, clusters).await {
            Ok(()) => {
                let own = submission.origin.first;
                let started =
                    Started::new(ticket, Some(&submission.origin), submission.origin.reason.clone());
                self.live.journal.record(own, Event::Started(started.abridged()));
                self.live.journal.record(own, Event::Ended(Outcome::Finished));
                Ok(Answer::Finished(own))
            }
            Err(NotCancelled::Login(posted)) => Ok(Answer::Cluster(posted, submission.url)),
            Err(NotCancelled::Forbidden(why)) => Err(rejected(why)),
            Err(NotCancelled::NotFound) => Err(rejected("the query has ended")),
        }
    }
}
