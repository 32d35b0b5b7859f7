//! Sends a poll, a heartbeat or a cancel on to its cluster, and takes the reply.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use tokio::time::Instant;

use super::codec::{self, PlainBody};
use super::headers;
use super::relay::{Relay, SMALL_PAGE, note_failure};
use super::whole_page::{Held, NotReady, WholePage};
use crate::engine::request::FollowUp;
use crate::engine::{Engine, translation};
use crate::fleet::Member;
use crate::query::Driver;
use crate::query::driver::polls::{PageFacts, Poll};
use crate::results::{NotResumed, note_not_kept};
use crate::upstream::{CallError, Reply};

/// A poll that hangs is given up after this, if probes find its backend down.
pub const HUNG: Duration = Duration::from_secs(5);

/// A reply of which nothing has gone to the client yet.
#[expect(clippy::large_enum_variant, reason = "a box would cost every poll an allocation")]
pub enum Fetched<'e> {
    Streaming(Relay<'e>),
    Whole(Arc<WholePage>),
    /// A page of a new run, which shows that the read cannot go on.
    NotResumed(NotResumed),
}

impl Fetched<'_> {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Streaming(relay) => relay.status(),
            Self::Whole(_) | Self::NotResumed(_) => StatusCode::OK,
        }
    }

    pub fn headers(&self) -> Option<&HeaderMap> {
        match self {
            Self::Streaming(relay) => Some(relay.headers()),
            Self::Whole(page) => Some(&page.headers),
            Self::NotResumed(_) => None,
        }
    }

    pub fn page(&self) -> Option<&PageFacts> {
        match self {
            Self::Streaming(relay) => relay.page.as_ref(),
            Self::Whole(page) => Some(&page.facts),
            Self::NotResumed(_) => None,
        }
    }
}

/// `backend` is the poll's.
pub async fn fetch<'e>(
    driver: &Driver,
    poll: &Poll<'_>,
    backend: &'e Arc<Member>,
    kind: FollowUp,
    method: &Method,
) -> Result<Fetched<'e>, CallError> {
    let (&Poll { link, caller, .. }, fleet) = (poll, &driver.fleet);
    let call = pin!(async {
        let headers = |forwarding| {
            let mut headers = caller.for_cluster(poll.headers);
            if let Some(engine) = link.state.translated_from.and_then(Engine::counterpart) {
                headers = translation::translate(&headers, engine);
            }
            headers::for_backend(headers, caller, backend, forwarding)
        };
        let reply =
            fleet.transport.send(backend.for_client(), method, &link.for_cluster, headers, b"").await?;
        if kind == FollowUp::Poll && reply.status == StatusCode::OK {
            take_page(driver, poll, backend, reply).await
        } else {
            Relay::plain(reply, backend).map(Fetched::Streaming)
        }
    });
    let began = Instant::now();
    let is_hung = async {
        loop {
            backend.backend.went_down.notified().await;
            Box::pin(tokio::time::sleep_until(began + HUNG)).await;
            if fleet.snapshot().by_id(backend.backend.id).is_some_and(|now| now.health.is_down()) {
                return;
            }
        }
    };
    let reply = tokio::select! {
        biased;
        reply = call => reply,
        () = is_hung => Err(CallError::TimedOut),
    };
    // The client of a dead backend polls four times a second, and the log has heard of it.
    if let (Err(cause), None) = (&reply, link.state.stalled_since) {
        note_failure(backend, Some(poll.id), cause);
    }
    reply
}

/// Holds the page whole if it is to be followed, changed or compressed, and if it fits. Otherwise it streams.
async fn take_page<'e>(
    driver: &Driver,
    poll: &Poll<'_>,
    backend: &'e Arc<Member>,
    reply: Reply<'e>,
) -> Result<Fetched<'e>, CallError> {
    let (mut body, url) = (PlainBody::new(reply)?, &poll.link.state);
    let encoding = codec::encoding_for(poll.headers, poll.caller);
    let (mut start, mut memory) = (Vec::new(), None);
    if url.follows_rows()
        || url.waited.is_some()
        || (encoding.is_some() && body.size().is_none_or(|size| size >= SMALL_PAGE))
    {
        let mut held = Held::read(&mut body, driver).await?;
        if body.is_done() {
            let prepared = Box::pin(WholePage::prepare(driver, poll, &mut body, held, encoding)).await;
            held = match prepared {
                Ok(page) => {
                    body.reply.release().await;
                    return Ok(Fetched::Whole(Arc::new(page)));
                }
                Err(NotReady::Spooled(held)) => held,
                Err(NotReady::NotResumed(why)) => return Ok(Fetched::NotResumed(why)),
                Err(NotReady::Failed(cause)) => return Err(cause),
            };
        }
        if url.resuming.is_some() {
            return Ok(Fetched::NotResumed(NotResumed::PageNotHeld));
        }
        if url.delivered.is_some() && !body.is_done() {
            note_not_kept(&"a page is over 32 MiB, or limits.result_memory has no room for it");
        }
        start = held.bytes;
        memory = Some(held.memory);
    }
    crate::query::driver::filling::page_not_held(driver, url);
    let mut relay = Relay::of(body, backend, memory);
    relay.open_page(start, driver, poll.caller, url).await?;
    Ok(Fetched::Streaming(relay))
}
