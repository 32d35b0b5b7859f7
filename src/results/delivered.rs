//! The pages that a client has been sent, as they were sent. Nothing looks at their rows unless the read is resumed.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::Encoding;
use super::spool::{NotKept, Space, Spool};
use crate::link::Position;

pub struct SentPage {
    pub body: Bytes,
    pub encoding: Option<Encoding>,
    /// Where the rows are, once it is unpacked.
    pub rows: Range<usize>,
}

pub(super) struct Delivered {
    spool: Spool,
    /// Each begins where the one before it ends, and the first at the start of the result.
    pages: Vec<Entry>,
}

struct Entry {
    index: usize,
    encoding: Option<Encoding>,
    rows: Range<usize>,
    to: Position,
}

impl Delivered {
    pub fn new(space: &Arc<Space>) -> Self {
        Self { spool: Spool::new(space), pages: Vec::new() }
    }

    pub fn stays_in_memory(&self, size: usize) -> bool {
        self.spool.stays_in_memory(size)
    }

    /// The client has `from` before the page, and `to` after it. A page takes the place of any that began at the same position, since the client never got those.
    pub fn add(
        &mut self,
        SentPage { body, encoding, rows }: SentPage,
        from: Position,
        to: Position,
    ) -> Result<(), NotKept> {
        let before = match self.pages_up_to(from) {
            // It follows a page that the client never got.
            Err(_) if self.pages.last().is_some_and(|last| from.bytes <= last.to.bytes) => return Ok(()),
            before => before?,
        };
        if self.pages.get(before).is_none_or(|known| known.to != to) {
            self.pages.truncate(before);
            self.pages.push(Entry { index: self.spool.push(body)?, encoding, rows, to });
        }
        Ok(())
    }

    fn pages_up_to(&self, position: Position) -> Result<usize, NotKept> {
        let count = self.pages.partition_point(|page| page.to.bytes <= position.bytes);
        let reached = self.pages[..count].last().map_or(Position::default(), |page| page.to);
        if reached == position { Ok(count) } else { Err(NotKept::Elsewhere) }
    }

    /// The rows of each page, for a client that is at this position. It blocks.
    pub fn rows_up_to(
        &self,
        position: Position,
    ) -> Result<impl Iterator<Item = Result<Bytes, NotKept>>, NotKept> {
        Ok(self.pages[..self.pages_up_to(position)?].iter().map(|page| {
            let body = self.spool.get(page.index)?;
            let plain = page.encoding.map(|encoding| encoding.unpack(&body)).transpose()?;
            Ok(plain.map_or(body, Bytes::from).slice(page.rows.clone()))
        }))
    }
}
