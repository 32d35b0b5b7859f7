//! A client's requests. With `relay`, these take the proxy's place: they carry bytes, and leave every decision to the
//! driver.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::HeaderMap;

use super::coordinators::parse_target;
use super::instance::Instance;
use crate::engine::{QueryError, QueryId};
use crate::link::Link;
use crate::query::Answer;
use crate::query::driver::cached::CachedPage;
use crate::query::driver::drain::{self, Drain};
use crate::query::driver::polls::{self, Poll};
use crate::query::driver::{cancel, submit};
use crate::routing::Submission;

#[derive(Clone, Debug)]
pub struct Page {
    pub id: QueryId,
    pub next: Option<String>,
    pub rows: Vec<u32>,
    pub error: Option<String>,
}

impl Page {
    fn leading_to(id: QueryId, next: String) -> Self {
        Self { id, next: Some(next), rows: Vec::new(), error: None }
    }

    pub fn failed(id: QueryId, error: String) -> Self {
        Self { id, next: None, rows: Vec::new(), error: Some(error) }
    }
}

impl From<Answer> for Page {
    fn from(answer: Answer) -> Self {
        match answer {
            Answer::Cluster(posted, url) => {
                let page = posted.page.unwrap();
                let (holder, target) = page.next.unwrap();
                Self::leading_to(page.id, url.on(&target, Some(holder.backend.id)))
            }
            Answer::Queued { id, next, .. } => match next.strip_prefix("/v1/statement/refused/") {
                Some(rest) => {
                    Self::failed(id, QueryError::decode(rest.split_once('/').unwrap().1).unwrap().message)
                }
                None => Self::leading_to(id, next),
            },
            Answer::Cached(CachedPage { id, entry, next }) => {
                let page =
                    entry.filter(|_| next.is_some()).map(|entry| entry.rows.plain(r#"{"id":0"#).unwrap());
                let page: serde_json::Value =
                    page.map_or_else(Default::default, |page| serde_json::from_slice(&page).unwrap());
                let rows: Vec<[u32; 1]> = serde_json::from_value(page["data"].clone()).unwrap_or_default();
                Self { id, next, rows: rows.concat(), error: None }
            }
            Answer::Adopt(_, answer) => Self::from(*answer),
            Answer::Failed(id, error) => Self::failed(id, error.message),
            Answer::Finished(id) | Answer::NotFound(id) => Self::failed(id, "not found".to_owned()),
        }
    }
}

pub fn waiting_id(url: &str) -> Option<QueryId> {
    Link::parse(url).issued.strip_prefix("/v1/statement/waiting/")?.parse().ok()
}

/// It says false once the client has given up on its request, which the instance may still be serving.
struct Awaited(Arc<AtomicBool>);

impl Drop for Awaited {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// Each returns `None` if the instance is killed before it answers.
impl Instance {
    pub async fn post(self: &Arc<Self>, user: &str, sql: &str) -> Option<Page> {
        let request = http::Request::post("/v1/statement").header("x-trino-user", user).body(()).unwrap();
        let submission = Submission::new(&request.into_parts().0, sql.to_owned().into(), &self.caller);
        self.run(|instance| async move { submit::submit(&instance.driver, submission).await.into() }).await
    }

    pub async fn get(self: &Arc<Self>, url: &str) -> Option<Page> {
        let awaited = Awaited(Arc::new(true.into()));
        let (url, is_awaited) = (url.to_owned(), awaited.0.clone());
        self.run(|instance| async move { instance.serve_get(&url, &is_awaited).await }).await
    }

    /// True if the cancel is acknowledged.
    pub async fn delete(self: &Arc<Self>, url: &str) -> Option<bool> {
        let url = url.to_owned();
        self.run(|instance| async move {
            let (driver, link) = (&instance.driver, Link::parse(&url));
            if let Some(id) = waiting_id(&url) {
                return cancel::by_token(driver, id, link.state.token).await.is_ok();
            }
            let backend = driver.fleet.by_id(link.backend_id.unwrap()).await.unwrap();
            let (id, _) = parse_target(link.issued);
            let poll = Poll {
                id,
                backend: &backend,
                link: &link,
                headers: &HeaderMap::new(),
                caller: &instance.caller,
            };
            if driver.queries.cache.goes_on_without_client(&link.state) {
                return true;
            }
            if instance.world.coordinator(backend.name(), |it| it.is_down) {
                return polls::cancel_failed(driver, &poll).await;
            }
            instance.world.delete(backend.name(), id, true);
            polls::cancel_served(driver, &poll);
            true
        })
        .await
    }

    /// An operator's cancel. The inner `None` is for a query that is not live.
    pub async fn cancel(self: &Arc<Self>, id: QueryId) -> Option<Option<Result<(), String>>> {
        let cancel = |instance: Arc<Self>| async move {
            cancel::by_operator(&instance.driver, |query| query.id() == id)
                .await
                .pop()
                .map(|(_, result)| result)
        };
        self.run(cancel).await
    }

    /// The coordinator gives no count, so that only Segue's own knowledge is on trial.
    pub async fn drain(self: &Arc<Self>, name: &str) -> Option<Drain> {
        let backend = self.driver.fleet.snapshot().named(name).unwrap().clone();
        self.run(|instance| async move { drain::progress(&instance.driver, &backend, Ok(0)).await }).await
    }
}
