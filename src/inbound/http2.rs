//! Gives the headers of HTTP/2 requests the deadline and the budget that those of HTTP/1 have.
//!
//! Pingora shows a request only once its headers have ended, so this follows the frames on their way in.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pingora::protocols::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;

use super::budget::FREE;
use super::{Budget, MAX_HEAD, Refusal};

const PREFACE: usize = 24;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

/// Headers that have begun to arrive, and have not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unfinished {
    /// How many blocks of headers came before on the connection.
    number: u64,
    pub size: usize,
}

#[derive(Debug)]
pub struct FrameScanner {
    /// The part of the next frame's header that has arrived.
    header: Vec<u8>,
    /// What is left of the current frame, or of the preface.
    remaining: usize,
    ends_block: bool,
    blocks: u64,
    pub unfinished: Option<Unfinished>,
}

impl Default for FrameScanner {
    fn default() -> Self {
        Self { header: Vec::new(), remaining: PREFACE, ends_block: false, blocks: 0, unfinished: None }
    }
}

impl FrameScanner {
    pub fn feed(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.remaining > 0 {
                let count = self.remaining.min(bytes.len());
                bytes = &bytes[count..];
                self.remaining -= count;
                if let Some(unfinished) = &mut self.unfinished {
                    unfinished.size += count;
                }
            } else {
                let (part, rest) = bytes.split_at(bytes.len().min(9 - self.header.len()));
                bytes = rest;
                self.header.extend_from_slice(part);
                let [high, middle, low, kind, flags, _, _, _, _] = self.header[..] else { return };
                self.header.clear();
                self.remaining = u32::from_be_bytes([0, high, middle, low]) as usize;
                self.ends_block = matches!(kind, HEADERS | CONTINUATION) && flags & END_HEADERS != 0;
                if kind == HEADERS && self.unfinished.is_none() {
                    self.unfinished = Some(Unfinished { number: self.blocks, size: 0 });
                    self.blocks += 1;
                }
            }
            if self.remaining == 0 && self.ends_block {
                self.unfinished = None;
            }
        }
    }
}

/// Runs `serve` on the connection, and drops the connection if a request's headers are too slow to arrive.
pub async fn serve_http2<F: Future>(
    stream: Stream,
    arrival: Duration,
    budget: &Arc<Budget>,
    serve: impl FnOnce(Stream) -> F,
) {
    let client = super::peer_of_stream(&stream);
    let (sender, mut unfinished) = watch::channel(None);
    let allowed = Arc::new(AtomicUsize::new(FREE));
    let watched =
        Watched { stream, frames: FrameScanner::default(), unfinished: sender, allowed: allowed.clone() };
    let mut serving = pin!(serve(Box::new(watched)));
    // It makes progress on the connection, and is false once that has ended.
    let mut advance = async |unfinished: &mut watch::Receiver<Option<Unfinished>>| {
        tokio::select! {
            _ = &mut serving => false,
            changed = unfinished.changed() => changed.is_ok(),
        }
    };
    loop {
        let Some(first) = *unfinished.borrow_and_update() else {
            if advance(&mut unfinished).await {
                continue;
            }
            return;
        };
        let follow = async {
            let (mut share, mut size) = (budget.share(MAX_HEAD), 0);
            loop {
                let latest = *unfinished.borrow_and_update();
                let Some(block) = latest.filter(|block| block.number == first.number) else {
                    return Ok(true);
                };
                share.note_received(block.size - std::mem::replace(&mut size, block.size));
                let is_open = if size > MAX_HEAD {
                    return Err(Refusal::HeadersTooLarge);
                } else if size > FREE {
                    allowed.store(share.make_room(size).await?, Ordering::Relaxed);
                    share.receive(advance(&mut unfinished)).await?
                } else {
                    advance(&mut unfinished).await
                };
                if !is_open {
                    return Ok(false);
                }
            }
        };
        match tokio::time::timeout(arrival, follow).await.unwrap_or(Err(Refusal::TooSlow)) {
            Ok(true) => allowed.store(FREE, Ordering::Relaxed),
            Ok(false) => return,
            Err(refusal) => return refusal.report(client),
        }
    }
}

/// The connection, with every read shown to a `FrameScanner`.
#[derive(Debug)]
struct Watched {
    stream: Stream,
    frames: FrameScanner,
    unfinished: watch::Sender<Option<Unfinished>>,
    /// Reading pauses while unfinished headers are larger than this.
    allowed: Arc<AtomicUsize>,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.frames.unfinished.is_some_and(|block| block.size > self.allowed.load(Ordering::Relaxed)) {
            // `serve_http2` has heard of the size, and polls again only when it has found the memory.
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let before = self.frames.unfinished;
        self.frames.feed(&buffer.filled()[start..]);
        if self.frames.unfinished != before {
            self.unfinished.send_replace(self.frames.unfinished);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl Watched {
    fn inner(&self) -> &Stream {
        &self.stream
    }
}

super::wrapped::pass_on_stream_traits!(Watched);
