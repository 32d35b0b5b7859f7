//! Signing in to the console. A session is a signed cookie, so it outlives a restart, and ends when its
//! password or token changes.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Extension;
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::hmac;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::access::{Arrival, by_password, check_browser};
use super::fields::Fields;
use super::{ApiError, Reply, Routes, State};
use crate::clock::{self, Millis};
use crate::config::{AdminSettings, Grant, Secret};

const NAME: &str = "segue-session=";
const LASTS: Millis = 12 * 3_600_000;

pub struct SessionKey(hmac::Key);

impl SessionKey {
    /// With a folder that cannot be written, sessions last only as long as the process.
    pub fn in_folder(folder: &Path) -> Self {
        let file = folder.join("session.key");
        let key = std::fs::read(&file).ok().filter(|key| key.len() == 32).unwrap_or_else(|| {
            let key = crate::engine::random::<32>();
            let mut options = std::fs::File::options();
            let _ = options
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&file)
                .and_then(|mut file| file.write_all(&key));
            key.to_vec()
        });
        Self(hmac::Key::new(hmac::HMAC_SHA256, &key))
    }

    fn message(until: &str, (secret, grant): &(Secret, Grant)) -> Vec<u8> {
        [until, &grant.name, &secret.0].join("\n").into()
    }

    pub fn grant(&self, settings: &AdminSettings, headers: &HeaderMap) -> Option<Grant> {
        let cookies = headers
            .get_all(COOKIE)
            .iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|all| all.split(';'));
        let (until, signature) =
            cookies.filter_map(|cookie| cookie.trim().strip_prefix(NAME)).next()?.split_once('.')?;
        let signature = BASE64
            .decode(signature)
            .ok()
            .filter(|_| until.parse().is_ok_and(|until: Millis| until > clock::now()))?;
        let mut logins = settings.users.iter().chain(&settings.tokens);
        logins
            .find(|login| hmac::verify(&self.0, &Self::message(until, login), &signature).is_ok())
            .map(|(_, grant)| grant.clone())
    }
}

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
        signed_in: admin.session_key.grant(&admin.config.load().admin, &headers).is_some(),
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
    let (name, password): (String, String) = Fields::parse(&body, |fields| {
        Ok((fields.require("name", str::parse)?, fields.require("password", str::parse)?))
    })?;
    let settings = &admin.config.load_full().admin;
    let login = match settings.token_in(format!("Bearer {password}").as_bytes()) {
        Some(grant) => settings.tokens.iter().find(|(_, other)| std::ptr::eq(other, grant)),
        None => by_password(settings, (name, password)).await,
    };
    let login = login
        .filter(|_| !arrival.on_query_port)
        .ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "The name or the password is wrong."))?;
    let until = (clock::now() + LASTS).to_string();
    let signature = BASE64.encode(hmac::sign(&admin.session_key.0, &SessionKey::message(&until, login)));
    let is_secure = settings.tls.is_some()
        || headers.get("origin").is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    Ok([(
        SET_COOKIE,
        format!(
            "{NAME}{until}.{signature}; Path=/; HttpOnly; SameSite=Strict{}",
            if is_secure { "; Secure" } else { "" }
        ),
    )])
}

/// Removes the console's cookie.
#[utoipa::path(delete, path = "/api/v1/session", tag = "console", security(()), responses((status = 200)))]
async fn sign_out() -> impl IntoResponse {
    [(SET_COOKIE, format!("{NAME}; Path=/; Max-Age=0"))]
}
