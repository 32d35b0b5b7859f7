//! The secret in a query's URIs.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};

use crate::digest::short_digest;

/// Shows that a caller is the query's own client. Its id is public, and a dead coordinator checks no slug.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Token([u8; 32]);

impl Token {
    pub fn generate() -> Self {
        let mut digits = [0; 32];
        hex::encode_to_slice(random::<16>(), &mut digits).expect("each byte has two digits");
        Self(digits)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let digits: [u8; 32] = text.as_bytes().try_into().ok()?;
        digits.iter().all(u8::is_ascii_hexdigit).then_some(Self(digits))
    }

    pub(super) fn digits(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn bytes(&self) -> [u8; 16] {
        let mut bytes = [0; 16];
        // Only a token that was read from a damaged handover can have other digits.
        let _ = hex::decode_to_slice(self.0, &mut bytes);
        bytes
    }

    /// What may be stored of it.
    pub fn proof(&self) -> u64 {
        short_digest(&[b"proof", &self.0[..]].concat())
    }

    /// Makes bytes unreadable to anyone without the token, which is never stored.
    pub fn seal(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] = random();
        let sealing = self.key().seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::empty(),
            &mut bytes,
        );
        sealing.expect("statements are far below the cipher's limit");
        bytes.extend(nonce);
        bytes
    }

    pub fn open(&self, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = sealed.split_off(sealed.len().checked_sub(NONCE_LEN)?);
        let nonce = Nonce::try_assume_unique_for_key(&nonce).ok()?;
        let size = self.key().open_in_place(nonce, Aad::empty(), &mut sealed).ok()?.len();
        sealed.truncate(size);
        Some(sealed)
    }

    fn key(&self) -> LessSafeKey {
        let key = digest(&SHA256, &[b"key", &self.0[..]].concat());
        LessSafeKey::new(
            UnboundKey::new(&CHACHA20_POLY1305, key.as_ref()).expect("a digest is a key's length"),
        )
    }
}

#[cfg(not(test))]
pub fn random<const N: usize>() -> [u8; N] {
    use ring::rand::{SecureRandom, SystemRandom};

    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system gives random numbers");
    bytes
}

/// A simulation must be repeatable from its seed.
#[cfg(test)]
pub fn random<const N: usize>() -> [u8; N] {
    std::array::from_fn(|_| fastrand::u8(..))
}
