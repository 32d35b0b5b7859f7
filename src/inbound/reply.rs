//! Writing to the client. Every write has a deadline, which Pingora gives only some of them.

use std::future::Future;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderValue, StatusCode};
use pingora::protocols::Stream;
use pingora::protocols::http::ServerSession;
use pingora::{Error, ErrorType, Result};
use tokio::io::AsyncWriteExt;

use super::{LINGER, Refusal};

pub async fn write_header(session: &mut ServerSession, status: StatusCode, headers: HeaderMap) -> Result<()> {
    let (mut parts, ()) = http::Response::new(()).into_parts();
    parts.status = status;
    parts.headers = headers;
    let limit = session.get_write_timeout();
    within(limit, session.write_response_header(Box::new(parts.into()))).await
}

pub async fn write_body(session: &mut ServerSession, piece: &[u8]) -> Result<()> {
    match session {
        // An empty chunk would end the body.
        _ if piece.is_empty() => Ok(()),
        // Unlike the general call, this one needs no copy.
        ServerSession::H1(session) => session.write_body(piece).await.map(drop),
        session => session.write_response_body(Bytes::copy_from_slice(piece), false).await,
    }
    .map_err(Error::into_down)
}

pub async fn finish(session: &mut ServerSession) -> Result<()> {
    within(session.get_write_timeout(), session.finish_body()).await
}

async fn within(limit: Option<std::time::Duration>, write: impl Future<Output = Result<()>>) -> Result<()> {
    let written = pingora::time::timeout(limit.unwrap_or(std::time::Duration::MAX), write).await;
    written.unwrap_or_else(|_| Error::err(ErrorType::WriteTimedout)).map_err(Error::into_down)
}

/// Runs `work` unless the client leaves first. The request's body must have been read. Pin large work first, or
/// it is copied twice.
pub async fn while_client_waits<T>(session: &mut ServerSession, work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        done = work => Ok(done),
        _ = session.read_body_or_idle(true) => Error::err_down(ErrorType::ConnectionClosed),
    }
}

pub async fn respond(
    session: &mut ServerSession,
    status: StatusCode,
    mut headers: HeaderMap,
    body: &[u8],
) -> Result<()> {
    if status != StatusCode::NO_CONTENT {
        headers.insert(CONTENT_LENGTH, body.len().into());
    }
    write_header(session, status, headers).await?;
    if session.req_header().method != http::Method::HEAD {
        write_body(session, body).await?;
    }
    finish(session).await?;
    // Closing on a client that is still sending would reset the connection before it reads this.
    let _ = session.drain_request_body().await;
    Ok(())
}

pub async fn respond_json(session: &mut ServerSession, body: &str) -> Result<()> {
    respond(session, StatusCode::OK, typed("application/json"), body.as_bytes()).await
}

pub async fn respond_text(
    session: &mut ServerSession,
    status: StatusCode,
    message: impl ToString,
) -> Result<()> {
    let body = format!("Segue: {}\n", message.to_string());
    Box::pin(respond(session, status, typed("text/plain; charset=utf-8"), body.as_bytes())).await
}

/// Closes the connection afterwards, since the rest of the request may still be on its way.
pub async fn refuse(session: &mut ServerSession, refusal: Refusal) -> Result<()> {
    session.set_keepalive(None);
    respond_text(session, refusal.status(), refusal).await
}

/// For a connection on which Pingora has no request to answer.
pub async fn refuse_connection(stream: &mut Stream, refusal: Refusal) {
    refusal.report(super::peer_of_stream(stream));
    let body = format!("Segue: {refusal}\n");
    let reply = format!(
        "HTTP/1.1 {}\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
        refusal.status(),
        body.len()
    );
    let exchange = async {
        stream.write_all(reply.as_bytes()).await?;
        AsyncWriteExt::shutdown(stream).await?;
        tokio::io::copy(stream, &mut tokio::io::sink()).await
    };
    // A connection past the limit is not counted, so it must not stay long.
    let linger = if matches!(refusal, Refusal::TooManyConnections(_)) { LINGER / 50 } else { LINGER };
    let _ = tokio::time::timeout(linger, exchange).await;
}

fn typed(content_type: &'static str) -> HeaderMap {
    [(CONTENT_TYPE, content_type), (X_CONTENT_TYPE_OPTIONS, "nosniff")]
        .into_iter()
        .map(|(name, value)| (name, HeaderValue::from_static(value)))
        .collect()
}
