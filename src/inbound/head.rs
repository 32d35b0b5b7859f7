//! Waits for the whole head of an HTTP/1 request, which Pingora then parses.
//!
//! Pingora itself would keep 20 KB ready for each idle connection, allow a timeout for each read, and refuse a
//! head that is too large without saying why.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use http::HeaderMap;
use http::header::CONNECTION;
use pingora::protocols::Stream;
use pingora::protocols::http::ServerSession;
use pingora::time::timeout;
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};
use tokio::time::{Instant, Sleep, sleep_until};

use super::budget::FREE;
use super::reply::refuse_connection;
use super::{Budget, Refusal, Share};

/// Like the next, it is the most that Pingora parses.
pub const MAX_HEAD: usize = (1 << 20) - 1;
const MAX_FIELDS: usize = 256;
/// Every other header is looked for in it.
const MAX_CONNECTION_HEADER: usize = 256;

/// Finds the blank line that ends a head, however the head is split.
#[derive(Default)]
pub struct HeadScanner {
    scanned: usize,
    line_start: usize,
    lines: usize,
}

impl HeadScanner {
    /// Takes all that has arrived so far, and says whether the head is among it.
    pub fn is_whole(&mut self, arrived: &[u8]) -> Result<bool, Refusal> {
        if arrived.first().is_some_and(|first| !first.is_ascii_alphabetic() && !b"\r\n".contains(first)) {
            return Err(Refusal::NotHttp);
        }
        for offset in memchr::memchr_iter(b'\n', &arrived[self.scanned..]) {
            let end = self.scanned + offset;
            let is_blank = matches!(&arrived[self.line_start..end], b"" | b"\r");
            self.line_start = end + 1;
            if is_blank && self.lines > 0 {
                return Ok(true);
            }
            self.lines += usize::from(!is_blank);
            if self.lines > 1 + MAX_FIELDS {
                return Err(Refusal::TooManyHeaders);
            }
        }
        self.scanned = arrived.len();
        if arrived.len() < MAX_HEAD { Ok(false) } else { Err(Refusal::HeadersTooLarge) }
    }
}

pub struct Head {
    /// It may end with the start of the body.
    bytes: BytesMut,
    share: Option<Share>,
}

impl Head {
    /// The share, which only a large head has, must be kept until the request has been served.
    pub fn give_to(self, session: &mut ServerSession) -> Option<Share> {
        // This is Pingora's timeout for any further part of the head.
        session.set_keepalive(Some(1));
        session.set_pipelined_prefix(self.bytes);
        self.share
    }
}

/// Waits for `idle` until a request begins, and for `arrival` until its head has ended. `None` means that the
/// connection is over: its client has gone, or has been told why it is refused.
pub async fn read_head(
    stream: &mut Stream,
    idle: Duration,
    timer: &mut IdleTimer,
    arrival: Duration,
    budget: &Arc<Budget>,
) -> Option<Head> {
    let deadline = Instant::now() + idle;
    let bytes = poll_fn(|context| match first_bytes(stream, context) {
        Poll::Pending => timer.poll_until(deadline, context).map(|()| None),
        ready => ready,
    })
    .await?;
    if HeadScanner::default().is_whole(&bytes) == Ok(true) {
        return Some(Head { bytes, share: None });
    }
    // It is boxed so that an idle connection does not pay for its size.
    Box::pin(async {
        let rest = timeout(arrival, read_rest(stream, bytes, budget)).await;
        match rest.unwrap_or(Err(Refusal::TooSlow)) {
            Ok(head) => head,
            Err(refusal) => {
                refuse_connection(stream, refusal).await;
                None
            }
        }
    })
    .await
}

/// `None` if the client has gone.
fn first_bytes(stream: &mut Stream, context: &mut Context) -> Poll<Option<BytesMut>> {
    let mut space = [MaybeUninit::uninit(); 4096];
    let mut buffer = ReadBuf::uninit(&mut space);
    let read = ready!(Pin::new(stream).poll_read(context, &mut buffer));
    Poll::Ready((read.is_ok() && !buffer.filled().is_empty()).then(|| BytesMut::from(buffer.filled())))
}

/// One timer for all the requests of a connection. Setting one for each would add a hundredth to a poll's cost.
#[derive(Default)]
pub struct IdleTimer(Option<Pin<Box<Sleep>>>);

impl IdleTimer {
    fn poll_until(&mut self, deadline: Instant, context: &mut Context) -> Poll<()> {
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        // It is left set for an earlier request's deadline until that has passed.
        if sleep.deadline() > deadline {
            sleep.as_mut().reset(deadline);
        }
        while sleep.as_mut().poll(context).is_ready() {
            if sleep.deadline() == deadline {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
        Poll::Pending
    }
}

async fn read_rest(
    stream: &mut Stream,
    mut bytes: BytesMut,
    budget: &Arc<Budget>,
) -> Result<Option<Head>, Refusal> {
    let (mut scanner, mut share) = (HeadScanner::default(), None::<Share>);
    while !scanner.is_whole(&bytes)? {
        let allowed = match bytes.len() {
            ..FREE => FREE,
            size => {
                share
                    .get_or_insert_with(|| budget.share(MAX_HEAD))
                    .make_room(size + FREE.min(MAX_HEAD - size))
                    .await?
            }
        };
        let room = allowed - bytes.len();
        bytes.reserve(room);
        let mut space = (&mut bytes).limit(room);
        let read = match &mut share {
            Some(share) => share.receive(stream.read_buf(&mut space)).await?,
            None => stream.read_buf(&mut space).await,
        };
        let Ok(count @ 1..) = read else { return Ok(None) };
        if let Some(share) = &mut share {
            share.note_received(count);
        }
    }
    Ok(Some(Head { bytes, share }))
}

/// Checks a parsed head of either version of HTTP.
pub fn check_head(headers: &HeaderMap) -> Result<(), Refusal> {
    if headers.len() > MAX_FIELDS {
        Err(Refusal::TooManyHeaders)
    } else if headers.get(CONNECTION).is_some_and(|names| names.len() > MAX_CONNECTION_HEADER) {
        Err(Refusal::ConnectionHeaderTooLong)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict, and how many bytes it took, when they arrive one at a time.
    fn scan(request: &str) -> (Result<bool, Refusal>, usize) {
        let mut scanner = HeadScanner::default();
        let mut verdicts = (1..=request.len()).map(|end| (scanner.is_whole(&request.as_bytes()[..end]), end));
        verdicts.find(|(verdict, _)| *verdict != Ok(false)).unwrap_or((Ok(false), request.len()))
    }

    #[test]
    fn a_head_ends_at_its_first_blank_line() {
        assert_eq!(scan("GET / HTTP/1.1\r\nA: b\r\n\r\nbody\r\n\r\n"), (Ok(true), 24));
        assert_eq!(scan("\r\n\r\nGET / HTTP/1.1\n\n"), (Ok(true), 20));
        assert_eq!(scan("GET / HTTP/1.1\r\nA: b\r\n").0, Ok(false));
        assert_eq!(scan("\u{16}\u{3}\u{1}"), (Err(Refusal::NotHttp), 1));
    }

    #[test]
    fn the_limits_are_exact() {
        let with = |fields: String| scan(&format!("GET / HTTP/1.1\r\n{fields}\r\n")).0;
        assert_eq!(with("A: 1\r\n".repeat(256)), Ok(true));
        assert_eq!(with("A: 1\r\n".repeat(257)), Err(Refusal::TooManyHeaders));
        assert_eq!(with(format!("A: {}\r\n", "x".repeat(MAX_HEAD - 23))), Ok(true));
        assert_eq!(with(format!("A: {}\r\n", "x".repeat(MAX_HEAD - 22))), Err(Refusal::HeadersTooLarge));
    }
}
