//! A write buffer that a connection has only while it is being served.
//!
//! Pingora's own would stay with every idle connection. It also lies below TLS, so a reply's head and its body would
//! be two records.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use pingora::protocols::Stream;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

/// A page with no rows fits, and so goes out in one call.
const SIZE: usize = 16 << 10;

#[derive(Debug)]
pub struct Buffered(BufWriter<Stream>);

impl Buffered {
    pub fn wrap(stream: Stream) -> Stream {
        Box::new(Self(BufWriter::with_capacity(SIZE, stream)))
    }

    /// Call it once the reply has ended, which flushes it. `None` if the stream did not come from `wrap`.
    pub fn take_off(stream: Stream) -> Option<Stream> {
        Some(stream.into_any().downcast::<Self>().ok()?.0.into_inner())
    }

    fn inner(&self) -> &Stream {
        self.0.get_ref()
    }
}

impl AsyncRead for Buffered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Buffered {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

super::wrapped::pass_on_stream_traits!(Buffered);
