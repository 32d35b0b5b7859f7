//! Streams a backend's reply to the client. A page's head is rewritten on the way.

use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version};
use pingora::protocols::http::ServerSession;
use pingora::{Error, ErrorType, OrErr, Result};

use super::body_writer::BodyWriter;
use super::codec::{self, Encoder, PlainBody};
use super::{Gateway, headers};
use crate::digest::short_digest;
use crate::engine::page::{Conversion, Head, HeadError, MAX_HEAD, Opening, Tail, UriField};
use crate::engine::request::retried_query;
use crate::engine::{BaseUrl, Engine, QueryId, ui};
use crate::fleet::{Fleet, Member};
use crate::identity::Caller;
use crate::inbound::reply;
use crate::link::UrlState;
use crate::query::driver::polls::{self, PageFacts};
use crate::query::driver::reports::{self, LastPage};
use crate::query::{Driver, HoldKind};
use crate::results::Share;
use crate::telemetry::METRICS;
use crate::upstream::{CallError, Reply};

/// A page below this is not worth compressing, and goes out whole with its length.
pub const SMALL_PAGE: usize = 8 * 1024;
/// The most of a reply that is held back, to see whether it has rows.
pub const MAX_HELD: usize = 8 << 20;
pub const NOT_A_PAGE: CallError = CallError::Invalid("its answer is not a page of results");

/// A reply of which nothing has gone to the client yet.
pub struct Relay<'e> {
    from: &'e Arc<Member>,
    body: PlainBody<'e>,
    start: Vec<u8>,
    memory: Option<Share>,
    size: Option<usize>,
    /// Present if the page is a query's last, or if only its brackets can show that it is whole.
    tail: Option<Box<Tail>>,
    conversion: Option<Box<Conversion>>,
    translated_from: Option<Engine>,
    is_compressible: bool,
    pub page: Option<PageFacts>,
}

impl<'e> Relay<'e> {
    pub fn plain(reply: Reply<'e>, from: &'e Arc<Member>) -> Result<Self, CallError> {
        let mut body = PlainBody::new(reply)?;
        let size = if body.is_done() { Some(0) } else { body.size() };
        Ok(Self { size, ..Self::of(body, from, None) })
    }

    /// `memory` is that of the part of the body that has been read already.
    pub fn of(body: PlainBody<'e>, from: &'e Arc<Member>, memory: Option<Share>) -> Self {
        Self {
            memory,
            size: body.size(),
            from,
            body,
            start: Vec::new(),
            tail: None,
            conversion: None,
            translated_from: None,
            is_compressible: false,
            page: None,
        }
    }

    pub fn compressible(self) -> Self {
        Self { is_compressible: true, ..self }
    }

    pub fn status(&self) -> StatusCode {
        self.body.reply.status
    }

    pub fn headers(&self) -> &HeaderMap {
        self.body.reply.headers()
    }

    /// Reads the start of a reply that is a page, and points its links at Segue. `url` is the poll's state, and
    /// `held` is what has been read already.
    pub async fn open_page(
        &mut self,
        mut held: Vec<u8>,
        driver: &Driver,
        caller: &Caller,
        url: &UrlState,
    ) -> Result<(), CallError> {
        let (mut may_have_rows, mut columns, mut may_be_spooled) = (true, None, false);
        if url.retryable || url.spools {
            let mut opening = Opening::default();
            while !opening.finds_rows(&held) && !self.body.is_done() && held.len() < MAX_HELD {
                held.extend_from_slice(self.body.read().await?.unwrap_or_default());
            }
            may_have_rows = opening.finds_rows(&held) || !self.body.is_done();
            columns = url.retryable.then(|| opening.columns(&held)).flatten();
            may_be_spooled = opening.is_spooled() || (may_have_rows && !opening.finds_rows(&held));
        }
        let head = loop {
            let done = self.body.is_done();
            if done || held.len() >= SMALL_PAGE || self.size.is_some_and(|size| size >= SMALL_PAGE) {
                match Head::parse(&held) {
                    Ok(head) => break head,
                    Err(HeadError::Incomplete) if !done && held.len() < MAX_HEAD => {}
                    Err(_) => return Err(NOT_A_PAGE),
                }
            }
            held.extend_from_slice(self.body.read().await?.unwrap_or_default());
        };

        let next = head.next_uri().map(|uri| leads_to(&driver.fleet, uri, self.from, caller));
        let next_url = url.after_page(may_have_rows, columns, url.delivered.filter(|_| !may_have_rows));
        self.start = pointed_at_segue(&head, &held, next.as_ref().unwrap_or(self.from), caller, &next_url);
        let original_size = if self.body.is_done() { Some(held.len()) } else { self.size };
        self.size = original_size.map(|size| size - held.len() + self.start.len());

        let mut error_name = None;
        if next.is_none() || !self.body.is_framed() {
            let tail = self.tail.insert(Box::default());
            tail.feed(&held);
            if self.body.is_done() && !tail.is_whole() {
                return Err(CallError::Dropped);
            }
            if next_url.retryable {
                error_name = tail.report().error_name().map(str::to_owned);
            }
        }
        if next.is_some() && self.body.is_done() {
            reports::sample(driver, head.id, &held, url);
        }
        if url.translated_from.is_some() || may_be_spooled {
            let conversion = self.conversion.insert(Box::new(Conversion::new(url.translated_from)));
            self.start = conversion
                .feed(&self.start, &mut relink(driver, self.from, caller))
                .map_err(|_| NOT_A_PAGE)?;
            self.size = self.body.is_done().then_some(self.start.len());
        }
        self.translated_from = url.translated_from;
        self.is_compressible = true;
        self.page = Some(PageFacts { id: head.id, next, may_have_rows, columns, error_name });
        Ok(())
    }

    /// Sends the reply, and notes the end of the query if this is its last page. An error leaves the body
    /// unterminated and closes the connection, so that it cannot pass for complete.
    pub async fn send(
        mut self,
        gateway: &Gateway,
        session: &mut ServerSession,
        caller: &Caller,
        url: &UrlState,
    ) -> Result<()> {
        let encoder = self.write_header(session, caller).await?;
        self.write_body(session, encoder, &mut relink(&gateway.driver, self.from, caller)).await?;
        if let Some(page) = &self.page {
            count_page(self.body.reply.bytes_received(), session);
            if let (None, Some(tail)) = (&page.next, self.tail) {
                let last = LastPage::new(*tail, url);
                Box::pin(polls::last_page_delivered(&gateway.driver, page.id, self.from, url, last)).await;
            }
        }
        self.body.reply.release().await;
        Ok(())
    }

    async fn write_header(
        &mut self,
        session: &mut ServerSession,
        caller: &Caller,
    ) -> Result<Option<Box<Encoder>>> {
        let request = session.req_header();
        let mut headers =
            headers::for_client(self.body.reply.headers(), caller, self.from, self.translated_from);
        // HTTP/1.0 has no chunks, so only a length can show it a body that was cut short.
        let has_chunks = request.version != Version::HTTP_10;
        let is_large_page = self.is_compressible && self.size.is_none_or(|size| size >= SMALL_PAGE);
        let encoding = (is_large_page && (has_chunks || self.size.is_none()))
            .then(|| codec::encoding_for(&request.headers, caller))
            .flatten();
        let encoder = encoding.map(|encoding| Encoder::new(encoding).map(Box::new)).transpose();
        let encoder = encoder.or_err(ErrorType::InternalError, "compressing")?;
        if let Some(encoding) = encoding {
            codec::declare(encoding, &mut headers);
        }
        match self.size.filter(|_| encoder.is_none()) {
            _ if request.method == Method::HEAD || self.status() == StatusCode::NO_CONTENT => None,
            Some(size) => headers.insert(CONTENT_LENGTH, size.into()),
            None if has_chunks => headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
            None => None,
        };
        reply::write_header(session, self.status(), headers).await?;
        Ok(encoder)
    }

    async fn write_body(
        &mut self,
        session: &mut ServerSession,
        encoder: Option<Box<Encoder>>,
        relink: &mut impl FnMut(&str, bool) -> Option<String>,
    ) -> Result<()> {
        let (from, query) = (self.from, self.page.as_ref().map(|page| page.id));
        let cut_short = |cause: CallError| {
            note_failure(from, query, &cause);
            Error::new_up(ErrorType::ReadError)
        };
        let mut out = match encoder {
            Some(encoder) => BodyWriter::Compressing(encoder),
            None if self.body.is_done() => BodyWriter::Direct,
            None => BodyWriter::gathering(self.size),
        };
        out.write(session, &std::mem::take(&mut self.start)).await?;
        self.memory = None;
        while !self.body.is_done() {
            let mut reading = pin!(self.body.read());
            let read = match reading.as_mut().now_or_never() {
                Some(read) => read,
                // A client can use no part of a page before it has the whole.
                None if query.is_some() => reading.await,
                None => {
                    out.flush(session).await?;
                    reading.await
                }
            };
            if read.is_err() && query.is_none() {
                out.flush(session).await?;
            }
            let Some(piece) = read.map_err(cut_short)? else { break };
            if let Some(tail) = &mut self.tail {
                tail.feed(piece);
            }
            let converted = self.conversion.as_mut().map(|conversion| conversion.feed(piece, relink));
            let converted = converted.transpose().map_err(|_| cut_short(NOT_A_PAGE))?;
            out.write(session, converted.as_deref().unwrap_or(piece)).await?;
        }
        if self.tail.as_ref().is_some_and(|tail| !tail.is_whole()) {
            return Err(cut_short(CallError::Dropped));
        }
        out.finish(session).await
    }
}

/// Points a segment's URI at Segue if it leads to the coordinator. One that leads to storage is signed.
fn relink(driver: &Driver, from: &Member, caller: &Caller) -> impl FnMut(&str, bool) -> Option<String> {
    let mut is_fetched_here = false;
    move |uri, is_ack| {
        let (authority, target) = (BaseUrl::split(uri)?.0, target_on(from, uri));
        let is_own = (from.backend.url().has_authority(authority) || caller.has_authority(authority))
            && target.starts_with("/v1/spooled/");
        if !is_ack {
            is_fetched_here = is_own;
        } else if is_own
            && is_fetched_here
            && let Some(id) = target.rsplit('/').next()
        {
            driver.queries.holds.take(HoldKind::Segment, short_digest(id.as_bytes()), from.backend.id);
        }
        is_own
            .then(|| [caller.origin.clone(), UrlState::default().on(target, Some(from.backend.id))].concat())
    }
}

/// A URI on a host that is no known backend's stays with its issuer, which may just not know the name that it is
/// reached by.
pub fn leads_to(fleet: &Fleet, uri: &str, issuer: &Arc<Member>, caller: &Caller) -> Arc<Member> {
    match BaseUrl::split(uri) {
        Some((authority, _)) if !caller.has_authority(authority) => {
            fleet.snapshot().at_authority(authority, issuer).unwrap_or(issuer).clone()
        }
        _ => issuer.clone(),
    }
}

/// What a URI asks of `holder`, whose prefix the transport adds again.
pub fn target_on<'u>(holder: &Member, uri: &'u str) -> &'u str {
    holder.backend.url().without_prefix(BaseUrl::split(uri).map_or(uri, |(_, target)| target))
}

pub fn pointed_at_segue(
    head: &Head,
    page: &[u8],
    holder: &Member,
    caller: &Caller,
    url: &UrlState,
) -> Vec<u8> {
    let is_known =
        |authority: &str| holder.backend.url().has_authority(authority) || caller.has_authority(authority);
    head.rewrite(page, |link, uri, out| {
        let (authority, target) =
            (BaseUrl::split(uri).map_or("", |(authority, _)| authority), target_on(holder, uri));
        let mut backend_id = Some(holder.backend.id);
        let is_elsewhere = match link {
            // `query.info-url-template` can name any site.
            UriField::Info => {
                let is_on_next =
                    || head.next_uri().and_then(BaseUrl::split).is_none_or(|(next, _)| next == authority);
                !(is_known(authority) || (ui::is_query_page(target, head.id) && is_on_next()))
            }
            // Presto's `retryUrl` leads to a standby query on another cluster, which only its id can tell.
            UriField::Next if retried_query(target).is_some_and(|id| id != head.id) => {
                backend_id = backend_id.filter(|_| holder.backend.url().has_authority(authority));
                !is_known(authority)
            }
            UriField::Next | UriField::PartialCancel => false,
        };
        if is_elsewhere {
            return out.extend_from_slice(uri.as_bytes());
        }
        out.extend_from_slice(caller.origin.as_bytes());
        match link {
            UriField::Info if target.contains('#') && ui::is_query_page(target, head.id) => {
                out.extend_from_slice(ui::routed_query_page(head.id).as_bytes());
            }
            // The cluster's pages take their whole query string for the id.
            UriField::Info => out.extend_from_slice(target.as_bytes()),
            UriField::PartialCancel => UrlState::default().append_to(target, backend_id, out),
            UriField::Next => url.append_to(target, backend_id, out),
        }
    })
}

pub fn count_page(bytes_received: usize, session: &ServerSession) {
    METRICS.polls.inc();
    METRICS.page_bytes_received.inc_by(bytes_received as u64);
    METRICS.page_bytes_sent.inc_by(session.body_bytes_sent() as u64);
}

/// `query` is the one that the request was about, if any.
pub fn note_failure(member: &Member, query: Option<QueryId>, cause: &CallError) {
    METRICS.backend_errors.with_label_values(&[member.name()]).inc();
    tracing::warn!(
        backend = member.name(),
        query = query.as_ref().map(QueryId::as_str),
        "a request failed: {cause}"
    );
}
