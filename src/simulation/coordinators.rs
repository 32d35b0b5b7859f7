//! Stands in for the coordinators. They check that no write starts twice, and that nothing needs a drained one.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::world::{State, World, pause};
use crate::engine::{QueryId, QueryStatus, Sources, Statement};
use crate::fleet::Member;
use crate::identity::Caller;
use crate::query::{Access, Clusters, FirstPage, Posted};
use crate::upstream::CallError;

/// Every run has this many pages with no rows, then its pages of rows, and then its last.
pub const EMPTY_PAGES: u32 = 2;

#[derive(Default)]
pub struct Coordinator {
    pub is_down: bool,
    /// Segue has said that it can be stopped.
    pub is_drained: bool,
    pub fails_with: Option<&'static str>,
    pub denies: Denies,
    pub runs: BTreeMap<QueryId, Run>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Denies {
    #[default]
    Nothing,
    /// Segue's own login may not cancel a query, or ask about one.
    SeguesLogin,
    /// Nobody may, even by the query's own URI.
    Everyone,
}

pub struct Run {
    pub sql: String,
    /// `Unknown` until its first poll.
    pub status: QueryStatus,
    pub pages: Vec<Vec<u32>>,
    latest_token: u32,
}

/// What a statement gives, while the table has this version. Words in the statement shape it.
pub fn result_of(sql: &str, version: u32) -> Vec<u32> {
    let mut rows = if sql.contains("large") { vec![1, 1, 2, 3, 3, 3, 4, 5, 6, 7] } else { vec![1, 2] };
    if sql.contains("changing") {
        let changed = version as usize % rows.len();
        rows[changed] = 100 + version;
    }
    rows
}

/// Each run of a large result has its own pages, and may have its own order.
fn pages_of(sql: &str, version: u32) -> Vec<Vec<u32>> {
    let mut rows = result_of(sql, version);
    if sql.contains("shuffled") {
        fastrand::shuffle(&mut rows);
    }
    let size = if sql.contains("large") { fastrand::usize(2..5) } else { 1 };
    rows.chunks(size).map(Vec::from).collect()
}

pub enum Reply {
    /// A page, with its rows or its error.
    Page {
        rows: Vec<u32>,
        error: Option<String>,
        is_last: bool,
    },
    /// The token is an old one.
    Gone,
    NotFound,
    Refused,
}

/// As the engines', the URI that starts a query has a form of its own.
pub fn target(id: QueryId, token: u32) -> String {
    match token {
        0 => format!("/v1/statement/queued/{id}/0/1"),
        _ => format!("/v1/statement/executing/{id}/{token}"),
    }
}

pub fn parse_target(target: &str) -> (QueryId, u32) {
    let parts: Vec<_> = target.split('/').collect();
    (parts[4].parse().unwrap(), parts[5].parse().unwrap())
}

impl World {
    /// `is_awaited` is false if the client has given up on this request.
    pub fn page(&self, backend: &str, id: QueryId, token: u32, is_awaited: bool) -> Reply {
        let state = &mut *self.state.lock();
        let coordinator = state.coordinators.get_mut(backend).unwrap();
        let run = coordinator.runs.get_mut(&id);
        // A run that has failed has nothing to lose.
        let is_needed =
            is_awaited && run.as_ref().is_some_and(|run| !matches!(run.status, QueryStatus::Ended(Some(_))));
        assert!(!(coordinator.is_drained && is_needed), "{id} was polled on {backend}, which was drained");
        let run = match run {
            _ if coordinator.is_down => return Reply::Refused,
            None => return Reply::NotFound,
            Some(run) if token < run.latest_token => return Reply::Gone,
            Some(run) => run,
        };
        run.latest_token = token;
        let is_write = run.sql.starts_with("INSERT");
        if let (QueryStatus::Unknown | QueryStatus::Active, Some(error)) =
            (&run.status, coordinator.fails_with)
        {
            run.status = QueryStatus::Ended(Some(error.to_owned()));
        }
        if run.status == QueryStatus::Unknown {
            run.status = QueryStatus::Active;
            assert!(
                !is_write || state.writes.insert(run.sql.clone(), false).is_none(),
                "{} ran twice",
                run.sql
            );
        }
        // As the engines, it has finished once it has given its last row, with a page still to come.
        let last = EMPTY_PAGES + run.pages.len() as u32;
        if run.status == QueryStatus::Active && token + 1 >= last {
            run.status = QueryStatus::Ended(None);
            state.writes.entry(run.sql.clone()).and_modify(|has_committed| *has_committed = true);
        }
        match &run.status {
            QueryStatus::Ended(Some(error)) => {
                Reply::Page { rows: Vec::new(), error: Some(error.clone()), is_last: true }
            }
            _ => {
                state.last_fetched.insert(id, crate::clock::now());
                let rows = token.checked_sub(EMPTY_PAGES).and_then(|page| run.pages.get(page as usize));
                Reply::Page { rows: rows.cloned().unwrap_or_default(), error: None, is_last: token == last }
            }
        }
    }

    /// As the engines, it acknowledges the cancel of a run that has finished, and of an id that it does not know.
    pub fn delete(&self, backend: &str, id: QueryId, by_own_uri: bool) {
        self.coordinator(backend, |coordinator| {
            if let Some(run) = coordinator.runs.get_mut(&id)
                && (run.status == QueryStatus::Active || (run.status == QueryStatus::Unknown && by_own_uri))
            {
                run.status = QueryStatus::Ended(Some("USER_CANCELED".to_owned()));
            }
        });
    }

    async fn let_in(&self, on: &Member, access: Option<&Access>) -> Result<(), CallError> {
        pause(0..10).await;
        self.coordinator(on.name(), |coordinator| match coordinator.denies {
            _ if coordinator.is_down => Err(CallError::Refused),
            Denies::Nothing => Ok(()),
            Denies::SeguesLogin if access.is_some() => Ok(()),
            Denies::SeguesLogin | Denies::Everyone => Err(CallError::Status(StatusCode::FORBIDDEN)),
        })
    }
}

#[async_trait::async_trait]
impl Clusters for World {
    async fn post(&self, to: &Arc<Member>, statement: &Statement, _: &Caller) -> Result<Posted, CallError> {
        pause(0..10).await;
        let mut state = self.state.lock();
        state.posts += 1;
        let id: QueryId = format!("q{}", state.posts).parse().unwrap();
        let State { coordinators, results, table_version, writes, askers, .. } = &mut *state;
        let coordinator = coordinators.get_mut(to.name()).unwrap();
        if coordinator.is_down {
            return Err(CallError::Refused);
        }
        let (from, headers, body) = (to.clone(), HeaderMap::new(), b"SQL statement is empty".to_vec());
        if statement.sql.is_empty() {
            return Ok(Posted { from, status: StatusCode::BAD_REQUEST, headers, body, page: None });
        }
        assert!(!coordinator.is_drained, "a statement reached {}, which was drained", to.name());
        let sql = String::from_utf8(statement.sql.to_vec()).unwrap();
        let mut pages = pages_of(&sql, *table_version);
        // The view `v` counts the rows of `t`. Its second row says which run this is.
        if sql.contains("c.s.v") {
            let count =
                writes.iter().filter(|(sql, has_committed)| **has_committed && sql.contains("c.s.t")).count();
            pages = vec![vec![count as u32], vec![askers.len() as u32]];
            askers.push((id, statement.client().user().unwrap().into_owned(), sql.clone()));
        }
        results.insert(id, pages.concat());
        coordinator.runs.insert(id, Run { sql, status: QueryStatus::Unknown, pages, latest_token: 0 });
        let page = FirstPage { id, next: Some((to.clone(), target(id, 0))), has_rows: false, report: None };
        Ok(Posted { from, status: StatusCode::OK, headers, body, page: Some(page) })
    }

    async fn cancel(&self, on: &Member, id: QueryId, access: Option<&Access>) -> Result<(), CallError> {
        self.let_in(on, access).await?;
        self.delete(on.name(), id, access.is_some_and(|access| access.target.is_some()));
        Ok(())
    }

    async fn sources(&self, on: &Member, _: QueryId, access: &Access) -> Result<Sources, CallError> {
        self.let_in(on, Some(access)).await?;
        let tables = ["v", "t"].map(|name| ["c", "s", name].map(String::from)).into();
        Ok(Sources { tables, is_complete: true, functions: Vec::new() })
    }

    async fn status(
        &self,
        on: &Member,
        id: QueryId,
        access: Option<&Access>,
    ) -> Result<(QueryStatus, crate::engine::Report), CallError> {
        self.let_in(on, access).await?;
        Ok(self.coordinator(on.name(), |it| {
            (it.runs.get(&id).map_or(QueryStatus::Unknown, |run| run.status.clone()), Default::default())
        }))
    }
}
