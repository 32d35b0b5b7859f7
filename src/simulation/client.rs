//! A client's requests. These take the proxy's place: they carry bytes, and leave every decision to the driver.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::HeaderMap;

use super::coordinators::{EMPTY_PAGES, Reply, parse_target, target};
use super::instance::Instance;
use super::world::pause;
use crate::engine::{QueryError, QueryId};
use crate::link::Link;
use crate::query::driver::drain::{self, Drain};
use crate::query::driver::polls::{self, PageFacts, Poll};
use crate::query::driver::{cancel, submit, waiting};
use crate::query::{Answer, PollError};
use crate::routing::Submission;
use crate::upstream::CallError;

#[derive(Debug)]
pub struct Page {
    pub id: QueryId,
    pub next: Option<String>,
    pub row: Option<u32>,
    pub error: Option<String>,
}

impl Page {
    fn leading_to(id: QueryId, next: String) -> Self {
        Self { id, next: Some(next), row: None, error: None }
    }

    fn failed(id: QueryId, error: String) -> Self {
        Self { id, next: None, row: None, error: Some(error) }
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
            if instance.world.coordinator(backend.name(), |it| it.is_down) {
                return false;
            }
            let (id, _) = parse_target(link.issued);
            instance.world.delete(backend.name(), id, true);
            let poll = Poll {
                id,
                backend: &backend,
                link: &link,
                headers: &HeaderMap::new(),
                caller: &instance.caller,
            };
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

    async fn serve_get(&self, url: &str, is_awaited: &AtomicBool) -> Page {
        let (driver, link, headers) = (&self.driver, Link::parse(url), HeaderMap::new());
        if let Some(id) = waiting_id(url) {
            return waiting::poll(driver, id, link.state, &headers, &self.caller).await.into();
        }
        let backend = driver.fleet.by_id(link.backend_id.unwrap()).await.unwrap();
        let (id, token) = parse_target(link.issued);
        let poll = Poll { id, backend: &backend, link: &link, headers: &headers, caller: &self.caller };
        if poll.starts_write()
            && let Some(answer) = polls::before_start(driver, &poll).await
        {
            return answer.into();
        }
        pause(0..5).await;
        let reply = self.world.page(backend.name(), id, token, is_awaited.load(Ordering::Relaxed));
        let slowest = self.world.state.lock().slowest_page;
        pause(0..if token < EMPTY_PAGES { slowest } else { slowest / 3 }).await;
        let (row, error, is_last) = match reply {
            Reply::Page { row, error, is_last } => (row, error, is_last),
            Reply::Gone => return Page::failed(id, "410 Gone".to_owned()),
            Reply::NotFound => {
                return polls::recover(driver, &poll, &PollError::Forgotten).await.unwrap().into();
            }
            Reply::Refused => {
                return polls::recover(driver, &poll, &PollError::Unreachable(CallError::Refused))
                    .await
                    .unwrap()
                    .into();
            }
        };
        let page = PageFacts {
            id,
            next: (!is_last).then(|| backend.clone()),
            may_have_rows: row.is_some(),
            columns: None,
            error_name: error.clone().filter(|_| link.state.retryable),
        };
        if poll.needs_recovery(&page)
            && let Some(answer) = polls::recover_page(driver, &poll, &page).await
        {
            return answer.into();
        }
        polls::page_served(driver, &poll, &page);
        if is_last {
            polls::last_page_delivered(driver, id, &backend, error.as_deref());
            return Page { id, next: None, row, error };
        }
        let next =
            link.state.after_page(page.may_have_rows, None).on(&target(id, token + 1), link.backend_id);
        Page { id, next: Some(next), row, error }
    }
}
