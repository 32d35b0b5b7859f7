//! Explains where a statement would go, without running it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Extension;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, header};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::fields::Fields;
use super::{Admin, ApiError, Reply, Routes, State};
use crate::engine::{Engine, QueryError};
use crate::identity::Caller;
use crate::query::Driver;
use crate::query::driver::submit;
use crate::routing::{self, Destination, Plan, Route, Submission, Wanted};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(route))
}

#[derive(Serialize, ToSchema)]
pub struct Question {
    pub sql: String,
    /// Like `source`, it is sent in the family of `headers`, or else as both engines' header.
    pub user: Option<String>,
    pub source: Option<String>,
    #[schema(required = false)]
    pub headers: BTreeMap<String, String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Explanation {
    /// Trino's name for the kind of statement.
    pub kind: String,
    pub only_reads: bool,
    pub tables: Vec<String>,
    pub catalogs: Vec<String>,
    pub fingerprint: String,
    /// The rules that fired, in order.
    pub fired: Vec<String>,
    /// What failed on the way, and was passed over.
    pub problems: Vec<String>,
    pub reason: String,
    pub group: Option<String>,
    /// Those of the group, and then of its fallbacks.
    pub candidates: Vec<Candidate>,
    /// Null if it would wait or be refused, or if chance chooses among `possibleBackends`.
    pub backend: Option<String>,
    /// Each backend that it could go to now.
    pub possible_backends: Vec<String>,
    /// Why it would wait in its group's queue.
    pub waits: Option<String>,
    /// The error that the client would get.
    pub refusal: Option<String>,
    /// The name of the rule that gives it.
    pub refused_by: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Candidate {
    pub name: String,
    pub group: String,
    pub weight: u32,
    pub load: u32,
    pub eligible: bool,
    pub why: String,
}

/// Says where a statement would go, and why. It is not run, but an external router, a plan checker or a cost estimate may be asked for.
#[utoipa::path(post, path = "/api/v1/route", tag = "routing", request_body = Question, responses((status = 200, body = Explanation)))]
async fn route(admin: State, Extension(address): Extension<IpAddr>, body: Bytes) -> Reply<Json<Explanation>> {
    let (sql, headers) = Fields::parse(&body, read_question)?;
    let mut submission = submission(&admin, address, headers, sql)?;
    let Plan { facts, ruling, problems, mut route, destination, .. } =
        submit::plan(&admin.driver, &mut submission).await;
    let mut explanation = Explanation {
        kind: facts.kind.name.to_owned(),
        only_reads: facts.only_reads,
        tables: facts.table_names(),
        fingerprint: format!("{:016x}", facts.fingerprint),
        catalogs: facts.catalogs.iter().cloned().collect(),
        fired: ruling.fired,
        refused_by: ruling.refused_by,
        problems,
        ..Explanation::default()
    };
    explanation
        .problems
        .extend(facts.problem.map(|problem| format!("the tables may be incomplete: {problem}")));
    let refusal = match destination {
        Ok(Destination::Group { may_wait }) => {
            explanation.follow(&admin.driver, &submission, &mut route, may_wait).await.err()
        }
        Ok(Destination::Backend { backend, .. }) => {
            explanation.possible_backends.push(backend.name().to_owned());
            None
        }
        Ok(Destination::Cancel(_)) => None,
        Err(error) => Some(error),
    };
    if let [only] = &explanation.possible_backends[..] {
        explanation.backend = Some(only.clone());
    }
    explanation.refusal = refusal.map(|error| error.message);
    explanation.group = (!route.group.is_empty()).then_some(route.group);
    explanation.reason = route.reason;
    Ok(Json(explanation))
}

/// The request that a client would send, as the query port would read it.
pub(super) fn submission(
    admin: &Admin,
    address: IpAddr,
    mut headers: HeaderMap,
    sql: String,
) -> Reply<Submission> {
    let config = admin.config.load_full();
    if let (false, Ok(host)) = (headers.contains_key(header::HOST), config.listen.to_string().parse()) {
        headers.insert(header::HOST, host);
    }
    headers.insert(header::CONTENT_LENGTH, sql.len().into());
    let caller = Caller::of(&headers, address, &config);
    let caller = caller.ok_or_else(|| ApiError::bad_field("headers", "the Host header is not valid"))?;
    let (mut request, ()) = Request::new(()).into_parts();
    request.method = Method::POST;
    request.uri = Uri::from_static("/v1/statement");
    request.headers = headers;
    Ok(Submission::new(&request, sql.into(), &Arc::new(caller)))
}

/// HTTP drops the spaces around a header's value.
fn header_value(text: &str) -> Result<HeaderValue, header::InvalidHeaderValue> {
    crate::engine::header_value(text.trim_matches([' ', '\t']))
}

fn read_question(fields: &mut Fields) -> Reply<(String, HeaderMap)> {
    let headers: Vec<(HeaderName, _)> = fields.map("headers", |name, value| {
        name.parse::<HeaderName>()
            .ok()
            .zip(header_value(value).ok())
            .ok_or("expected a header's name and value")
    })?;
    if headers.len() > 256 {
        return Err(fields.error("headers", "there are more than the limit of 256"));
    }
    let mut headers = HeaderMap::from_iter(headers);
    let family = crate::engine::ClientHeaders::new(&headers).family;
    let (user, source) = (fields.get("user", header_value)?, fields.get("source", header_value)?);
    for engine in Engine::ALL.into_iter().filter(|&engine| family.is_none_or(|family| family == engine)) {
        for (name, value) in [(&engine.headers().user, &user), (&engine.headers().source, &source)] {
            headers.extend(value.clone().map(|value| (name.clone(), value)));
        }
    }
    Ok((fields.require("sql", str::parse)?, headers))
}

impl Explanation {
    /// Goes on as a real query would, but takes no place.
    async fn follow(
        &mut self,
        driver: &Driver,
        submission: &Submission,
        route: &mut Route,
        may_wait: bool,
    ) -> Result<(), QueryError> {
        if route.preflight.is_some() {
            let verdict = driver.planner.preflight(route, &submission.statement, &submission.caller).await?;
            route.follow(&verdict);
            route.allow_retries(&driver.fleet.snapshot());
        }
        let (admission, snapshot) = (&driver.queries.admission, driver.fleet.snapshot());
        let running = |backend| admission.running_on(backend);
        let wanted = Wanted { running: Some(&running), dry_run: true, ..route.wanted(crate::clock::now()) };
        let group = routing::find_group(&snapshot, Some(&route.group))?;
        let candidates = routing::survey(&snapshot, group, &wanted).map(|(member, ineligible)| Candidate {
            name: member.name().to_owned(),
            group: member.group.clone(),
            weight: member.weight,
            load: member.backend.load(),
            eligible: ineligible.is_none(),
            why: ineligible.map_or("is healthy and active".to_owned(), |reason| reason.to_string()),
        });
        self.candidates = candidates.collect();
        match admission.preview(route) {
            Ok(chosen) => {
                let possible = routing::possible_choices(&snapshot, &chosen, &wanted);
                self.possible_backends = possible.iter().map(|member| member.name().to_owned()).collect();
                route.reason = routing::full_reason(&route.reason, &snapshot, &group.name, &chosen, &[]);
            }
            Err(blocked) if blocked.is_transient && may_wait => {
                admission.check_room(route, false, &blocked)?;
                self.waits = Some(blocked.error.message);
            }
            Err(blocked) => return Err(blocked.error),
        }
        Ok(())
    }
}
