//! Fetches a read's next page while its client parses the last.

use std::sync::Arc;

use http::header::{ACCEPT_ENCODING, AUTHORIZATION};
use http::{HeaderMap, Method};

use super::Gateway;
use super::fetch::{Fetched, fetch};
use super::whole_page::WholePage;
use crate::digest::short_digest;
use crate::engine::request::FollowUp;
use crate::identity::Caller;
use crate::link::Link;
use crate::query::driver::polls::Poll;
use crate::query::driver::rows;
use crate::results::PollKey;

/// The page for this poll, if it was read ahead. A repeated poll gets the page that was sent before that.
pub async fn take(gateway: &Gateway, poll: &Poll<'_>) -> Option<Arc<WholePage>> {
    poll.link.state.reader?;
    gateway.read_ahead.take(poll.id, || PollKey::new(poll.link, client(poll.headers, poll.caller))).await
}

/// Call it once the page has gone to the client.
pub fn begin(gateway: &Gateway, poll: &Poll, sent: Arc<WholePage>) {
    let (Some((target, url)), Some(backend)) = (&sent.next, sent.facts.next.clone()) else { return };
    if !rows::may_read_ahead(&gateway.driver, url) {
        return;
    }
    // A client adds the same parameters to each link.
    let target = [target, poll.link.added()].concat();
    let (id, client) = (sent.facts.id, client(poll.headers, poll.caller));
    let next = PollKey::new(&Link::parse(&target), client);
    let (driver, headers, caller) = (gateway.driver.clone(), poll.headers.clone(), poll.caller.clone());
    gateway.read_ahead.begin(id, (PollKey::new(poll.link, client), sent), next, async move {
        let link = Link::parse(&target);
        let poll = Poll { id, backend: &backend, link: &link, headers: &headers, caller: &caller };
        match fetch(&driver, &poll, &backend, FollowUp::Poll, &Method::GET).await {
            Ok(Fetched::Whole(page)) => Some(page),
            _ => None,
        }
    });
}

/// A page that was fetched for one login, host name or encoding must not go to another.
fn client(headers: &HeaderMap, caller: &Caller) -> u64 {
    let value = |name| headers.get(name).map_or(&b""[..], |value| value.as_bytes());
    short_digest(&[value(AUTHORIZATION), value(ACCEPT_ENCODING), caller.origin.as_bytes()].join(&b'\n'))
}
