//! How far a result has come, in a form that fits in a URL.

use std::fmt;

use polyval::universal_hash::UniversalHash;
use polyval::{BLOCK_SIZE, Polyval};

use super::Token;

/// A place in the text of a result, which is its rows as JSON with a comma after each. So it does not depend on
/// where the pages end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub bytes: u64,
    /// POLYVAL (RFC 8452) of all the text so far, with the query's token for its key. Two different gigabytes have the
    /// same digest for at most one key in 2^102, and whoever writes a table does not know the key.
    digest: [u8; BLOCK_SIZE],
}

impl Position {
    /// `rows` is what a page has between the brackets of its `data`.
    pub fn after(self, rows: &[u8], token: &Token) -> Self {
        if rows.is_empty() {
            return self;
        }
        let hash = Polyval::new(&token.bytes().into());
        self.extended(rows, &hash).extended(b",", &hash)
    }

    /// POLYVAL is linear and pads with zeros. So the digest is all the state that it needs to go on, even from the
    /// middle of a block.
    fn extended(mut self, text: &[u8], hash: &Polyval) -> Self {
        let digest_of = |first: [u8; BLOCK_SIZE], rest: &[u8]| -> [u8; BLOCK_SIZE] {
            let mut hash = hash.clone();
            hash.update(&[first.into()]);
            hash.update_padded(rest);
            hash.finalize().into()
        };
        let filled = self.bytes as usize % BLOCK_SIZE;
        let (filling, rest) = text.split_at(text.len().min((BLOCK_SIZE - filled) % BLOCK_SIZE));
        if !filling.is_empty() {
            let mut block = [0; BLOCK_SIZE];
            block[filled..filled + filling.len()].copy_from_slice(filling);
            self.digest = xor(self.digest, &digest_of(block, &[]));
        }
        if !rest.is_empty() {
            let (first, rest) = rest.split_at(rest.len().min(BLOCK_SIZE));
            self.digest = digest_of(xor(self.digest, first), rest);
        }
        self.bytes = self.bytes.saturating_add(text.len() as u64);
        self
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        if text.is_empty() {
            return Some(Self::default());
        }
        let (bytes, digest) = text.split_once('-')?;
        let digest = u128::from_str_radix(digest, 16).ok()?.to_le_bytes();
        Some(Self { bytes: u64::from_str_radix(bytes, 16).ok()?, digest })
    }
}

/// The start of a result is written as nothing.
impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.bytes {
            0 => Ok(()),
            bytes => write!(f, "{bytes:x}-{:x}", u128::from_le_bytes(self.digest)),
        }
    }
}

fn xor(mut block: [u8; BLOCK_SIZE], other: &[u8]) -> [u8; BLOCK_SIZE] {
    block.iter_mut().zip(other).for_each(|(byte, other)| *byte ^= other);
    block
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_properties())]

        #[test]
        fn it_is_the_polyval_of_the_whole_text_wherever_the_pages_end(
            rows in prop::collection::vec("[a-z]{1,40}", 1..12),
            size in 1..5_usize,
        ) {
            let token = Token::generate();
            let after = |position: Position, page: &[String]| position.after(page.join(",").as_bytes(), &token);
            let position = rows.chunks(size).fold(Position::default(), after);
            let (text, mut hash) = (rows.join(",") + ",", Polyval::new(&token.bytes().into()));
            hash.update_padded(text.as_bytes());
            prop_assert_eq!(position, Position { bytes: text.len() as u64, digest: hash.finalize().into() });
            prop_assert_eq!(Position::parse(&position.to_string()), Some(position));
        }
    }
}
