//! Whether a backend can be stopped with nothing lost, and if not, who still needs it.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::Driver;
use crate::clock::{self, Millis};
use crate::fleet::Member;
use crate::link::BackendId;
use crate::query::machine::Event;
use crate::query::{HoldKind, Progress, State};

/// Instances' clocks may differ by this much, and a client may repeat its last poll.
const MARGIN: Millis = 1000;
/// Once a cluster has done with a query, a client that is silent for this long does not want the rest.
const WAIT_FOR_LAST_PAGE: Millis = 20_000;
const WAIT_FOR_OTHERS: Millis = 5000;
const MAX_LISTED: usize = 100;
const MAX_NAMED: usize = 5;

#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Drain {
    /// True once the coordinator can be stopped with nothing lost.
    pub drained: bool,
    pub active: bool,
    /// Queries whose clients have not had their last page, on all instances.
    pub queries: u32,
    /// Those of them that have not been polled, which the coordinator does not count.
    pub not_yet_polled: u32,
    /// The oldest 100 of them.
    pub open_queries: Vec<OpenQuery>,
    /// With Druid's JDBC connections.
    pub transactions: u32,
    /// Spooled, and not yet acknowledged.
    pub segments: u32,
    /// Running or queued, as the coordinator reports; null if it does not.
    pub on_cluster: Option<u32>,
    /// The instances that have not confirmed that they send nothing more.
    pub instances: Vec<String>,
    /// What stands in the way, for people.
    pub waiting_for: Vec<String>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenQuery {
    /// As history has it.
    pub id: String,
    pub user: Option<String>,
    /// `not_yet_polled`, `running`, or `stopped` if its client has only the last pages to fetch.
    pub state: String,
    /// Milliseconds since 1970.
    pub began: Millis,
}

/// An instance that a drain waits for.
pub struct Unconfirmed {
    pub name: String,
    /// It has not written to the database for some seconds.
    pub is_silent: bool,
}

/// `on_cluster` is the coordinator's own count, or why there is none.
pub async fn progress(driver: &Driver, backend: &Member, on_cluster: Result<u32, String>) -> Drain {
    let (asked, mut drain) = (clock::now(), look(driver, backend, on_cluster.clone(), 0).await);
    // This instance may have missed a short time in which the backend was active again, and another may not have.
    if drain.drained {
        while !driver.peers.unconfirmed(backend.backend.id, asked + MARGIN).is_empty()
            && clock::now() < asked + WAIT_FOR_OTHERS
        {
            tokio::time::sleep(super::PACE).await;
        }
        drain = look(driver, backend, on_cluster, asked).await;
    }
    drain
}

/// When a client last needed each backend, on any instance. It looks back only as far as ended queries are kept.
pub fn last_uses(driver: &Driver) -> HashMap<BackendId, Millis> {
    let (mut uses, now) = (HashMap::new(), clock::now());
    let mut note = |backend, at: Millis| {
        uses.entry(backend).and_modify(|last: &mut Millis| *last = at.max(*last)).or_insert(at);
    };
    driver.queries.table.for_each(|query| {
        for step in query.steps() {
            let has_ended = matches!(step.state, State::Stopped(_) | State::Closed(_));
            step.backend
                .into_iter()
                .for_each(|backend| note(backend, if has_ended { step.seen } else { now }));
        }
    });
    driver
        .queries
        .holds
        .for_each(|_, hold| note(hold.backend, if hold.is_released { hold.seen } else { now }));
    uses
}

/// The other instances must have read the fleet since `not_before`.
async fn look(
    driver: &Driver,
    backend: &Member,
    on_cluster: Result<u32, String>,
    not_before: Millis,
) -> Drain {
    let is_in_touch = driver.peers.exchange().await;
    let inactive_since = backend.backend.inactive_since();
    let mut drain =
        Drain { active: inactive_since.is_none(), on_cluster: on_cluster.clone().ok(), ..Drain::default() };
    let last_used = drain.count_users(driver, backend);
    let mut unconfirmed = Vec::new();
    if let Some(since) = inactive_since {
        // The table is read again after the reports, so that it holds at least what they vouch for.
        unconfirmed =
            driver.peers.unconfirmed(backend.backend.id, since.max(last_used).max(not_before) + MARGIN);
        if drain.count_users(driver, backend) > last_used && unconfirmed.is_empty() {
            drain.waiting_for.push("a query that has only just ended".to_owned());
        }
    }
    drain.describe_users();
    drain.waiting_for.extend(on_cluster.err());
    if drain.active {
        drain.waiting_for.push("it is active".to_owned());
    } else if !is_in_touch {
        drain.waiting_for.push("the database, to hear from other instances".to_owned());
    } else {
        // The others confirm within a moment once nothing else is left.
        let is_all_that_is_left = drain.waiting_for.is_empty();
        unconfirmed.retain(|instance| instance.is_silent || is_all_that_is_left);
        unconfirmed.sort_by(|one, other| one.name.cmp(&other.name));
        for instance in unconfirmed {
            drain.wait_for_instance(instance);
        }
    }
    drain.drained = drain.waiting_for.is_empty();
    drain
}

impl Drain {
    /// Counts what needs the backend. Returns when anything else last did.
    fn count_users(&mut self, driver: &Driver, backend: &Member) -> Millis {
        let (id, now) = (backend.backend.id, clock::now());
        let (mut open, mut last_used) = (Vec::new(), 0);
        driver.queries.table.for_each(|query| {
            for step in query.steps().iter().filter(|step| step.backend == Some(id)) {
                let state = match step.state {
                    State::Stopped(_) if now - step.seen < WAIT_FOR_LAST_PAGE => "stopped",
                    State::Stopped(_) | State::Closed(_) => {
                        last_used = step.seen.max(last_used);
                        continue;
                    }
                    _ if step.progress == Progress::Offered => "not_yet_polled",
                    _ => "running",
                };
                let began = step.details.as_ref().map_or(step.seen, |details| details.arrived);
                open.push((began, query.id(), step.route().map(|route| route.principal.user.clone()), state));
            }
        });
        open.sort_unstable();
        for (_, query, ..) in open.iter().take(MAX_LISTED) {
            driver.queries.handle(*query, Event::Tick { is_urgent: true });
        }
        self.queries = open.len() as u32;
        self.not_yet_polled = open.iter().filter(|(.., state)| *state == "not_yet_polled").count() as u32;
        let listed = open.into_iter().take(MAX_LISTED).map(|(began, id, user, state)| OpenQuery {
            id: id.to_string(),
            user: user.map(|user| user.to_string()),
            state: state.to_owned(),
            began,
        });
        self.open_queries = listed.collect();

        self.transactions = 0;
        self.segments = 0;
        driver.queries.holds.for_each(|_, hold| match hold.kind {
            _ if hold.backend != id => {}
            _ if hold.is_released => last_used = hold.seen.max(last_used),
            HoldKind::Transaction => self.transactions += 1,
            HoldKind::Segment => self.segments += 1,
        });
        last_used
    }

    fn describe_users(&mut self) {
        for (count, what) in [
            (self.queries, "queries whose clients have not finished"),
            (self.transactions, "open transactions"),
            (self.segments, "spooled segments not yet fetched"),
            (self.on_cluster.unwrap_or(0), "queries running or queued on the cluster"),
        ] {
            if count > 0 {
                self.waiting_for.push(format!("{what}: {count}"));
            }
        }
        let (named, rest) = self.open_queries.split_at(self.open_queries.len().min(MAX_NAMED));
        for OpenQuery { id, user, .. } in named {
            let whose = user.as_ref().map(|user| format!(" (user {user})")).unwrap_or_default();
            self.waiting_for.push(format!("the client of query {id}{whose}"));
        }
        if !rest.is_empty() {
            let users: BTreeSet<_> = rest.iter().filter_map(|query| query.user.as_deref()).collect();
            let others = if users.len() > MAX_NAMED { " and others" } else { "" };
            let users = Vec::from_iter(users.into_iter().take(MAX_NAMED)).join(", ");
            self.waiting_for
                .push(format!("{} more clients (users {users}{others})", self.queries as usize - MAX_NAMED));
        }
    }

    fn wait_for_instance(&mut self, Unconfirmed { name, is_silent }: Unconfirmed) {
        let mut line = format!("word from the instance at {name}");
        if is_silent {
            line += &format!(", which is silent (if it is gone for good: segue instance forget {name})");
        }
        if !self.instances.contains(&name) {
            self.waiting_for.push(line);
            self.instances.push(name);
        }
    }
}
