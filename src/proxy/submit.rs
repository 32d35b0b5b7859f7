//! New statements.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use pingora::Result;
use pingora::protocols::http::ServerSession;

use super::{Gateway, answer};
use crate::engine::{ErrorKind, QueryError};
use crate::identity::Caller;
use crate::inbound::reply::while_client_waits;
use crate::inbound::{BodyError, Refusal, read_body, reply};
use crate::query::driver::submit;
use crate::routing::{Route, Submission};

pub async fn serve(gateway: &Gateway, session: &mut ServerSession, caller: &Arc<Caller>) -> Result<()> {
    let limit = caller.config.limits.statement_size;
    let body = read_body(session, limit, caller.config.timeouts.client, &gateway.body_memory).await;
    let refuse = |kind, message: String| {
        let Submission { statement, principal, .. } =
            Submission::new(session.req_header(), Bytes::new(), caller);
        submit::refuse(
            &gateway.driver,
            &statement,
            &Route { principal, ..Route::default() },
            Default::default(),
            &QueryError::new(kind, message),
        )
    };
    let answer = match body {
        Err(BodyError::Broken(error)) => return Err(error),
        Err(BodyError::Refused(Refusal::BodyTooLarge(_))) => refuse(
            ErrorKind::TextTooLarge,
            format!("the statement is larger than the limit of {limit} bytes (limits.statement_size)"),
        ),
        Err(BodyError::Refused(refusal @ Refusal::NoMemory(_))) => {
            refuse(ErrorKind::Overloaded, refusal.to_string())
        }
        Err(BodyError::Refused(refusal)) => return reply::refuse(session, refusal).await,
        Ok(body) => {
            let submission = Submission::new(session.req_header(), body.bytes.clone(), caller);
            while_client_waits(session, pin!(submit::submit(&gateway.driver, submission))).await?
        }
    };
    answer::send(gateway, session, caller, answer).await
}
