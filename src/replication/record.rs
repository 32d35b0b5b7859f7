//! A step, a hold, a write or a quota's spending, as instances tell one another of it.
//!
//! Every release reads these records, and runs beside the one before. So their names never change, and fields are
//! only ever added. A new field must be safe to ignore.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::admission::Spending;
use crate::clock::Millis;
use crate::engine::{Engine, QueryId};
use crate::identity::{Labels, Principal};
use crate::link::BackendId;
use crate::query::{self, Details, Hold, HoldKind, Progress, Queries, Query, State, Step};
use crate::routing::{self, Nature, Route};
use crate::sql::Changes;
use crate::telemetry::traces::Trace;

/// A hold's id is this, and then its digest.
const HOLD_PREFIX: &str = "segue_t";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    stage: Stage,
    origin: Option<Origin>,
    backend: Option<BackendId>,
    seen: Millis,
    polled: bool,
    /// It can no longer be run again from its start.
    fixed: bool,
    end: Option<Ending>,
    // Segue 0.1.0 has none of the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    first_rows: Option<u64>,
    /// It is polled, but its cluster has not answered a poll yet.
    #[serde(skip_serializing_if = "is_false")]
    starting: bool,
    #[serde(skip_serializing_if = "is_false")]
    stopped: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stopped_with: Option<Outcome>,
    #[serde(skip_serializing_if = "is_false")]
    cancel_requested: bool,
    /// A record with this is about a quota's account, and nothing else.
    #[serde(skip_serializing_if = "Option::is_none")]
    spending: Option<Spending>,
    /// A record with this is about a write, and nothing else.
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Changes>,
}

fn ended_write() -> QueryId {
    QueryId::internal('e', 0)
}

fn is_false(value: &bool) -> bool {
    !value
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Stage {
    #[default]
    Running,
    Waiting,
    Transaction,
    Segment,
}

#[derive(Serialize, Deserialize)]
enum Ending {
    Superseded,
    HandedOver(String),
    Ended(Outcome),
    Withdrawn,
}

#[derive(Serialize, Deserialize)]
enum Outcome {
    Finished,
    Failed(String),
    Cancelled,
}

#[derive(Serialize, Deserialize)]
struct Origin {
    first: QueryId,
    step: u32,
    proof: u64,
    account: Account,
    need: Need,
    arrived: Millis,
    began: Millis,
    reason: String,
    unverified: bool,
    vetting: Option<Nature>,
    second_chance: Option<String>,
    may_be_shadowed: bool,
    /// Segue 0.1.0 leaves these seven out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    changes: Option<Changes>,
    #[serde(default, skip_serializing_if = "is_false")]
    cached: bool,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    labels: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    waited: Option<u32>,
    writes: Option<bool>,
    #[serde(default, skip_serializing_if = "is_false")]
    resumable: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    unordered: bool,
    fingerprint: u64,
    trace: Option<Box<Trace>>,
    retries: u32,
    crashes: u32,
    replaces: Option<Box<(QueryId, String)>>,
}

#[derive(Serialize, Deserialize)]
struct Account {
    group: String,
    user: Arc<str>,
    login: Option<Arc<str>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Need {
    family: Option<Engine>,
    movable: bool,
    has_login: bool,
    avoid: Vec<(BackendId, Millis)>,
    catalogs: Vec<String>,
}

impl Record {
    pub fn of_query(query: &Query) -> impl Iterator<Item = (QueryId, Self)> {
        query.steps().iter().map(|step| (step.id, Self::of_step(step, query.is_cancel_requested())))
    }

    fn of_step(step: &Step, cancel_requested: bool) -> Self {
        let never_runs_again = step.route().is_some_and(|route| !route.need.retryable);
        let fixed = !step.is_wait() && (never_runs_again || step.progress == Progress::RowsDelivered);
        let mut record = Self {
            stage: if step.is_wait() { Stage::Waiting } else { Stage::Running },
            origin: step.details.as_deref().map(|details| Origin::of(details, fixed)),
            backend: step.backend,
            seen: step.seen,
            polled: step.progress >= Progress::Polled,
            fixed,
            cancel_requested,
            ..Self::default()
        };
        if let Progress::FirstRowsSent(digest) = step.progress {
            record.first_rows = Some(digest);
        }
        match &step.state {
            State::Preflight | State::Queued | State::Running => {}
            State::Posted => record.starting = record.polled,
            State::Stopped(outcome) => {
                record.stopped = true;
                record.stopped_with = outcome.clone().map(Into::into);
            }
            State::Closed(ending) => record.end = Some(ending.clone().into()),
        }
        record
    }

    pub fn of_hold(digest: u64, hold: &Hold) -> (QueryId, Self) {
        let record = Self {
            stage: match hold.kind {
                HoldKind::Transaction => Stage::Transaction,
                HoldKind::Segment => Stage::Segment,
            },
            backend: Some(hold.backend),
            seen: hold.seen,
            end: hold.is_released.then_some(Ending::Ended(Outcome::Finished)),
            ..Self::default()
        };
        (QueryId::internal('t', digest), record)
    }

    pub fn of_spending(spending: Spending, now: Millis) -> (QueryId, Self) {
        (
            QueryId::internal('a', spending.account),
            Self { spending: Some(spending), seen: now, ..Self::default() },
        )
    }

    pub fn of_write((id, changes): crate::results::cache::Write) -> (QueryId, Self) {
        // No record can have the empty id.
        let id = if id == QueryId::NONE { ended_write() } else { id };
        (id, Self { changes: Some(changes), ..Self::default() })
    }

    pub fn merge_into(self, id: QueryId, queries: &Queries) {
        if let Some(changes) = self.changes {
            let is_over = id == ended_write() || queries.table.read(id, Query::is_live) == Some(false);
            queries.cache.writes.hear((if is_over { QueryId::NONE } else { id }, changes));
            return;
        }
        if let Some(spending) = &self.spending {
            return queries.admission.accounts().merge(spending, self.seen);
        }
        let kind = match self.stage {
            Stage::Transaction => HoldKind::Transaction,
            Stage::Segment => HoldKind::Segment,
            Stage::Running | Stage::Waiting => {
                let cancel_requested = self.cancel_requested;
                if let Some(step) = self.into_step(id) {
                    queries.merge(step, cancel_requested);
                }
                return;
            }
        };
        let digest = id.as_str().strip_prefix(HOLD_PREFIX).and_then(|hex| u64::from_str_radix(hex, 16).ok());
        if let (Some(digest), Some(backend)) = (digest, self.backend) {
            queries
                .holds
                .merge(digest, Hold { kind, backend, seen: self.seen, is_released: self.end.is_some() });
        }
    }

    /// `None` for a record that says too little to be of use.
    fn into_step(self, id: QueryId) -> Option<Step> {
        let state = match (self.end, self.stage, &self.origin) {
            (Some(ending), ..) => State::Closed(ending.into()),
            (None, Stage::Waiting, Some(Origin { vetting: Some(_), .. })) => State::Preflight,
            (None, Stage::Waiting, Some(_)) => State::Queued,
            _ if self.backend.is_none() => return None,
            _ if self.stopped => State::Stopped(self.stopped_with.map(Into::into)),
            _ if self.polled && !self.starting => State::Running,
            _ => State::Posted,
        };
        let progress = match self.first_rows {
            Some(digest) => Progress::FirstRowsSent(digest),
            None if !self.polled => Progress::Offered,
            None if self.fixed && !self.starting => Progress::RowsDelivered,
            None => Progress::Polled,
        };
        // Before its first poll, a run is fixed only if its statement was not kept.
        let may_be_retryable = self.polled || !self.fixed;
        let details = self.origin.map(|origin| Arc::new(origin.into_details(may_be_retryable)));
        Some(Step { id, state, progress, backend: self.backend, details, seen: self.seen })
    }
}

impl Origin {
    fn of(details: &Details, is_fixed: bool) -> Self {
        let Route {
            group,
            principal,
            labels,
            need,
            reason,
            writes,
            changes,
            is_cached,
            resumable,
            is_unordered,
            preflight,
            second_chance,
        } = &*details.route;
        Self {
            first: details.first,
            step: details.number,
            proof: details.proof,
            account: Account {
                group: group.clone(),
                user: principal.user.clone(),
                login: principal.login.clone(),
            },
            need: Need {
                family: need.family,
                movable: need.retryable,
                has_login: need.has_login,
                avoid: need.avoid.clone(),
                catalogs: need.catalogs.clone(),
            },
            arrived: details.arrived,
            began: details.began,
            // History has it, and only a later step would add to it.
            reason: if is_fixed && !resumable { String::new() } else { reason.clone() },
            unverified: details.is_unverified,
            vetting: *preflight,
            second_chance: second_chance.clone(),
            may_be_shadowed: details.may_be_shadowed,
            labels: labels.clone(),
            waited: Some(details.waited).filter(|waited| *waited > 0),
            writes: Some(*writes),
            changes: *changes,
            cached: *is_cached,
            resumable: *resumable,
            unordered: *is_unordered,
            fingerprint: details.fingerprint,
            trace: details.trace.clone(),
            retries: details.retries,
            crashes: details.crashes,
            replaces: details.replaces.clone(),
        }
    }

    fn into_details(self, may_be_retryable: bool) -> Details {
        let Need { family, movable, has_login, avoid, catalogs } = self.need;
        let surely_reads = movable || self.vetting == Some(Nature::Query);
        let route = Route {
            group: self.account.group,
            principal: Principal { user: self.account.user, login: self.account.login },
            labels: self.labels,
            need: routing::Need {
                family,
                retryable: movable && may_be_retryable,
                has_login,
                avoid,
                catalogs,
            },
            reason: self.reason,
            writes: self.writes.unwrap_or(!surely_reads),
            changes: self.changes.or((self.writes.is_none() && !surely_reads).then_some(Changes::EVERYTHING)),
            is_cached: self.cached,
            resumable: self.resumable,
            is_unordered: self.unordered,
            preflight: self.vetting,
            second_chance: self.second_chance,
        };
        Details {
            first: self.first,
            number: self.step,
            proof: self.proof,
            route: Arc::new(route),
            arrived: self.arrived,
            began: self.began,
            waited: self.waited.unwrap_or(0),
            is_unverified: self.unverified,
            may_be_shadowed: self.may_be_shadowed,
            fingerprint: self.fingerprint,
            trace: self.trace,
            retries: self.retries,
            crashes: self.crashes,
            replaces: self.replaces,
        }
    }
}

/// The record has types of its own, so that a change to the machine's cannot change the format unnoticed.
macro_rules! convert {
    ($from:ty => $to:ty, $from_outcome:ty => $to_outcome:ty) => {
        impl From<$from_outcome> for $to_outcome {
            fn from(outcome: $from_outcome) -> Self {
                type From = $from_outcome;
                match outcome {
                    From::Finished => Self::Finished,
                    From::Failed(name) => Self::Failed(name),
                    From::Cancelled => Self::Cancelled,
                }
            }
        }

        impl From<$from> for $to {
            fn from(ending: $from) -> Self {
                type From = $from;
                match ending {
                    From::Superseded => Self::Superseded,
                    From::HandedOver(link) => Self::HandedOver(link),
                    From::Ended(outcome) => Self::Ended(outcome.into()),
                    From::Withdrawn => Self::Withdrawn,
                }
            }
        }
    };
}

convert!(Ending => query::Ending, Outcome => query::Outcome);
convert!(query::Ending => Ending, query::Outcome => Outcome);

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A waiting write, as Segue 0.1.0 tells of it.
    fn of_format_1() -> Value {
        json!({
            "stage": "Waiting", "backend": null, "seen": 7, "polled": true, "fixed": false, "end": null,
            "origin": {
                "first": "q", "step": 1, "proof": 2, "account": {"group": "g", "user": "ann", "login": "bob"},
                "need": {"family": "trino", "movable": false, "has_login": true, "avoid": [["0123456789ab", 3]], "catalogs": ["c"]},
                "arrived": 4, "began": 5, "reason": "r", "unverified": true, "vetting": null, "second_chance": "j",
                "may_be_shadowed": true, "fingerprint": 6, "trace": null, "retries": 1, "crashes": 1, "replaces": ["p", "why"],
            },
        })
    }

    fn read(record: Value) -> Step {
        serde_json::from_value::<Record>(record).unwrap().into_step("w".parse().unwrap()).unwrap()
    }

    #[test]
    fn a_record_of_format_1_is_written_back_whole_and_counts_as_a_write_unless_it_surely_reads() {
        let step = read(of_format_1());
        assert_eq!((&step.state, step.progress), (&State::Queued, Progress::Polled));
        let mut expected = of_format_1();
        (expected["origin"]["writes"], expected["origin"]["changes"]) = (true.into(), 0.into());
        assert_eq!(json!(Record::of_step(&step, false)), expected);
    }

    #[test]
    fn every_state_of_a_run_reads_back_and_a_stopped_one_is_open_to_segue_0_1_0() {
        let mut run = read(of_format_1());
        run.backend = BackendId::parse("0123456789ab");
        Arc::make_mut(run.details.as_mut().unwrap()).route_mut().need.retryable = true;
        let failed = query::Outcome::Failed("X".to_owned());
        for (state, progress, end) in [
            (State::Posted, Progress::Offered, Value::Null),
            (State::Posted, Progress::Polled, Value::Null),
            (State::Running, Progress::FirstRowsSent(9), Value::Null),
            (State::Stopped(None), Progress::Polled, Value::Null),
            (State::Stopped(Some(failed.clone())), Progress::RowsDelivered, Value::Null),
            (
                State::Closed(query::Ending::Ended(failed)),
                Progress::Polled,
                json!({"Ended": {"Failed": "X"}}),
            ),
            (State::Closed(query::Ending::Withdrawn), Progress::Offered, json!("Withdrawn")),
        ] {
            let record =
                json!(Record::of_step(&Step { state: state.clone(), progress, ..run.clone() }, false));
            assert_eq!((&record["stage"], &record["end"]), (&json!("Running"), &end));
            let again = read(record);
            assert_eq!((again.state, again.progress), (state, progress));
        }
    }
}
