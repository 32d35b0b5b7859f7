//! Passes the user of a client's certificate on to the clusters.
//!
//! The request itself is changed, before anything else reads it. So routing, limits, history and the cluster all see
//! that user, and each poll brings a fresh token to whichever instance it reaches.

mod subject;

use std::sync::{Arc, Weak};
use std::time::Duration;

use http::header::{AUTHORIZATION, ORIGIN};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use moka::sync::Cache;
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, UnixTime};
use serde_json::{Value, json};

use super::{Caller, is_forwarded};
use crate::clock::{self, Millis};
use crate::config::{Config, IdentitySettings};
use crate::engine::{ClientHeaders, Engine, Statement, header_value, jwt_claim};

/// A user has one token for each such period, and it lasts for two.
const PERIOD: Millis = 5 * 60_000;
/// A connection may outlast its certificate by this long.
const CHECK_EVERY: Millis = 10_000;
const MAX_TOKENS: u64 = 50_000;

/// The certificates that one connection's client has proved to hold.
pub struct Presented {
    chain: Vec<CertificateDer<'static>>,
    checked: Mutex<Option<Checked>>,
}

struct Checked {
    config: Weak<Config>,
    until: Millis,
    login: Result<Login, String>,
}

#[derive(Clone)]
struct Login {
    user: HeaderValue,
    authorization: Option<HeaderValue>,
}

impl Presented {
    pub fn new(chain: Vec<CertificateDer<'static>>) -> Self {
        Self { chain, checked: Mutex::default() }
    }
}

/// Headers to set, and with no value to remove.
pub type HeaderChanges = Vec<(&'static HeaderName, Option<HeaderValue>)>;

/// Makes the tokens.
pub struct TokenIssuer {
    /// By their header and claims. A user's connections share one, so what Segue remembers of a login stays of use.
    tokens: Cache<String, HeaderValue>,
}

impl Default for TokenIssuer {
    fn default() -> Self {
        let lasts = Duration::from_millis(PERIOD.unsigned_abs());
        Self { tokens: Cache::builder().max_capacity(MAX_TOKENS).time_to_live(lasts).build() }
    }
}

impl TokenIssuer {
    /// What makes a request of the query protocol its certificate holder's. The error is a refusal.
    pub fn sign_in(
        &self,
        presented: Option<&Presented>,
        request: &HeaderMap,
        caller: &Caller,
    ) -> Result<HeaderChanges, (StatusCode, String)> {
        let Some(settings) = &caller.config.identity else { return Ok(Vec::new()) };
        // A proxy's certificate is not its callers', and a browser shows its user's on behalf of any site.
        let is_for_others = caller.is_behind_trusted_proxy()
            || is_forwarded(request)
            || request.contains_key(ORIGIN)
            || request.contains_key("sec-fetch-site");
        let Some(presented) = presented.filter(|_| !is_for_others) else {
            let message = "this needs a client certificate, from a client that is not a proxy or a browser (identity.require_certificate)";
            return match settings.require_certificate {
                true => Err((StatusCode::UNAUTHORIZED, message.to_owned())),
                false => Ok(Vec::new()),
            };
        };
        let Login { user, authorization } = self
            .login(presented, &caller.config, settings)
            .map_err(|why| (StatusCode::FORBIDDEN, format!("the client certificate is refused: {why}")))?;
        let (client, mut changes) = (ClientHeaders::new(request), Vec::with_capacity(5));
        // Clients send their system's user unasked, so that is replaced. This is a wish to be somebody else.
        let (named, original) =
            (client.text(&client.names().user), client.text(&client.names().original_user));
        if named.zip(original).is_some_and(|(named, original)| named != original) {
            return Err((
                StatusCode::FORBIDDEN,
                "the holder of a certificate cannot act as another user".to_owned(),
            ));
        }
        for engine in Engine::ALL {
            let names = engine.headers();
            let is_spoken = client.family.is_none_or(|family| family == engine);
            changes.extend([(&names.user, is_spoken.then(|| user.clone())), (&names.original_user, None)]);
        }
        static LOGIN: HeaderName = AUTHORIZATION;
        changes.extend(authorization.map(|token| (&LOGIN, Some(token))));
        Ok(changes)
    }

    /// A resumed TLS session skips the handshake's check, and a connection may outlast the file. So this checks again.
    fn login(
        &self,
        presented: &Presented,
        config: &Arc<Config>,
        settings: &IdentitySettings,
    ) -> Result<Login, String> {
        let (mut checked, now) = (presented.checked.lock(), clock::now());
        if let Some(known) =
            checked.as_ref().filter(|known| now < known.until && known.config.as_ptr() == Arc::as_ptr(config))
        {
            return known.login.clone();
        }
        let check = || {
            let (own, issuers) = presented.chain.split_first().ok_or("it is empty")?;
            settings
                .verifier
                .verify_client_cert(own, issuers, UnixTime::now())
                .map_err(|error| error.to_string())?;
            let user = subject::user_of(own, settings)?;
            let authorization = self.token(&user, now, settings)?;
            Ok(Login { user: header_value(&user).map_err(|error| error.to_string())?, authorization })
        };
        checked
            .insert(Checked { config: Arc::downgrade(config), until: now + CHECK_EVERY, login: check() })
            .login
            .clone()
    }

    fn token(
        &self,
        user: &str,
        now: Millis,
        settings: &IdentitySettings,
    ) -> Result<Option<HeaderValue>, String> {
        let Some(key) = &settings.signing_key else { return Ok(None) };
        let issued = now - now % PERIOD;
        let mut claims = json!({"sub": user, &settings.user_claim: user, "iat": issued / 1000, "exp": (issued + 2 * PERIOD) / 1000});
        for (name, value) in [("iss", &settings.issuer), ("aud", &settings.audience)] {
            if let Some(value) = value {
                claims[name] = value.as_str().into();
            }
        }
        let sign = || {
            let mut value = HeaderValue::try_from(format!("Bearer {}", key.sign(&claims)?)).ok()?;
            value.set_sensitive(true);
            Some(value)
        };
        let token = self.tokens.optionally_get_with(format!("{}{claims}", key.public), sign);
        token.map(Some).ok_or_else(|| "Segue could not sign its token".to_owned())
    }
}

/// True if the statement has one of Segue's tokens, and names another user than that does. Presto would run it as
/// that user. It comes of sending a statement with no certificate, and polling with one.
pub fn names_another_user(statement: &Statement, config: &Config) -> bool {
    let holder = || {
        let key = config.identity.as_ref()?.signing_key.as_ref()?;
        let token = statement.headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?;
        token.starts_with(&key.header).then(|| header_value(&jwt_claim(token, "sub")?).ok())?
    };
    let Some(holder) = holder() else { return false };
    let names =
        Engine::ALL.into_iter().flat_map(|engine| [&engine.headers().user, &engine.headers().original_user]);
    let names = names.filter(|name| !statement.set_by_router.contains(name));
    names.flat_map(|name| statement.headers.get_all(name)).any(|named| *named != holder)
}

/// The public keys, as a JWKS.
pub fn key_set(config: &Config) -> Value {
    let keys = config
        .identity
        .iter()
        .flat_map(|settings| settings.signing_key.iter().chain(&settings.published_keys));
    json!({"keys": Vec::from_iter(keys.map(|key| &key.public))})
}
