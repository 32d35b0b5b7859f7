//! One kept result, ready to send.
//!
//! All its rows go in one page. So a client has all of them or none, and can be given another run at any time.

use std::borrow::Cow;

use bytes::Bytes;

use super::Epoch;
use crate::clock::Millis;
use crate::engine::QueryId;
use crate::engine::page::{Closing, rest_of_cached_page};
use crate::results::Encoding;
use crate::sql::Slot;

const WORTH_PACKING: usize = 4096;
const GZIP_HEADER: usize = 10;
const GZIP_TRAILER: usize = 8;

pub struct Entry {
    pub rows: KeptRows,
    pub closing: Closing,
    /// The first id of the query whose run gave it.
    pub filled_by: QueryId,
    pub cpu_millis: u64,
    pub got_at: Millis,
    pub(super) began: Epoch,
    pub(super) slots: Vec<Slot>,
}

impl Entry {
    pub(super) fn size(&self) -> usize {
        self.rows.rest.len() + self.closing.size() + 2 * self.slots.len()
    }
}

/// A page but for its head, which has each client's own id and link.
#[derive(Clone)]
pub struct KeptRows {
    rest: Bytes,
    is_packed: bool,
    pub plain_size: usize,
    /// As history counts what is delivered.
    pub row_bytes: u64,
}

impl KeptRows {
    pub fn new(closing: &Closing, pages: &[Bytes]) -> Self {
        let plain = rest_of_cached_page(closing, pages);
        let packed = (plain.len() >= WORTH_PACKING).then(|| Encoding::Gzip.pack(&plain).ok()).flatten();
        // With a flag set, the header would be longer.
        let packed = packed.filter(|packed| packed[3] == 0);
        let row_bytes = pages.iter().map(|rows| rows.len() as u64 + 1).sum();
        Self {
            is_packed: packed.is_some(),
            plain_size: plain.len(),
            row_bytes,
            rest: packed.unwrap_or(plain).into_boxed_slice().into(),
        }
    }

    pub fn plain(&self, head: &str) -> Option<Vec<u8>> {
        let rest = if self.is_packed {
            Encoding::Gzip.unpack(&self.rest).ok()?.into()
        } else {
            Cow::from(&*self.rest)
        };
        Some([head.as_bytes(), &rest].concat())
    }

    /// The head goes before the packed rows as a stored block of the same stream. Java's clients read only one stream.
    pub fn gzip(&self, head: &str) -> Option<Vec<u8>> {
        let length = u16::try_from(head.len()).ok().filter(|_| self.is_packed)?;
        let (header, rest) = self.rest.split_at(GZIP_HEADER);
        let (blocks, trailer) = rest.split_at(rest.len() - GZIP_TRAILER);
        let mut check = crc32fast::Hasher::new();
        check.update(head.as_bytes());
        check.combine(&crc32fast::Hasher::new_with_initial_len(
            u32::from_le_bytes(*trailer.first_chunk()?),
            self.plain_size as u64,
        ));
        let (check, size) =
            (check.finalize().to_le_bytes(), ((head.len() + self.plain_size) as u32).to_le_bytes());
        Some(
            [
                header,
                &[0],
                &length.to_le_bytes(),
                &(!length).to_le_bytes(),
                head.as_bytes(),
                blocks,
                &check,
                &size,
            ]
            .concat(),
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_packed_page_is_one_gzip_stream_with_its_head() {
        let closing = Closing::of(br#"{"columns":[{"name":"n"}],"warnings":[]}"#).unwrap();
        for count in [0, 1, 5000] {
            let pages = Vec::from_iter((0..count).map(|number| Bytes::from(format!("[{number}]"))));
            let rows = KeptRows::new(&closing, &pages);
            let plain = rows.plain(r#"{"id":"q""#).unwrap();
            let page: Value = serde_json::from_slice(&plain).unwrap();
            assert_eq!(
                page["data"],
                json!((count > 0).then(|| Vec::from_iter((0..count).map(|number| [number]))))
            );
            let unpacked = rows.gzip(r#"{"id":"q""#).map(|packed| Encoding::Gzip.unpack(&packed).unwrap());
            assert_eq!(unpacked, (count == 5000).then_some(plain));
        }
    }
}
