//! The queue beside a plain model of it, which walks every waiter at every change.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::*;
use crate::clock;
use crate::config::tests::config;
use crate::engine::QueryId;
use crate::fleet::Fleet;
use crate::identity::Principal;
use crate::link::BackendId;
use crate::routing::Route;

const PLACES: usize = 4;

fn settings(user_limit: usize) -> crate::config::Config {
    config(&format!(
        "backends: [{{name: a, url: 'http://a'}}]
groups: {{adhoc: {{max_running_per_backend: {PLACES}, max_running_per_user: {user_limit}}}}}"
    ))
}

/// One in five avoids the only backend, and so can never run.
fn route(number: u64, backend: BackendId) -> Arc<Route> {
    let principal = Principal { user: format!("user{}", fastrand::u8(..4)).into(), login: None };
    let mut route = Route { group: "adhoc".to_owned(), principal, ..Route::default() };
    if number.is_multiple_of(5) {
        route.need.avoid.push((backend, i64::MAX));
    }
    Arc::new(route)
}

#[tokio::test(start_paused = true)]
async fn each_free_place_goes_to_the_earliest_query_that_can_use_it() {
    fastrand::seed(1);
    let mut user_limit = 2;
    let fleet = Arc::new(Fleet::new(&settings(user_limit)));
    fleet.observe("a", true);
    let backend = fleet.snapshot().members[0].backend.id;
    let admission = Admission::new(fleet.clone());
    let mut waiting = BTreeMap::<u64, (Arc<Route>, Waiting)>::new();
    let mut running = Vec::<(Arc<Route>, Permit)>::new();
    let mut started = 0;
    for number in 0..3000 {
        match fastrand::u8(..20) {
            0 => {
                user_limit = fastrand::usize(1..4);
                fleet.reconfigure(&settings(user_limit));
                admission.upkeep();
            }
            1..4 if !waiting.is_empty() => {
                drop(waiting.remove(&fastrand::choice(waiting.keys().copied().collect::<Vec<_>>()).unwrap()))
            }
            4..11 if !running.is_empty() => drop(running.swap_remove(fastrand::usize(..running.len()))),
            _ => {
                let (id, route) = (QueryId::internal('w', number), route(number, backend));
                let place = admission.join(Arrival {
                    id,
                    route: route.clone(),
                    arrived: number as i64,
                    is_unverified: false,
                });
                place.attend(clock::now());
                waiting.insert(number, (route, place));
            }
        }
        for number in waiting.keys().copied().collect::<Vec<_>>() {
            let route = waiting[&number].0.clone();
            let own = running.iter().filter(|(other, _)| other.principal == route.principal).count();
            let is_due = running.len() < PLACES && own < user_limit && route.need.avoid.is_empty();
            let permit = admission.take_turn(QueryId::internal('w', number), &route, &[]).ok();
            assert_eq!(permit.is_some(), is_due, "query {number}");
            if let Some(permit) = permit {
                waiting.remove(&number);
                running.push((route, permit));
                started += 1;
            }
        }
    }
    assert!(started > 500, "{started}");
    drop((waiting, running));
    assert!(!admission.upkeep());
}
