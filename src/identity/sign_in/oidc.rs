//! OpenID Connect's code flow, and the tokens that scripts bring.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use http::header::{ACCEPT, CONTENT_TYPE};
use serde_json::Value;
use url::Url;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::NotSignedIn;
use super::provider::{Provider, unavailable};
use crate::config::{OidcSettings, Person};

/// One browser's visit to the provider. Its state, nonce and PKCE verifier all follow from a secret that the browser
/// keeps, so any instance can finish it.
pub struct Flow {
    pub secret: String,
    pub redirect_url: String,
}

/// What the provider sends the browser back with.
pub struct Callback {
    pub code: String,
    pub state: String,
}

fn digest(text: &str) -> String {
    BASE64.encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()))
}

impl Flow {
    fn derive(&self, purpose: &str) -> String {
        digest(&format!("{purpose} {}", self.secret))
    }

    pub fn state(&self) -> String {
        self.derive("state")
    }
}

pub(super) async fn authorization_url(provider: &Provider, flow: &Flow) -> Result<Url, NotSignedIn> {
    let mut url = provider.metadata().await?.authorization_url.clone();
    url.query_pairs_mut().extend_pairs([
        ("response_type", "code"),
        ("client_id", &provider.settings.client_id),
        ("redirect_uri", &flow.redirect_url),
        ("scope", &provider.settings.scopes.join(" ")),
        ("state", &flow.state()),
        ("nonce", &flow.derive("nonce")),
        ("code_challenge", &digest(&flow.derive("verifier"))),
        ("code_challenge_method", "S256"),
    ]);
    Ok(url)
}

pub(super) async fn redeem(
    provider: &Provider,
    flow: &Flow,
    callback: Callback,
) -> Result<Person, NotSignedIn> {
    let refuse = |why: &str| Err(NotSignedIn::BadToken(why.to_owned()));
    if callback.state != flow.state() {
        return refuse("this browser did not begin that sign-in");
    }
    let (metadata, settings) = (provider.metadata().await?, &*provider.settings);
    let mut request = provider.client.post(metadata.token_url.clone());
    let mut form = vec![
        ("grant_type", "authorization_code".to_owned()),
        ("code", callback.code),
        ("redirect_uri", flow.redirect_url.clone()),
        ("code_verifier", flow.derive("verifier")),
    ];
    let encoded = |text: &str| String::from_iter(byte_serialize(text.as_bytes()));
    match &settings.client_secret {
        Some(secret) if metadata.takes_basic_login => {
            request = request.basic_auth(encoded(&settings.client_id), Some(encoded(&secret.0)));
        }
        secret => {
            form.push(("client_id", settings.client_id.clone()));
            form.extend(secret.as_ref().map(|secret| ("client_secret", secret.0.clone())));
        }
    }
    let form = Serializer::new(String::new()).extend_pairs(form).finish();
    let request =
        request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").header(ACCEPT, "application/json");
    let tokens = Provider::json(request.body(form)).await.map_err(|error| {
        unavailable(format!(
            "it gave no token ({error:#}). Try again, and if that fails check admin.oidc.client_secret"
        ))
    })?;
    let id_token = tokens["id_token"].as_str().unwrap_or_default();
    let mut claims = provider.verify(id_token, std::slice::from_ref(&settings.client_id)).await?;
    if claims["nonce"] != flow.derive("nonce") {
        return refuse("it is for another sign-in");
    } else if claims["azp"].as_str().is_some_and(|client| client != settings.client_id) {
        return refuse("it was given to another client");
    }
    // Many providers keep an ID token small, and give the other claims only here.
    if [&settings.user_claim, &settings.groups_claim].iter().any(|name| claim(&claims, name).is_null())
        && let (Some(url), Some(token)) = (&metadata.user_info_url, tokens["access_token"].as_str())
    {
        match Provider::json(provider.client.get(url.clone()).bearer_auth(token)).await {
            Ok(Value::Object(mut more)) if more.get("sub") == claims.get("sub") => {
                more.extend(claims.as_object().cloned().unwrap_or_default());
                claims = more.into();
            }
            Ok(_) => return refuse("the provider's UserInfo is about somebody else"),
            Err(error) => tracing::warn!("the OIDC provider's UserInfo cannot be read: {error:#}"),
        }
    }
    person(&claims, settings)
}

pub(super) async fn bearer(provider: &Provider, token: &str) -> Result<Person, NotSignedIn> {
    person(&provider.verify(token, &provider.settings.audiences).await?, &provider.settings)
}

/// A name with dots is a claim of its own, or else a path such as `realm_access.roles`.
fn claim<'c>(claims: &'c Value, name: &str) -> &'c Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |within, part| &within[part]))
}

fn person(
    claims: &Value,
    OidcSettings { user_claim, groups_claim, .. }: &OidcSettings,
) -> Result<Person, NotSignedIn> {
    let Some(name) = claim(claims, user_claim).as_str() else {
        return Err(NotSignedIn::BadToken(format!(
            "it lacks the claim {user_claim} (admin.oidc.user_claim)"
        )));
    };
    // Some providers let anybody enter any address.
    if user_claim == "email" && (claims["email_verified"] == false || claims["email_verified"] == "false") {
        return Err(NotSignedIn::BadToken("its email address is not verified".to_owned()));
    }
    let listed = claim(claims, groups_claim);
    let groups = listed.as_array().map_or(std::slice::from_ref(listed), Vec::as_slice);
    let groups: Vec<_> = groups.iter().filter_map(Value::as_str).map(str::to_owned).collect();
    Ok(Person { name: name.to_owned(), privileges: groups.join("_"), groups })
}
