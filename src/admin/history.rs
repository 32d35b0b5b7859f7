//! Searches of query history.

use axum::Json;
use axum::extract::{Extension, Path, Query};
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::parameters::{parameter, time};
use super::{Admin, ApiError, Reply, Routes, State, fields};
use crate::clock::{self, Millis, millis};
use crate::config::{Config, Grant, number};
use crate::store::usage::Dimension;
use crate::store::{QueryPage, QueryRecord, Search};

const OUTCOMES: [&str; 6] = ["running", "waiting", "finished", "failed", "cancelled", "abandoned"];
pub const PREVIEW: u32 = 2000;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(queries)).routes(routes!(query))
}

/// An empty value is no filter. Names and text may be in any letter case.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Filters {
    /// Any that the query has had.
    id: Option<String>,
    user: Option<String>,
    source: Option<String>,
    group: Option<String>,
    backend: Option<String>,
    /// `running`, `finished`, `failed`, `cancelled` or `abandoned`. `waiting` is the part of `running` that no cluster has had.
    outcome: Option<String>,
    /// An error's name, in any letter case.
    error: Option<String>,
    fingerprint: Option<String>,
    /// With or without its catalog and schema.
    table: Option<String>,
    /// A client tag.
    tag: Option<String>,
    /// The name of a rule or a selector that fired.
    rule: Option<String>,
    /// Part of the statement.
    text: Option<String>,
    /// `true` for only those that have a shadow.
    shadowed: Option<String>,
    /// `true` for whole statements with their sessions, 100 at most, and fewer beyond 32 MiB.
    whole: Option<String>,
    /// RFC 3339, a date in UTC, an age such as `2h`, or milliseconds since 1970.
    from: Option<String>,
    /// Like `from`, and not included.
    to: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// From 1 to 1000; 100 by default.
    limit: Option<String>,
}

/// Instances note that a query is alive only every tenth of `abandoned_query`.
pub fn abandoned_after(config: &Config) -> Millis {
    millis(config.timeouts.abandoned_query) * 11 / 10
}

/// The one user whose queries the caller may see, if there is only one. It is an error to ask for another's.
pub fn own_user<'g>(grant: &'g Grant, asked: Option<&str>) -> Reply<Option<&'g str>> {
    match (grant.only_user(), asked.map(str::trim)) {
        (Some(own), Some(asked)) if !asked.is_empty() && asked.to_lowercase() != own.to_lowercase() => {
            Err(ApiError::new(StatusCode::FORBIDDEN, "user: the role user has only its own queries"))
        }
        (own, _) => Ok(own),
    }
}

/// Searches history, and hides what the caller may not see.
pub async fn find(admin: &Admin, grant: &Grant, search: Search) -> Reply<QueryPage> {
    let config = admin.config.load_full();
    let search = Search {
        abandoned_before: clock::now() - abandoned_after(&config),
        kept: config.history.sql,
        user: grant.only_user().map_or(search.user, |own| vec![own.to_owned()]),
        owner: grant.only_user().map(str::to_owned),
        ..search
    };
    let mut page = admin.store.search_history(search).await?;
    if !grant.see_sql {
        page.queries.iter_mut().for_each(QueryRecord::hide_sql);
    }
    // A shadow runs as Segue's own user, so its count of rows could show what a row filter hides.
    if grant.only_user().is_some() {
        page.queries.iter_mut().for_each(|record| record.shadow = None);
    }
    Ok(page)
}

/// Searches history, newest first. Statements are cut at 2,000 characters, and sessions left out.
#[utoipa::path(get, path = "/api/v1/queries", tag = "history", params(Filters), responses((status = 200, body = QueryPage)))]
async fn queries(
    admin: State,
    Extension(grant): Extension<Grant>,
    Query(filters): Query<Filters>,
) -> Reply<Json<QueryPage>> {
    own_user(&grant, filters.user.as_deref())?;
    let is_whole = parameter("whole", filters.whole, fields::flag)?.unwrap_or(false);
    let limit =
        parameter("limit", filters.limit, number(1..=if is_whole { 100 } else { 1000 }))?.unwrap_or(100);
    let name = |text: &str| fields::text(256)(text.trim());
    let since = clock::now() - millis(admin.config.load().history.retention);
    let spellings = async |field, by, value| match parameter(field, value, name)? {
        Some(name) => Ok(admin.store.spellings(by, name, since).await?),
        None => Reply::Ok(Vec::new()),
    };
    let mut group = spellings("group", Dimension::Group, filters.group).await?;
    let in_fleet = group.last().and_then(|asked| Some(admin.fleet.snapshot().group(asked)?.name.clone()));
    group.extend(in_fleet.filter(|name| !group.contains(name)));
    let id = match parameter("id", filters.id, name)? {
        Some(id) => Some(admin.store.first_id(id).await?),
        None => None,
    };
    let search = Search {
        id,
        user: spellings("user", Dimension::User, filters.user).await?,
        source: spellings("source", Dimension::Source, filters.source).await?,
        group,
        backend: spellings("backend", Dimension::Backend, filters.backend).await?,
        table: parameter("table", filters.table, name)?.map(|name| name.replace('"', "").to_lowercase()),
        rule: parameter("rule", filters.rule, name)?,
        tag: parameter("tag", filters.tag, name)?,
        error: parameter("error", filters.error, name)?.map(|name| name.to_uppercase()),
        fingerprint: parameter("fingerprint", filters.fingerprint, fields::fingerprint)?,
        text: parameter("text", filters.text, fields::text(1000))?,
        outcome: parameter("outcome", filters.outcome, |text| {
            let outcome = Some(text.to_lowercase()).filter(|text| OUTCOMES.contains(&text.as_str()));
            outcome.ok_or(format!("expected one of {}", OUTCOMES.join(", ")))
        })?,
        from: parameter("from", filters.from, time)?,
        to: parameter("to", filters.to, time)?,
        after: parameter("after", filters.after, str::parse)?,
        limit,
        only_shadowed: parameter("shadowed", filters.shadowed, fields::flag)?.unwrap_or(false),
        preview: (!is_whole || !grant.see_sql).then_some(PREVIEW),
        ..Search::default()
    };
    if search.from.zip(search.to).is_some_and(|(from, to)| to < from) {
        return Err(ApiError::bad_field("to", "expected a time after from"));
    }
    // Searching for it would spell it out, a letter at a time.
    let asks_of_sql =
        [("text", &search.text), ("table", &search.table)].into_iter().find(|(_, value)| value.is_some());
    if let (Some((field, _)), false) = (asks_of_sql, grant.see_sql) {
        return Err(ApiError::new(StatusCode::FORBIDDEN, format!("{field}: searching SQL needs see_sql")));
    }
    find(&admin, &grant, search).await.map(Json)
}

/// One query, whole, by any id that it has had.
#[utoipa::path(get, path = "/api/v1/queries/{id}", tag = "history", responses((status = 200, body = QueryRecord)))]
async fn query(
    admin: State,
    Extension(grant): Extension<Grant>,
    Path(id): Path<String>,
) -> Reply<Json<QueryRecord>> {
    let id = parameter("id", Some(id), fields::text(256))?.unwrap_or_default();
    let search = Search { id: Some(admin.store.first_id(id).await?), limit: 1, ..Search::default() };
    let found = find(&admin, &grant, search).await?.queries.pop();
    found.map(Json).ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "history has no query with that id"))
}
