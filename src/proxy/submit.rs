//! New statements. A POST starts nothing on a cluster, so until its reply has gone to the client it
//! may be sent to another.

use std::sync::Arc;
use std::time::Instant;

use http::header::LOCATION;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use pingora::Result;
use pingora::protocols::http::ServerSession;

use super::caller::Caller;
use super::downstream::{respond_json, while_client_waits};
use super::relay::{Relay, note_failure};
use super::request_body::{Body, BodyError};
use super::{Gateway, headers};
use crate::client::CallError;
use crate::engine::error_page::{ErrorKind, QueryError};
use crate::engine::request::{Class, classify};
use crate::engine::{BaseUrl, ClientHeaders, Engine, QueryId};
use crate::fleet::Member;
use crate::queries::{Destination, Event, Outcome, Plan, Started};
use crate::routing::{self, Decision, Incoming, Wanted};
use crate::telemetry::METRICS;

const MAX_REDIRECTS: usize = 3;

struct Submission<'a> {
    caller: &'a Caller,
    incoming: Incoming,
    /// As they go to a cluster.
    headers: HeaderMap,
    /// Why it goes where it does.
    reason: Option<String>,
}

impl Submission<'_> {
    fn started(&self, owner: Option<&Arc<Member>>) -> Event {
        let client = ClientHeaders::new(&self.headers);
        Event::Started(Box::new(Started {
            sql: self.incoming.sql.to_vec(),
            user: client.user().map(Into::into),
            family: client.family,
            headers: client.without_credentials(),
            owner: owner.cloned(),
            reason: self.reason.clone(),
        }))
    }
}

/// What a backend made of a statement.
enum Answer<'e> {
    Final(Box<Relay<'e>>),
    Redirect(Arc<Member>, String),
}

/// Why a statement is on no cluster yet.
enum Failure {
    Backend(CallError),
    Refused(QueryError),
    Client(Box<pingora::Error>),
}

impl From<QueryError> for Failure {
    fn from(error: QueryError) -> Self {
        Self::Refused(error)
    }
}

impl Gateway {
    pub(super) async fn submit(&self, session: &mut ServerSession, caller: &Caller) -> Result<()> {
        let mut body = self.read_statement(session).await;
        let request = session.req_header();
        let incoming = Incoming {
            method: request.method.clone(),
            uri: request.uri.clone(),
            headers: request.headers.clone(),
            sql: body.as_mut().map(|body| std::mem::take(&mut body.bytes)).unwrap_or_default().into(),
            address: caller.address,
            origin: caller.origin.clone(),
        };
        let headers = headers::for_cluster(&request.headers, &self.config.admin);
        let mut submission = Submission { caller, incoming, headers, reason: None };
        let result = match body {
            Ok(_reservation) => self.try_submit(session, &mut submission).await,
            Err(failure) => Err(failure),
        };
        let error = match result {
            Ok(()) => return Ok(()),
            Err(Failure::Client(error)) => return Err(error),
            Err(Failure::Refused(error)) => error,
            Err(Failure::Backend(cause)) => QueryError::new(ErrorKind::NoNodes, cause.to_string()),
        };
        let id = QueryId::generate();
        METRICS.refused.with_label_values(&[error.kind.name()]).inc();
        submission.reason = Some(error.message.clone());
        self.live.journal.record(id, submission.started(None));
        self.live.journal.record(id, Event::Ended(Outcome::Failed(error.kind.name().to_owned())));
        respond_json(session, &error.queued_page(id, &caller.origin)).await
    }

    async fn read_statement(&self, session: &mut ServerSession) -> Result<Body<'_>, Failure> {
        let limit = self.config.limits.statement_size;
        self.bodies.read(session, limit).await.map_err(|error| match error {
            BodyError::Client(error) => Failure::Client(error),
            BodyError::TooLarge => {
                let message = format!(
                    "the statement is larger than the limit of {limit} bytes (limits.statement_size)"
                );
                QueryError::new(ErrorKind::TextTooLarge, message).into()
            }
            BodyError::NoMemory => {
                let message =
                    "too many large statements are arriving at once (limits.statement_memory); try again";
                QueryError::new(ErrorKind::Overloaded, message).into()
            }
        })
    }

    async fn try_submit(
        &self,
        session: &mut ServerSession,
        submission: &mut Submission<'_>,
    ) -> Result<(), Failure> {
        let Plan { mut decision, destination, .. } = self.planner.plan(&submission.incoming).await;
        for (name, value) in decision.headers.drain(..) {
            submission.headers.insert(name, value);
        }
        let Destination::Backend(owner, transaction) = destination? else {
            return self.submit_to_group(session, submission, &decision).await;
        };
        owner.mark_used();
        match transaction {
            Some(transaction) => transaction.untag(&mut submission.headers, owner.engine),
            // Any transaction that its client is in belongs to another backend.
            None => Engine::ALL.iter().for_each(|engine| {
                if let Some(id) = submission.headers.get_mut(&engine.headers().transaction_id) {
                    *id = HeaderValue::from_static("NONE");
                }
            }),
        }
        submission.reason = Some(decision.reason.clone());
        self.offer(session, submission, owner.clone()).await.map_err(|failure| match failure {
            Failure::Backend(cause) => {
                let (name, group, reason) = (owner.name(), &owner.group, decision.reason);
                let message = format!("backend {name} of group '{group}', which is {reason}, did not take the statement: {cause}");
                QueryError::new(ErrorKind::NoNodes, message).into()
            }
            other => other,
        })
    }

    async fn submit_to_group(
        &self,
        session: &mut ServerSession,
        submission: &mut Submission<'_>,
        decision: &Decision,
    ) -> Result<(), Failure> {
        self.fleet.wait_until_ready().await;
        let (asked, mut tried) = (decision.group.as_deref(), Vec::new());
        loop {
            let member = {
                let (snapshot, client) = (self.fleet.snapshot(), ClientHeaders::new(&submission.headers));
                let user = client.user().unwrap_or_default();
                let wanted = Wanted { family: client.family, user: &user, tried: &tried, dry_run: false };
                let group = routing::find_group(&snapshot, asked)?;
                let member = routing::choose(&snapshot, group, &wanted, &mut fastrand::Rng::new())
                    .map_err(QueryError::from)?;
                submission.reason =
                    Some(routing::full_reason(&decision.reason, &snapshot, asked, member, &tried));
                member.clone()
            };
            let tag = member.backend.tag;
            match self.offer(session, submission, member).await {
                Err(Failure::Backend(cause)) => tried.push((tag, cause)),
                done => return done,
            }
        }
    }

    /// Sends the statement to one backend, and its answer to the client unless the backend is at fault.
    async fn offer(
        &self,
        session: &mut ServerSession,
        submission: &Submission<'_>,
        mut member: Arc<Member>,
    ) -> Result<(), Failure> {
        let mut target =
            submission.incoming.uri.path_and_query().map_or_else(String::new, ToString::to_string);
        for _ in 0..=MAX_REDIRECTS {
            // Statements that are on their way count too, or a burst would all see the same load.
            let on_its_way = member.backend.count_query();
            let call = async {
                tokio::select! {
                    answer = self.ask(submission, &member, &target) => answer,
                    () = member.backend.went_down.notified() => Err(CallError::TimedOut),
                }
            };
            let answer = while_client_waits(session, call).await.map_err(Failure::Client)?;
            drop(on_its_way);
            let next =
                match answer.inspect_err(|cause| note_failure(&member, cause)).map_err(Failure::Backend)? {
                    Answer::Redirect(to, target) => (to, target),
                    Answer::Final(relay) => {
                        if let Some(page) = &relay.page {
                            let owner = page.next.as_ref().unwrap_or(&member);
                            self.live.journal.record(page.id, submission.started(Some(owner)));
                            self.live.submitted(page.id, owner, Instant::now());
                        }
                        return self.relay(session, *relay, submission.caller).await.map_err(Failure::Client);
                    }
                };
            (member, target) = next;
        }
        Err(Failure::Backend(CallError::Invalid("it redirects without end")))
    }

    async fn ask<'e>(
        &self,
        submission: &Submission<'_>,
        member: &'e Arc<Member>,
        target: &str,
    ) -> Result<Answer<'e>, CallError> {
        let Submission { caller, incoming: Incoming { method, sql, .. }, headers, .. } = submission;
        let headers = |forwarding| headers::for_backend(headers.clone(), caller, member, forwarding);
        let reply = self.fleet.transport.send(&member.backend.endpoint, method, target, headers, sql).await?;
        match reply.status {
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
                let location = reply.headers().get(LOCATION).and_then(|location| location.to_str().ok());
                location
                    .and_then(|location| self.redirect(method, location, member))
                    .ok_or(CallError::Invalid("it redirects to an address that is not an active backend's"))
            }
            // These speak of the backend, or of an ingress in front of it, rather than of the request.
            status @ (StatusCode::NOT_FOUND | StatusCode::TOO_MANY_REQUESTS) => {
                Err(CallError::Status(status))
            }
            status if status.is_server_error() || status.is_redirection() => Err(CallError::Status(status)),
            _ => Ok(Answer::Final(Box::new(self.open_page(reply, member, caller).await?))),
        }
    }

    fn redirect(&self, method: &Method, location: &str, from: &Arc<Member>) -> Option<Answer<'static>> {
        let (authority, target) = BaseUrl::split(location)?;
        let to = self.fleet.snapshot().at_authority(authority, from).filter(|to| to.active)?.clone();
        let target = to.backend.url().without_prefix(target);
        let path = target.split_once('?').map_or(target, |(path, _)| path);
        (classify(method, path, None) == Class::Submit).then(|| Answer::Redirect(to, target.to_owned()))
    }
}
