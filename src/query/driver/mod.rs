//! Serves the requests about queries. Each file here serves one kind, with plain functions that take the `Driver`.
//!
//! These functions wait for clusters and for other instances, and tell the query what they find. The query decides.

pub mod cached;
pub mod cancel;
mod checks;
mod dispatch;
pub mod drain;
pub mod filling;
pub mod locate;
mod logins;
pub mod polls;
pub mod reports;
pub mod rows;
mod shadow;
mod shadow_runs;
pub mod streamed;
pub mod submit;
pub mod waiting;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use http::HeaderMap;

use super::machine::NoRetry;
use super::{Clusters, Posted, Queries, Step};
use crate::clock::{self, Millis};
use crate::engine::{QueryError, QueryId, Statement};
use crate::fleet::Fleet;
use crate::identity::Caller;
use crate::identity::certificate::names_another_user;
use crate::identity::credentials::LOGIN_HEADERS;
use crate::link::{BackendId, Token, UrlState};
use crate::routing::Planner;

/// Between two polls that cannot be served. Clients add no pause of their own.
const PACE: Duration = Duration::from_millis(250);
/// In this time, another instance has shared a query that it has just taken.
const SHARED_WITHIN: Duration = Duration::from_millis(300);
const WAIT_FOR_STORED_STATEMENT: Duration = Duration::from_secs(2);

/// The other instances.
#[async_trait::async_trait]
pub trait Peers: Send + Sync {
    /// Shares what has happened here, and then learns what has happened elsewhere. So of two instances that each
    /// act and then call this, at least one learns of the other. False if the database is down or slow.
    async fn exchange(&self) -> bool;

    /// A statement that an instance has stored. The headers that were not stored come from `poll`. The error says
    /// what is missing.
    async fn stored_statement(&self, token: Token, poll: &HeaderMap) -> Result<Option<Statement>, String>;

    /// The instances that may be sending to the backend, or have done something since that time of which this one
    /// has not heard.
    fn unconfirmed(&self, backend: BackendId, since: Millis) -> Vec<drain::Unconfirmed>;
}

/// What the client is told.
pub enum Answer {
    /// The cluster's own reply, with this state on its links.
    Cluster(Box<Posted>, UrlState),
    Queued {
        id: QueryId,
        next: String,
        note: Option<String>,
    },
    Failed(QueryId, QueryError),
    Finished(QueryId),
    Cached(cached::CachedPage),
    /// The client gets that answer, once its poll has fetched a page of the run that it shares.
    Adopt(crate::results::cache::Adoption, Box<Answer>),
    /// The URL is not one that Segue gave out.
    NotFound(QueryId),
}

pub struct Driver {
    pub fleet: Arc<Fleet>,
    pub queries: Arc<Queries>,
    pub planner: Arc<Planner>,
    pub peers: Arc<dyn Peers>,
    clusters: Arc<dyn Clusters>,
    locator: locate::Locator,
    logins: logins::KnownLogins,
    retry_budgets: polls::RetryBudgets,
    shadows: shadow::Shadows,
}

impl Driver {
    pub fn new(
        queries: Arc<Queries>,
        planner: Planner,
        peers: Arc<dyn Peers>,
        clusters: Arc<dyn Clusters>,
    ) -> Self {
        Self {
            fleet: queries.fleet.clone(),
            queries,
            planner: Arc::new(planner),
            peers,
            clusters,
            locator: Default::default(),
            logins: Default::default(),
            retry_budgets: Default::default(),
            shadows: Default::default(),
        }
    }

    /// Does the work that no request waits for. It belongs off the threads that serve queries, and never returns.
    pub async fn run(&self) {
        tokio::join!(
            self.queries.run(),
            self.queries.follow_settings(),
            self.queries.admission.run(),
            checks::make_checks(self),
            checks::discard_runs(self),
            filling::run(self).boxed(),
            reports::read_settled_costs(self).boxed(),
            self.shadows.run(&self.queries),
        );
    }

    /// Cancels what this process runs on its own account, before it exits.
    pub async fn stop(&self) {
        self.shadows.stop().await;
    }

    /// A step as this instance knows it. It asks the other instances if it lacks the details of an open one.
    async fn find_step(&self, id: QueryId) -> Option<Step> {
        let find = || self.queries.table.read(id, |query| query.step(id).cloned()).flatten();
        match find() {
            Some(step) if step.details.is_some() || !step.is_open() => Some(step),
            _ => {
                self.peers.exchange().await;
                find()
            }
        }
    }

    /// The statement of a query, with the login of this poll. The error says why this instance cannot send it.
    async fn statement(&self, token: Token, poll: &HeaderMap, caller: &Caller) -> Result<Statement, String> {
        let statement = match self.queries.statements.get(token.proof()) {
            Some(kept) => {
                let mut statement = Statement::clone(&kept);
                statement.take_headers(LOGIN_HEADERS, poll);
                statement
            }
            None => {
                let stored =
                    tokio::time::timeout(WAIT_FOR_STORED_STATEMENT, self.peers.stored_statement(token, poll))
                        .await;
                stored.unwrap_or(Ok(None))?.ok_or(NoRetry::NOT_SHARED)?
            }
        };
        if names_another_user(&statement, &caller.config) {
            return Err(
                "it was sent as another user than the one that this client certificate names".to_owned()
            );
        }
        Ok(statement)
    }
}

/// An id for a query that no cluster has seen.
fn new_id() -> QueryId {
    QueryId::generate(clock::now(), fastrand::u64(..))
}
