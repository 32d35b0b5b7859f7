//! Requests for a streaming engine, such as Druid. Bodies pass byte for byte.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode};
use pingora::Result;
use pingora::protocols::http::ServerSession;

use super::caller::Caller;
use super::downstream::{respond, while_client_waits};
use super::relay::{Relay, note_failure};
use super::request_body::BodyError;
use super::{Gateway, headers};
use crate::client::{CallError, Connection, Endpoint, Reply};
use crate::engine::error_page::{ErrorKind, QueryError};
use crate::engine::streaming::{Reading, Request, StreamingEngine, Tiers};
use crate::engine::{ClientHeaders, Engine};
use crate::fleet::{Health, Member};
use crate::queries::{Origin, Outcome, Ticket};
use crate::routing::{self, Incoming};

const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
/// A larger body is read off the threads that serve queries.
const READ_IN_PLACE: usize = 64 << 10;

struct Exchange<'a> {
    gateway: &'a Gateway,
    caller: &'a Caller,
    engine: Engine,
    protocol: &'static dyn StreamingEngine,
    /// With the body as its `sql`.
    incoming: Incoming,
}

enum Failure {
    Refused(StatusCode, String),
    /// The connection to the client is no longer of use.
    Broken(Box<pingora::Error>),
}

impl From<Box<pingora::Error>> for Failure {
    fn from(error: Box<pingora::Error>) -> Self {
        Self::Broken(error)
    }
}

impl From<QueryError> for Failure {
    fn from(QueryError { kind, message }: QueryError) -> Self {
        let status = match kind {
            ErrorKind::QueueFull => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::NoNodes => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::Refused(status, message)
    }
}

fn unanswered(who: &str, cause: &CallError) -> Failure {
    let status =
        if *cause == CallError::TimedOut { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
    Failure::Refused(status, format!("{who} did not answer ({cause}), and may have acted on the request"))
}

impl Gateway {
    /// False if the request is no streaming engine's.
    pub(super) async fn serve_streaming(&self, session: &mut ServerSession, caller: &Caller) -> Result<bool> {
        let (method, uri) = (session.req_header().method.clone(), session.req_header().uri.clone());
        let found = Engine::all_streaming()
            .find_map(|(engine, protocol)| Some((engine, protocol, protocol.classify(&method, uri.path())?)));
        let Some((engine, protocol, request)) = found else { return Ok(false) };
        let served = match self.bodies.read(session, caller.config.limits.statement_size).await {
            Err(BodyError::Client(error)) => return Err(error),
            Err(BodyError::TooLarge) => Err(Failure::Refused(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the body is over limits.statement_size".into(),
            )),
            Err(BodyError::NoMemory) => Err(Failure::Refused(
                StatusCode::TOO_MANY_REQUESTS,
                "too many large requests (limits.statement_memory)".into(),
            )),
            Ok(mut body) => {
                let (headers, sql) =
                    (session.req_header().headers.clone(), std::mem::take(&mut body.bytes).into());
                let incoming = Incoming {
                    method: method.clone(),
                    uri: uri.clone(),
                    headers,
                    sql,
                    address: caller.address,
                    origin: caller.origin.clone(),
                };
                let exchange = Exchange { gateway: self, caller, engine, protocol, incoming };
                match request {
                    Request::Query => exchange.query(session).await,
                    Request::Cancel => exchange.cancel(session).await,
                    Request::Lookup => exchange.look_up(session).await,
                    Request::Management(service, path) => exchange.manage(session, service, path).await,
                }
            }
        };
        match served {
            Ok(()) => {}
            Err(Failure::Broken(error)) => return Err(error),
            Err(Failure::Refused(status, message)) => {
                let headers =
                    HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
                respond(
                    session,
                    status,
                    headers,
                    protocol.error(status, &format!("Segue: {message}")).to_string().as_bytes(),
                )
                .await?;
            }
        }
        Ok(true)
    }
}

impl Exchange<'_> {
    async fn send<'e>(&self, to: &'e Endpoint, path: &str) -> Result<Reply<'e>, CallError> {
        self.send_on(self.gateway.fleet.transport.connect_for_client(to).await?, to, path).await
    }

    async fn send_on<'e>(
        &self,
        connection: Connection,
        to: &'e Endpoint,
        path: &str,
    ) -> Result<Reply<'e>, CallError> {
        let Incoming { method, uri, headers, sql, .. } = &self.incoming;
        let mut headers = self.caller.for_cluster(headers);
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.extend(
            self.caller.forwarding_headers.iter().map(|(name, value)| ((*name).clone(), value.clone())),
        );
        let target = uri.query().map_or(path.to_owned(), |query| format!("{path}?{query}"));
        self.gateway.fleet.transport.send_once(connection, to, method, &target, headers, sql).await
    }

    async fn send_to<'m>(&self, member: &'m Member) -> Result<Reply<'m>, CallError> {
        self.send(&member.backend.endpoint, self.incoming.uri.path()).await
    }

    async fn pass_on(
        &self,
        session: &mut ServerSession,
        reply: Reply<'_>,
        from: &Arc<Member>,
    ) -> Result<(), Failure> {
        let relay = Relay::plain(reply, from).map_err(|cause| unanswered(from.name(), &cause))?;
        Ok(self.gateway.relay(session, relay.compressible(), self.caller).await?)
    }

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
            _ => tokio::task::spawn_blocking(read).await.unwrap_or(Err("the request cannot be read")),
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
        // It is `movable` only so that a broker which has just started is not passed over.
        (origin.need.family, origin.need.movable, origin.fingerprint) =
            (Some(self.engine), true, facts.fingerprint);
        Ok(origin)
    }

    async fn query(&self, session: &mut ServerSession) -> Result<(), Failure> {
        let (dispatcher, mut reading) = (&self.gateway.dispatcher, self.read().await?);
        let (is_query, sql) = (reading.text.is_some(), reading.text.take().unwrap_or_default().into());
        let ticket = Ticket {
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
                        tried.push((member.backend.tag, cause));
                        continue;
                    }
                };
            let streamed = is_query.then(|| dispatcher.begin_streamed(origin, &ticket, &member));
            // The entry takes over from the place.
            let _place = streamed.is_none().then_some(place);
            let exchange = async {
                let sending = self.send_on(connection, &member.backend.endpoint, self.incoming.uri.path());
                let reply = while_client_waits(session, sending)
                    .await?
                    .inspect_err(|cause| note_failure(&member, cause));
                let reply =
                    reply.map_err(|cause| unanswered(&format!("backend {}", member.name()), &cause))?;
                let status = reply.status;
                self.pass_on(session, reply, &member).await.map(|()| status)
            };
            let Some(mut streamed) = streamed else { return exchange.await.map(drop) };
            let result = tokio::select! {
                result = exchange => result,
                () = streamed.until_withdrawn() => return Err(pingora::Error::new_up(pingora::ErrorType::ConnectionClosed).into()),
            };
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

    fn members(&self) -> Vec<Arc<Member>> {
        let snapshot = self.gateway.fleet.snapshot();
        snapshot
            .known()
            .filter(|member| member.engine == Some(self.engine) && !member.health.is_down())
            .cloned()
            .collect()
    }

    /// Only one backend has the query, and the rest say 404.
    async fn cancel(&self, session: &mut ServerSession) -> Result<(), Failure> {
        let members = self.members();
        let asked: Vec<_> =
            members.iter().map(|member| tokio::time::timeout(CANCEL_TIMEOUT, self.send_to(member))).collect();
        let replies = join_all(asked).await;
        let best =
            replies.into_iter().zip(&members).filter_map(|(reply, member)| Some((reply.ok()?.ok()?, member)));
        match best
            .min_by_key(|(reply, _)| (!reply.status.is_success(), reply.status == StatusCode::NOT_FOUND))
        {
            Some((reply, member)) => self.pass_on(session, reply, member).await,
            None => Err(self.nobody()),
        }
    }

    async fn look_up(&self, session: &mut ServerSession) -> Result<(), Failure> {
        self.gateway.fleet.wait_until_ready().await;
        let (mut members, routing) = (self.members(), self.gateway.fleet.snapshot().routing.clone());
        let default = routing
            .engines
            .get(&self.engine)
            .and_then(|it| it.default_group.as_ref())
            .unwrap_or(&routing.default_group);
        members.retain(|member| member.health == Health::Healthy);
        members.sort_by_key(|member| (member.group != *default, !member.active));
        let (mut answered, mut last) = (Vec::new(), None);
        for member in &members {
            if !answered.contains(&&member.group)
                && let Ok(reply) = while_client_waits(session, self.send_to(member)).await?
            {
                answered.push(&member.group);
                if last.insert((reply, member)).0.status != StatusCode::NOT_FOUND {
                    break;
                }
            }
        }
        let (reply, member) = last.ok_or_else(|| self.nobody())?;
        self.pass_on(session, reply, member).await
    }

    fn nobody(&self) -> Failure {
        Failure::Refused(StatusCode::SERVICE_UNAVAILABLE, format!("no {} backend answered", self.engine))
    }

    /// An ingestion spec may hold keys, so nothing of it is logged or stored.
    async fn manage(&self, session: &mut ServerSession, service: &str, path: &str) -> Result<(), Failure> {
        let fleet = &self.gateway.fleet;
        if !fleet.snapshot().routing.engines.get(&self.engine).is_some_and(|settings| settings.management) {
            return Err(Failure::Refused(
                StatusCode::NOT_FOUND,
                format!("the management proxy is off (engines.{}.management)", self.engine),
            ));
        }
        let no_leader = || {
            Failure::Refused(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("no {service} says that it is the leader"),
            )
        };
        let leader = fleet.leader(self.engine, service).await.ok_or_else(no_leader)?;
        let reply =
            self.send(&leader, path).await.map_err(|cause| unanswered(&format!("the {service}"), &cause))?;
        Ok(super::downstream::stream(session, headers::end_to_end_only(reply.headers()), reply).await?)
    }
}
