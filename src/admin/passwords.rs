//! Checks the passwords of `admin.users`, so that guesses take little from queries and from other callers.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use axum::http::StatusCode;
use moka::sync::Cache;
use ring::hmac;
use tokio::sync::Semaphore;

use super::{ApiError, Reply};
use crate::config::{AdminSettings, Grant, Secret};

/// A check takes a core and 19 MiB, so only one runs at a time.
static CHECKING: Semaphore = Semaphore::const_new(1);
/// Callers queue by their address, and the queues take turns. So many guesses from one address delay another
/// by one check.
const QUEUES: usize = 32;
const QUEUE_LENGTH: usize = 32;
/// A user who is forgotten only pays for another check.
const MAX_ACCEPTED: u64 = 10_000;

pub struct Passwords {
    key: hmac::Key,
    /// For each user, a digest of the password and the hash that last matched. A script then pays for one check.
    accepted: Cache<String, hmac::Tag>,
    hasher: RandomState,
    queues: [Queue; QUEUES],
}

struct Queue {
    places: Semaphore,
    front: Semaphore,
}

impl Default for Passwords {
    fn default() -> Self {
        Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, &crate::link::random::<32>()),
            accepted: Cache::new(MAX_ACCEPTED),
            hasher: RandomState::new(),
            queues: std::array::from_fn(|_| Queue {
                places: Semaphore::new(QUEUE_LENGTH),
                front: Semaphore::new(1),
            }),
        }
    }
}

impl Passwords {
    /// `None` if the name or the password is wrong.
    pub async fn check<'s>(
        &self,
        settings: &'s AdminSettings,
        caller: IpAddr,
        (name, password): (String, String),
    ) -> Reply<Option<&'s (Secret, Grant)>> {
        let user = settings.users.iter().find(|(_, grant)| grant.name == name);
        // An unknown name takes as long as a known one.
        let Some((hash, _)) = user.or(settings.users.first()) else { return Ok(None) };
        let login = [hash.0.as_bytes(), b"\n", password.as_bytes()].concat();
        let is_known = || {
            let digest = self.accepted.get(&name);
            digest.is_some_and(|digest| hmac::verify(&self.key, &login, digest.as_ref()).is_ok())
        };
        // Looking first would let a caller guess at full speed, taking each refusal for a wrong password.
        let queue = &self.queues[self.hasher.hash_one(caller) as usize % QUEUES];
        let _place = queue.places.try_acquire().map_err(|_| {
            let message =
                format!("{QUEUE_LENGTH} passwords from this address wait to be checked already; try again");
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
        })?;
        if is_known() {
            return Ok(user);
        }
        let _front = queue.front.acquire().await;
        if is_known() {
            return Ok(user);
        }
        let (turn, hash) = (CHECKING.acquire().await, hash.clone());
        let matches = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            Argon2::default().verify_password(password.as_bytes(), hash.0.as_str()).is_ok()
        });
        if !matches.await.unwrap_or(false) || user.is_none() {
            return Ok(None);
        }
        self.accepted.insert(name, hmac::sign(&self.key, &login));
        Ok(user)
    }
}

/// The value for `password_hash` in `admin.users`.
pub fn hash_password(password: &str) -> anyhow::Result<String> {
    Ok(Argon2::default().hash_password(password.as_bytes()).map_err(anyhow::Error::msg)?.to_string())
}
