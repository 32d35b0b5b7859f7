//! Who may call the admin API.

use std::net::IpAddr;

use axum::extract::{Extension, Request};
use axum::http::header::{HOST, ORIGIN, USER_AGENT, VIA};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::middleware::Next;
use axum::response::Response;

use super::{ApiError, Reply, State};
use crate::config::Config;
use crate::proxy::is_forwarding_header;

/// How a request reached Segue.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub peer: IpAddr,
    pub on_query_port: bool,
}

pub async fn guard(
    admin: State,
    Extension(arrival): Extension<Arrival>,
    request: Request,
    next: Next,
) -> Reply<Response> {
    let refuse = |reason| ApiError::new(StatusCode::FORBIDDEN, reason);
    check_browser(arrival, request.headers()).map_err(refuse)?;
    check_local(&admin.config, arrival, request.headers()).map_err(refuse)?;
    Ok(next.run(request).await)
}

fn header(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn check_browser(arrival: Arrival, headers: &HeaderMap) -> Result<(), &'static str> {
    let origin = header(headers, ORIGIN);
    // PowerShell also calls itself Mozilla.
    let agent_is_browser = header(headers, USER_AGENT)
        .is_some_and(|agent| agent.starts_with("Mozilla/") && !agent.contains("PowerShell"));
    // The clusters' own scripts are served from the query port, so there even its own origin is not trusted.
    if arrival.on_query_port
        && (origin.is_some() || agent_is_browser || headers.contains_key("sec-fetch-site"))
    {
        return Err("admin routes on the query port do not answer browsers; use the admin listener");
    }
    if origin.is_some_and(|origin| {
        origin.split_once("://").is_none_or(|(_, host)| Some(host) != header(headers, HOST))
    }) {
        return Err("admin routes do not answer pages from another site");
    }
    Ok(())
}

fn check_local(config: &Config, arrival: Arrival, headers: &HeaderMap) -> Result<(), &'static str> {
    // A proxy on this host that adds no header would make everyone look local.
    if arrival.on_query_port && (!config.listen.ip().is_loopback() || config.public_url.is_some()) {
        return Err(
            "the query port is public, so admin routes on it need admin.tokens, admin.users or admin.allow_networks",
        );
    }
    let is_forwarded =
        headers.keys().any(|name| is_forwarding_header(name) || name == VIA || name == "x-real-ip");
    let names_loopback = host(headers)
        .is_some_and(|host| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()));
    if arrival.peer.is_loopback() && names_loopback && !is_forwarded {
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
