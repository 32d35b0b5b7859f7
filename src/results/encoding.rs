//! Compression of a whole page.

use std::cell::RefCell;
use std::io::{self, Read};

/// Each thread that packs pages keeps a buffer of up to this size.
const KEPT_ROOM: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Gzip,
    Zstd,
}

impl Encoding {
    /// It packs a page nearly as well as the engines' gzip does, ten times as fast.
    pub const ZSTD_LEVEL: i32 = 1;

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        }
    }

    pub fn pack(self, page: &[u8]) -> io::Result<Vec<u8>> {
        thread_local! {
            /// Clearing a new buffer for each page would add a fiftieth to its cost.
            static ROOM: RefCell<Vec<u8>> = RefCell::default();
        }
        ROOM.with_borrow_mut(|room| {
            // What cannot be packed is stored, with a few bytes before each block.
            let most = page.len() + page.len() / 128 + 1024;
            room.resize(most.max(room.len()), 0);
            let size = match self {
                Self::Zstd => zstd::bulk::compress_to_buffer(page, room, Self::ZSTD_LEVEL)?,
                Self::Gzip => isal::compress_into(page, room, isal::CompressionLevel::One, isal::Codec::Gzip)
                    .map_err(|error| io::Error::other(error.to_string()))?,
            };
            let packed = room[..size].to_vec();
            room.truncate(KEPT_ROOM);
            room.shrink_to(KEPT_ROOM);
            Ok(packed)
        })
    }

    pub(super) fn unpack(self, packed: &[u8]) -> io::Result<Vec<u8>> {
        let mut page = Vec::new();
        match self {
            Self::Gzip => flate2::bufread::GzDecoder::new(packed).read_to_end(&mut page)?,
            Self::Zstd => zstd::Decoder::with_buffer(packed)?.read_to_end(&mut page)?,
        };
        Ok(page)
    }
}
