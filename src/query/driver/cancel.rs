//! Cancels that Segue carries out itself. It reports a query as cancelled only if no cluster has started it, or if
//! its cluster says so.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use tokio::time::{Instant, sleep};

use super::logins::{self, Login};
use super::{Driver, SHARED_WITHIN, checks};
use crate::engine::{ClientHeaders, QueryId};
use crate::fleet::Member;
use crate::identity::{Caller, Principal};
use crate::link::Token;
use crate::query::machine::{Check, Event, OUTCOME_UNKNOWN, Purpose};
use crate::query::{Access, Outcome, Posted, Query, State};
use crate::upstream::CallError;

/// In this time, the other instances have heard of a cancel. A first poll that one of them passed on earlier has been
/// answered, and that instance has said so.
const TIME_TO_AGREE: Duration = Duration::from_millis(1600);
const AT_ONCE: usize = 16;
const TELL_CLUSTERS_FOR: Duration = Duration::from_secs(10);
/// Another instance may have the query's own URI, or its client may be about to get the last page.
const WAIT_FOR_OUTCOMES: Duration = Duration::from_millis(2500);

pub enum NotCancelled {
    NotFound,
    /// A cluster refused the caller's credentials, with this reply.
    Login(Box<Posted>),
    Forbidden(&'static str),
}

/// For the holder of a wait's URL.
pub async fn by_token(driver: &Driver, id: QueryId, token: Option<Token>) -> Result<(), NotCancelled> {
    let proof = token.ok_or(NotCancelled::NotFound)?.proof();
    let step = driver.find_step(id).await;
    step.and_then(|step| step.details)
        .filter(|details| details.proof == proof)
        .ok_or(NotCancelled::NotFound)?;
    // The client has the URL, so it has left any run that this wait replaces.
    driver.queries.handle(id, Event::WaitPolled(id));
    cancel(driver, &[id]).await;
    Ok(())
}

/// For a query that no cluster has started. Its id is public, so the caller must be its own user.
pub async fn by_id(
    driver: &Driver,
    id: QueryId,
    headers: &HeaderMap,
    caller: &Caller,
) -> Result<(), NotCancelled> {
    let details = driver.queries.table.read(id, |query| query.current()?.details.clone());
    let details = details.flatten().ok_or(NotCancelled::NotFound)?;
    let login = logins::verify(driver, &details.route, headers, caller).await;
    if let Login::Refused(posted) = login {
        return Err(NotCancelled::Login(posted));
    }
    let client = ClientHeaders::new(headers);
    if Principal::of(&client) != details.route.principal {
        return Err(NotCancelled::Forbidden("only its own user can cancel a query that is waiting"));
    }
    let statement = driver.queries.statements.get(details.proof);
    let has_same_login =
        statement.is_some_and(|statement| driver.logins.are_same(&statement.headers, headers));
    if matches!(login, Login::Unverified) && !has_same_login {
        return Err(NotCancelled::Forbidden(
            "no cluster can check this login now; cancel by the query's nextUri",
        ));
    }
    // A cluster accepts anybody's Kerberos ticket or opaque token, whatever user the request claims.
    if headers.contains_key(AUTHORIZATION) && client.login().is_none() && !has_same_login {
        return Err(NotCancelled::Forbidden(
            "Segue cannot tell whose credentials these are; cancel by the query's nextUri",
        ));
    }
    cancel(driver, &[id]).await;
    Ok(())
}

/// A cluster has acknowledged a cancel or a kill by a bare id, which came with these headers.
pub fn acknowledged(
    driver: &Driver,
    id: QueryId,
    backend: &Member,
    headers: &HeaderMap,
    caller: &Arc<Caller>,
) {
    driver.queries.table.with_held(id, |held| {
        held.access.get_or_insert_with(|| Arc::new(Access::new(caller, headers, None)));
    });
    driver
        .queries
        .handle(id, Event::CancelAcknowledged { step: id, backend: backend.backend.id, by_own_uri: false });
}

/// Cancels the open queries that match, on all instances. Returns the first id of each, with why it is not
/// cancelled if it is not.
pub async fn by_operator(
    driver: &Driver,
    matches: impl Fn(&Query) -> bool,
) -> Vec<(QueryId, Result<(), String>)> {
    sleep(SHARED_WITHIN).await;
    driver.peers.exchange().await;
    let mut ids = Vec::new();
    driver.queries.table.for_each(|query| {
        if query.is_live() && matches(query) {
            ids.push(query.id());
        }
    });
    let refusals = cancel(driver, &ids).await;
    let outcome = |id: QueryId| driver.queries.table.read(id, |query| query.outcome().cloned()).flatten();
    let deadline = Instant::now() + WAIT_FOR_OUTCOMES;
    while Instant::now() < deadline && ids.iter().any(|id| outcome(*id).is_none()) {
        sleep(Duration::from_millis(50)).await;
    }
    let result = |id: QueryId| match (outcome(id), refusals.get(&id)) {
        (Some(Outcome::Cancelled), _) => Ok(()),
        (Some(Outcome::Finished), _) => Err("it finished first".to_owned()),
        (Some(Outcome::Failed(name)), _) if name == OUTCOME_UNKNOWN => {
            Err("it may have committed".to_owned())
        }
        (Some(Outcome::Failed(name)), _) => Err(format!("it failed first, with {name}")),
        (None, Some(cause)) => {
            Err(format!("its cluster did not take the cancel ({cause}); Segue keeps trying"))
        }
        (None, None) => {
            Err("its cluster has not said that it is cancelled; if it is a write, it may have committed"
                .to_owned())
        }
    };
    ids.iter().map(|id| (*id, result(*id))).collect()
}

/// Withdraws the queries that no cluster has started, and tells the clusters of the rest. Returns the refusals.
async fn cancel(driver: &Driver, ids: &[QueryId]) -> HashMap<QueryId, CallError> {
    let queries = &driver.queries;
    let current = |id: QueryId| queries.table.read(id, |query| query.current().cloned()).flatten();
    for id in ids {
        queries.handle(*id, Event::CancelRequested);
    }
    let is_in_touch = driver.peers.exchange().await;
    // Only the first poll of a write that has waited asks the other instances before it goes to its cluster.
    let may_start_unasked = |id: &QueryId| {
        let step = current(*id).filter(|step| step.state == State::Posted)?;
        let asks_first = step.number() > 0 && step.route().is_some_and(|route| route.writes);
        (!asks_first).then_some(Check { step: step.id, backend: step.backend?, purpose: Purpose::Silence })
    };
    if ids.iter().any(|id| may_start_unasked(id).is_some()) {
        if is_in_touch {
            sleep(TIME_TO_AGREE).await;
            driver.peers.exchange().await;
        }
        // The instance that passed the poll on may have died, or be cut off.
        let checks: Vec<_> = ids.iter().filter_map(may_start_unasked).collect();
        let checks = futures::stream::iter(checks).take_until(sleep(TELL_CLUSTERS_FOR));
        checks.for_each_concurrent(AT_ONCE, |it| async move { drop(checks::check(driver, it).await) }).await;
    }
    let mut on_clusters = Vec::new();
    for id in ids {
        queries.handle(*id, Event::CancelShared);
        if let Some(step) = current(*id).filter(|step| step.is_open())
            && let Some(backend) = step.backend
        {
            on_clusters.push((*id, Check { step: step.id, backend, purpose: Purpose::Cancel }));
        }
    }
    let refusals = futures::stream::iter(on_clusters)
        .map(|(id, check)| async move { checks::check(driver, check).await.err().map(|cause| (id, cause)) })
        .buffer_unordered(AT_ONCE)
        .filter_map(std::future::ready)
        .take_until(sleep(TELL_CLUSTERS_FOR))
        .collect()
        .await;
    driver.peers.exchange().await;
    refusals
}
