//! New statements. A POST starts nothing on a cluster, so until its reply has gone to the client it
//! may be sent to another.

use std::sync::Arc;
use std::time::Instant;

use http::header::LOCATION;
use http::{HeaderMap, Method, StatusCode};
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
use crate::engine::transaction::Transaction;
use crate::engine::{BaseUrl, ClientHeaders, QueryId};
use crate::fleet::Member;
use crate::queries::{Event, Outcome, Started};
use crate::routing::{self, Wanted};
use crate::telemetry::METRICS;

const MAX_REDIRECTS: usize = 3;

struct Submission<'a> {
    caller: &'a Caller,
    method: Method,
    target: String,
    /// As they go to a cluster.
    headers: HeaderMap,
    sql: &'a [u8],
    /// Why it goes where it does.
    reason: Option<String>,
}

impl Submission<'_> {
    fn started(&self, owner: Option<&Arc<Member>>) -> Event {
        let client = ClientHeaders::new(&self.headers);
        Event::Started(Box::new(Started {
            sql: self.sql.to_vec(),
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
        let body = self.read_statement(session).await;
        let request = session.req_header();
        let mut submission = Submission {
            caller,
            method: request.method.clone(),
            target: request.uri.path_and_query().map_or_else(String::new, ToString::to_string),
            headers: headers::for_cluster(&request.headers, &self.config.admin),
            sql: b"",
            reason: None,
        };
        let kept;
        let result = match body {
            Ok(body) => {
                kept = body;
                submission.sql = &kept.bytes;
                self.try_submit(session, &mut submission).await
            }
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
        let client = ClientHeaders::new(&submission.headers);
        if client.names_two_users() {
            return Err(QueryError::new(
                ErrorKind::Rejected,
                "X-Trino-User and X-Presto-User name different users",
            )
            .into());
        }
        match Transaction::of(&client) {
            Some(Transaction::Untagged) => self.submit_to_group(session, submission).await,
            Some(transaction) => self.submit_in_transaction(session, submission, &transaction).await,
            None => {
                Err(QueryError::new(ErrorKind::UnknownTransaction, "the transaction id is not valid").into())
            }
        }
    }

    async fn submit_in_transaction(
        &self,
        session: &mut ServerSession,
        submission: &mut Submission<'_>,
        transaction: &Transaction,
    ) -> Result<(), Failure> {
        let owner = match transaction {
            Transaction::Tagged { backend, .. } => self.fleet.tagged(*backend).await,
            Transaction::Untagged => None,
        };
        let owner = owner.ok_or_else(|| {
            QueryError::new(
                ErrorKind::UnknownTransaction,
                "the backend of this transaction is no longer in the fleet",
            )
        })?;
        owner.mark_used();
        transaction.untag(&mut submission.headers, owner.engine);
        self.offer(session, submission, owner.clone()).await.map_err(|failure| match failure {
            Failure::Backend(cause) => {
                let (name, group) = (owner.name(), &owner.group);
                let message = format!("the transaction is on backend {name} of group '{group}', which did not take the statement: {cause}");
                QueryError::new(ErrorKind::NoNodes, message).into()
            }
            other => other,
        })
    }

    async fn submit_to_group(
        &self,
        session: &mut ServerSession,
        submission: &Submission<'_>,
    ) -> Result<(), Failure> {
        self.fleet.wait_until_ready().await;
        let client = ClientHeaders::new(&submission.headers);
        let (group, user) = (client.routing_group(), client.user().unwrap_or_default());
        let mut tried = Vec::new();
        loop {
            let member = {
                let snapshot = self.fleet.snapshot();
                let wanted = Wanted { family: client.family, user: &user, tried: &tried, dry_run: false };
                let group = routing::find_group(&snapshot, group.as_deref())?;
                routing::choose(&snapshot, group, &wanted, &mut fastrand::Rng::new())
                    .map_err(QueryError::from)?
                    .clone()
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
        let mut target = submission.target.clone();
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
        let Submission { caller, method, headers, sql, .. } = submission;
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
