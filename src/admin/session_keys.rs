//! The keys that sign the console's sessions.
//!
//! Each instance signs with a key of its own, and publishes the public half in the database. So a session counts on
//! every instance, and whoever can only read the database cannot make one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use parking_lot::Mutex;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use crate::clock::{self, Millis};
use crate::private_file;
use crate::store::{Store, StoreError};

const RENEW_EVERY: Millis = 3_600_000;

pub(super) struct SessionKeys {
    own: Ed25519KeyPair,
    public: String,
    /// Every instance's, with its expiry.
    known: Mutex<BTreeMap<String, Millis>>,
    /// Keeps those through a restart while the database is down.
    file: PathBuf,
}

impl SessionKeys {
    /// With a folder that cannot be written, the key lasts only as long as the process.
    pub fn new(state_dir: &Path) -> Self {
        let key_file = state_dir.join("session.key");
        let seed = std::fs::read(&key_file).ok().and_then(|seed| seed.try_into().ok()).unwrap_or_else(|| {
            let seed = crate::link::random::<32>();
            let _ = private_file::replace(&key_file, &seed);
            seed
        });
        let own = Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are a seed");
        let file = state_dir.join("session-keys.json");
        let known = std::fs::read(&file).ok().and_then(|text| serde_json::from_slice(&text).ok());
        Self {
            public: BASE64.encode(own.public_key()),
            own,
            known: Mutex::new(known.unwrap_or_default()),
            file,
        }
    }

    pub fn sign(&self, message: &[u8]) -> String {
        [BASE64.encode(message), self.public.clone(), BASE64.encode(self.own.sign(message))].join(".")
    }

    /// The message, if an instance has signed it.
    pub fn open(&self, signed: &str) -> Option<Vec<u8>> {
        let [message, key, signature] = Vec::from_iter(signed.splitn(3, '.')).try_into().ok()?;
        if key != self.public && self.known.lock().get(key).is_none_or(|expiry| *expiry < clock::now()) {
            return None;
        }
        let [message, key, signature] = [message, key, signature].map(|part| BASE64.decode(part).ok());
        let message = message?;
        UnparsedPublicKey::new(&ED25519, key?).verify(&message, &signature?).ok().map(|()| message)
    }

    /// Publishes this instance's key for as long as a session `lasts`, and learns the others'.
    pub async fn exchange(&self, store: &Store, lasts: Millis) -> Result<(), StoreError> {
        let (stored, needed) = (store.session_keys().await?, clock::now() + lasts);
        if stored.get(&self.public).is_none_or(|expiry| *expiry < needed + RENEW_EVERY) {
            store.publish_session_key(&self.public, needed + 2 * RENEW_EVERY).await?;
        }
        if std::mem::replace(&mut *self.known.lock(), stored.clone()) != stored {
            let (file, text) = (self.file.clone(), serde_json::json!(stored).to_string());
            let _ = tokio::task::spawn_blocking(move || private_file::replace(&file, text.as_bytes())).await;
        }
        Ok(())
    }
}
