//! Compression for clients, and decompression for the backends that send gzip.

use std::io::{self, Write};
use std::sync::Arc;

use flate2::write::{GzDecoder, GzEncoder};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, TRANSFER_ENCODING, VARY};
use http::{HeaderMap, HeaderValue};

use crate::identity::Caller;
use crate::results::Encoding;
use crate::upstream::{CallError, Reply};

/// It packs a result page nearly as well as the engines do, five times as fast.
const GZIP_LEVEL: u32 = 2;

/// A quarter of a millisecond's work.
const SLICE: usize = 32 * 1024;

thread_local! {
    /// However many pages a thread is compressing, it looks for other clients' polls after every slice.
    static TURN: Arc<tokio::sync::Mutex<()>> = Arc::default();
}

/// The best that the client accepts.
pub fn encoding_for(request: &HeaderMap, caller: &Caller) -> Option<Encoding> {
    best_accepted(request).filter(|_| caller.config.compression)
}

fn best_accepted(request: &HeaderMap) -> Option<Encoding> {
    [Encoding::Zstd, Encoding::Gzip].into_iter().find(|encoding| accepts(request, encoding.name()))
}

pub fn declare(encoding: Encoding, headers: &mut HeaderMap) {
    headers.insert(CONTENT_ENCODING, HeaderValue::from_static(encoding.name()));
    headers.insert(VARY, HeaderValue::from_static("Accept-Encoding"));
}

/// For a body that streams. A whole page is packed faster, by `Encoding::pack`.
pub enum Encoder {
    Gzip(GzEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Encoder {
    pub fn new(encoding: Encoding) -> io::Result<Self> {
        Ok(match encoding {
            Encoding::Gzip => Self::Gzip(GzEncoder::new(Vec::new(), flate2::Compression::new(GZIP_LEVEL))),
            Encoding::Zstd => Self::Zstd(zstd::Encoder::new(Vec::new(), Encoding::ZSTD_LEVEL)?),
        })
    }

    /// Returns all output that the caller has not yet cleared.
    pub async fn compress(&mut self, piece: &[u8]) -> io::Result<&mut Vec<u8>> {
        for slice in piece.chunks(SLICE) {
            let _turn = TURN.with(Arc::clone).lock_owned().await;
            match self {
                Self::Gzip(encoder) => encoder.write_all(slice)?,
                Self::Zstd(encoder) => encoder.write_all(slice)?,
            }
            tokio::task::yield_now().await;
        }
        Ok(match self {
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::Zstd(encoder) => encoder.get_mut(),
        })
    }

    pub fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}

pub fn accepts(request: &HeaderMap, encoding: &str) -> bool {
    let offers = request.get_all(ACCEPT_ENCODING).into_iter().filter_map(|value| value.to_str().ok());
    offers.flat_map(|offers| offers.split(',')).any(|offer| {
        let (name, quality) = offer.split_once(';').unwrap_or((offer, ""));
        let refused = quality.split_once('=').is_some_and(|(_, quality)| quality.trim().parse() == Ok(0.0));
        name.trim().eq_ignore_ascii_case(encoding) && !refused
    })
}

/// A reply's body as plain bytes, in pieces of bounded size.
pub struct PlainBody<'e> {
    pub reply: Reply<'e>,
    inflater: Option<Box<Inflater>>,
}

struct Inflater {
    decoder: GzDecoder<Vec<u8>>,
    input: Vec<u8>,
    consumed: usize,
    done: bool,
}

impl<'e> PlainBody<'e> {
    pub fn new(mut reply: Reply<'e>) -> Result<Self, CallError> {
        let is_empty = reply.is_done();
        let inflater = match reply.headers().get(CONTENT_ENCODING).map(HeaderValue::as_bytes) {
            None | Some(b"identity") => None,
            Some(_) if is_empty => None,
            Some(b"gzip") => Some(Box::new(Inflater {
                decoder: GzDecoder::new(Vec::new()),
                input: Vec::new(),
                consumed: 0,
                done: false,
            })),
            Some(_) => return Err(CallError::Invalid("it used an encoding that was not asked for")),
        };
        Ok(Self { reply, inflater })
    }

    /// The size of the whole body, if the backend gave it.
    pub fn size(&self) -> Option<usize> {
        let size =
            self.reply.headers().get(http::header::CONTENT_LENGTH).filter(|_| self.inflater.is_none())?;
        size.to_str().ok()?.parse().ok()
    }

    /// False if only the closing of the connection ends it, so that a body that was cut short looks whole.
    pub fn is_framed(&self) -> bool {
        let headers = self.reply.headers();
        headers.contains_key(http::header::CONTENT_LENGTH) || headers.contains_key(TRANSFER_ENCODING)
    }

    pub fn is_done(&mut self) -> bool {
        self.inflater.as_ref().map_or(self.reply.is_done(), |inflater| inflater.done)
    }

    /// The next piece, which may be empty. An early end is an error.
    pub async fn read(&mut self) -> Result<Option<&[u8]>, CallError> {
        let Some(inflater) = &mut self.inflater else { return self.reply.read().await };
        const CORRUPT: CallError = CallError::Invalid("its gzip is corrupt or cut short");
        if inflater.done {
            return Ok(None);
        }
        inflater.decoder.get_mut().clear();
        while inflater.consumed == inflater.input.len() {
            let Some(piece) = self.reply.read().await? else {
                inflater.decoder.try_finish().map_err(|_| CORRUPT)?;
                inflater.done = true;
                return Ok(Some(inflater.decoder.get_ref()));
            };
            piece.clone_into(&mut inflater.input);
            inflater.consumed = 0;
        }
        // One write yields at most 32 KiB, however well the input was packed.
        match inflater.decoder.write(&inflater.input[inflater.consumed..]) {
            Ok(0) | Err(_) => return Err(CORRUPT),
            Ok(consumed) => inflater.consumed += consumed,
        }
        Ok(Some(inflater.decoder.get_ref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_gets_the_best_encoding_that_it_accepts() {
        for (offer, expected) in [
            ("gzip, deflate, br, zstd", Some("zstd")),
            ("zstd;q=0, GZIP;q=0.5", Some("gzip")),
            ("gzip; q=0.0, br", None),
            ("identity", None),
        ] {
            let request = HeaderMap::from_iter([(ACCEPT_ENCODING, offer.parse().unwrap())]);
            assert_eq!(best_accepted(&request).map(Encoding::name), expected, "{offer}");
        }
    }
}
