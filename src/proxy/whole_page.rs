//! A page that is held whole, and made ready to send.
//!
//! A page's link comes before its rows and must say what they are, so a resumable read cannot stream. A whole page is
//! also much faster to compress.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use pingora::Result;
use pingora::protocols::http::ServerSession;

use super::codec::{self, PlainBody};
use super::headers;
use super::relay::{NOT_A_PAGE, SMALL_PAGE, count_page, leads_to, pointed_at_segue, target_on};
use crate::blocking;
use crate::engine::page::{Conversion, Data, Head, Opening, Tail, add_wait, head_with_link};
use crate::fleet::Member;
use crate::identity::Caller;
use crate::inbound::reply;
use crate::link::UrlState;
use crate::query::Driver;
use crate::query::driver::filling::{self, After};
use crate::query::driver::polls::{self, PageFacts, Poll};
use crate::query::driver::reports::{self, LastPage};
use crate::query::driver::rows::{self, Passed};
use crate::results::cache::NextPage;
use crate::results::{Encoding, NotResumed, SentPage, Share};
use crate::upstream::CallError;

/// A larger page streams. The engines' are about 1 MB, unless rows are very wide or the client asks for more.
const MAX_WHOLE: usize = 32 << 20;
/// Every request may take this much, whatever is left of the budget.
const FREE: usize = 64 << 10;
/// A page that is not small is likely to be up to this large.
const USUAL: usize = 3 << 19;
/// After reading so much of a page that has already arrived, a thread looks for other clients' polls.
const SLICE: usize = 128 << 10;
/// The page as it came, as it is rewritten, and as it is packed.
const COPIES: usize = 3;
const NOT_PACKED: CallError = CallError::Invalid("its page could not be compressed");

/// As much of a reply as could be held.
pub struct Held {
    pub bytes: Vec<u8>,
    pub memory: Share,
}

pub struct WholePage {
    pub facts: PageFacts,
    /// As the cluster sent them.
    pub headers: HeaderMap,
    /// The link that the client gets, with its state, if the page is large enough to read ahead after it.
    pub next: Option<(String, UrlState)>,
    from: Arc<Member>,
    body: Bytes,
    encoding: Option<Encoding>,
    last: Option<Box<LastPage>>,
    bytes_received: usize,
    _memory: Share,
}

pub enum NotReady {
    /// Its `data` lists segments, whose links the relay rewrites.
    Spooled(Held),
    NotResumed(NotResumed),
    Failed(CallError),
}

impl From<CallError> for NotReady {
    fn from(cause: CallError) -> Self {
        Self::Failed(cause)
    }
}

impl Held {
    /// Reads until the body is done, or there is no room for more.
    pub async fn read(body: &mut PlainBody<'_>, driver: &Driver) -> Result<Self, CallError> {
        let (mut bytes, mut memory, size) =
            (Vec::new(), driver.queries.results.memory().empty_share(), body.size());
        while !body.is_done() {
            let expected = size.unwrap_or(bytes.len());
            if expected > MAX_WHOLE || (expected > FREE && !memory.grow_to(expected * COPIES)) {
                break;
            }
            let piece = body.read().await?.unwrap_or_default();
            if bytes.capacity() < USUAL && bytes.len() + piece.len() > SMALL_PAGE {
                bytes.reserve_exact(size.unwrap_or(USUAL).saturating_sub(bytes.len()));
            }
            let slices = bytes.len() / SLICE;
            bytes.extend_from_slice(piece);
            if bytes.len() / SLICE > slices && !body.is_done() {
                tokio::task::yield_now().await;
            }
        }
        Ok(Self { bytes, memory })
    }
}

impl WholePage {
    /// `held` has all of `body`.
    pub async fn prepare(
        driver: &Driver,
        poll: &Poll<'_>,
        body: &mut PlainBody<'_>,
        held: Held,
        encoding: Option<Encoding>,
    ) -> Result<Self, NotReady> {
        let url = &poll.link.state;
        let is_followed = url.follows_rows();
        let mut opening = Opening::default();
        let may_have_rows = !(is_followed || url.retryable || url.spools) || opening.finds_rows(&held.bytes);
        if opening.is_spooled() {
            return Err(NotReady::Spooled(held));
        }
        let columns = url.checks_columns().then(|| opening.columns(&held.bytes)).flatten();
        let Held { bytes: mut page, mut memory } = held;
        if let Some(client) = url.translated_from {
            let size = page.len();
            let convert = move || Conversion::new(Some(client)).feed(&page, &mut |_, _| None).ok();
            page = blocking::on_page(size, convert).await.flatten().ok_or(NOT_A_PAGE)?;
            opening = Opening::default();
            opening.finds_rows(&page);
        }
        let page = Bytes::from(page);
        let head = Head::parse(&page).map_err(|_| NOT_A_PAGE)?;
        let next = head.next_uri().map(|uri| leads_to(&driver.fleet, uri, poll.backend, poll.caller));
        let tail = (next.is_none() || !body.is_framed()).then(|| Tail::of(&page));
        if tail.as_ref().is_some_and(|tail| !tail.is_whole()) {
            return Err(CallError::Dropped.into());
        }
        let mut last = tail.filter(|_| next.is_none()).map(|tail| Box::new(LastPage::new(tail, url)));
        if last.is_none() {
            reports::sample(driver, head.id, &page, url);
        }
        let error_name = last.as_ref().and_then(|last| last.report.error_name());
        let may_run_again = is_followed || (url.retryable && !may_have_rows);
        let mut facts = PageFacts {
            id: head.id,
            next,
            may_have_rows,
            columns,
            error_name: error_name.filter(|_| may_run_again).map(str::to_owned),
        };

        let find_data = if url.resuming.is_some() { Data::find } else { Data::find_from_end };
        // No link follows the last page, so nothing needs its digest.
        let is_followed =
            url.resuming.is_some() || (is_followed && (facts.next.is_some() || filling::is_filling(url)));
        let data = (is_followed && may_have_rows).then(|| find_data(&page, &opening)).flatten();
        let passed = if url.resuming.is_some() && may_have_rows && data.is_none() {
            return Err(NotReady::NotResumed(NotResumed::PageNotHeld));
        } else if is_followed && (data.is_some() || !may_have_rows) {
            let rows = data.as_ref().map_or_else(Bytes::new, |data| page.slice(data.rows.clone()));
            rows::pass(driver, poll, &facts, rows).await.map_err(NotReady::NotResumed)?
        } else {
            Passed {
                rows: Bytes::new(),
                url: url.after_page(may_have_rows, columns, None),
                polls_again: false,
            }
        };
        if passed.polls_again {
            facts.next = Some(poll.backend.clone());
            last = None;
        } else if let (Some(last), true) = (&mut last, is_followed) {
            last.delivered = passed.url.delivered.map(|position| position.bytes);
        }
        let holder = facts.next.as_ref().unwrap_or(poll.backend);
        if filling::is_filling(url) {
            let target = head
                .next_uri()
                .filter(|_| !passed.polls_again)
                .map_or(poll.link.issued, |uri| target_on(holder, uri));
            match &last {
                _ if may_have_rows && data.is_none() => filling::page_not_held(driver, url),
                Some(last) => {
                    filling::take_page(driver, poll, &facts, &passed.rows, After::End(&page, &last.report))
                }
                None => filling::take_page(
                    driver,
                    poll,
                    &facts,
                    &passed.rows,
                    After::Next(NextPage(target, holder.backend.id, passed.url)),
                ),
            }
        }
        let (mut plain, rows) = compose(&page, &head, data, &passed, holder, poll)?;
        if let Some(waited) = url.waited {
            add_wait(&mut plain, waited);
        }
        let next = head.next_uri().filter(|_| plain.len() > FREE && passed.url.reader.is_some());
        let next =
            next.map(|uri| (passed.url.on(target_on(holder, uri), Some(holder.backend.id)), passed.url));

        let encoding = encoding.filter(|_| plain.len() >= SMALL_PAGE);
        let packed = match encoding {
            Some(encoding) => {
                blocking::on_page(plain.len(), move || encoding.pack(&plain).ok()).await.flatten()
            }
            None => Some(plain),
        };
        let packed = Bytes::from(packed.ok_or(NOT_PACKED)?);
        if facts.next.is_some() {
            rows::keep(driver, url, &passed.url, SentPage { body: packed.clone(), encoding, rows }).await;
        }
        memory.shrink_to(packed.len());
        Ok(Self {
            facts,
            headers: body.reply.headers().clone(),
            next,
            from: poll.backend.clone(),
            body: packed,
            encoding,
            last,
            bytes_received: body.reply.bytes_received(),
            _memory: memory,
        })
    }

    /// Also notes the end of the query, if this is its last page.
    pub async fn send(
        &self,
        driver: &Driver,
        session: &mut ServerSession,
        caller: &Caller,
        url: &UrlState,
    ) -> Result<()> {
        let mut headers = headers::for_client(&self.headers, caller, &self.from, url.translated_from);
        if let Some(encoding) = self.encoding {
            codec::declare(encoding, &mut headers);
        }
        reply::respond(session, StatusCode::OK, headers, &self.body).await?;
        count_page(self.bytes_received, session);
        self.note_if_last(driver, url).await;
        Ok(())
    }

    pub async fn note_if_last(&self, driver: &Driver, url: &UrlState) {
        if let Some(last) = &self.last {
            Box::pin(polls::last_page_delivered(
                driver,
                self.facts.id,
                &self.from,
                url,
                LastPage::clone(last),
            ))
            .await;
        }
    }
}

/// The page with its links pointed at Segue, and with the rows that have passed in place of its own. Also returns where
/// those are.
fn compose(
    page: &[u8],
    head: &Head,
    data: Option<Data>,
    passed: &Passed,
    holder: &Member,
    poll: &Poll,
) -> Result<(Vec<u8>, Range<usize>), CallError> {
    let before = &page[..data.as_ref().map_or(page.len(), |data| data.field.start)];
    let mut out = if passed.polls_again {
        let link = passed.url.on(poll.link.issued, Some(holder.backend.id));
        let others = head.end.and_then(|end| before.get(end - 1..)).ok_or(NOT_A_PAGE)?;
        [head_with_link(head.id, &poll.caller.origin, &link).as_bytes(), others].concat()
    } else {
        pointed_at_segue(head, before, holder, poll.caller, &passed.url)
    };
    let (opening, closing) = match data {
        None if passed.rows.is_empty() => return Ok((out, 0..0)),
        None => return Err(CallError::Invalid("it gave another page for a repeated poll")),
        // The engines never send an empty list.
        Some(Data { field, .. }) if passed.rows.is_empty() => (&b""[..], &page[field.end..]),
        Some(Data { field, rows }) => (&page[field.start..rows.start], &page[rows.end..]),
    };
    let start = out.len() + opening.len();
    out.reserve_exact(opening.len() + passed.rows.len() + closing.len());
    for part in [opening, &passed.rows, closing] {
        out.extend_from_slice(part);
    }
    Ok((out, start..start + passed.rows.len()))
}
