//! The ids of queries.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_LEN: usize = 47;
const SUFFIX_ALPHABET: &[u8] = b"abcdefghijkmnpqrstuvwxyz23456789";

/// A query's id, such as `20260304_091500_00042_k7x2p`. Presto also lets a caller choose one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct QueryId {
    len: u8,
    bytes: [u8; MAX_LEN],
}

/// The suffix that one coordinator process gives all its query ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CoordinatorId([u8; 5]);

impl QueryId {
    /// Stands in until a query has an id.
    pub const NONE: Self = Self { len: 0, bytes: [0; MAX_LEN] };

    /// An id in the engines' form, for a query that no cluster has seen. `now` is in milliseconds since 1970.
    pub fn generate(now: i64, random: u64) -> Self {
        let letter = |index: u64| char::from(SUFFIX_ALPHABET[(random >> (5 * index)) as usize % 32]);
        let suffix: String = (0..5).map(letter).collect();
        let time = jiff::Timestamp::from_millisecond(now).unwrap_or_default().strftime("%Y%m%d_%H%M%S");
        format!("{time}_{:05}_{suffix}", (random >> 25) % 100_000).parse().expect("the form is a valid id")
    }

    /// A name for something that Segue tracks as it does queries.
    pub fn internal(kind: char, number: u64) -> Self {
        format!("segue_{kind}{number:x}").parse().expect("the form is a valid id")
    }

    pub fn from_bytes(text: &[u8]) -> Option<Self> {
        if text.is_empty() || !text.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
            return None;
        }
        let mut bytes = [0; MAX_LEN];
        bytes.get_mut(..text.len())?.copy_from_slice(text);
        Some(Self { len: text.len() as u8, bytes })
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.bytes[..usize::from(self.len)]).expect("ids are ASCII")
    }

    /// `None` for an id that is not in the form that coordinators generate.
    pub fn coordinator(&self) -> Option<CoordinatorId> {
        let (counters, suffix) = self.as_str().split_at_checked(22)?;
        let generated = counters.bytes().enumerate().all(|(index, byte)| match index {
            8 | 15 | 21 => byte == b'_',
            _ => byte.is_ascii_digit(),
        });
        generated.then(|| suffix.parse().ok())?
    }
}

impl FromStr for QueryId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::from_bytes(text.as_bytes()).ok_or("expected a query id, such as 20260304_091500_00042_k7x2p")
    }
}

impl TryFrom<String> for QueryId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<QueryId> for String {
    fn from(id: QueryId) -> Self {
        id.as_str().to_owned()
    }
}

impl FromStr for CoordinatorId {
    type Err = std::array::TryFromSliceError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.as_bytes().try_into().map(Self)
    }
}

impl fmt::Display for QueryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for QueryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_generated_ids_name_a_coordinator() {
        let coordinator = |id: &str| id.parse::<QueryId>().unwrap().coordinator();
        assert_eq!(coordinator("20260304_091500_00042_k7x2p"), Some(CoordinatorId(*b"k7x2p")));
        assert_eq!(coordinator("chosen_by_a_presto_client_1"), None);
        assert_eq!(QueryId::generate(1_800_000_000_000, 7 << 25 | 1).as_str(), "20270115_080000_00007_baaaa");
        for bad in ["", "A", "a/b", "..", &"a".repeat(MAX_LEN + 1)] {
            assert!(bad.parse::<QueryId>().is_err(), "{bad}");
        }
    }
}
