//! The live queries that have passed through this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use dashmap::DashMap;

use super::{Event, Journal};
use crate::engine::QueryId;
use crate::fleet::{CountedQuery, Member};
use crate::telemetry::METRICS;

/// Beyond this, queries go unlisted. They still run: their URIs carry their backend's tag.
const CAPACITY: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Finished,
    Failed(String),
    Cancelled,
}

impl Outcome {
    /// From the name of the error on a query's last page.
    pub fn of_last_page(error_name: Option<String>) -> Self {
        match error_name {
            None => Self::Finished,
            Some(name) if name == "USER_CANCELED" => Self::Cancelled,
            Some(name) => Self::Failed(name),
        }
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Failed(_) => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

struct LiveQuery {
    owner: Arc<Member>,
    last_seen: Instant,
    last_journalled: Instant,
    /// Only for a query submitted here; another instance counts its own.
    _load: Option<CountedQuery>,
}

pub struct LiveQueries {
    queries: DashMap<QueryId, LiveQuery>,
    /// `DashMap::len` would lock every shard.
    count: AtomicUsize,
    abandoned_after: Duration,
    pub journal: Arc<dyn Journal>,
}

impl LiveQueries {
    pub fn new(abandoned_after: Duration, journal: Arc<dyn Journal>) -> Self {
        Self { queries: DashMap::new(), count: AtomicUsize::new(0), abandoned_after, journal }
    }

    /// Call before the reply reaches the client, which may act on it at once.
    pub fn submitted(&self, id: QueryId, owner: &Arc<Member>, now: Instant) {
        METRICS.submitted.with_label_values(&[&owner.group, owner.name()]).inc();
        self.insert(
            id,
            LiveQuery {
                owner: owner.clone(),
                last_seen: now,
                last_journalled: now,
                _load: Some(owner.backend.count_query()),
            },
        );
    }

    /// `owner` answered for the query, which may have begun on another instance.
    pub fn seen(&self, id: QueryId, owner: &Arc<Member>, now: Instant) {
        if let Some(mut query) = self.queries.get_mut(&id)
            && query.owner.backend.tag == owner.backend.tag
        {
            query.last_seen = now;
            if now.duration_since(query.last_journalled) >= self.abandoned_after / 10 {
                query.last_journalled = now;
                self.journal.record(id, Event::Seen);
            }
            return;
        }
        self.journal.record(id, Event::Seen);
        self.insert(
            id,
            LiveQuery { owner: owner.clone(), last_seen: now, last_journalled: now, _load: None },
        );
    }

    fn insert(&self, id: QueryId, query: LiveQuery) {
        query.owner.backend.learn_coordinator(id.coordinator());
        if self.len() < CAPACITY && self.queries.insert(id, query).is_none() {
            self.count.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn ended(&self, id: QueryId, owner: &Member, outcome: &Outcome) {
        self.journal.record(id, Event::Ended(outcome.clone()));
        let removed = self.queries.remove(&id);
        if removed.is_some() {
            self.count.fetch_sub(1, Ordering::Relaxed);
        }
        // Clients cancel queries that have ended already.
        if removed.is_some() || *outcome != Outcome::Cancelled {
            METRICS.ended.with_label_values(&[&owner.group, owner.name(), outcome.code()]).inc();
        }
    }

    pub fn owner(&self, id: QueryId) -> Option<Arc<Member>> {
        self.queries.get(&id).map(|query| query.owner.clone())
    }

    pub fn len(&self) -> usize {
        self.count.load(Ordering::Relaxed)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Forgets queries whose clients have gone, or have moved to another instance.
    pub fn expire(&self, now: Instant) {
        self.queries.retain(|_, query| {
            let keep = now.duration_since(query.last_seen) < self.abandoned_after;
            self.count.fetch_sub(usize::from(!keep), Ordering::Relaxed);
            keep
        });
    }

    /// Never returns.
    pub async fn expire_regularly(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.abandoned_after / 10).await;
            self.expire(Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::tests::snapshot;

    #[test]
    fn an_abandoned_query_expires_and_stops_counting_as_load() {
        let owner = snapshot("backends: [{name: a, url: 'http://a'}]", &[]).members[0].clone();
        let (polled, abandoned) = ("polled".parse().unwrap(), "abandoned".parse().unwrap());
        let (start, minute) = (Instant::now(), Duration::from_secs(60));
        let journal = Arc::new(parking_lot::Mutex::new(Vec::new()));
        let queries = LiveQueries::new(10 * minute, journal.clone());
        queries.submitted(polled, &owner, start);
        queries.submitted(abandoned, &owner, start);
        queries.seen(polled, &owner, start + 9 * minute);
        queries.seen(polled, &owner, start + 9 * minute);
        assert_eq!((owner.backend.load(), journal.lock().len()), (2, 1));

        queries.expire(start + 11 * minute);
        assert!(queries.owner(polled).is_some() && queries.owner(abandoned).is_none());
        assert_eq!((queries.len(), owner.backend.load()), (1, 1));
    }
}
