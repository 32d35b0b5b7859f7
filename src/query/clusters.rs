//! What the driver asks of clusters.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::engine::{Engine, QueryId, QueryStatus, Report, Sources, Statement};
use crate::fleet::Member;
use crate::identity::{Caller, credentials};
use crate::upstream::CallError;

#[async_trait::async_trait]
pub trait Clusters: Send + Sync {
    /// This starts nothing. An error is the backend's fault, and not the statement's.
    async fn post(
        &self,
        to: &Arc<Member>,
        statement: &Statement,
        caller: &Caller,
    ) -> Result<Posted, CallError>;

    /// Success means only that the cluster took the request. Without `access`, Segue uses its own login.
    async fn cancel(&self, on: &Member, id: QueryId, access: Option<&Access>) -> Result<(), CallError>;

    async fn status(
        &self,
        on: &Member,
        id: QueryId,
        access: Option<&Access>,
    ) -> Result<(QueryStatus, Report), CallError>;

    async fn sources(&self, on: &Member, id: QueryId, access: &Access) -> Result<Sources, CallError>;
}

/// The means to act on a run as its own client could. It never leaves this process.
#[derive(Clone)]
pub struct Access {
    pub caller: Arc<Caller>,
    /// The target of one of the run's own URIs.
    pub target: Option<Box<str>>,
    login: Box<[(HeaderName, HeaderValue)]>,
}

impl Access {
    /// `headers` are those of a request of the client's, as a cluster gets them.
    pub fn new(caller: &Arc<Caller>, headers: &HeaderMap, target: Option<&str>) -> Self {
        let names_user = |name: &HeaderName| {
            let mut families = Engine::ALL.iter().map(|engine| engine.headers());
            families.any(|names| name == names.user || name == names.original_user)
        };
        let login = headers.iter().filter(|(name, _)| names_user(name) || credentials::may_be_secret(name));
        // A clone of a header would keep the whole request's buffer alive.
        let login = login.filter_map(|(name, value)| Some((name.clone(), value.as_bytes().try_into().ok()?)));
        Self { caller: caller.clone(), target: target.map(Into::into), login: login.collect() }
    }

    pub fn headers(&self) -> HeaderMap {
        self.login.iter().cloned().collect()
    }
}

/// A cluster's whole reply to a statement.
pub struct Posted {
    pub from: Arc<Member>,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// `None` if it refused the request.
    pub page: Option<FirstPage>,
}

pub struct FirstPage {
    pub id: QueryId,
    /// The backend and target of the first poll.
    pub next: Option<(Arc<Member>, String)>,
    pub has_rows: bool,
    /// Only a page that is also the last has one.
    pub report: Option<Box<Report>>,
}

impl Posted {
    /// The backend that has the query. A dispatcher may have passed it on to another.
    pub fn holder(&self) -> &Arc<Member> {
        let next = self.page.as_ref().and_then(|page| page.next.as_ref());
        next.map_or(&self.from, |(holder, _)| holder)
    }

    /// A server refuses a malformed request with the same status, and before it checks any login.
    pub fn says_statement_is_empty(&self) -> bool {
        self.status == StatusCode::BAD_REQUEST
            && memchr::memmem::find(&self.body, b"statement is empty").is_some()
    }

    pub fn refuses_login(&self) -> bool {
        matches!(self.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
    }
}
