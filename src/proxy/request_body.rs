//! Reads a request's whole body, within a limit for each and a budget for all.

use std::time::Duration;

use http::header::{CONTENT_LENGTH, EXPECT};
use pingora::protocols::http::ServerSession;
use pingora::{Error, ErrorType};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::config::Config;

/// Up to here a body costs less than its connection does, so it never waits behind large ones.
const SMALL: usize = 16 * 1024;
const WAIT_FOR_MEMORY: Duration = Duration::from_secs(20);

pub struct BodyBudget {
    bytes: Semaphore,
    read_timeout: Duration,
}

pub struct Body<'b> {
    pub bytes: Vec<u8>,
    reserved: Option<SemaphorePermit<'b>>,
}

pub enum BodyError {
    TooLarge,
    NoMemory,
    Client(Box<Error>),
}

impl From<Box<Error>> for BodyError {
    fn from(error: Box<Error>) -> Self {
        Self::Client(error.into_down())
    }
}

impl BodyBudget {
    pub fn new(config: &Config) -> Self {
        Self { bytes: Semaphore::new(config.limits.statement_memory), read_timeout: config.timeouts.client }
    }

    pub async fn read(&self, session: &mut ServerSession, limit: usize) -> Result<Body<'_>, BodyError> {
        let declared = session.get_header(CONTENT_LENGTH).and_then(|size| size.to_str().ok()?.parse().ok());
        if declared.is_some_and(|size| size > limit) {
            return Err(BodyError::TooLarge);
        }
        if session.get_header_bytes(EXPECT).eq_ignore_ascii_case(b"100-continue") {
            // Pingora takes an answer before the end of the request as a reason to close afterwards.
            let keepalive = session.get_keepalive();
            session.write_continue_response().await?;
            session.set_keepalive(keepalive);
        }
        let mut body = Body { bytes: Vec::new(), reserved: None };
        // One deadline for all of it, or a trickle could hold its share of the budget for ever.
        let reading = self.fill(&mut body, session, declared.unwrap_or(limit));
        pingora::time::timeout(self.read_timeout, reading)
            .await
            .map_err(|_| Error::new(ErrorType::ReadTimedout))??;
        if let Some(reserved) = &mut body.reserved {
            body.bytes.shrink_to_fit();
            drop(reserved.split(reserved.num_permits() - body.bytes.len()));
        }
        Ok(body)
    }

    async fn fill<'b>(
        &'b self,
        body: &mut Body<'b>,
        session: &mut ServerSession,
        most: usize,
    ) -> Result<(), BodyError> {
        while let Some(piece) = session.read_request_body().await? {
            let size = body.bytes.len() + piece.len();
            if size > most {
                return Err(BodyError::TooLarge);
            }
            if size > SMALL && body.reserved.is_none() {
                // All at once: bodies that each held a part could wait on one another.
                let share = self.bytes.acquire_many(u32::try_from(most).map_err(|_| BodyError::TooLarge)?);
                let share = tokio::time::timeout(WAIT_FOR_MEMORY, share).await;
                body.reserved = Some(share.ok().and_then(Result::ok).ok_or(BodyError::NoMemory)?);
                body.bytes.reserve_exact(most - body.bytes.len());
            }
            body.bytes.extend_from_slice(&piece);
        }
        Ok(())
    }
}
