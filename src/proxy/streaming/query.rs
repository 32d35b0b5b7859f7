//! Routes a streaming engine's query, and sends it once.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use pingora::protocols::http::ServerSession;

use super::{Exchange, Failure, unanswered};
use crate::blocking;
use crate::engine::QueryError;
use crate::engine::streaming::{Reading, Tiers};
use crate::inbound::reply::while_client_waits;
use crate::proxy::relay::note_failure;
use crate::query::Outcome;
use crate::query::driver::streamed::{self, Streamed};
use crate::query::driver::submit;
use crate::routing::Streaming;

async fn read(exchange: &Exchange<'_>) -> Result<Reading, Failure> {
    let fleet = &exchange.gateway.fleet;
    let tiers =
        fleet.snapshot().routing.engines.get(&exchange.engine).map(|settings| settings.tiering.clone());
    let (protocol, reference) = (exchange.protocol, fleet.reference(exchange.engine));
    let (statement, body) = (exchange.submission.statement.clone(), exchange.body.clone());
    let read = move || {
        let tiers =
            Tiers { settings: &tiers.unwrap_or_default(), reference: &reference, now: crate::clock::now() };
        protocol.read(statement.path(), &statement.headers, &body, &tiers)
    };
    let reading = match exchange.body.len() {
        0..=blocking::SMALL => read(),
        size => blocking::run(size, read).await.unwrap_or(Err("the request cannot be read")),
    };
    reading.map_err(|problem| Failure::Refused(StatusCode::BAD_REQUEST, problem.to_owned()))
}

pub(super) async fn serve(mut exchange: Exchange<'_>, session: &mut ServerSession) -> Result<(), Failure> {
    let (driver, transport) = (&exchange.gateway.driver, &exchange.gateway.fleet.transport);
    let Reading { text, connection, tier } = read(&exchange).await?;
    let is_query = text.is_some();
    let sql = Bytes::from(text.unwrap_or_default());
    exchange.submission.streaming = Some(Streaming { engine: exchange.engine, tier });
    // Every request of a connection must come to the same group, so rules see none of their statements.
    if connection.is_none() {
        exchange.submission.statement.sql = sql.clone();
    }
    let plan = submit::plan(driver, &mut exchange.submission).await;
    exchange.submission.statement.sql = sql;

    let (statement, route) = (&exchange.submission.statement, Arc::new(plan.route));
    let refuse = |error: QueryError| {
        if is_query {
            submit::refuse(driver, statement, &route, plan.ruling.clone(), &error);
        }
        Failure::from(error)
    };
    plan.destination.map_err(refuse)?;
    let mut tried = Vec::new();
    let (permit, stream) = loop {
        let permit = streamed::admit(driver, &route, connection.as_ref(), &tried).map_err(refuse)?;
        match transport.connect_for_client(&permit.backend.backend.endpoint).await {
            Ok(stream) => break (permit, stream),
            Err(cause) => {
                note_failure(&permit.backend, None, &cause);
                tried.push((permit.backend.backend.id, cause));
            }
        }
    };
    let backend = permit.backend.clone();
    let mut is_accepted = false;
    let relay = async {
        let sending = exchange.send_on(stream, &backend.backend.endpoint, statement.path());
        let reply = while_client_waits(session, sending).await?.map_err(|cause| {
            note_failure(&backend, None, &cause);
            unanswered(&format!("backend {}", backend.name()), &cause)
        })?;
        let status = reply.status;
        is_accepted = !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if is_accepted && is_query {
            driver.queries.admission.spend(&route);
        }
        if is_accepted && let Some(connection) = &connection {
            streamed::note_connection(driver, connection, &backend);
        }
        exchange.pass_on(session, reply, &backend).await.map(|()| status)
    };
    if !is_query {
        return relay.await.map(drop);
    }
    let mut streamed =
        Streamed::begin(driver, &route, plan.facts.fingerprint, plan.ruling.clone(), statement, &backend);
    // The query's own place has been counted now.
    drop(permit);
    let result = tokio::select! {
        result = relay => result,
        () = streamed.until_cancelled() => return Err(pingora::Error::new_up(pingora::ErrorType::ConnectionClosed).into()),
    };
    streamed.is_accepted = is_accepted;
    streamed.outcome = outcome_of(&result);
    result.map(drop)
}

fn outcome_of(result: &Result<StatusCode, Failure>) -> Outcome {
    match result {
        Ok(status) if status.is_success() => Outcome::Finished,
        Ok(status) | Err(Failure::Refused(status, _)) => Outcome::Failed(format!("HTTP_{}", status.as_u16())),
        Err(Failure::Broken(error)) if *error.esource() == pingora::ErrorSource::Upstream => {
            Outcome::Failed("CUT_SHORT".to_owned())
        }
        Err(Failure::Broken(_)) => Outcome::Cancelled,
    }
}
