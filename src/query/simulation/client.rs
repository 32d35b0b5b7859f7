//! A client, and the little that the proxy does between it and the dispatcher.

use std::sync::Arc;

use http::{HeaderMap, Method};

use super::world::{Instance, World, pause};
use crate::engine::{Fault, QueryId};
use crate::link::{Link, UrlState};
use crate::query::*;
use crate::routing::Decision;
use crate::sql::Facts;
use crate::upstream::CallError;

/// Every query has this many pages with no rows, then this many with one, and then its last.
const EMPTY_PAGES: u32 = 2;
pub const ROWS: u32 = 2;

#[derive(Debug, Default)]
pub struct Page {
    pub next: Option<String>,
    pub row: Option<u32>,
    pub error: Option<String>,
}

impl From<Answer> for Page {
    fn from(answer: Answer) -> Self {
        match answer {
            Answer::Cluster(posted, state) => {
                let (owner, target) = posted.page.unwrap().next.unwrap();
                Self { next: Some(state.on(&target, Some(owner.backend.id))), ..Self::default() }
            }
            Answer::Queued { next, .. } => match next.strip_prefix("/v1/statement/refused/") {
                Some(rest) => {
                    let error = crate::engine::QueryError::decode(rest.split_once('/').unwrap().1);
                    Self { error: Some(error.unwrap().message), ..Self::default() }
                }
                None => Self { next: Some(next), ..Self::default() },
            },
            Answer::Failed(_, error) => Self { error: Some(error.message), ..Self::default() },
            Answer::Finished(_) | Answer::NotFound(_) => {
                Self { error: Some("not found".into()), ..Self::default() }
            }
        }
    }
}

pub fn waiting_id(url: &str) -> Option<QueryId> {
    Link::parse(url).issued.strip_prefix("/v1/statement/waiting/")?.parse().ok()
}

impl Instance {
    /// `None` if the instance died first.
    pub async fn unless_killed<T>(&self, request: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.killed.notified() => None,
            reply = request => Some(reply),
        }
    }

    pub async fn post(&self, world: &World, user: &str, sql: &str) -> Page {
        let headers = HeaderMap::from_iter([("x-trino-user".parse().unwrap(), user.parse().unwrap())]);
        let ticket = Ticket {
            set_by_router: Vec::new(),
            method: Method::POST,
            target: "/v1/statement".into(),
            headers,
            sql: sql.to_owned().into(),
        };
        let facts = Facts { only_reads: sql.starts_with("SELECT"), ..Facts::default() };
        let plan = Plan {
            facts,
            has_login: false,
            decision: Decision::default(),
            destination: Ok(Destination::Group { stands_alone: true }),
        };
        self.dispatcher.submit(ticket, plan, world).await.into()
    }

    pub async fn poll(&self, world: &Arc<World>, url: &str) -> Page {
        let (Link { backend_id, url: state, issued, .. }, headers) = (Link::parse(url), HeaderMap::new());
        if let Some(id) = waiting_id(url) {
            return self.dispatcher.resume(id, state, &headers, &**world).await.into();
        }
        let owner = self.dispatcher.fleet.snapshot().by_id(backend_id.unwrap()).unwrap().clone();
        let (id, token) = issued[1..].split_once('/').unwrap();
        let (id, token): (QueryId, u32) = (id.parse().unwrap(), token.parse().unwrap());
        pause(0..if token < EMPTY_PAGES { 300 } else { 30 }).await;
        let page = world.page(owner.name(), id, token);
        let trouble = match &page {
            Err(None) => Some(Trouble::Forgotten),
            Err(Some(cause)) => Some(Trouble::Unreachable(cause.clone())),
            Ok(error) => error
                .filter(|name| state.retryable && Fault::of_error(name).is_some())
                .map(|name| Trouble::Failed(name.into())),
        };
        let poll = Poll { id, owner: &owner, issued, url: state, headers: &headers };
        if let Some(trouble) = trouble
            && let Some(answer) = self.dispatcher.rescue(&poll, &trouble).await
        {
            return answer.into();
        }
        let (error, live) = (page.unwrap(), &self.dispatcher.live);
        if live.polled(id, &owner, !state.retryable) {
            world.cancel(&owner, id, &headers);
        }
        if error.is_some() || token == EMPTY_PAGES + ROWS {
            live.ended(id, &owner, Outcome::of_last_page(error));
            return Page { error: error.map(Into::into), ..Page::default() };
        }
        let row = token.checked_sub(EMPTY_PAGES);
        let state = UrlState { retryable: state.retryable && row.is_none(), stalled_since: None, ..state };
        Page { next: Some(state.on(&format!("/{id}/{}", token + 1), backend_id)), row, error: None }
    }
}

impl World {
    /// The page's error, or why there is no page: `None` if the query is not known.
    fn page(
        &self,
        backend: &str,
        id: QueryId,
        token: u32,
    ) -> Result<Option<&'static str>, Option<CallError>> {
        let state = &mut *self.state.lock();
        let coordinator = state.coordinators.get_mut(backend).unwrap();
        let run = coordinator.queries.get_mut(&id);
        assert!(!coordinator.is_drained || run.is_none(), "{id} was polled on {backend}, which was drained");
        if coordinator.is_down {
            return Err(Some(CallError::Refused));
        }
        let run = run.ok_or(None)?;
        if !run.has_ended {
            run.error = coordinator.fails_with;
            run.has_ended = run.error.is_some() || token == EMPTY_PAGES + ROWS;
        }
        if run.error.is_none()
            && !std::mem::replace(&mut run.is_started, true)
            && run.sql.starts_with("INSERT")
        {
            let runs = state.writes.entry(run.sql.clone()).or_default();
            *runs += 1;
            assert_eq!(*runs, 1, "{} ran twice", run.sql);
        }
        Ok(run.error)
    }
}
