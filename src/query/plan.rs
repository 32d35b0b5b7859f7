//! Where a new statement is to go, and why. Serving it and explaining it both start here.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::{Dispatcher, Locator, NotLocated};
use crate::engine::{ErrorKind, QueryError, QueryId};
use crate::fleet::{Fleet, Member};
use crate::link::transaction::Transaction;
use crate::routing::{Decision, Incoming, Router};
use crate::sql::Facts;

pub struct Planner {
    pub fleet: Arc<Fleet>,
    pub router: ArcSwap<Router>,
    pub locator: Locator,
    pub dispatcher: Arc<Dispatcher>,
}

pub struct Plan {
    pub facts: Facts,
    pub has_login: bool,
    pub decision: Decision,
    pub destination: Result<Destination, QueryError>,
}

pub enum Destination {
    /// The one in the decision. Only a statement that stands alone may wait, or be run again.
    Group { stands_alone: bool },
    /// It kills this query, which has waited or moved.
    Victim(QueryId),
    /// This backend and no other, in the transaction if there is one.
    Backend(Arc<Member>, Option<Transaction>),
}

impl Planner {
    pub async fn plan(&self, incoming: &Incoming) -> Plan {
        let (facts, mut decision) = self.router.load_full().decide(incoming).await;
        let destination = self.destination(incoming, &facts, &decision).await;
        match &destination {
            Ok(Destination::Backend(_, Some(_))) => {
                "the backend of its transaction".clone_into(&mut decision.reason)
            }
            Ok(Destination::Backend(..) | Destination::Victim(_)) => {
                "the backend of the query that it kills".clone_into(&mut decision.reason);
            }
            _ => {}
        }
        Plan { facts, has_login: incoming.has_login(), decision, destination }
    }

    async fn destination(
        &self,
        incoming: &Incoming,
        facts: &Facts,
        decision: &Decision,
    ) -> Result<Destination, QueryError> {
        let client = incoming.client();
        if let Some(message) = &decision.refusal {
            return Err(QueryError::new(ErrorKind::Rejected, message));
        }
        let unknown = |message| QueryError::new(ErrorKind::UnknownTransaction, message);
        let transaction =
            Transaction::of(&client).ok_or_else(|| unknown("the transaction id is not valid"))?;
        let in_transaction = match transaction {
            Transaction::Autocommit | Transaction::Untagged => None,
            Transaction::Tagged { backend, .. } => Some(
                self.fleet
                    .by_id(backend)
                    .await
                    .ok_or_else(|| unknown("the backend of this transaction is no longer in the fleet"))?,
            ),
        };
        let victim = facts.kills.as_ref().and_then(|id| id.parse().ok());
        if let Some(id) = victim
            && self.dispatcher.current_step(id).await.is_some()
        {
            return Ok(Destination::Victim(id));
        }
        let stands_alone = transaction == Transaction::Autocommit && facts.kills.is_none();
        Ok(match (self.owner_of_victim(victim).await?, in_transaction) {
            (Some(owner), Some(own)) if owner.backend.id != own.backend.id => {
                Destination::Backend(owner, None)
            }
            (_, Some(own)) => Destination::Backend(own, Some(transaction)),
            (Some(owner), None) => Destination::Backend(owner, None),
            (None, None) => Destination::Group { stands_alone },
        })
    }

    /// If no backend has the query, any of them can say so in its own words.
    async fn owner_of_victim(&self, victim: Option<QueryId>) -> Result<Option<Arc<Member>>, QueryError> {
        let Some(id) = victim else { return Ok(None) };
        match self.locator.locate(id).await {
            Ok(owner) => Ok(Some(owner)),
            Err(NotLocated::Unknown(_)) => Ok(None),
            Err(miss) => Err(QueryError::new(ErrorKind::NoNodes, miss.to_string())),
        }
    }
}
