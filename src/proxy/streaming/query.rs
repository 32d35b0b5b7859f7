//! Routes a streaming engine's query, and sends it once.

use bytes::Bytes;
use http::StatusCode;
use pingora::protocols::http::ServerSession;

use super::{Exchange, Failure, unanswered};
use crate::engine::streaming::{Reading, Tiers};
use crate::engine::{ClientHeaders, ErrorKind, QueryError};
use crate::inbound::reply::while_client_waits;
use crate::proxy::Gateway;
use crate::proxy::relay::note_failure;
use crate::query::{Origin, Outcome, Ticket};
use crate::routing::{self, Incoming};

/// A larger body is read off the threads that serve queries.
const READ_IN_PLACE: usize = 64 << 10;

impl Exchange<'_> {
    async fn read(&self) -> Result<Reading, Failure> {
        let (fleet, Incoming { uri, headers, sql, .. }) = (&self.gateway.fleet, self.incoming.clone());
        let tiers = fleet
            .snapshot()
            .routing
            .engines
            .get(&self.engine)
            .map(|settings| settings.tiers.clone())
            .unwrap_or_default();
        let (protocol, reference) = (self.protocol, fleet.reference(self.engine));
        let read = move || {
            protocol.read(
                uri.path(),
                &headers,
                &sql,
                &Tiers { tiers: &tiers, reference: &reference, now: crate::clock::now() },
            )
        };
        let reading = match self.incoming.sql.len() {
            0..READ_IN_PLACE => read(),
            size => crate::blocking::run(size, read).await.unwrap_or(Err("the request cannot be read")),
        };
        reading.map_err(|problem| Failure::Refused(StatusCode::BAD_REQUEST, problem.to_owned()))
    }

    /// The operator's rules come first, and then the engine's tiers.
    async fn route(&self, reading: &Reading, ticket: &Ticket) -> Result<Origin, QueryError> {
        let Gateway { fleet, planner, .. } = self.gateway;
        // Every request of a connection must come to the same group.
        let sql = if reading.connection.is_some() { Bytes::new() } else { ticket.sql.clone() };
        let (facts, decision) =
            planner.router.load_full().decide(&Incoming { sql, ..self.incoming.clone() }).await;
        if let Some(refusal) = decision.refusal {
            return Err(QueryError::new(ErrorKind::Rejected, refusal));
        }
        fleet.wait_until_ready().await;
        let snapshot = fleet.snapshot();
        let settings = snapshot.routing.engines.get(&self.engine);
        let (group, reason) = match (
            decision.group,
            reading.tier.and_then(|(at, why)| Some((settings?.tiers.get(at)?, why))),
        ) {
            (None, Some((tier, why))) => (Some(tier.group.clone()), format!("tier {}, by {why}", tier.name)),
            (group, _) => (group.or_else(|| settings?.default_group.clone()), decision.reason),
        };
        let mut origin = Origin::new(&ClientHeaders::new(&ticket.headers), 0, reason);
        origin.account.group.clone_from(&routing::find_group(&snapshot, group.as_deref())?.name);
        // It is `retryable` only so that a broker which has just started is not passed over.
        (origin.need.family, origin.need.retryable, origin.fingerprint) =
            (Some(self.engine), true, facts.fingerprint);
        Ok(origin)
    }

    pub(super) async fn query(&self, session: &mut ServerSession) -> Result<(), Failure> {
        let (dispatcher, mut reading) = (&self.gateway.dispatcher, self.read().await?);
        let (is_query, sql) = (reading.text.is_some(), reading.text.take().unwrap_or_default().into());
        let ticket = Ticket {
            set_by_router: Vec::new(),
            method: self.incoming.method.clone(),
            target: String::new(),
            headers: self.caller.for_cluster(&self.incoming.headers),
            sql,
        };
        let refuse = |error: QueryError| {
            is_query.then(|| dispatcher.refuse(&ticket, &error));
            Failure::from(error)
        };
        let (origin, mut tried) = (self.route(&reading, &ticket).await.map_err(refuse)?, Vec::new());
        loop {
            let place =
                dispatcher.place_streamed(&origin, reading.connection.as_ref(), &tried).map_err(refuse)?;
            let member = place.member.clone();
            let connection =
                match self.gateway.fleet.transport.connect_for_client(&member.backend.endpoint).await {
                    Ok(connection) => connection,
                    Err(cause) => {
                        note_failure(&member, &cause);
                        tried.push((member.backend.id, cause));
                        continue;
                    }
                };
            let streamed = is_query.then(|| dispatcher.begin_streamed(origin, &ticket, &member));
            // The entry takes over from the place.
            let _place = streamed.is_none().then_some(place);
            let mut is_accepted = false;
            let exchange = async {
                let sending = self.send_on(connection, &member.backend.endpoint, self.incoming.uri.path());
                let reply = while_client_waits(session, sending)
                    .await?
                    .inspect_err(|cause| note_failure(&member, cause));
                let reply =
                    reply.map_err(|cause| unanswered(&format!("backend {}", member.name()), &cause))?;
                let status = reply.status;
                is_accepted = !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
                if is_accepted && let Some(connection) = &reading.connection {
                    dispatcher.note_connection(connection, &member);
                }
                self.pass_on(session, reply, &member).await.map(|()| status)
            };
            let Some(mut streamed) = streamed else { return exchange.await.map(drop) };
            let result = tokio::select! {
                result = exchange => result,
                () = streamed.until_withdrawn() => return Err(pingora::Error::new_up(pingora::ErrorType::ConnectionClosed).into()),
            };
            streamed.is_accepted = is_accepted;
            streamed.outcome = match &result {
                Ok(status) if status.is_success() => Outcome::Finished,
                Ok(status) | Err(Failure::Refused(status, _)) => {
                    Outcome::Failed(format!("HTTP_{}", status.as_u16()))
                }
                Err(Failure::Broken(error)) if *error.esource() == pingora::ErrorSource::Upstream => {
                    Outcome::Failed("CUT_SHORT".to_owned())
                }
                Err(Failure::Broken(_)) => Outcome::Cancelled,
            };
            return result.map(drop);
        }
    }
}
