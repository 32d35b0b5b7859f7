//! A run whose rows are being collected, for the cache and for the identical queries that wait.
//!
//! It is an ordinary query, whose pages are copied as they pass. If its client cancels or falls silent, the polls of
//! those who wait fetch its pages instead.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Cacheable, Entry, Epoch};
use crate::clock::{self, Millis};
use crate::engine::QueryId;
use crate::link::{CacheRole, Position, UrlState};
use crate::results::Share;

/// The engines answer a poll within a second, so a client that is silent for this long is not polling.
pub const SILENT_AFTER: Millis = 2500;

/// It only moves forward.
#[derive(Clone)]
pub enum Stage {
    /// No cluster has accepted its credentials yet.
    Offered,
    Running,
    /// It has all its rows, and the cluster is being asked what it read.
    Complete,
    Kept(Arc<Entry>),
    /// It failed, or its result cannot be shared. Those who wait each run alone.
    Failed,
    /// Its pages no longer come here. One of those who wait can take its place.
    Lost,
}

impl Stage {
    pub(super) fn is_over(&self) -> bool {
        matches!(self, Self::Kept(_) | Self::Failed | Self::Lost)
    }
}

pub struct Fill {
    pub cacheable: Arc<Cacheable>,
    pub(super) proof: u64,
    pub(super) began: Epoch,
    pub stage: watch::Sender<Stage>,
    pub(super) progress: Mutex<Progress>,
}

pub(super) struct Progress {
    /// The query's first id, and that of its run.
    pub first: QueryId,
    pub run: QueryId,
    /// The link of the run's next page, if another client could fetch it.
    pub next: Option<String>,
    pub position: Position,
    pub pages: Vec<Bytes>,
    pub memory: Share,
    pub last_rows: Option<Millis>,
    pub client_seen: Millis,
    pub follower_seen: Millis,
    /// Its own client has rows, and how many pages others have fetched since that client's last poll.
    pub client_has_rows: bool,
    pub pages_ahead: u32,
    pub is_cancelled: bool,
    pub is_being_fetched: bool,
}

impl Progress {
    /// A silent client may only be slow. Another fetch would make the cluster drop its next page, and a run that has
    /// given it rows cannot always be made up for.
    fn is_held_back(&self) -> bool {
        !self.is_cancelled && self.client_has_rows && self.pages_ahead > 0 && self.next.is_some()
    }
}

/// The next page of a run: its target and backend, and the state of its link.
pub struct NextPage<'a>(pub &'a str, pub crate::link::BackendId, pub UrlState);

impl NextPage<'_> {
    /// The matching of a resumed run belongs to its own client.
    pub(super) fn for_followers(&self) -> Option<String> {
        let Self(target, backend, url) = self;
        let url = UrlState { cache: Some(CacheRole::Adopts), reader: None, ..*url };
        url.resuming.is_none().then(|| url.on(target, Some(*backend)))
    }
}

impl Fill {
    pub(super) fn new(cacheable: Arc<Cacheable>, proof: u64, began: Epoch, memory: Share) -> Arc<Self> {
        let progress = Progress {
            first: QueryId::NONE,
            run: QueryId::NONE,
            next: None,
            position: Position::default(),
            pages: Vec::new(),
            memory,
            last_rows: None,
            client_seen: clock::now(),
            follower_seen: 0,
            client_has_rows: false,
            pages_ahead: 0,
            is_cancelled: false,
            is_being_fetched: false,
        };
        Arc::new(Self {
            cacheable,
            proof,
            began,
            stage: watch::Sender::new(Stage::Offered),
            progress: progress.into(),
        })
    }

    pub fn current(&self) -> Stage {
        self.stage.borrow().clone()
    }

    pub fn first_id(&self) -> QueryId {
        self.progress.lock().first
    }

    /// Its client has an id for it.
    pub fn accepted(&self, first: QueryId) {
        self.progress.lock().first = first;
        self.stage.send_if_modified(|stage| {
            matches!(stage, Stage::Offered).then(|| *stage = Stage::Running).is_some()
        });
    }

    /// The right to fetch the next page, if the run's own client has left and nobody else has that right.
    pub fn adopt(self: &Arc<Self>) -> Option<Adoption> {
        let mut progress = self.progress.lock();
        let has_left = progress.is_cancelled || clock::now() - progress.client_seen >= SILENT_AFTER;
        let link = progress
            .next
            .clone()
            .filter(|_| has_left && !progress.is_being_fetched && !progress.is_held_back())?;
        progress.is_being_fetched = true;
        Some(Adoption { fill: self.clone(), run: progress.run, link, is_cancelled: progress.is_cancelled })
    }

    /// True if its client has gone silent, and nobody can go on for it. `seen` is the client's last poll anywhere.
    pub fn is_stuck(&self, seen: Millis) -> bool {
        let progress = self.progress.lock();
        progress.is_held_back()
            || (progress.next.is_none() && clock::now() - seen.max(progress.client_seen) >= 2 * SILENT_AFTER)
    }
}

pub struct Adoption {
    pub fill: Arc<Fill>,
    pub run: QueryId,
    pub link: String,
    /// The run's own client will never fetch its last page.
    pub is_cancelled: bool,
}

impl Adoption {
    pub fn has_advanced(&self) -> bool {
        let next = self.fill.progress.lock().next.clone();
        next.is_none_or(|next| next != self.link)
    }
}

impl Drop for Adoption {
    fn drop(&mut self) {
        self.fill.progress.lock().is_being_fetched = false;
    }
}
