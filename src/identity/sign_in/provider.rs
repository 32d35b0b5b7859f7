//! An OpenID Connect provider: its addresses, its keys, and the check of its tokens.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use parking_lot::Mutex;
use serde_json::Value;
use url::Url;

use super::NotSignedIn;
use crate::config::{OidcSettings, provider_url};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER: usize = 1 << 20;
/// A key that the provider withdraws counts for this long.
const FRESH_FOR: Duration = Duration::from_secs(5 * 60);
/// Anybody can send a token with an unknown key.
const BETWEEN_READS: Duration = Duration::from_secs(1);
const LEEWAY_SECONDS: u64 = 30;

pub(super) struct Provider {
    pub settings: Arc<OidcSettings>,
    pub client: reqwest::Client,
    /// It stands while the provider is down.
    known: Mutex<Option<Arc<Metadata>>>,
    /// When the last read ended, and how.
    reading: tokio::sync::Mutex<Option<(Instant, Result<(), String>)>>,
}

pub(super) struct Metadata {
    issuer: String,
    pub authorization_url: Url,
    pub token_url: Url,
    pub user_info_url: Option<Url>,
    /// Otherwise the client's secret goes in the form.
    pub takes_basic_login: bool,
    keys: Vec<(Option<String>, DecodingKey)>,
    read: Instant,
}

pub(super) fn unavailable(error: impl std::fmt::Display) -> NotSignedIn {
    NotSignedIn::Unavailable(format!("The OIDC provider cannot be used now: {error:#}"))
}

impl Provider {
    pub fn new(settings: Arc<OidcSettings>) -> Result<Self, NotSignedIn> {
        let builder = crate::upstream::web_client_trusting(settings.ca.as_deref()).timeout(TIMEOUT);
        Ok(Self {
            settings,
            client: builder.build().map_err(unavailable)?,
            known: Mutex::default(),
            reading: None.into(),
        })
    }

    pub async fn json(request: reqwest::RequestBuilder) -> anyhow::Result<Value> {
        let reply = request.send().await.map_err(reqwest::Error::without_url)?;
        let body = crate::upstream::web_answer(reply, MAX_ANSWER).await?;
        serde_json::from_slice(&body).ok().filter(Value::is_object).context("its answer is not a JSON object")
    }

    pub async fn metadata(&self) -> Result<Arc<Metadata>, NotSignedIn> {
        let known = self.known.lock().clone();
        match known {
            Some(known) if known.read.elapsed() < FRESH_FOR || self.reading.try_lock().is_err() => Ok(known),
            Some(known) => Ok(self.read_since(Instant::now()).await.unwrap_or(known)),
            None => self.read_since(Instant::now()).await,
        }
    }

    /// Callers that wait together share one read.
    async fn read_since(&self, asked: Instant) -> Result<Arc<Metadata>, NotSignedIn> {
        let mut last = self.reading.lock().await;
        let result = match last.clone() {
            Some((ended, result))
                if ended >= asked || (result.is_err() && ended.elapsed() < BETWEEN_READS) =>
            {
                result
            }
            earlier => {
                tokio::time::sleep(
                    earlier
                        .map_or(Duration::ZERO, |(ended, _)| BETWEEN_READS.saturating_sub(ended.elapsed())),
                )
                .await;
                let read = self.read().await.map_err(|error| format!("{error:#}"));
                let result = read.map(|read| *self.known.lock() = Some(Arc::new(read)));
                if result.is_ok() {
                    tracing::debug!("the OIDC provider's keys have been read");
                }
                last.insert((Instant::now(), result)).1.clone()
            }
        };
        result
            .inspect_err(|error| tracing::warn!("cannot read the OIDC provider: {error}"))
            .map_err(unavailable)?;
        self.known.lock().clone().ok_or_else(|| unavailable("it has not been read"))
    }

    async fn read(&self) -> anyhow::Result<Metadata> {
        let OidcSettings { issuer, authorization_url, token_url, keys_url, .. } = &*self.settings;
        let (mut found, bare) = (Value::Null, issuer.trim_end_matches('/'));
        if [authorization_url, token_url, keys_url].contains(&&None) {
            let discovery = self.client.get(format!("{bare}/.well-known/openid-configuration"));
            found = Self::json(discovery).await.context("discovery failed")?;
            let named = found["issuer"].as_str().unwrap_or_default();
            ensure!(
                named.trim_end_matches('/') == bare,
                "it calls itself '{named}', which is not admin.oidc.issuer"
            );
        }
        let url = |own: &Option<Url>, name: &str| match own {
            Some(own) => Ok(own.clone()),
            None => provider_url(found[name].as_str().unwrap_or_default())
                .map_err(|problem| anyhow::anyhow!("{name}: {problem}")),
        };
        let set = Self::json(self.client.get(url(keys_url, "jwks_uri")?))
            .await
            .context("its keys cannot be read")?;
        // A set may also hold keys for encryption, and of kinds that Segue does not know.
        let keys = set["keys"].as_array().into_iter().flatten().filter(|key| key["use"] != "enc").filter_map(
            |key| {
                let key: Jwk = serde_json::from_value(key.clone()).ok()?;
                let decoding =
                    DecodingKey::from_jwk(&key).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
                Some((key.common.key_id, decoding))
            },
        );
        let methods = found["token_endpoint_auth_methods_supported"].as_array();
        Ok(Metadata {
            issuer: found["issuer"].as_str().unwrap_or(issuer).to_owned(),
            authorization_url: url(authorization_url, "authorization_endpoint")?,
            token_url: url(token_url, "token_endpoint")?,
            user_info_url: url(&None, "userinfo_endpoint").ok(),
            takes_basic_login: methods
                .is_none_or(|all| all.iter().any(|method| method == "client_secret_basic")),
            keys: keys.collect(),
            read: Instant::now(),
        })
    }

    /// The claims of a token that the provider has signed for one of these audiences, and that has not expired.
    pub async fn verify(&self, token: &str, audiences: &[String]) -> Result<Value, NotSignedIn> {
        let asked = Instant::now();
        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| NotSignedIn::BadToken("it is not a signed JWT".to_owned()))?;
        let check = |metadata: &Metadata| {
            let mut rules = Validation::new(header.alg);
            rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
            rules.set_issuer(&[&metadata.issuer]);
            rules.set_audience(audiences);
            rules.leeway = LEEWAY_SECONDS;
            rules.validate_nbf = true;
            let fits = |(id, key): &&(Option<String>, DecodingKey)| {
                (header.kid.is_none() || *id == header.kid) && key.family().algorithms().contains(&header.alg)
            };
            let mut results = metadata
                .keys
                .iter()
                .filter(fits)
                .map(|(_, key)| jsonwebtoken::decode::<Value>(token, key, &rules));
            results.find(|result| {
                !result.as_ref().is_err_and(|error| *error.kind() == ErrorKind::InvalidSignature)
            })
        };
        let known = self.metadata().await?;
        let result = match check(&known) {
            // The provider may have a new key.
            None if known.read < asked => check(self.read_since(asked).await?.as_ref()),
            result => result,
        };
        let why = match result.map(|result| result.map_err(jsonwebtoken::errors::Error::into_kind)) {
            Some(Ok(token)) => return Ok(token.claims),
            None => "none of the provider's keys has signed it".to_owned(),
            Some(Err(ErrorKind::ExpiredSignature)) => "it has expired".to_owned(),
            Some(Err(ErrorKind::ImmatureSignature)) => "it is not valid yet".to_owned(),
            Some(Err(ErrorKind::InvalidAudience)) => {
                "it is for another audience (admin.oidc.audiences)".to_owned()
            }
            Some(Err(ErrorKind::InvalidIssuer)) => "it is from another issuer".to_owned(),
            Some(Err(ErrorKind::MissingRequiredClaim(name))) => format!("it lacks the claim {name}"),
            Some(Err(_)) => "it is malformed".to_owned(),
        };
        Err(NotSignedIn::BadToken(why))
    }
}
