//! Reads a request's whole body, within a limit for each and a budget for all.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, EXPECT};
use pingora::protocols::http::ServerSession;
use pingora::{Error, ErrorType};

use super::budget::FREE;
use super::{Budget, Refusal, Share};

/// Its memory is charged for as long as it is kept.
pub struct Body {
    pub bytes: Bytes,
    _share: Option<Share>,
}

pub enum BodyError {
    Refused(Refusal),
    /// The connection is no longer of use.
    Broken(Box<Error>),
}

impl From<Refusal> for BodyError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Box<Error>> for BodyError {
    fn from(error: Box<Error>) -> Self {
        match error.etype() {
            ErrorType::ReadTimedout => Refusal::TooSlow.into(),
            _ => Self::Broken(error.into_down()),
        }
    }
}

/// All of the body has to arrive within `deadline`.
pub async fn read_body(
    session: &mut ServerSession,
    limit: usize,
    deadline: Duration,
    budget: &Arc<Budget>,
) -> Result<Body, BodyError> {
    let read = pingora::time::timeout(deadline, read(session, limit, budget)).await;
    let read = read.unwrap_or(Err(Refusal::TooSlow.into()));
    if let Err(BodyError::Refused(refusal)) = read {
        refusal.report(super::peer_of_session(session));
    }
    read
}

async fn read(session: &mut ServerSession, limit: usize, budget: &Arc<Budget>) -> Result<Body, BodyError> {
    let declared = session.get_header(CONTENT_LENGTH).and_then(|size| size.to_str().ok()?.parse().ok());
    let expected = declared.unwrap_or(limit);
    if expected > limit {
        return Err(Refusal::BodyTooLarge(limit).into());
    }
    if session.get_header_bytes(EXPECT).eq_ignore_ascii_case(b"100-continue") {
        // Pingora takes an answer before the end of the request as a reason to close afterwards.
        let keepalive = session.get_keepalive();
        session.write_continue_response().await?;
        session.set_keepalive(keepalive);
    }
    let (mut bytes, mut share) = (Vec::new(), None::<Share>);
    loop {
        let piece = match &mut share {
            Some(share) => share.receive(session.read_request_body()).await??,
            None => session.read_request_body().await?,
        };
        let Some(piece) = piece else { break };
        let size = bytes.len() + piece.len();
        if size > limit {
            return Err(Refusal::BodyTooLarge(limit).into());
        }
        if size > FREE {
            let share = share.get_or_insert_with(|| budget.share(expected));
            share.note_received(piece.len());
            // A buffer that doubled all the way would leave twice its size in copies behind it.
            let wanted = declared.filter(|declared| size >= declared / 8).unwrap_or(size).max(size);
            bytes.reserve_exact(share.make_room(wanted).await? - bytes.len());
        }
        bytes.extend_from_slice(&piece);
    }
    bytes.shrink_to_fit();
    Ok(Body { bytes: bytes.into(), _share: share })
}
