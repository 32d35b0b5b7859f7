//! What instances tell one another about a query.
//!
//! A query that waits or is run again has several entries, one for each step, which share its first id.
//! Entries only gain knowledge, so news of one may arrive twice or out of order.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Nature;
use crate::clock::{self, Millis};
use crate::engine::{ClientHeaders, Engine, QueryId};
use crate::link::{BackendId, UrlState};
use crate::routing::Wanted;
use crate::telemetry::traces::Trace;

/// Instances share each query's user, and a header may be long.
const MAX_NAME: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    Finished,
    Failed(String),
    Cancelled,
}

impl Outcome {
    /// From the name of the error on a query's last page.
    pub fn of_last_page(error_name: Option<&str>) -> Self {
        match error_name {
            None => Self::Finished,
            Some("USER_CANCELED") => Self::Cancelled,
            Some(name) => Self::Failed(name.to_owned()),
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

/// Of two endings, the one listed later stands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ending {
    /// Its client went on with another entry.
    Superseded,
    /// It left the line. This is where its client was sent, sealed with the query's token.
    HandedOver(String),
    Ended(Outcome),
    /// Cancelled through Segue before any cluster had it.
    Withdrawn,
}

impl Ending {
    /// `None` if the query itself goes on.
    pub fn outcome(&self) -> Option<&Outcome> {
        match self {
            Self::Ended(outcome) => Some(outcome),
            Self::Withdrawn => Some(&Outcome::Cancelled),
            Self::Superseded | Self::HandedOver(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// On a cluster.
    #[default]
    Running,
    Waiting,
    /// Or a JDBC connection. Like the next it is no query, but keeps its backend from being drained.
    Transaction,
    /// Spooled rows that their client has not acknowledged.
    Segment,
}

impl Stage {
    pub fn is_query(self) -> bool {
        matches!(self, Self::Running | Self::Waiting)
    }
}

/// Whose limit a query counts against. With the login in it, nobody can use up another's by naming them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Account {
    pub group: String,
    pub user: String,
    pub login: Option<String>,
}

impl Account {
    pub(super) fn of(client: &ClientHeaders, group: String) -> Self {
        let short = |name: &str| name[..name.floor_char_boundary(MAX_NAME)].to_owned();
        let login = client.login();
        let user = short(client.user().as_deref().or(login.as_deref()).unwrap_or_default());
        Self { group, login: login.as_deref().map(short).filter(|login| *login != user), user }
    }
}

/// What a query needs of a backend.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Need {
    pub family: Option<Engine>,
    #[serde(rename = "movable")]
    pub retryable: bool,
    pub has_login: bool,
    pub avoid: Vec<(BackendId, Millis)>,
    pub catalogs: Vec<String>,
}

/// The part of an entry that is fixed when it is made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    /// The id that the client saw first.
    pub first: QueryId,
    pub step: u32,
    pub proof: u64,
    pub account: Account,
    pub need: Need,
    /// When the query arrived, which is its place in the line.
    pub arrived: Millis,
    /// When this step began.
    pub began: Millis,
    /// Why it goes to its group.
    pub reason: String,
    /// No cluster could be asked about its credentials.
    pub unverified: bool,
    /// It waits for a verdict, and not yet for a place.
    pub vetting: Option<Nature>,
    /// The group that takes it if it fails in its own.
    pub second_chance: Option<String>,
    /// It stands alone, and this is its first run.
    pub may_be_shadowed: bool,
    /// The statement may write. Segue 0.1.0 leaves this out of the entries that it makes.
    #[serde(default)]
    pub writes: bool,
    pub fingerprint: u64,
    pub trace: Option<Box<Trace>>,
    pub retries: u32,
    pub crashes: u32,
    /// The attempt that this step replaces, and what went wrong with it.
    pub replaces: Option<Box<(QueryId, String)>>,
}

impl Origin {
    /// For a statement that has just arrived, and has no group yet.
    pub fn new(client: &ClientHeaders, proof: u64, reason: String) -> Self {
        let now = clock::now();
        Self {
            first: QueryId::generate(),
            step: 0,
            proof,
            account: Account::of(client, String::new()),
            need: Need { family: client.family, ..Need::default() },
            arrived: now,
            began: now,
            reason,
            unverified: false,
            vetting: None,
            second_chance: None,
            may_be_shadowed: false,
            writes: false,
            fingerprint: 0,
            trace: None,
            retries: 0,
            crashes: 0,
            replaces: None,
        }
    }

    pub fn next_step(&self, now: Millis) -> Self {
        Self { step: self.step + 1, began: now, unverified: false, replaces: None, ..self.clone() }
    }

    /// A client can edit its URL. So the URL may take away what Segue allows the query, but never add to it.
    pub fn restrict(&self, url: UrlState) -> UrlState {
        UrlState { writes: url.writes || self.writes, retryable: url.retryable && self.need.retryable, ..url }
    }

    pub fn wanted(&self, now: Millis) -> Wanted<'_> {
        let Need { family, retryable, has_login, avoid, catalogs } = &self.need;
        Wanted {
            family: *family,
            user: &self.account.user,
            has_login: *has_login,
            avoid,
            catalogs,
            retryable: *retryable,
            now,
            ..Wanted::default()
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub stage: Stage,
    /// Missing while the query is known only from its polls.
    pub origin: Option<Arc<Origin>>,
    pub backend: Option<BackendId>,
    pub seen: Millis,
    pub polled: bool,
    /// It can no longer be run again, so its statement need not be kept.
    pub fixed: bool,
    pub end: Option<Ending>,
}

impl Entry {
    pub fn absorb(&mut self, news: Self) {
        if news.stage != Stage::Running {
            self.stage = news.stage;
        }
        if news.seen >= self.seen || self.backend.is_none() {
            self.backend = news.backend.or(self.backend);
        }
        self.origin = self.origin.take().or(news.origin);
        self.seen = self.seen.max(news.seen);
        self.polled |= news.polled;
        self.fixed |= news.fixed;
        self.end = self.end.take().max(news.end);
    }

    /// Whether the query may run again after a poll of a URL with this state has gone wrong. It may if it only
    /// reads, and neither Segue nor that URL knows of a row that its client has.
    pub fn is_retryable(&self, url: UrlState) -> bool {
        !self.fixed && self.origin.as_ref().is_some_and(|origin| origin.restrict(url).retryable)
    }

    pub fn is_open(&self) -> bool {
        self.end.is_none()
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.end.as_ref()?.outcome()
    }

    pub fn step(&self) -> u32 {
        self.origin.as_ref().map_or(0, |origin| origin.step)
    }

    /// One step among several, or one that Segue answers for itself.
    pub fn is_segues_own(&self) -> bool {
        self.stage == Stage::Waiting || self.step() > 0 || self.end == Some(Ending::Superseded)
    }
}
