//! What the dispatcher asks of clusters, on behalf of one caller.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::Ticket;
use crate::engine::QueryId;
use crate::fleet::Member;
use crate::upstream::CallError;

pub trait Clusters: Sync {
    /// This starts nothing. An error is the backend's fault, and not the statement's.
    fn post(
        &self,
        to: &Arc<Member>,
        ticket: &Ticket,
    ) -> impl Future<Output = Result<Posted, CallError>> + Send;
    /// What a cluster is told of the caller.
    fn forwarding(&self) -> HeaderMap;
    /// Returns at once, and goes on trying for a while.
    fn cancel(&self, on: &Arc<Member>, id: QueryId, headers: &HeaderMap);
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
    pub error_name: Option<String>,
}

impl Posted {
    pub fn refuses_login(&self) -> bool {
        matches!(self.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
    }
}
