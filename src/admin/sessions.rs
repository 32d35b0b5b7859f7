//! The console's sessions. One is a signed cookie, so it outlives a restart and an outage of the database. It ends
//! at its expiry, at a sign-out, or when its password or token changes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::COOKIE;
use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use cookie::Cookie;
use parking_lot::Mutex;
use ring::hmac;

use crate::clock::{self, Millis};
use crate::config::{AdminSettings, Grant, Secret};
use crate::private_file;
use crate::store::{SignOut, Store, StoreError};

pub const COOKIE_NAME: &str = "segue-session";
const LASTS: Millis = 12 * 3_600_000;
/// For each login. One more ends all its sessions, which takes a single entry.
const MAX_SIGN_OUTS: usize = 1000;
const SHARING_PERIOD: Duration = Duration::from_millis(750);

pub struct Sessions {
    key: hmac::Key,
    store: Arc<Store>,
    /// Keeps the sign-outs through a restart while the database is down.
    file: tokio::sync::Mutex<PathBuf>,
    sign_outs: Mutex<BTreeSet<SignOut>>,
}

/// A login and an expiry together name a session.
struct Session<'s> {
    grant: &'s Grant,
    login: i64,
    expiry: Millis,
}

impl Sessions {
    /// With a folder that cannot be written, sessions last only as long as the process.
    pub fn new(state_dir: &Path, store: Arc<Store>) -> Self {
        let key_file = state_dir.join("session.key");
        let key = std::fs::read(&key_file).ok().filter(|key| key.len() == 32).unwrap_or_else(|| {
            let key = crate::link::random::<32>();
            let _ = private_file::replace(&key_file, &key);
            key.to_vec()
        });
        let file = state_dir.join("sign-outs.json");
        let sign_outs = std::fs::read(&file).ok().and_then(|text| serde_json::from_slice(&text).ok());
        Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, &key),
            store,
            file: file.into(),
            sign_outs: Mutex::new(sign_outs.unwrap_or_default()),
        }
    }

    /// The value of a new session's cookie.
    pub fn begin(&self, login: &(Secret, Grant)) -> String {
        let expiry = clock::now() + LASTS;
        format!("{expiry}.{}", BASE64.encode(hmac::sign(&self.key, &signed_text(expiry, login))))
    }

    pub fn grant(&self, settings: &AdminSettings, headers: &HeaderMap) -> Option<Grant> {
        self.find(settings, headers).map(|session| session.grant.clone())
    }

    fn find<'s>(&self, settings: &'s AdminSettings, headers: &HeaderMap) -> Option<Session<'s>> {
        let cookies = headers.get_all(COOKIE).iter().filter_map(|value| value.to_str().ok());
        let cookie =
            cookies.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == COOKIE_NAME)?;
        let (expiry, signature) = cookie.value().split_once('.')?;
        let (expiry, signature) = (expiry.parse().ok()?, BASE64.decode(signature).ok()?);
        let mut logins = settings.users.iter().chain(&settings.tokens);
        let (_, grant) =
            logins.find(|login| hmac::verify(&self.key, &signed_text(expiry, login), &signature).is_ok())?;
        let login = crate::digest::short_digest(grant.name.as_bytes()).cast_signed();
        let ends_it =
            |out: &SignOut| out.login == login && (out.first_expiry..=out.last_expiry).contains(&expiry);
        let is_open = expiry > clock::now() && !self.sign_outs.lock().iter().any(ends_it);
        is_open.then_some(Session { grant, login, expiry })
    }

    /// Ends the session that the headers name, if any. It fails only if a restart would forget that.
    pub async fn end(&self, settings: &AdminSettings, headers: &HeaderMap) -> Result<(), StoreError> {
        let Some(Session { login, expiry, .. }) = self.find(settings, headers) else { return Ok(()) };
        let mut sign_out = SignOut { login, first_expiry: expiry, last_expiry: expiry };
        {
            let mut all = self.sign_outs.lock();
            if all.iter().filter(|other| other.login == login).count() >= MAX_SIGN_OUTS {
                // It lasts a minute longer than it must, so that such entries are few.
                (sign_out.first_expiry, sign_out.last_expiry) = (0, clock::now() + LASTS + 60_000);
            }
            all.insert(sign_out);
        }
        let is_saved = self.save().await;
        self.store
            .add_sign_outs(&[sign_out])
            .await
            .or_else(|error| if is_saved { Ok(()) } else { Err(error) })
    }

    async fn save(&self) -> bool {
        let file = self.file.lock().await;
        let (path, text) = (file.clone(), serde_json::json!(*self.sign_outs.lock()).to_string());
        let saving = tokio::task::spawn_blocking(move || private_file::replace(&path, text.as_bytes()));
        matches!(saving.await, Ok(Ok(())))
    }

    /// Tells other instances of the sign-outs here, and learns of theirs. Never returns.
    pub async fn share_sign_outs(self: Arc<Self>) {
        loop {
            // Until the database is open, a session that ended elsewhere is still taken here.
            let pause = if self.exchange().await.is_ok() { SHARING_PERIOD } else { SHARING_PERIOD / 8 };
            tokio::time::sleep(pause).await;
        }
    }

    async fn exchange(&self) -> Result<(), StoreError> {
        let stored = BTreeSet::from_iter(self.store.sign_outs().await?);
        let (unshared, has_news): (Vec<_>, _) = {
            let mut own = self.sign_outs.lock();
            own.retain(|sign_out| sign_out.last_expiry >= clock::now());
            let news = (own.difference(&stored).copied().collect(), !stored.is_subset(&own));
            own.extend(stored);
            news
        };
        if has_news {
            self.save().await;
        }
        if unshared.is_empty() { Ok(()) } else { self.store.add_sign_outs(&unshared).await }
    }
}

fn signed_text(expiry: Millis, (secret, grant): &(Secret, Grant)) -> Vec<u8> {
    format!("{expiry}\n{}\n{}", grant.name, secret.0).into()
}
