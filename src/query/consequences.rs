//! What follows from news of a query, outside the table: for history, metrics, traces and its backend.

use super::table::Source;
use super::{Entry, Event, LiveQueries, Origin, Outcome, Stage};
use crate::clock;
use crate::engine::{Fault, QueryId};
use crate::fleet::Member;
use crate::telemetry::METRICS;
use crate::telemetry::traces::Span;

impl LiveQueries {
    pub(super) fn draw_consequences(&self, id: QueryId, before: &Entry, after: &Entry, source: Source) {
        let snapshot = self.fleet.snapshot();
        let owner = after.backend.and_then(|backend_id| snapshot.by_id(backend_id)).map(|owner| &**owner);
        if let Some(owner) = owner.filter(|_| before.backend.is_none() && source == Source::Here) {
            owner.backend.learn_coordinator(id.coordinator());
        }
        let origin = after.origin.as_deref();
        if let Some(origin) = origin.filter(|_| after.fixed || after.outcome().is_some()) {
            self.tickets.discard(origin.proof);
        }
        // A query can end on an instance before news of its beginning has come.
        let ended_here = if before.is_open() {
            source == Source::Here
        } else {
            before.origin.is_none() && before.step() == 0
        };
        if let Some(origin) = origin.filter(|_| ended_here && !after.is_open()) {
            trace(id, after, origin, owner);
        }
        let Some(outcome) = after.outcome() else { return };
        if source == Source::Here || after.step() > 0 {
            self.journal.record(origin.map_or(id, |origin| origin.first), Event::Ended(outcome.clone()));
        }
        // Clients cancel queries that have ended already.
        if before.outcome().is_some() || (before.seen == 0 && *outcome == Outcome::Cancelled) {
            return;
        }
        if source == Source::Here {
            let group = owner.map(|owner| &*owner.group).or(origin.map(|origin| &*origin.account.group));
            let (group, backend) = (group.unwrap_or_default(), owner.map_or("", Member::name));
            METRICS.ended.with_label_values(&[group, backend, outcome.code()]).inc();
            if let Some(origin) = origin {
                let seconds = (clock::now() - origin.arrived) as f64 / 1000.0;
                METRICS.query_time.with_label_values(&[group, outcome.code()]).observe(seconds);
            }
        }
        match (outcome, owner, origin) {
            (Outcome::Finished, Some(owner), Some(origin)) => owner.backend.query_succeeded(origin.began),
            (Outcome::Failed(name), Some(owner), Some(_)) => {
                owner.backend.query_failed(Fault::of_error(name))
            }
            _ => {}
        }
    }
}

fn trace(id: QueryId, entry: &Entry, origin: &Origin, owner: Option<&Member>) {
    let Some(trace) = origin.trace.as_deref() else { return };
    let attributes = |id: QueryId| {
        let known = [("segue.query_id", id.to_string()), ("segue.group", origin.account.group.clone())];
        known
            .into_iter()
            .chain(owner.map(|owner| ("segue.backend", owner.name().to_owned())))
            .collect::<Vec<_>>()
    };
    if entry.is_segues_own() {
        let name = match entry.stage {
            Stage::Waiting if origin.vetting.is_some() => "check",
            Stage::Waiting => "wait",
            _ => "attempt",
        };
        trace.child().end(Span { name, began: origin.began, attributes: attributes(id), error: None });
    }
    if let Some(outcome) = entry.outcome() {
        let mut attributes = attributes(origin.first);
        attributes.extend([
            ("segue.outcome", outcome.code().to_owned()),
            ("user.name", origin.account.user.clone()),
        ]);
        let error = if let Outcome::Failed(name) = outcome { Some(name.clone()) } else { None };
        trace.end(Span { name: "query", began: origin.arrived, attributes, error });
    }
}
