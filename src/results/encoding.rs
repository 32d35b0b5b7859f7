//! Compression of a whole page.

use std::io::{self, Read};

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
        let mut packed = match self {
            Self::Zstd => zstd::bulk::compress(page, Self::ZSTD_LEVEL)?,
            Self::Gzip => {
                // What cannot be packed is stored, with five bytes before each block.
                let mut packed = vec![0; page.len() + page.len() / 1000 + 1024];
                let size =
                    isal::compress_into(page, &mut packed, isal::CompressionLevel::One, isal::Codec::Gzip);
                packed.truncate(size.map_err(|error| io::Error::other(error.to_string()))?);
                packed
            }
        };
        packed.shrink_to_fit();
        Ok(packed)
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
