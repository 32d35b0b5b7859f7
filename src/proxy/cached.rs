//! Sends results from the cache, and fetches pages for those who share a run.

use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use pingora::Result;
use pingora::protocols::http::ServerSession;

use super::codec;
use super::fetch::{Fetched, fetch};
use crate::clock::Millis;
use crate::engine::page::{cached_last_page, head_with_link};
use crate::engine::request::FollowUp;
use crate::identity::Caller;
use crate::inbound::reply::{respond, respond_json, respond_text};
use crate::link::Link;
use crate::query::Driver;
use crate::query::driver::cached::{CachedPage, note};
use crate::query::driver::filling;
use crate::query::driver::polls::Poll;
use crate::results::Encoding;
use crate::results::cache::{Adoption, Stage};

/// `age` is the time since the query arrived.
pub async fn send(
    session: &mut ServerSession,
    caller: &Caller,
    CachedPage { id, entry, next }: CachedPage,
    age: Millis,
) -> Result<()> {
    let (Some(entry), Some(next)) = (&entry, next) else {
        let kept = entry.as_deref().map(|entry| (&entry.closing, note(entry)));
        return respond_json(session, &cached_last_page(id, &caller.origin, age, kept)).await;
    };
    let head = head_with_link(id, &caller.origin, &next);
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    let takes_gzip =
        caller.config.compression && codec::accepts(&session.req_header().headers, Encoding::Gzip.name());
    let mut page = takes_gzip.then(|| entry.rows.gzip(&head)).flatten();
    if page.is_some() {
        codec::declare(Encoding::Gzip, &mut headers);
    } else {
        let rows = entry.rows.clone();
        page = crate::blocking::on_page(rows.plain_size, move || rows.plain(&head)).await.flatten();
    }
    match page {
        Some(page) => respond(session, StatusCode::OK, headers, &page).await,
        None => {
            respond_text(session, StatusCode::SERVICE_UNAVAILABLE, "the cached result could not be unpacked")
                .await
        }
    }
}

/// Fetches the next page of a run whose own client has left. `headers` are those of a poll of one who waits for it,
/// as a cluster gets them.
pub async fn adopt(driver: &Driver, caller: &Arc<Caller>, headers: HeaderMap, adoption: Adoption) {
    let link = Link::parse(&adoption.link);
    let Some(backend) = link.backend_id.and_then(|id| driver.fleet.snapshot().by_id(id).cloned()) else {
        return driver.queries.cache.end(&adoption.fill, Stage::Lost);
    };
    let poll = Poll { id: adoption.run, backend: &backend, link: &link, headers: &headers, caller };
    let fetched = fetch(driver, &poll, &backend, FollowUp::Poll, &Method::GET).await;
    filling::adoption_ended(driver, &adoption, &backend);
    if let (Ok(Fetched::Whole(page)), true) = (fetched, adoption.is_cancelled) {
        page.note_if_last(driver, &link.state).await;
    }
}
