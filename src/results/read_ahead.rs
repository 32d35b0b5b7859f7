//! For each run, the page that its client will ask for next.
//!
//! Fetching a page makes the coordinator drop the one before. So that one is kept here until the client moves on.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::QueryId;
use crate::link::{Link, UrlState};
use crate::maps::{self, SharedMap};
use crate::telemetry::METRICS;

/// The engines give up a silent client after as long.
const KEEP_FOR: Duration = Duration::from_secs(300);

/// Two polls with the same key get the same page.
#[derive(PartialEq, Eq)]
pub struct PollKey {
    target: String,
    state: UrlState,
    /// A digest of the client's login, and of whatever else shapes the reply.
    client: u64,
}

impl PollKey {
    pub fn new(link: &Link, client: u64) -> Self {
        Self { target: link.for_cluster.to_string(), state: link.state, client }
    }
}

/// Each page holds its own share of the budget, and that bounds the map.
pub struct ReadAhead<P> {
    runs: Arc<SharedMap<QueryId, Run<P>>>,
}

struct Run<P> {
    /// `None` for a client whose polls differ from one to the next, so that no page could be used.
    pages: Option<Pages<P>>,
    _task: AbortOnDropHandle<()>,
}

struct Pages<P> {
    sent: (PollKey, P),
    next: (PollKey, oneshot::Receiver<P>),
}

impl<P> Default for ReadAhead<P> {
    fn default() -> Self {
        Self { runs: Arc::new(maps::shared()) }
    }
}

impl<P: Clone + Send + Sync + 'static> ReadAhead<P> {
    /// Call it once `sent` has gone to the client. `fetch` gives the page for `next`, if that can be kept.
    pub fn begin(
        &self,
        id: QueryId,
        sent: (PollKey, P),
        next: PollKey,
        fetch: impl Future<Output = Option<P>> + Send + 'static,
    ) {
        let entry = self.runs.entry(id);
        if let dashmap::Entry::Occupied(run) = &entry
            && run.get().pages.as_ref().is_none_or(|pages| pages.next.0 == next)
        {
            return;
        }
        let ((sender, receiver), runs) = (oneshot::channel(), Arc::downgrade(&self.runs));
        let task = tokio::spawn(async move {
            // With no page, the sender is dropped, and the poll goes to the cluster.
            let _ = fetch.await.map(|page| sender.send(page));
            tokio::time::sleep(KEEP_FOR).await;
            runs.upgrade().map(|runs| runs.remove(&id));
        });
        entry.insert(Run {
            pages: Some(Pages { sent, next: (next, receiver) }),
            _task: AbortOnDropHandle::new(task),
        });
    }

    /// The page for this poll, if it is here or on its way. `key` is called only if the run has pages here.
    pub async fn take(&self, id: QueryId, key: impl FnOnce() -> PollKey) -> Option<P> {
        let (next, _run) = {
            let dashmap::Entry::Occupied(mut run) = self.runs.entry(id) else { return None };
            let (Pages { sent, next }, key) = (run.get().pages.as_ref()?, key());
            if sent.0 == key {
                return Some(sent.1.clone());
            }
            if next.0.target != key.target {
                return None;
            }
            let next = run.get_mut().pages.take()?.next;
            if next.0 != key {
                return None;
            }
            (next.1, run.remove())
        };
        next.await.ok().inspect(|_| METRICS.pages_read_ahead.inc())
    }

    /// The run has been cancelled.
    pub fn discard(&self, id: QueryId) {
        self.runs.remove(&id);
    }
}
