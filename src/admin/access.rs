//! Who may call the admin API.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use axum::extract::{Extension, FromRequestParts, MatchedPath, OriginalUri, Request};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, USER_AGENT};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, Version};
use axum::middleware::Next;
use axum::response::Response;

use super::{ApiError, Reply, State};
use crate::config::{Config, Grant, Role};
use crate::engine::basic_login;
use crate::identity::{client_address, is_forwarded};
use crate::store::Author;

/// The routes that show a caller with the role `user` only their own queries. All others are closed to that role.
const OWN_ROUTES: [&str; 7] = [
    "/api/v1/session",
    "/api/v1/queries",
    "/api/v1/queries/{id}",
    "/api/v1/usage",
    "/api/v1/activity",
    "/api/v1/cancel",
    super::openapi::PATH,
];

/// How a request reached Segue.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub peer: IpAddr,
    pub on_query_port: bool,
}

pub async fn guard(
    admin: State,
    Extension(arrival): Extension<Arrival>,
    mut request: Request,
    next: Next,
) -> Reply<Response> {
    let (config, headers) = (&admin.config.load_full(), request.headers());
    let refuse = |reason| ApiError::new(StatusCode::FORBIDDEN, reason);
    check_browser(arrival, headers).map_err(refuse)?;
    let address = client_address(arrival.peer, headers, &config.trusted_proxies);
    let grant = if config.admin.is_local_only() {
        check_local(arrival, headers, request.version()).map_err(refuse)?;
        Some(Grant { name: "local".to_owned(), role: Role::Admin, see_sql: true })
    } else if let Some(token) = bearer_token(headers) {
        Some(admin.sign_in.by_token(&config.admin, token).await?.grant)
    } else if let Some(login) = user_and_password(headers) {
        Some(admin.sign_in.by_password(&config.admin, address, login).await?.grant)
    } else if headers.contains_key(AUTHORIZATION) {
        None
    } else {
        let by_cookie = admin.sessions.grant(&config.admin, headers).filter(|_| !arrival.on_query_port);
        by_cookie.or_else(|| by_network(config, arrival, address, headers))
    };
    let grant = grant
        .ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "the credentials are missing or wrong"))?;
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    if grant.role == Role::User && !OWN_ROUTES.contains(&route) {
        return Err(refuse("the role user has only its own queries and usage"));
    }
    request.extensions_mut().insert(grant);
    request.extensions_mut().insert(address);
    Ok(next.run(request).await)
}

/// An author of any role. Only a cancel, which a user may make of their own queries, takes one.
pub struct AnyAuthor(pub Author);

impl<S: Sync> FromRequestParts<S> for AnyAuthor {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        let author = || {
            let name = parts.extensions.get::<Grant>()?.name.clone();
            let request = parts.extensions.get::<OriginalUri>()?.path_and_query()?.to_string();
            Some(Author { name, address: *parts.extensions.get()?, request })
        };
        author().map(Self).ok_or(StatusCode::FORBIDDEN)
    }
}

pub fn needs_admin() -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, "a change needs the role admin")
}

/// The store makes no change without an author, and only an admin can be one.
impl<S: Sync> FromRequestParts<S> for Author {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let is_admin = parts.extensions.get::<Grant>().is_some_and(|grant| grant.role == Role::Admin);
        let author = AnyAuthor::from_request_parts(parts, state).await.ok().filter(|_| is_admin);
        author.map(|AnyAuthor(author)| author).ok_or_else(needs_admin)
    }
}

fn by_network(config: &Config, arrival: Arrival, address: IpAddr, headers: &HeaderMap) -> Option<Grant> {
    // Through a proxy that is not trusted, the client could be anyone.
    let is_hidden = is_forwarded(headers) && address == arrival.peer;
    // Another site can point its own name at this address, and then its pages are of the same origin.
    let is_named = host(headers).is_none_or(|host| host != "localhost" && host.parse::<IpAddr>().is_err());
    if is_hidden || (is_browser(headers) && is_named) {
        return None;
    }
    let containing = config.admin.networks.iter().filter(|(network, _)| network.contains(&address));
    containing.max_by_key(|(network, _)| network.prefix_len()).map(|(_, grant)| grant.clone())
}

fn is_browser(headers: &HeaderMap) -> bool {
    // PowerShell also calls itself Mozilla.
    header(headers, USER_AGENT)
        .is_some_and(|agent| agent.starts_with("Mozilla/") && !agent.contains("PowerShell"))
        || headers.contains_key(ORIGIN)
        || headers.contains_key("sec-fetch-site")
}

fn header(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub fn check_browser(arrival: Arrival, headers: &HeaderMap) -> Result<(), &'static str> {
    let origin = header(headers, ORIGIN);
    // The clusters' own scripts are served from the query port, so there even its own origin is not trusted.
    if arrival.on_query_port && is_browser(headers) {
        return Err("admin routes on the query port do not answer browsers; use the admin listener");
    }
    if origin.is_some_and(|origin| {
        origin.split_once("://").is_none_or(|(_, host)| Some(host) != header(headers, HOST))
    }) {
        return Err("admin routes do not answer pages from another site");
    }
    Ok(())
}

fn check_local(arrival: Arrival, headers: &HeaderMap, version: Version) -> Result<(), &'static str> {
    // Clients often reach that port through a proxy on this host, which makes them all look local.
    if arrival.on_query_port {
        return Err(
            "admin routes on the query port need admin.tokens, admin.users or admin.allow_networks; set one, or use the admin listener",
        );
    }
    // By default nginx adds no header, and this is the only sign of it.
    let is_from_proxy = version == Version::HTTP_10 || is_forwarded(headers);
    let names_loopback = host(headers)
        .is_some_and(|host| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()));
    // A service mesh passes other hosts' connections on from an address such as 127.0.0.6.
    let is_local = arrival.peer == Ipv4Addr::LOCALHOST || arrival.peer == Ipv6Addr::LOCALHOST;
    if is_local && names_loopback && !is_from_proxy {
        return Ok(());
    }
    Err(
        "admin routes answer only direct local callers until admin.tokens, admin.users or admin.allow_networks is set",
    )
}

/// The name or address in `Host`, without its port.
fn host(headers: &HeaderMap) -> Option<String> {
    Some(
        header(headers, HOST)?
            .parse::<Authority>()
            .ok()?
            .host()
            .trim_matches(['[', ']'])
            .to_ascii_lowercase(),
    )
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Browsers and curl send these as UTF-8.
fn user_and_password(headers: &HeaderMap) -> Option<(String, String)> {
    let login = String::from_utf8_lossy(&basic_login(headers)?).into_owned();
    login.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}
