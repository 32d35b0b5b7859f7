//! The machine alone. Whole stories are in the simulation.

use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::engine::{QueryId, QueryStatus};
use crate::link::BackendId;
use crate::routing::Route;

const ABANDONED_AFTER: i64 = 600_000;

fn id() -> QueryId {
    "q".parse().unwrap()
}

fn backend() -> BackendId {
    BackendId::parse("0123456789ab").unwrap()
}

fn posted(writes: bool) -> Step {
    let details = Details::new(id(), 1, Route { writes, ..Route::default() }, 0, 0);
    Step::posted(id(), backend(), Some(Arc::new(details)), 0)
}

fn running(writes: bool) -> Query {
    let mut query = Query::new(id(), ABANDONED_AFTER);
    query.handle(Event::Began(posted(writes)), 0);
    query.handle(Event::Answered { step: id(), backend: backend(), progress: Progress::RowsDelivered }, 0);
    query
}

fn check_among(actions: Vec<Action>) -> Option<Check> {
    actions.into_iter().find_map(|action| if let Action::Check(check) = action { Some(check) } else { None })
}

#[test]
fn an_ordinary_poll_asks_for_no_action() {
    let poll = Event::Answered { step: id(), backend: backend(), progress: Progress::RowsDelivered };
    assert_eq!(running(false).handle(poll, 1000).capacity(), 0);
}

#[test]
fn a_silent_clients_cluster_is_asked_less_and_less_often() {
    let mut query = running(false);
    let is_asked =
        |second: &i64| check_among(query.handle(Event::Tick { is_urgent: false }, second * 1000)).is_some();
    assert_eq!((1..=80).filter(is_asked).collect::<Vec<_>>(), [2, 3, 5, 8, 12, 18, 27, 41, 56, 71]);
}

#[test]
fn the_outcome_after_a_clients_cancel_is_the_clusters() {
    let unknown = Outcome::Failed("OUTCOME_UNKNOWN".to_owned());
    for (writes, status, outcome) in [
        (true, Some(QueryStatus::Ended(None)), Outcome::Finished),
        (true, Some(QueryStatus::Ended(Some("USER_CANCELED".to_owned()))), Outcome::Cancelled),
        (true, None, unknown.clone()),
        (true, Some(QueryStatus::Unknown), unknown),
        (false, None, Outcome::Cancelled),
    ] {
        let mut query = running(writes);
        let acknowledged = Event::CancelAcknowledged { step: id(), backend: backend(), by_own_uri: true };
        let check = check_among(query.handle(acknowledged, 1)).unwrap();
        assert_eq!((&query.steps()[0].state, query.outcome()), (&State::Stopped(None), None));
        query.handle(Event::Checked { check, status }, 2);
        assert_eq!(query.steps()[0].state, State::Closed(Ending::Ended(outcome)));
    }
}

fn news() -> impl Strategy<Value = Step> {
    let states = [
        State::Posted,
        State::Running,
        State::Stopped(None),
        State::Stopped(Some(Outcome::Finished)),
        State::Closed(Ending::Superseded),
        State::Closed(Ending::Ended(Outcome::Cancelled)),
    ];
    let progresses = [
        Progress::Offered,
        Progress::Polled,
        Progress::FirstRowsSent(1),
        Progress::FirstRowsSent(2),
        Progress::RowsDelivered,
    ];
    (prop::sample::select(states.to_vec()), prop::sample::select(progresses.to_vec()), 0..9_i64)
        .prop_map(|(state, progress, seen)| Step { state, progress, seen, ..posted(false) })
}

proptest! {
    #![proptest_config(crate::seeded_properties())]

    #[test]
    fn news_gives_the_same_in_any_order_and_records_at_most_one_outcome(news in prop::collection::vec(news(), 1..6)) {
        let merge = |news: &mut dyn Iterator<Item = &Step>| {
            let mut query = Query::new(id(), ABANDONED_AFTER);
            let actions: Vec<_> = news.flat_map(|step| query.merge(step.clone(), false, 10)).collect();
            let outcomes = actions.iter().filter(|action| matches!(action, Action::RecordOutcome { .. })).count();
            let Step { state, progress, seen, .. } = query.steps()[0].clone();
            ((state, progress, seen), outcomes)
        };
        let (forwards, backwards) = (merge(&mut news.iter()), merge(&mut news.iter().rev().chain(&news)));
        prop_assert_eq!(forwards.0, backwards.0);
        prop_assert!(forwards.1 <= 1 && backwards.1 <= 1);
    }
}
