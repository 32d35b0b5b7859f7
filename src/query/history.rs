//! What history is told.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Details, Outcome};
use crate::clock::Millis;
use crate::engine::{ClientHeaders, Engine, QueryId, Report, Statement};
use crate::fleet::Member;
use crate::identity::Principal;
use crate::routing::{Route, Ruling};

/// It is told on the threads that serve queries, so it never waits.
pub trait HistorySink: Send + Sync {
    /// `id` is the one that the client saw first.
    fn record(&self, id: QueryId, event: HistoryEvent);
}

pub enum HistoryEvent {
    Started(Box<Started>),
    /// Segue refused the statement, with the error of this name.
    Refused(Box<Started>, &'static str),
    Attempted(Box<Attempt>),
    Shadowed(Box<Shadowed>),
    Reported(Box<Reported>),
    /// It got the result of that query's run.
    Cached {
        filled_by: QueryId,
        saved_cpu_millis: u64,
        delivered: u64,
    },
    /// Segue's own account of the error with which the query has ended.
    Explained(String),
    /// What it waits for now.
    Waits(String),
    /// It has ended in a queue, after waiting for so long in all.
    Waited(Millis),
    /// Its client is still polling.
    Seen,
    Ended(Outcome),
    /// This takes the place of `Finished`, and of no other outcome.
    Corrected(Outcome),
}

/// All that is kept of a statement that no cluster has accepted, and of its session.
pub const ABRIDGED_SIZE: usize = 4096;

pub struct Started {
    pub sql: Bytes,
    pub user: Option<Arc<str>>,
    pub login: Option<Arc<str>>,
    pub family: Option<Engine>,
    /// Without credentials.
    pub headers: HeaderMap,
    /// Part of the statement or of its headers has been left out.
    pub is_abridged: bool,
    /// `None` if it is to be taken from `sql`.
    pub fingerprint: Option<u64>,
    /// The digest of its transaction's id.
    pub transaction: Option<u64>,
    pub group: Option<String>,
    /// `None` if it waits, or Segue refused it.
    pub owner: Option<Arc<Member>>,
    /// Why it went where it did.
    pub reason: String,
    pub arrived: Millis,
    pub ruling: Ruling,
}

impl Started {
    /// For a statement that has no route.
    pub fn new(statement: &Statement, principal: &Principal, reason: String) -> Box<Self> {
        let client = statement.client();
        Box::new(Self {
            // The rest of a JSON body may hold credentials.
            sql: crate::sql::JsonBody::parse(&statement.sql)
                .map_or_else(|| statement.sql.clone(), |body| body.query.into()),
            user: (!principal.user.is_empty()).then(|| principal.user.clone()),
            login: principal.login.clone(),
            family: client.family,
            headers: client.without_credentials(),
            is_abridged: false,
            fingerprint: None,
            transaction: None,
            group: None,
            owner: None,
            reason,
            arrived: crate::clock::now(),
            ruling: Ruling::default(),
        })
    }

    pub fn of(statement: &Statement, details: &Details, reason: String) -> Box<Self> {
        let mut started = Self::routed(statement, &details.route, reason);
        started.fingerprint = Some(details.fingerprint);
        started.arrived = details.arrived;
        started
    }

    pub fn routed(statement: &Statement, route: &Route, reason: String) -> Box<Self> {
        let mut started = Self::new(statement, &route.principal, reason);
        started.group = Some(route.group.clone()).filter(|group| !group.is_empty());
        started
    }

    pub fn after(mut self: Box<Self>, ruling: Ruling) -> Box<Self> {
        self.ruling = ruling;
        self
    }

    pub fn on(mut self: Box<Self>, owner: &Arc<Member>) -> Box<Self> {
        self.owner = Some(owner.clone());
        self
    }

    /// True if `abridged` would leave something out.
    pub fn is_long(&self) -> bool {
        self.sql.len() > ABRIDGED_SIZE || self.has_long_session()
    }

    fn has_long_session(&self) -> bool {
        self.headers.values().map(HeaderValue::len).sum::<usize>() > ABRIDGED_SIZE
            || ClientHeaders::new(&self.headers).has_packed_statements()
    }

    /// Keeps the start of the statement, and the headers that are short.
    pub fn abridged(mut self: Box<Self>) -> Box<Self> {
        self.is_abridged |= self.is_long();
        if self.sql.len() > ABRIDGED_SIZE {
            self.sql = Bytes::copy_from_slice(crate::sql::start_of(&self.sql, ABRIDGED_SIZE));
        }
        if self.has_long_session() {
            let names = ClientHeaders::new(&self.headers).names();
            self.headers.remove(&names.prepared_statement);
            let is_short = |name: &HeaderName| {
                self.headers.get_all(name).iter().map(HeaderValue::len).sum::<usize>() <= ABRIDGED_SIZE / 8
            };
            let short = self.headers.iter().filter(|(name, _)| is_short(name));
            self.headers = short.map(|(name, value)| (name.clone(), value.clone())).collect();
        }
        self
    }
}

pub struct Reported {
    pub basis: Basis,
    pub report: Report,
    /// The size of the rows that its client has.
    pub delivered: Option<u64>,
}

/// Where a report comes from. Of two, the one listed later stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Basis {
    SoFar,
    /// The status of a run that has ended. Its figures are rounded.
    Status,
    LastPage,
    /// The status of a run that was stopped, once its workers have reported.
    Settled,
}

/// A copy of the query, run on another group.
pub struct Shadowed {
    pub began: Millis,
    pub group: String,
    /// `None` if no backend of the group could take it.
    pub backend: Option<String>,
    pub outcome: Outcome,
    pub millis: Millis,
    pub rows: Option<u64>,
    pub cpu_millis: Option<u64>,
    pub comparison: Option<Compared>,
}

/// A shadow against the run on its control.
pub struct Compared {
    pub verdict: crate::compare::Verdict,
    pub detail: Option<String>,
    pub control_millis: Option<Millis>,
    pub control_cpu_millis: Option<u64>,
}

/// One run of a query that waited or was run again.
pub struct Attempt {
    pub id: QueryId,
    pub step: u32,
    pub began: Millis,
    /// How long the query had waited in Segue by then, in all.
    pub waited: u32,
    pub owner: Arc<Member>,
    pub reason: Option<String>,
    pub failure: Option<String>,
}
