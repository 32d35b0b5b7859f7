//! Serves a poll as the proxy does, with lists of numbers for pages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use http::HeaderMap;

use super::client::{Page, waiting_id};
use super::coordinators::{EMPTY_PAGES, Reply, parse_target, target};
use super::instance::Instance;
use super::world::pause;
use crate::engine::Report;
use crate::link::{Link, UrlState};
use crate::query::Answer;
use crate::query::PollError;
use crate::query::driver::filling::{self, After};
use crate::query::driver::polls::{self, PageFacts, Poll};
use crate::query::driver::reports::LastPage;
use crate::query::driver::rows::{self, Passed};
use crate::query::driver::waiting;
use crate::results::cache::{Adoption, NextPage};
use crate::results::{NotResumed, PollKey, SentPage};
use crate::upstream::CallError;

pub struct ReadyPage {
    page: Page,
    facts: PageFacts,
    next_url: UrlState,
}

enum NotReady {
    Failed(PollError),
    Gone,
    NotResumed(NotResumed),
}

impl Instance {
    pub(super) async fn serve_get(self: &Arc<Self>, url: &str, is_awaited: &AtomicBool) -> Page {
        let (driver, link, headers) = (&self.driver, Link::parse(url), HeaderMap::new());
        if let Some(id) = waiting_id(url) {
            let answer = waiting::poll(driver, id, link.state, &headers, &self.caller).await;
            if let Answer::Adopt(adoption, _) = &answer {
                self.adopt(adoption).await;
            }
            return answer.into();
        }
        let backend = driver.fleet.by_id(link.backend_id.unwrap()).await.unwrap();
        let id = parse_target(link.issued).0;
        let poll = Poll { id, backend: &backend, link: &link, headers: &headers, caller: &self.caller };
        if poll.needs_leave_to_start(driver)
            && let Some(answer) = polls::before_start(driver, &poll).await
        {
            return answer.into();
        }
        let fetched = match self.read_ahead.take(id, || PollKey::new(&link, 0)).await {
            Some(ready) => Ok(ready),
            None => self.fetch(&poll, is_awaited).await,
        };
        let gone = || Page::failed(id, "410 Gone".to_owned());
        let ready = match fetched {
            Ok(ready) => ready,
            Err(NotReady::Gone) => return gone(),
            Err(NotReady::Failed(error)) => {
                return polls::recover(driver, &poll, &error).await.map_or_else(gone, Page::from);
            }
            Err(NotReady::NotResumed(why)) => return rows::give_up(driver, &poll, &why).into(),
        };
        if poll.needs_recovery(&ready.facts)
            && let Some(answer) = polls::recover_page(driver, &poll, &ready.facts).await
        {
            return answer.into();
        }
        polls::page_served(driver, &poll, &ready.facts);
        match &ready.page.next {
            None => {
                self.world.state.lock().served_to_the_end.extend(ready.page.error.is_none().then_some(id));
                let last =
                    LastPage { report: Report::of_error(ready.page.error.as_deref()), delivered: None };
                polls::last_page_delivered(driver, id, &backend, &poll.link.state, last).await;
            }
            Some(next) if ready.page.rows.len() > 1 && rows::may_read_ahead(driver, &ready.next_url) => {
                self.begin_reading_ahead(&poll, ready.clone(), next.clone());
            }
            Some(_) => {}
        }
        ready.page.clone()
    }

    async fn adopt(&self, adoption: &Adoption) {
        let (link, headers) = (Link::parse(&adoption.link), HeaderMap::new());
        let backend = self.driver.fleet.by_id(link.backend_id.unwrap()).await.unwrap();
        let poll = Poll {
            id: adoption.run,
            backend: &backend,
            link: &link,
            headers: &headers,
            caller: &self.caller,
        };
        let _ = self.fetch(&poll, &false.into()).await;
        filling::adoption_ended(&self.driver, adoption, &backend);
        self.world.state.lock().pages_adopted += 1;
    }

    fn begin_reading_ahead(self: &Arc<Self>, poll: &Poll, sent: Arc<ReadyPage>, next: String) {
        let (instance, id, backend) = (self.clone(), poll.id, poll.backend.clone());
        self.world.state.lock().pages_read_ahead += 1;
        let key = PollKey::new(&Link::parse(&next), 0);
        let fetch = move |instance: Arc<Self>| async move {
            let (link, headers) = (Link::parse(&next), HeaderMap::new());
            let poll =
                Poll { id, backend: &backend, link: &link, headers: &headers, caller: &instance.caller };
            instance.fetch(&poll, &false.into()).await.ok()
        };
        self.read_ahead
            .begin(id, (PollKey::new(poll.link, 0), sent), key, async move { instance.run(fetch).await? });
    }

    async fn fetch(&self, poll: &Poll<'_>, is_awaited: &AtomicBool) -> Result<Arc<ReadyPage>, NotReady> {
        let ((id, token), url) = (parse_target(poll.link.issued), &poll.link.state);
        pause(0..5).await;
        let reply = self.world.page(poll.backend.name(), id, token, is_awaited.load(Ordering::Relaxed));
        let slowest = self.world.state.lock().slowest_page;
        pause(0..if token < EMPTY_PAGES { slowest } else { slowest / 3 }).await;
        let (rows, error, is_last) = match reply {
            Reply::Page { rows, error, is_last } => (rows, error, is_last),
            Reply::Gone if url.may_be_overtaken() => return Err(NotReady::Failed(PollError::Overtaken)),
            Reply::Gone => return Err(NotReady::Gone),
            Reply::NotFound => return Err(NotReady::Failed(PollError::Forgotten)),
            Reply::Refused => return Err(NotReady::Failed(PollError::Unreachable(CallError::Refused))),
        };
        let mut facts = PageFacts {
            id,
            next: (!is_last).then(|| poll.backend.clone()),
            may_have_rows: !rows.is_empty(),
            columns: None,
            error_name: error.clone().filter(|_| url.retryable || url.follows_rows()),
        };
        let text = Bytes::from(Vec::from_iter(rows.iter().map(|row| format!("[{row}]"))).join(","));
        let Passed { rows, url: next_url, polls_again } = if url.follows_rows() {
            rows::pass(&self.driver, poll, &facts, text).await.map_err(NotReady::NotResumed)?
        } else {
            Passed { rows: text, url: url.after_page(facts.may_have_rows, None, None), polls_again: false }
        };
        if polls_again {
            facts.next = Some(poll.backend.clone());
        }
        let (report, next_target) =
            (Report::of_error(error.as_deref()), target(id, token + u32::from(!polls_again)));
        let after = match facts.next {
            Some(_) => After::Next(NextPage(&next_target, poll.backend.backend.id, next_url)),
            None => After::End(br#"{"columns":[]}"#, &report),
        };
        filling::take_page(&self.driver, poll, &facts, &rows, after);
        rows::keep(
            &self.driver,
            url,
            &next_url,
            SentPage { body: rows.clone(), encoding: None, rows: 0..rows.len() },
        )
        .await;
        let next = facts.next.as_ref().map(|_| next_url.on(&next_target, poll.link.backend_id));
        let rows: Vec<[u32; 1]> = serde_json::from_slice(&[b"[", &rows[..], b"]"].concat()).unwrap();
        Ok(Arc::new(ReadyPage { page: Page { id, next, rows: rows.concat(), error }, facts, next_url }))
    }
}
