//! Requests for a streaming engine, such as Druid. Bodies pass byte for byte.

mod query;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, StatusCode};
use pingora::Result;
use pingora::protocols::http::ServerSession;

use super::relay::Relay;
use super::{Gateway, headers};
use crate::engine::streaming::{Request, StreamingEngine};
use crate::engine::{Engine, ErrorKind, QueryError};
use crate::fleet::{Health, Member};
use crate::identity::Caller;
use crate::inbound::reply::{finish, respond, while_client_waits, write_body, write_header};
use crate::inbound::{BodyError, Refusal, read_body};
use crate::routing::Submission;
use crate::upstream::{CallError, Connection, Endpoint, Reply};

const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

struct Exchange<'a> {
    gateway: &'a Gateway,
    caller: &'a Caller,
    engine: Engine,
    protocol: &'static dyn StreamingEngine,
    /// Its `sql` is the text of the query, once that has been read from the body.
    submission: Submission,
    body: Bytes,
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

impl From<BodyError> for Failure {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::Broken(error) => Self::Broken(error),
            BodyError::Refused(refusal @ Refusal::BodyTooLarge(_)) => {
                Self::Refused(refusal.status(), format!("{refusal} (limits.statement_size)"))
            }
            BodyError::Refused(refusal @ Refusal::NoMemory(_)) => {
                Self::Refused(StatusCode::TOO_MANY_REQUESTS, refusal.to_string())
            }
            BodyError::Refused(refusal) => Self::Refused(refusal.status(), refusal.to_string()),
        }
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

/// False if the request is no streaming engine's.
pub(super) async fn serve(
    gateway: &Gateway,
    session: &mut ServerSession,
    caller: &Arc<Caller>,
) -> Result<bool> {
    let (method, uri) = (session.req_header().method.clone(), session.req_header().uri.clone());
    let found = Engine::all_streaming()
        .find_map(|(engine, protocol)| Some((engine, protocol, protocol.classify(&method, uri.path())?)));
    let Some((engine, protocol, request)) = found else { return Ok(false) };
    let served = async {
        check_is_served(gateway, engine, &request).await?;
        let body = read_body(
            session,
            caller.config.limits.statement_size,
            caller.config.timeouts.client,
            &gateway.body_memory,
        )
        .await?;
        let submission = Submission::new(session.req_header(), Bytes::new(), caller);
        let exchange = Exchange { gateway, caller, engine, protocol, submission, body: body.bytes.clone() };
        match request {
            Request::Query => query::serve(exchange, session).await,
            Request::Cancel => exchange.cancel(session).await,
            Request::Lookup => exchange.look_up(session).await,
            Request::Management(service, path) => exchange.manage(session, service, path).await,
        }
    };
    match served.await {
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

/// Refuses a request that nothing here could serve, before its body is read.
async fn check_is_served(gateway: &Gateway, engine: Engine, request: &Request<'_>) -> Result<(), Failure> {
    gateway.fleet.wait_until_ready().await;
    let snapshot = gateway.fleet.snapshot();
    if let Request::Management(..) = request {
        if !snapshot.routing.engines.get(&engine).is_some_and(|settings| settings.management) {
            let message = format!("the management proxy is off (engines.{engine}.management)");
            return Err(Failure::Refused(StatusCode::NOT_FOUND, message));
        }
    } else if !snapshot.known().any(|member| member.engine == Some(engine)) {
        return Err(Failure::Refused(StatusCode::SERVICE_UNAVAILABLE, format!("no backend runs {engine}")));
    }
    Ok(())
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
        let statement = &self.submission.statement;
        let mut headers = statement.headers.clone();
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.extend(self.caller.forwarding());
        let target = statement.query_string().map_or(path.to_owned(), |query| format!("{path}?{query}"));
        self.gateway
            .fleet
            .transport
            .send_once(connection, to, &statement.method, &target, headers, &self.body)
            .await
    }

    async fn send_to<'m>(&self, member: &'m Member) -> Result<Reply<'m>, CallError> {
        self.send(&member.backend.endpoint, self.submission.statement.path()).await
    }

    async fn pass_on(
        &self,
        session: &mut ServerSession,
        reply: Reply<'_>,
        from: &Arc<Member>,
    ) -> Result<(), Failure> {
        let relay = Relay::plain(reply, from).map_err(|cause| unanswered(from.name(), &cause))?;
        Ok(relay.compressible().send(self.gateway, session, self.caller, &Default::default()).await?)
    }

    fn members(&self) -> Vec<Arc<Member>> {
        let snapshot = self.gateway.fleet.snapshot();
        snapshot
            .known()
            .filter(|member| member.engine == Some(self.engine) && !member.health.is_down())
            // The address of a removed backend may be somebody else's by now, and the request has credentials.
            .filter(|member| {
                !member.retired || self.gateway.driver.queries.admission.running_on(member.backend.id) > 0
            })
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
        let (mut members, routing) = (self.members(), self.gateway.fleet.snapshot().routing.clone());
        let default = routing
            .engines
            .get(&self.engine)
            .and_then(|it| it.default_group.as_ref())
            .unwrap_or(&routing.default_group);
        members.retain(|member| member.health == Health::Healthy && !member.is_hidden());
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
        let no_leader = || {
            Failure::Refused(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("no {service} says that it is the leader"),
            )
        };
        let leader = fleet.leader(self.engine, service).await.ok_or_else(no_leader)?;
        let reply =
            self.send(&leader, path).await.map_err(|cause| unanswered(&format!("the {service}"), &cause))?;
        Ok(pass_unchanged(session, reply).await?)
    }
}

/// An error leaves the body unterminated.
async fn pass_unchanged(session: &mut ServerSession, mut reply: Reply<'_>) -> Result<()> {
    let mut headers = headers::end_to_end_only(reply.headers());
    if reply.is_done() {
        return respond(session, reply.status, headers, b"").await;
    }
    headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    write_header(session, reply.status, headers).await?;
    while let Some(piece) =
        reply.read().await.map_err(|_| pingora::Error::new_up(pingora::ErrorType::ReadError))?
    {
        write_body(session, piece).await?;
    }
    finish(session).await
}
