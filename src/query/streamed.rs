//! Queries of a streaming engine. One runs as it arrives, so it neither waits nor runs again.

use std::sync::Arc;
use std::time::Duration;

use super::line::Place;
use super::{Dispatcher, Ending, Entry, Event, LiveQueries, Origin, Outcome, Stage, Started, Ticket};
use crate::clock;
use crate::digest::short_digest;
use crate::engine::streaming::Connection;
use crate::engine::{ErrorKind, QueryError, QueryId};
use crate::fleet::Member;
use crate::link::BackendId;
use crate::routing::{self, Wanted};
use crate::upstream::CallError;

const WATCH_PERIOD: Duration = Duration::from_secs(1);

/// It counts as cancelled if it is dropped with no other outcome.
pub struct Streamed {
    id: QueryId,
    owner: Arc<Member>,
    live: Arc<LiveQueries>,
    /// What history gets in place of the abridged statement, if the backend accepts its caller.
    whole: Option<Box<Started>>,
    pub is_accepted: bool,
    pub outcome: Outcome,
}

impl Dispatcher {
    /// `tried` are those to which no connection could be made.
    pub fn place_streamed(
        &self,
        origin: &Origin,
        connection: Option<&Connection>,
        tried: &[(BackendId, CallError)],
    ) -> Result<Place, QueryError> {
        let Some(Connection { id, .. }) = connection else {
            return self.live.line.admit(origin, tried).map_err(|blocked| match blocked.is_full {
                true => QueryError { kind: ErrorKind::QueueFull, ..blocked.error },
                false => blocked.error,
            });
        };
        let (snapshot, digest) = (self.fleet.snapshot(), short_digest(id.as_bytes()));
        let holder =
            self.live.holder(Stage::Transaction, digest).and_then(|backend_id| snapshot.by_id(backend_id));
        let member = match holder.filter(|holder| !holder.health.is_down() && tried.is_empty()) {
            Some(holder) => holder,
            // By its hash, so that instances agree before they have heard from one another.
            None => {
                let wanted = Wanted { user: id, by_hash: true, tried, ..origin.wanted(clock::now()) };
                routing::choose(
                    &snapshot,
                    routing::find_group(&snapshot, Some(&origin.account.group))?,
                    &wanted,
                    &mut fastrand::Rng::new(),
                )?
            }
        };
        Ok(self.live.line.admit_to(member.clone(), &origin.account))
    }

    /// Call once the backend has accepted the caller, so that a caller with no login cannot fill the table.
    pub fn note_connection(&self, Connection { id, closes }: &Connection, owner: &Member) {
        self.live.hold(Stage::Transaction, short_digest(id.as_bytes()), owner.backend.id, !closes);
    }

    /// `ticket` is only for history.
    pub fn begin_streamed(&self, origin: Origin, ticket: &Ticket, owner: &Arc<Member>) -> Streamed {
        let (id, snapshot) = (origin.first, self.fleet.snapshot());
        let reason = routing::full_reason(&origin.reason, &snapshot, &origin.account.group, owner, &[]);
        let started = || Started::new(ticket, Some(&origin), reason.clone()).on(owner);
        let whole = Some(started()).filter(|whole| whole.is_long());
        self.live.journal.record(id, Event::Started(started().abridged()));
        self.live.submitted(
            id,
            owner,
            Entry { origin: Some(Arc::new(origin)), polled: true, fixed: true, ..Entry::default() },
        );
        Streamed {
            id,
            whole,
            is_accepted: false,
            owner: owner.clone(),
            live: self.live.clone(),
            outcome: Outcome::Cancelled,
        }
    }
}

impl Streamed {
    /// Keeps it in the table, and returns if an operator cancels it.
    pub async fn until_withdrawn(&self) {
        while self.live.note(self.id, Entry::default()).end != Some(Ending::Withdrawn) {
            tokio::time::sleep(WATCH_PERIOD).await;
        }
    }
}

impl Drop for Streamed {
    fn drop(&mut self) {
        if self.is_accepted
            && let Some(whole) = self.whole.take()
        {
            self.live.journal.record(self.id, Event::Started(whole));
        }
        self.live.ended(self.id, &self.owner, self.outcome.clone());
    }
}
