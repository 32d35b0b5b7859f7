//! Queries of a streaming engine. One runs as it arrives, so it neither waits nor runs again.

use std::sync::Arc;
use std::time::Duration;

use super::{Driver, new_id};
use crate::admission::Permit;
use crate::clock;
use crate::digest::short_digest;
use crate::engine::streaming::Connection;
use crate::engine::{ErrorKind, QueryError, QueryId, Statement};
use crate::fleet::Member;
use crate::link::BackendId;
use crate::query::machine::Event;
use crate::query::{
    Details, Ending, HistoryEvent, HoldKind, Outcome, Progress, Queries, Query, Started, State, Step,
};
use crate::routing::{self, Route, Wanted};
use crate::telemetry::METRICS;
use crate::upstream::CallError;

const WATCH_PERIOD: Duration = Duration::from_millis(500);

/// `tried` are the backends to which no connection could be made.
pub fn admit(
    driver: &Driver,
    route: &Arc<Route>,
    connection: Option<&Connection>,
    tried: &[(BackendId, CallError)],
) -> Result<Permit, QueryError> {
    let admission = &driver.queries.admission;
    let Some(Connection { id, .. }) = connection else {
        return admission.admit(route, tried).map_err(|blocked| match blocked.is_full {
            true => QueryError { kind: ErrorKind::QueueFull, ..blocked.error },
            false => blocked.error,
        });
    };
    let snapshot = driver.fleet.snapshot();
    let holder =
        driver.queries.holds.get(short_digest(id.as_bytes())).and_then(|hold| snapshot.by_id(hold.backend));
    let backend = match holder {
        Some(holder) if !holder.health.is_down() && tried.is_empty() => holder,
        // The hash lets instances agree before they have heard from one another.
        _ => {
            let wanted = Wanted { user: id, by_hash: true, tried, ..route.wanted(clock::now()) };
            let group = routing::find_group(&snapshot, Some(&route.group))?;
            routing::choose(&snapshot, group, &wanted, &mut fastrand::Rng::new())?
        }
    };
    Ok(admission.admit_to(backend.clone(), route))
}

/// Call once the backend has accepted the caller, so that a caller with no login cannot fill the table.
pub fn note_connection(driver: &Driver, connection: &Connection, backend: &Member) {
    let (holds, digest) = (&driver.queries.holds, short_digest(connection.id.as_bytes()));
    if connection.closes {
        holds.release(HoldKind::Transaction, digest, backend.backend.id);
    } else {
        holds.take(HoldKind::Transaction, digest, backend.backend.id);
    }
}

/// It counts as cancelled if it is dropped with no other outcome.
pub struct Streamed {
    id: QueryId,
    backend: BackendId,
    queries: Arc<Queries>,
    /// What history gets in place of the abridged statement, if the backend accepts its caller.
    whole: Option<Box<Started>>,
    pub is_accepted: bool,
    pub outcome: Outcome,
}

impl Streamed {
    /// `statement` is only for history.
    pub fn begin(
        driver: &Driver,
        route: &Route,
        fingerprint: u64,
        ruling: routing::Ruling,
        statement: &Statement,
        backend: &Arc<Member>,
    ) -> Self {
        let (id, now, queries) = (new_id(), clock::now(), driver.queries.clone());
        let details = Details::new(id, 0, route.clone(), fingerprint, now);
        let reason =
            routing::full_reason(&route.reason, &driver.fleet.snapshot(), &route.group, backend, &[]);
        let started = || Started::of(statement, &details, reason.clone()).on(backend);
        let whole = Some(started()).filter(|whole| whole.is_long());
        queries.history.record(id, HistoryEvent::Started(started().after(ruling).abridged()));
        METRICS.submitted.with_label_values(&[&backend.group, backend.name()]).inc();
        let posted = Step::posted(id, backend.backend.id, Some(Arc::new(details)), now);
        let step = Step { state: State::Running, progress: Progress::RowsDelivered, ..posted };
        queries.handle_with(id, Event::Began(step), None, |held| {
            held.load = Some(backend.backend.count_query())
        });
        Self {
            id,
            backend: backend.backend.id,
            queries,
            whole,
            is_accepted: false,
            outcome: Outcome::Cancelled,
        }
    }

    /// Keeps the query in the table, and returns if an operator cancels it.
    pub async fn until_cancelled(&self) {
        let is_cancelled = |query: &Query| query.is_cancel_requested() || query.outcome().is_some();
        while self.queries.table.read(self.id, is_cancelled) != Some(true) {
            let event =
                Event::Answered { step: self.id, backend: self.backend, progress: Progress::RowsDelivered };
            self.queries.handle(self.id, event);
            tokio::time::sleep(WATCH_PERIOD).await;
        }
    }
}

impl Drop for Streamed {
    fn drop(&mut self) {
        if self.is_accepted
            && let Some(whole) = self.whole.take()
        {
            self.queries.history.record(self.id, HistoryEvent::Started(whole));
        }
        let ending = Ending::Ended(self.outcome.clone());
        self.queries.handle(self.id, Event::Closed { step: self.id, backend: Some(self.backend), ending });
    }
}
