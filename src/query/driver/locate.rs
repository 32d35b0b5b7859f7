//! Finds the backend of a query that is known only by its id. It never guesses.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use moka::future::Cache;
use tokio::sync::Semaphore;

use super::{Driver, SHARED_WITHIN};
use crate::engine::QueryId;
use crate::fleet::{Fleet, Health, Member};
use crate::link::BackendId;
use crate::query::{Progress, Step};
use crate::upstream::CallError;

/// Each search costs every backend a request, and anyone can ask for one.
const MAX_SEARCHES: usize = 32;
const MAX_FOUND: u64 = 10_000;
const SEARCH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotLocated {
    #[error("no backend has query {0}")]
    Unknown(QueryId),
    #[error("query {id} was not found, but backend {backend} could not be asked: {cause}")]
    Unsure { id: QueryId, backend: String, cause: CallError },
    #[error("too many searches for queries are under way")]
    Busy,
}

pub(super) struct Locator {
    /// One search serves all who wait for it.
    found: Cache<QueryId, BackendId>,
    searches: Semaphore,
}

impl Default for Locator {
    fn default() -> Self {
        Self { found: Cache::new(MAX_FOUND), searches: Semaphore::new(MAX_SEARCHES) }
    }
}

/// The step that the query with this id is at now. That may have another id.
pub async fn current_step(driver: &Driver, id: QueryId, is_to_cancel: bool) -> Option<Step> {
    let current = || driver.queries.table.read(id, |query| query.current().cloned()).flatten();
    let cannot_move = |step: &Step| {
        let may_be_resumed = step.route().is_none_or(|route| route.resumable);
        (step.progress == Progress::RowsDelivered && !may_be_resumed) || step.outcome().is_some()
    };
    if !current().as_ref().is_some_and(cannot_move) {
        // Another instance may have moved it on.
        driver.peers.exchange().await;
    }
    // A cluster would acknowledge the cancel of a query that another instance has only just posted, and then start it.
    if is_to_cancel && current().is_none() {
        tokio::time::sleep(SHARED_WITHIN).await;
        driver.peers.exchange().await;
    }
    current()
}

/// The backend of the run with this id.
pub async fn backend(driver: &Driver, id: QueryId) -> Result<Arc<Member>, NotLocated> {
    let by_id = |backend| driver.fleet.snapshot().by_id(backend).cloned();
    let known = driver.queries.table.read(id, |query| query.step(id)?.backend).flatten();
    if let Some(member) = known.and_then(by_id).or_else(|| by_suffix(&driver.fleet, id)) {
        return Ok(member);
    }
    driver.fleet.wait_until_ready().await;
    let Locator { found, searches } = &driver.locator;
    let search = async {
        let _turn = searches.try_acquire().map_err(|_| NotLocated::Busy)?;
        search(&driver.fleet, id).await
    };
    let backend = Box::pin(found.try_get_with(id, search)).await.map_err(Arc::unwrap_or_clone)?;
    by_id(backend).ok_or(NotLocated::Unknown(id))
}

fn by_suffix(fleet: &Fleet, id: QueryId) -> Option<Arc<Member>> {
    let coordinator = id.coordinator()?;
    let snapshot = fleet.snapshot();
    let mut matching = snapshot.known().filter(|member| member.backend.coordinator() == Some(coordinator));
    let first = matching.next()?;
    // Suffixes are random, and two clusters can draw the same one.
    matching.next().is_none().then(|| first.clone())
}

async fn search(fleet: &Fleet, id: QueryId) -> Result<BackendId, NotLocated> {
    let ask = |member: Arc<Member>| async move {
        let answer = tokio::time::timeout(SEARCH_TIMEOUT, fleet.prober(&member).has_query(id)).await;
        (answer.unwrap_or(Err(CallError::TimedOut)), member)
    };
    let mut answers: FuturesUnordered<_> = fleet
        .snapshot()
        .known()
        .filter(|member| !member.health.is_down() && !member.is_streaming())
        .cloned()
        .map(ask)
        .collect();
    let mut miss = NotLocated::Unknown(id);
    while let Some((answer, member)) = answers.next().await {
        match answer {
            Ok(true) => {
                member.backend.learn_coordinator(id.coordinator());
                return Ok(member.backend.id);
            }
            Err(cause) if member.health == Health::Healthy => {
                miss = NotLocated::Unsure { id, backend: member.name().to_owned(), cause };
            }
            _ => {}
        }
    }
    Err(miss)
}
