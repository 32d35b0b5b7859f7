//! Who is loading the fleet right now.

use std::cmp::Reverse;
use std::collections::HashMap;

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::history::abandoned_after;
use super::{Reply, Routes, State};
use crate::clock::{self, Millis};

const RECENT: Millis = 5 * 60_000;
const MOST: usize = 10;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(heaviest))
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct HeavyUser {
    user: String,
    running: u32,
    /// In Segue's queues.
    waiting: u32,
    /// When the oldest of those arrived.
    oldest: Option<Millis>,
    /// Those, and the ones that arrived in the last 5 minutes and have ended. On a busy fleet, only the latest 10,000 of all users' count.
    queries: u32,
    /// Of the same queries, so far.
    cpu_millis: i64,
}

/// The ten users with the most queries just now, and the ten others with the most CPU time. They are in order of CPU time.
#[utoipa::path(get, path = "/api/v1/heaviest", tag = "history", responses((status = 200, body = [HeavyUser])))]
async fn heaviest(admin: State) -> Reply<Json<Vec<HeavyUser>>> {
    let (now, mut users) = (clock::now(), HashMap::<String, HeavyUser>::new());
    let abandoned_before = now - abandoned_after(&admin.config.load());
    for (name, cpu_millis) in admin.store.recent_costs(now - RECENT, abandoned_before).await? {
        let Some(user) = name.map(|name| users.entry(name).or_default()) else { continue };
        user.queries += 1;
        user.cpu_millis = user.cpu_millis.saturating_add(cpu_millis.unwrap_or(0));
    }
    admin.driver.queries.table.for_each_open(|query| {
        let Some((step, details)) = query.current().and_then(|step| Some((step, step.details.as_ref()?)))
        else {
            return;
        };
        if query.is_live() && !details.route.is_cached {
            let user = users.entry(details.route.principal.user.to_string()).or_default();
            *if step.is_wait() { &mut user.waiting } else { &mut user.running } += 1;
            user.oldest = Some(user.oldest.map_or(details.arrived, |oldest| oldest.min(details.arrived)));
        }
    });
    let mut users: Vec<_> = users.into_iter().map(|(user, figures)| HeavyUser { user, ..figures }).collect();
    let count = |user: &HeavyUser| user.queries.max(user.running + user.waiting);
    users.sort_by_cached_key(|user| (Reverse(count(user)), user.user.clone()));
    let mut others = users.split_off(users.len().min(MOST));
    others.sort_by_key(|user| Reverse(user.cpu_millis));
    users.extend(others.into_iter().take(MOST));
    users.sort_by_key(|user| Reverse(user.cpu_millis));
    Ok(Json(users))
}
