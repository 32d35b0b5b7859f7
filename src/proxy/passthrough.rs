//! Cluster traffic other than statements and polls: status, kills, the web UI and logins.

use std::sync::Arc;

use cookie::{Cookie, SameSite};
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, HOST, LOCATION, SET_COOKIE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, StatusCode};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::ServerSession;
use pingora::{ErrorType, OrErr, Result};

use super::login::take_tagged_state;
use super::{Gateway, answer, headers};
use crate::digest::short_digest;
use crate::engine::request::{Class, classify};
use crate::engine::{ClientHeaders, QueryId, probe, translation, ui};
use crate::fleet::{Health, Member};
use crate::identity::Caller;
use crate::identity::{Principal, credentials};
use crate::inbound::reply::{respond, respond_json, respond_text};
use crate::link::{BackendId, Link};
use crate::query::driver::{cancel, locate};
use crate::query::{Driver, HoldKind};
use crate::routing::Route;
use crate::upstream::Forwarding;

/// Keeps a browser on one cluster, since the UI's assets and login name no query.
const PIN_COOKIE: &str = "segue-cluster";

pub struct Passthrough {
    pub caller: Arc<Caller>,
    pub member: Arc<Member>,
    /// The run that this request asks the cluster to cancel or kill.
    cancels: Option<QueryId>,
    /// That run, if it is the caller's own read. Segue cancels it if its cluster does not answer, or it would run again.
    pub own_read: Option<QueryId>,
    /// The id that the request names, and the one by which the cluster knows that query.
    renames: Option<(QueryId, QueryId)>,
}

/// For a request that names a query by its bare id. `None` if it has been answered.
pub(super) async fn about(
    gateway: &Gateway,
    session: &mut ServerSession,
    caller: Arc<Caller>,
    named: QueryId,
    ends_it: bool,
) -> Result<Option<Box<Passthrough>>> {
    let step = locate::current_step(&gateway.driver, named, ends_it).await;
    let mut own_read = None;
    if let Some(step) = &step {
        let caller_is = || Principal::of(&ClientHeaders::new(&session.req_header().headers));
        let is_own_read = |route: &Arc<Route>| !route.writes && route.principal == caller_is();
        own_read = (ends_it && step.is_open() && step.route().is_some_and(is_own_read)).then_some(step.id);
        let is_down =
            || gateway.driver.queries.backend_of(step).is_some_and(|member| member.health.is_down());
        if ends_it && (step.is_cancelled_in_segue(&caller_is()) || (own_read.is_some() && is_down())) {
            return answer::serve_cancel(gateway, session, &caller, step.id).await.map(|()| None);
        }
        if step.is_in_segues_hands() && step.has_waited() {
            return answer::serve_status(session, step).await.map(|()| None);
        }
    }
    let id = step.map_or(named, |step| step.id);
    match locate::backend(&gateway.driver, id).await {
        // Segue's own pages link there, whichever cluster the query comes to.
        Ok(member)
            if session.req_header().uri.path() == ui::QUERY_PAGE
                && ui::routes_by_fragment(member.version.as_deref()) =>
        {
            let location = [&*caller.origin, &ui::routed_query_page(id)].concat().parse();
            let headers =
                HeaderMap::from_iter([(LOCATION, location.or_err(ErrorType::InternalError, "a link")?)]);
            respond(session, StatusCode::SEE_OTHER, headers, b"").await.map(|()| None)
        }
        Ok(member) => {
            let (cancels, renames) = (ends_it.then_some(id), Some((named, id)));
            Ok(Some(Box::new(Passthrough { caller, member, cancels, own_read, renames })))
        }
        Err(miss) => answer::not_located(session, miss).await.map(|()| None),
    }
}

/// A segment's URI names no query, and only its own cluster can read its id. `None` if it has been answered.
pub(super) async fn segment(
    gateway: &Gateway,
    session: &mut ServerSession,
    caller: Arc<Caller>,
) -> Result<Option<Box<Passthrough>>> {
    let member = match Link::of(&session.req_header().uri).backend_id {
        Some(backend_id) => gateway.fleet.by_id(backend_id).await,
        None => None,
    };
    let Some(member) = member else {
        return respond_text(session, StatusCode::NOT_FOUND, "the segment's backend is not known")
            .await
            .map(|()| None);
    };
    member.mark_used();
    Ok(Some(Passthrough::to(member, caller)))
}

/// For a request that names no query: the pinned backend, else a healthy one of the caller's group.
pub(super) fn any_backend(gateway: &Gateway, request: &RequestHeader) -> Option<Arc<Member>> {
    let snapshot = gateway.fleet.snapshot();
    let link = Link::of(&request.uri);
    let backend_id = link
        .backend_id
        .or_else(|| Some(take_tagged_state(link.issued)?.0))
        .or_else(|| pinned(&request.headers));
    if let Some(member) = backend_id
        .and_then(|backend_id| snapshot.by_id(backend_id))
        .filter(|member| !member.retired && !member.health.is_down())
    {
        return Some(member.clone());
    }
    let client = ClientHeaders::new(&request.headers);
    let group = snapshot.group(client.routing_group().as_deref().unwrap_or(&snapshot.routing.default_group));
    let rank = |member: &&Arc<Member>| {
        let in_group = group.is_some_and(|group| group.name == member.group);
        (
            !in_group,
            client.family.is_some_and(|family| member.engine != Some(family)),
            !member.takes_queries(),
        )
    };
    snapshot
        .members
        .iter()
        .filter(|member| member.health == Health::Healthy && !member.is_streaming() && !member.is_hidden())
        .min_by_key(rank)
        .cloned()
}

/// For a request that names no query, while no backend is healthy.
pub(super) async fn without_backend(gateway: &Gateway, session: &mut ServerSession) -> Result<()> {
    const NONE: &str = "no backend is healthy";
    if session.req_header().uri.path() != probe::INFO_PATH {
        return respond_text(session, StatusCode::SERVICE_UNAVAILABLE, NONE).await;
    }
    // On any status but these two, Trino's JDBC driver asks again with no pause.
    let snapshot = gateway.fleet.snapshot().clone();
    let known = snapshot.members.iter().filter(|member| member.version.is_some());
    match known.min_by_key(|member| member.group != snapshot.routing.default_group) {
        Some(member) => {
            let info = serde_json::json!({
                "nodeVersion": {"version": member.version}, "environment": member.environment, "coordinator": true, "starting": true,
            });
            respond_json(session, &info.to_string()).await
        }
        None => respond_text(session, StatusCode::NOT_FOUND, NONE).await,
    }
}

fn pinned(headers: &HeaderMap) -> Option<BackendId> {
    let mut pins = credentials::cookies(headers).filter(|cookie| cookie.name() == PIN_COOKIE);
    pins.find_map(|cookie| BackendId::parse(cookie.value()))
}

impl Passthrough {
    /// For a request that names no query.
    pub fn to(member: Arc<Member>, caller: Arc<Caller>) -> Box<Self> {
        Box::new(Self { caller, member, cancels: None, own_read: None, renames: None })
    }

    pub fn query(&self) -> Option<QueryId> {
        self.renames.map(|(named, _)| named)
    }

    /// The backend has answered this request with a success.
    pub fn note_success(&self, driver: &Driver, request: &RequestHeader) {
        if let Some(id) = self.cancels {
            cancel::acknowledged(
                driver,
                id,
                &self.member,
                &self.caller.for_cluster(&request.headers),
                &self.caller,
            );
        }
        if let Class::Segment { id, is_ack: true } = classify(&request.method, request.uri.path(), None) {
            driver.queries.holds.release(
                HoldKind::Segment,
                short_digest(id.as_bytes()),
                self.member.backend.id,
            );
        }
    }

    pub fn adapt_request(&self, request: &mut RequestHeader) -> Result<()> {
        let endpoint = &self.member.backend.endpoint;
        let forwarding =
            if endpoint.takes_forwarding_headers() { Forwarding::Include } else { Forwarding::Omit };
        let mut headers = headers::for_backend(
            translation::for_engine(self.caller.for_cluster(&request.headers), self.member.engine),
            &self.caller,
            &self.member,
            forwarding,
        );
        headers.insert(HOST, endpoint.url.authority.clone());
        // These bodies pass untouched in both directions.
        for name in [CONTENT_LENGTH, TRANSFER_ENCODING, ACCEPT_ENCODING] {
            match request.headers.get(&name) {
                Some(value) => headers.insert(name, value.clone()),
                None => headers.remove(name),
            };
        }
        let mut target = Link::of(&request.uri).for_cluster;
        if let Some((_, untagged)) = take_tagged_state(&target) {
            target = untagged.into();
        }
        if let Some((named, current)) = self.renames {
            target = target.replace(named.as_str(), current.as_str()).into();
        }
        let mut parts = request.as_owned_parts();
        parts.uri = [endpoint.url.prefix.as_str(), &target]
            .concat()
            .parse()
            .or_err(ErrorType::HTTPStatus(400), "bad path")?;
        parts.headers = headers;
        *request = parts.into();
        Ok(())
    }

    pub fn adapt_response(&self, request: &RequestHeader, response: &mut ResponseHeader) -> Result<()> {
        let rewritten =
            |name: &HeaderName, value| headers::pointed_at_segue(name, value, &self.caller, &self.member);
        let original = response.headers.clone();
        for name in original.keys() {
            let values = original.get_all(name);
            if values.iter().any(|value| rewritten(name, value).is_some()) {
                response.remove_header(name);
                for value in values {
                    response.append_header(
                        name.clone(),
                        rewritten(name, value).unwrap_or_else(|| value.clone()),
                    )?;
                }
            }
        }
        let backend_id = self.member.backend.id;
        let path = request.uri.path();
        // A page that is polling in the background must not take the pin from the one just opened.
        let opens_a_page = !path.starts_with("/v1/") && !path.starts_with("/ui/api/");
        if opens_a_page && pinned(&request.headers) != Some(backend_id) {
            response.append_header(
                SET_COOKIE,
                Cookie::build((PIN_COOKIE, backend_id.as_str()))
                    .path("/")
                    .http_only(true)
                    .same_site(SameSite::Lax)
                    .to_string(),
            )?;
        }
        Ok(())
    }
}
