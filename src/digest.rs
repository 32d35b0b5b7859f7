//! A short stand-in for bytes that are long or secret.

use ring::digest::{SHA256, digest};

/// URLs and the database hold these, so the function never changes.
pub fn short_digest(bytes: &[u8]) -> u64 {
    digest(&SHA256, bytes).as_ref()[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}
