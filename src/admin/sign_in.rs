//! Signing in to the console, and out of it.

use axum::Json;
use axum::body::Bytes;
use axum::extract::Extension;
use axum::http::header::{ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{AppendHeaders, IntoResponse};
use cookie::time::Duration;
use cookie::{Cookie, CookieBuilder, SameSite};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::access::{Arrival, check_browser};
use super::fields::Fields;
use super::sessions::COOKIE_NAME;
use super::{Admin, ApiError, Reply, Routes, State};
use crate::config::{Grant, OidcSettings, Role};
use crate::identity::client_address;
use crate::identity::credentials::cookies;
use crate::identity::sign_in::{Callback, Flow, Login, SignIn};

/// Anybody may send this body.
const MAX_SIGN_IN: usize = 8 << 10;
const FLOW_PATH: &str = "/api/v1/session/oidc";

pub fn guarded_routes() -> Routes {
    Routes::new().routes(routes!(session))
}

pub fn open_routes() -> Routes {
    Routes::new()
        .routes(routes!(sign_in, sign_out))
        .routes(routes!(methods))
        .routes(routes!(begin_oidc, finish_oidc))
        .routes(routes!(key_set))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Session {
    name: String,
    role: Role,
    may_edit: bool,
    see_sql: bool,
    /// By a cookie.
    signed_in: bool,
}

/// Who the caller is, and what they may do.
#[utoipa::path(get, path = "/api/v1/session", tag = "console", responses((status = 200, body = Session)))]
async fn session(
    admin: State,
    Extension(Grant { name, role, see_sql }): Extension<Grant>,
    headers: HeaderMap,
) -> Json<Session> {
    let signed_in = admin.sessions.grant(&admin.config.load().admin, &headers).is_some();
    Json(Session { name, role, may_edit: role == Role::Admin, see_sql, signed_in })
}

#[derive(Serialize, ToSchema)]
struct Methods {
    password: bool,
    oidc: bool,
}

/// The ways to sign in.
#[utoipa::path(get, path = "/api/v1/session/methods", tag = "console", security(()), responses((status = 200, body = Methods)))]
async fn methods(admin: State) -> Json<Methods> {
    let settings = &admin.config.load().admin;
    let password = settings.ldap.is_some() || !settings.users.is_empty() || !settings.tokens.is_empty();
    Json(Methods { password, oidc: settings.oidc.is_some() })
}

fn check_request(arrival: Arrival, headers: &HeaderMap, body: &[u8]) -> Reply<()> {
    check_browser(arrival, headers).map_err(|reason| ApiError::new(StatusCode::FORBIDDEN, reason))?;
    if arrival.on_query_port {
        Err(ApiError::new(StatusCode::NOT_FOUND, "the console is on the admin listener"))
    } else if body.len() > MAX_SIGN_IN {
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than the limit of 8 KiB"))
    } else {
        Ok(())
    }
}

fn cookie(admin: &Admin, request: &HeaderMap, name: String, value: String) -> CookieBuilder<'static> {
    let is_secure = admin.config.load().admin.tls.is_some()
        || request.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    Cookie::build((name, value)).path("/").http_only(true).same_site(SameSite::Strict).secure(is_secure)
}

fn begin_session(admin: &Admin, request: &HeaderMap, login: Login) -> (HeaderName, String) {
    tracing::info!(user = login.grant.name, role = ?login.grant.role, "signed in to the console");
    (SET_COOKIE, cookie(admin, request, COOKIE_NAME.to_owned(), admin.sessions.begin(login)).to_string())
}

/// Takes `name` and `password`, which may be one of `admin.tokens`, and sets the console's cookie.
#[utoipa::path(post, path = "/api/v1/session", tag = "console", security(()), request_body = Object, responses((status = 200)))]
async fn sign_in(
    admin: State,
    Extension(arrival): Extension<Arrival>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply<impl IntoResponse> {
    check_request(arrival, &headers, &body)?;
    let (name, password): (String, String) = Fields::parse(&body, |fields| {
        Ok((fields.require("name", str::parse)?, fields.require("password", str::parse)?))
    })?;
    let config = admin.config.load_full();
    let address = client_address(arrival.peer, &headers, &config.trusted_proxies);
    let login = match SignIn::by_own_token(&config.admin, &password) {
        Some(login) => login,
        None => admin.sign_in.by_password(&config.admin, address, (name, password)).await?,
    };
    Ok([begin_session(&admin, &headers, login)])
}

/// Ends the console's session on every instance, and removes its cookie.
#[utoipa::path(delete, path = "/api/v1/session", tag = "console", security(()), responses((status = 200)))]
async fn sign_out(admin: State, headers: HeaderMap) -> Reply<impl IntoResponse> {
    admin.sessions.end(&headers).await?;
    Ok([(SET_COOKIE, Cookie::build(COOKIE_NAME).path("/").max_age(Duration::ZERO).to_string())])
}

fn flow(admin: &Admin, request: &HeaderMap, secret: String) -> Reply<(std::sync::Arc<OidcSettings>, Flow)> {
    let settings = admin.config.load().admin.oidc.clone();
    let settings = settings.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "admin.oidc is not set"))?;
    // The browser knows the console's address, whatever proxies lie between.
    let own = request.get(ORIGIN).and_then(|origin| Some(format!("{}/oidc/callback", origin.to_str().ok()?)));
    let redirect_url = settings.redirect_url.as_ref().map(ToString::to_string).or(own);
    let redirect_url =
        redirect_url.ok_or_else(|| ApiError::bad_field("Origin", "expected the console's address"))?;
    Ok((settings, Flow { secret, redirect_url }))
}

/// Each sign-in has its own, so that several tabs can sign in at once.
fn flow_cookie_name(state: &str) -> String {
    format!("segue-oidc-{:x}", crate::digest::short_digest(state.as_bytes()))
}

/// Gives the `url` at which the browser signs in to the OIDC provider. With `again`, that asks anew who it is.
#[utoipa::path(post, path = "/api/v1/session/oidc", tag = "console", security(()), request_body = Object, responses((status = 200, body = Object)))]
async fn begin_oidc(
    admin: State,
    Extension(arrival): Extension<Arrival>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply<impl IntoResponse> {
    check_request(arrival, &headers, &body)?;
    let asks_again =
        Fields::parse(&body, |fields| fields.get("again", super::fields::flag))?.unwrap_or(false);
    let (settings, flow) = flow(&admin, &headers, hex::encode(crate::link::random::<32>()))?;
    let mut url = admin.sign_in.begin_oidc(&settings, &flow).await?;
    url.query_pairs_mut().extend_pairs(asks_again.then_some(("prompt", "login")));
    let cookie = cookie(&admin, &headers, flow_cookie_name(&flow.state()), flow.secret);
    Ok((
        [(SET_COOKIE, cookie.path(FLOW_PATH).max_age(Duration::minutes(15)).to_string())],
        Json(json!({"url": url.as_str()})),
    ))
}

/// Takes the `code` and `state` that the provider has given the browser, and sets the console's cookie.
#[utoipa::path(put, path = "/api/v1/session/oidc", tag = "console", security(()), request_body = Object, responses((status = 200)))]
async fn finish_oidc(
    admin: State,
    Extension(arrival): Extension<Arrival>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply<impl IntoResponse> {
    check_request(arrival, &headers, &body)?;
    let callback = Fields::parse(&body, |fields| {
        Ok(Callback {
            code: fields.require("code", str::parse)?,
            state: fields.require("state", str::parse)?,
        })
    })?;
    let name = flow_cookie_name(&callback.state);
    let Some(secret) =
        cookies(&headers).find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
    else {
        let message = "This browser did not begin that sign-in, or began it over 15 minutes ago. Try again.";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, message));
    };
    let (settings, flow) = flow(&admin, &headers, secret)?;
    let login = admin.sign_in.finish_oidc(&settings, &flow, callback).await?;
    let spent = Cookie::build(name).path(FLOW_PATH).max_age(Duration::ZERO).to_string();
    Ok(AppendHeaders([begin_session(&admin, &headers, login), (SET_COOKIE, spent)]))
}

/// The public keys of the tokens that Segue gives the holders of client certificates.
#[utoipa::path(get, path = "/.well-known/jwks.json", tag = "console", security(()), responses((status = 200, body = Object)))]
async fn key_set(admin: State) -> Json<serde_json::Value> {
    Json(crate::identity::certificate::key_set(&admin.config.load()))
}
