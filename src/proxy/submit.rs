//! New statements.

use bytes::Bytes;
use pingora::Result;
use pingora::protocols::http::ServerSession;

use super::Gateway;
use super::caller::Caller;
use super::calls::Calls;
use crate::engine::{ErrorKind, QueryError};
use crate::inbound::reply::while_client_waits;
use crate::inbound::{BodyError, Refusal, read_body, reply};
use crate::query::Ticket;

impl Gateway {
    pub(super) async fn submit(&self, session: &mut ServerSession, caller: &Caller) -> Result<()> {
        let limit = caller.config.limits.statement_size;
        let body = read_body(session, limit, caller.config.timeouts.client, &self.body_memory).await;
        let request = session.req_header();
        let mut ticket = Ticket {
            set_by_router: Vec::new(),
            method: request.method.clone(),
            target: request.uri.path_and_query().map_or_else(String::new, ToString::to_string),
            headers: caller.for_cluster(&request.headers),
            sql: Bytes::new(),
        };
        let refuse = |kind, message: &str| self.dispatcher.refuse(&ticket, &QueryError::new(kind, message));
        let answer = match body {
            Err(BodyError::Broken(error)) => return Err(error),
            Err(BodyError::Refused(Refusal::BodyTooLarge(_))) => refuse(
                ErrorKind::TextTooLarge,
                &format!("the statement is larger than the limit of {limit} bytes (limits.statement_size)"),
            ),
            Err(BodyError::Refused(refusal @ Refusal::NoMemory(_))) => {
                refuse(ErrorKind::Overloaded, &refusal.to_string())
            }
            Err(BodyError::Refused(refusal)) => return reply::refuse(session, refusal).await,
            Ok(body) => {
                ticket.sql = body.bytes.clone();
                let incoming = caller.incoming(request, ticket.sql.clone());
                let work = async {
                    let plan = self.planner.plan(&incoming).await;
                    self.dispatcher.submit(ticket, plan, &Calls { gateway: self, caller }).await
                };
                while_client_waits(session, work).await?
            }
        };
        self.answer(session, caller, answer).await
    }
}
