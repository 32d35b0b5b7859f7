//! Finds the backend of a query that is known only by its id. It never guesses.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::LiveQueries;
use crate::engine::QueryId;
use crate::fleet::{Fleet, Health, Member};
use crate::upstream::CallError;

/// Each search costs every backend a request, and anyone can ask for one.
const MAX_SEARCHES: usize = 32;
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

type Located = Result<Arc<Member>, NotLocated>;

pub struct Locator {
    fleet: Arc<Fleet>,
    live: Arc<LiveQueries>,
    searches: Arc<Mutex<HashMap<QueryId, watch::Receiver<Option<Located>>>>>,
}

impl Locator {
    pub fn new(fleet: Arc<Fleet>, live: Arc<LiveQueries>) -> Self {
        Self { fleet, live, searches: Arc::default() }
    }

    pub async fn locate(&self, id: QueryId) -> Located {
        if let Some(owner) = self.live.owner(id).or_else(|| self.by_suffix(id)) {
            return Ok(owner);
        }
        self.fleet.wait_until_ready().await;
        let mut result = self.join_search(id)?;
        let found = result.wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
        found.unwrap_or(Err(NotLocated::Busy))
    }

    fn by_suffix(&self, id: QueryId) -> Option<Arc<Member>> {
        let coordinator = id.coordinator()?;
        let snapshot = self.fleet.snapshot();
        let mut matching =
            snapshot.known().filter(|member| member.backend.coordinator() == Some(coordinator));
        // Suffixes are random, and two clusters can draw the same one.
        matching.next().filter(|_| matching.next().is_none()).cloned()
    }

    /// One search serves all who wait for it, and ends even if they all leave.
    fn join_search(&self, id: QueryId) -> Result<watch::Receiver<Option<Located>>, NotLocated> {
        let mut searches = self.searches.lock();
        if let Some(result) = searches.get(&id) {
            return Ok(result.clone());
        }
        if searches.len() >= MAX_SEARCHES {
            return Err(NotLocated::Busy);
        }
        let (sender, result) = watch::channel(None);
        searches.insert(id, result.clone());
        let (fleet, searches) = (self.fleet.clone(), self.searches.clone());
        tokio::spawn(async move {
            sender.send_replace(Some(search(&fleet, id).await));
            searches.lock().remove(&id);
        });
        Ok(result)
    }
}

async fn search(fleet: &Fleet, id: QueryId) -> Located {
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
                return Ok(member);
            }
            Err(cause) if member.health == Health::Healthy => {
                miss = NotLocated::Unsure { id, backend: member.name().to_owned(), cause };
            }
            _ => {}
        }
    }
    Err(miss)
}
