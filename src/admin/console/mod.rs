//! The web console: static files, built into the binary, that call the admin API.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Extension, Path, Request};
use axum::http::StatusCode;
use axum::http::header::{
    ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

use super::access::Arrival;
use super::{Admin, ApiError, Reply};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const PAGES: [&str; 12] = [
    "/",
    "/oidc/callback",
    "/queries",
    "/queries/{id}",
    "/usage",
    "/limits",
    "/cache",
    "/resource-groups",
    "/routing",
    "/rollouts",
    "/shadows",
    "/changes",
];
/// The pages of presto-gateway and Trino Gateway that show or edit backends.
const OLD_PAGES: [&str; 3] = ["/viewgateway", "/entity", "/trino-gateway"];

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!($name))),*] };
}

const FILES: &[(&str, &str)] = files![
    "activity.js",
    "api.js",
    "app.js",
    "cache.js",
    "cancel.js",
    "changes.js",
    "dom.js",
    "fleet.js",
    "forms.js",
    "groups.js",
    "heaviest.js",
    "icon.svg",
    "index.html",
    "instances.js",
    "limits.js",
    "plot.js",
    "queries.js",
    "query.js",
    "resource-groups.js",
    "rollouts.js",
    "routing.js",
    "rule-editor.js",
    "sign-in.js",
    "style.css",
    "timeline.js",
    "usage.js"
];

pub fn routes() -> Router<Arc<Admin>> {
    let page = || get(async |Extension(arrival)| file(arrival, "index.html"));
    let pages = PAGES.into_iter().fold(Router::new(), |router, path| router.route(path, page()));
    pages.route(
        "/console/{file}",
        get(async |Extension(arrival), Path(name): Path<String>| file(arrival, &name)),
    )
}

fn file(arrival: Arrival, name: &str) -> Reply<Response> {
    // The query port also serves the clusters' own scripts.
    if arrival.on_query_port {
        return Err(ApiError::new(StatusCode::NOT_FOUND, "the console is on the admin listener"));
    }
    let (_, text) = FILES
        .iter()
        .find(|(known, _)| *known == name)
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript",
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/html",
    };
    Ok(([(CONTENT_TYPE, kind)], *text).into_response())
}

/// What every route does for a browser.
pub async fn for_browsers(Extension(arrival): Extension<Arrival>, request: Request, next: Next) -> Response {
    let wants_page =
        request.headers().get(ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(b"text/html"));
    // Java's HttpURLConnection asks for HTML too, but not in these words.
    let is_browser = wants_page
        && request
            .headers()
            .get(ACCEPT)
            .is_some_and(|accept| !accept.as_bytes().starts_with(b"text/html, image"));
    if is_browser
        && !arrival.on_query_port
        && request.method() == "GET"
        && OLD_PAGES.contains(&request.uri().path().trim_end_matches('/'))
    {
        return Redirect::to("/").into_response();
    }
    let path = request.uri().path();
    if is_browser && path != "/" && PAGES.contains(&path.trim_end_matches('/')) && path.ends_with('/') {
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        return Redirect::to(&[path.trim_end_matches('/'), &query].concat()).into_response();
    }
    let is_console = request.headers().get("x-requested-with").is_some_and(|by| by == "console");
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    // The console has a page for signing in, which the browser's own dialog would cover.
    if is_console {
        headers.remove(WWW_AUTHENTICATE);
    }
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ] {
        headers.insert(name, axum::http::HeaderValue::from_static(value));
    }
    response
}
