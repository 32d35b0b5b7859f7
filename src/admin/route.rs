//! Explains where a statement would go, without running it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Extension;
use axum::http::{HeaderMap, HeaderName, Method, Uri};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::fields::Fields;
use super::{Admin, Reply, Routes, State};
use crate::engine::{Engine, QueryError};
use crate::query::{Destination, Nature, Origin, Plan, Preflight, Ticket};
use crate::routing::{self, Incoming, Wanted};
use crate::sql::Facts;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(route)).routes(routes!(rules))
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
#[serde(rename_all = "camelCase")]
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
    pub backend: Option<String>,
    /// The error that the client would get.
    pub refusal: Option<String>,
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
    let origin = admin
        .config
        .load()
        .public_url
        .as_ref()
        .map_or_else(|| format!("http://{}", admin.config.load().listen), ToString::to_string);
    let uri = Uri::from_static("/v1/statement");
    let incoming = Incoming { method: Method::POST, uri, headers, sql: sql.into(), address, origin };
    let Plan { facts, decision, destination, .. } = admin.planner.plan(&incoming).await;
    let mut explanation = Explanation {
        kind: facts.kind.name.to_owned(),
        only_reads: facts.only_reads,
        tables: facts.table_names(),
        fingerprint: format!("{:016x}", facts.fingerprint),
        catalogs: facts.catalogs.iter().cloned().collect(),
        fired: decision.fired,
        problems: decision.problems,
        reason: decision.reason,
        ..Explanation::default()
    };
    explanation
        .problems
        .extend(facts.problem.map(|problem| format!("the tables may be incomplete: {problem}")));
    let chosen = match destination {
        Ok(Destination::Group { stands_alone }) => {
            let nature = if stands_alone { Nature::of(&facts) } else { Nature::Opaque };
            explanation.choose(&admin, &incoming, (decision.group.as_deref(), &facts), nature).await
        }
        Ok(Destination::Victim(id)) => {
            let owner = admin.live.current(id).and_then(|(id, _)| admin.live.owner(id));
            Ok(owner.map_or("none: Segue would cancel the waiting query".to_owned(), |owner| {
                owner.name().to_owned()
            }))
        }
        Ok(Destination::Backend(owner, _)) => {
            explanation.group = Some(owner.group.clone());
            Ok(owner.name().to_owned())
        }
        Err(error) => Err(error),
    };
    (explanation.backend, explanation.refusal) =
        (chosen.clone().ok(), chosen.err().map(|error| error.message));
    Ok(Json(explanation))
}

fn read_question(fields: &mut Fields) -> Reply<(String, HeaderMap)> {
    let headers: Vec<(HeaderName, _)> = fields.map("headers", |name, value| {
        name.parse::<HeaderName>().ok().zip(value.parse().ok()).ok_or("expected a header's name and value")
    })?;
    if headers.len() > 256 {
        return Err(fields.error("headers", "there are more than the limit of 256"));
    }
    let mut headers = HeaderMap::from_iter(headers);
    let family = crate::engine::ClientHeaders::new(&headers).family;
    let (user, source) = (fields.get("user", str::parse)?, fields.get("source", str::parse)?);
    for engine in Engine::ALL.into_iter().filter(|&engine| family.is_none_or(|family| family == engine)) {
        for (name, value) in [(&engine.headers().user, &user), (&engine.headers().source, &source)] {
            headers.extend(value.clone().map(|value| (name.clone(), value)));
        }
    }
    Ok((fields.require("sql", str::parse)?, headers))
}

impl Explanation {
    async fn choose(
        &mut self,
        admin: &Admin,
        incoming: &Incoming,
        (asked, facts): (Option<&str>, &Facts),
        nature: Nature,
    ) -> Result<String, QueryError> {
        let mut origin = Origin::new(&incoming.client(), 0, self.reason.clone());
        origin.enter(&admin.fleet, asked, facts, &incoming.client()).await?;
        (origin.need.retryable, origin.need.has_login) = (facts.only_reads, incoming.has_login());
        let Incoming { method, uri, headers, sql, .. } = incoming.clone();
        let ticket = Ticket::new(method, uri.to_string(), headers, sql);
        let vetting =
            Preflight { fleet: admin.fleet.clone(), origin, nature, ticket, forwarding: HeaderMap::new() };
        let route = vetting.route(true).await?.unwrap_or_default();
        self.reason = [&*vetting.origin.reason, &route.reason].concat();
        let (snapshot, wanted) =
            (admin.fleet.snapshot(), Wanted { dry_run: true, ..vetting.origin.wanted(crate::clock::now()) });
        let group = routing::find_group(&snapshot, Some(&route.group))?;
        self.group = Some(group.name.clone());
        let candidates = routing::survey(&snapshot, group, &wanted).map(|(member, ineligible)| Candidate {
            name: member.name().to_owned(),
            group: member.group.clone(),
            weight: member.weight,
            load: member.backend.load(),
            eligible: ineligible.is_none(),
            why: ineligible.map_or("is healthy and active".to_owned(), |reason| reason.to_string()),
        });
        self.candidates = candidates.collect();
        let member = routing::choose(&snapshot, group, &wanted, &mut fastrand::Rng::new())?;
        self.reason = routing::full_reason(&self.reason, &snapshot, &group.name, member, &[]);
        Ok(member.name().to_owned())
    }
}

#[derive(Serialize, ToSchema)]
struct RulesInForce {
    file: String,
    dialect: &'static str,
    /// In the order of firing.
    rules: Vec<String>,
    warnings: Vec<String>,
    /// Why the file as it stands is not in force.
    problem: Option<String>,
}

/// The rules in force; null if there is no rule file.
#[utoipa::path(get, path = "/api/v1/rules", tag = "routing", responses((status = 200, body = Option<RulesInForce>)))]
async fn rules(admin: State) -> Json<Option<RulesInForce>> {
    Json(admin.planner.router.load().rules.as_ref().map(|watched| {
        let rules = watched.current.load();
        RulesInForce {
            file: watched.settings.file.display().to_string(),
            dialect: rules.dialect.name(),
            rules: rules.names().map(Into::into).collect(),
            warnings: rules.warnings.clone(),
            problem: watched.problem.load().as_deref().cloned(),
        }
    }))
}
