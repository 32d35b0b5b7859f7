//! The console's sessions. One is a signed cookie, so it outlives a restart and an outage of the database. It ends
//! at its expiry, at a sign-out, or when the settings that it rests on change.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::session_keys::SessionKeys;
use crate::clock::{self, Millis};
use crate::config::{AdminSettings, Grant};
use crate::identity::credentials::cookies;
use crate::identity::sign_in::Login;
use crate::private_file;
use crate::store::{SignOut, Store, StoreError};

pub const COOKIE_NAME: &str = "segue-session";
const LASTS: Millis = 12 * 3_600_000;
/// For each login. One more ends all its sessions, which takes a single entry.
const MAX_SIGN_OUTS: usize = 1000;
const SHARING_PERIOD: Duration = Duration::from_millis(750);

pub struct Sessions {
    keys: SessionKeys,
    store: Arc<Store>,
    /// Keeps the sign-outs through a restart while the database is down.
    file: tokio::sync::Mutex<PathBuf>,
    sign_outs: Mutex<BTreeSet<SignOut>>,
}

/// A login and an expiry together name a session.
#[derive(Serialize, Deserialize)]
struct Session {
    grant: Grant,
    basis: u64,
    expiry: Millis,
}

impl Session {
    fn login(&self) -> i64 {
        crate::digest::short_digest(self.grant.name.as_bytes()).cast_signed()
    }
}

impl Sessions {
    pub fn new(state_dir: &Path, store: Arc<Store>) -> Self {
        let file = state_dir.join("sign-outs.json");
        let sign_outs = std::fs::read(&file).ok().and_then(|text| serde_json::from_slice(&text).ok());
        Self {
            keys: SessionKeys::new(state_dir),
            store,
            file: file.into(),
            sign_outs: Mutex::new(sign_outs.unwrap_or_default()),
        }
    }

    /// The value of a new session's cookie.
    pub fn begin(&self, Login { grant, basis }: Login) -> String {
        self.keys.sign(
            serde_json::json!(Session { grant, basis, expiry: clock::now() + LASTS }).to_string().as_bytes(),
        )
    }

    pub fn grant(&self, settings: &AdminSettings, headers: &HeaderMap) -> Option<Grant> {
        let Session { grant, basis, .. } = self.find(headers)?;
        Login { grant, basis }.still_grants(settings)
    }

    fn find(&self, headers: &HeaderMap) -> Option<Session> {
        let cookie = cookies(headers).find(|cookie| cookie.name() == COOKIE_NAME)?;
        let session: Session = serde_json::from_slice(&self.keys.open(cookie.value())?).ok()?;
        let (login, expiry) = (session.login(), session.expiry);
        let ends_it = |out: &SignOut| {
            [login, session.basis.cast_signed()].contains(&out.login)
                && (out.first_expiry..=out.last_expiry).contains(&expiry)
        };
        (expiry > clock::now() && !self.sign_outs.lock().iter().any(ends_it)).then_some(session)
    }

    /// Ends the session that the headers name, if any. It fails only if a restart would forget that.
    pub async fn end(&self, headers: &HeaderMap) -> Result<(), StoreError> {
        let Some((login, expiry)) = self.find(headers).map(|session| (session.login(), session.expiry))
        else {
            return Ok(());
        };
        let mut sign_out = SignOut { login, first_expiry: expiry, last_expiry: expiry };
        {
            let mut all = self.sign_outs.lock();
            if all.iter().filter(|other| other.login == login).count() >= MAX_SIGN_OUTS {
                // It lasts a minute longer than it must, so that such entries are few.
                sign_out.first_expiry = 0;
                sign_out.last_expiry = clock::now() + LASTS + 60_000;
            }
            all.insert(sign_out);
        }
        let is_saved = self.save().await;
        self.store
            .add_sign_outs(&[sign_out])
            .await
            .or_else(|error| if is_saved { Ok(()) } else { Err(error) })
    }

    /// Ends the sessions that a reload has taken the ground from, so that undoing it does not bring them back.
    pub fn reconfigure(&self, old: &AdminSettings, new: &AdminSettings) {
        let kept = BTreeSet::from_iter(Login::bases(new));
        let sign_out = |basis: u64| SignOut {
            login: basis.cast_signed(),
            first_expiry: 0,
            last_expiry: clock::now() + LASTS,
        };
        self.sign_outs.lock().extend(Login::bases(old).filter(|basis| !kept.contains(basis)).map(sign_out));
    }

    async fn save(&self) -> bool {
        let file = self.file.lock().await;
        let (path, text) = (file.clone(), serde_json::json!(*self.sign_outs.lock()).to_string());
        let saving = tokio::task::spawn_blocking(move || private_file::replace(&path, text.as_bytes()));
        matches!(saving.await, Ok(Ok(())))
    }

    /// Tells other instances of the key and the sign-outs here, and learns of theirs. Never returns.
    pub async fn share(self: Arc<Self>) {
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
        if !unshared.is_empty() {
            self.store.add_sign_outs(&unshared).await?;
        }
        self.keys.exchange(&self.store, LASTS).await
    }
}
