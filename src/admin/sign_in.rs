//! Signing in to the console, and out of it.

use axum::Json;
use axum::body::Bytes;
use axum::extract::Extension;
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use cookie::{Cookie, SameSite};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::access::{Arrival, check_browser};
use super::fields::Fields;
use super::sessions::COOKIE_NAME;
use super::{ApiError, Reply, Routes, State};
use crate::config::Grant;
use crate::identity::client_address;

/// Anybody may send this body.
const MAX_SIGN_IN: usize = 8 << 10;

pub fn guarded_routes() -> Routes {
    Routes::new().routes(routes!(session))
}

pub fn open_routes() -> Routes {
    Routes::new().routes(routes!(sign_in, sign_out))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Session {
    name: String,
    may_edit: bool,
    see_sql: bool,
    /// By a cookie.
    signed_in: bool,
}

/// Who the caller is, and what they may do.
#[utoipa::path(get, path = "/api/v1/session", tag = "console", responses((status = 200, body = Session)))]
async fn session(
    admin: State,
    Extension(Grant { name, may_edit, see_sql }): Extension<Grant>,
    headers: HeaderMap,
) -> Json<Session> {
    Json(Session {
        name,
        may_edit,
        see_sql,
        signed_in: admin.sessions.grant(&admin.config.load().admin, &headers).is_some(),
    })
}

/// Takes `name` and `password`, which may be a token, and sets the console's cookie.
#[utoipa::path(post, path = "/api/v1/session", tag = "console", security(()), request_body = Object, responses((status = 200)))]
async fn sign_in(
    admin: State,
    Extension(arrival): Extension<Arrival>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply<impl IntoResponse> {
    check_browser(arrival, &headers).map_err(|reason| ApiError::new(StatusCode::FORBIDDEN, reason))?;
    if arrival.on_query_port {
        return Err(ApiError::new(StatusCode::NOT_FOUND, "the console is on the admin listener"));
    } else if body.len() > MAX_SIGN_IN {
        return Err(ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the body is larger than the limit of 8 KiB",
        ));
    }
    let (name, password): (String, String) = Fields::parse(&body, |fields| {
        Ok((fields.require("name", str::parse)?, fields.require("password", str::parse)?))
    })?;
    let config = admin.config.load_full();
    let (settings, address) =
        (&config.admin, client_address(arrival.peer, &headers, &config.trusted_proxies));
    let login = match settings.token_in(format!("Bearer {password}").as_bytes()) {
        Some(grant) => settings.tokens.iter().find(|(_, other)| std::ptr::eq(other, grant)),
        None => admin.passwords.check(settings, address, (name, password)).await?,
    };
    let login =
        login.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "The name or the password is wrong."))?;
    let is_secure = settings.tls.is_some()
        || headers.get("origin").is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = Cookie::build((COOKIE_NAME, admin.sessions.begin(login)))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(is_secure);
    Ok([(SET_COOKIE, cookie.to_string())])
}

/// Ends the console's session on every instance, and removes its cookie.
#[utoipa::path(delete, path = "/api/v1/session", tag = "console", security(()), responses((status = 200)))]
async fn sign_out(admin: State, headers: HeaderMap) -> Reply<impl IntoResponse> {
    admin.sessions.end(&admin.config.load_full().admin, &headers).await?;
    let removal = Cookie::build(COOKIE_NAME).path("/").max_age(cookie::time::Duration::ZERO);
    Ok([(SET_COOKIE, removal.to_string())])
}
