//! Query history, and the record of changes.

use axum::Json;
use axum::extract::{Extension, Path, Query};
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{Admin, ApiError, Reply, Routes, State, fields};
use crate::config::{Grant, number};
use crate::store::{Change, QueryPage, QueryRecord, Search, Stretch};

const OUTCOMES: [&str; 6] = ["running", "waiting", "finished", "failed", "cancelled", "abandoned"];
pub const PREVIEW: u32 = 2000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(queries))
        .routes(routes!(query))
        .routes(routes!(activity))
        .routes(routes!(changes))
}

/// An empty value is no filter.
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
    /// Part of the statement.
    text: Option<String>,
    /// `true` for only those that have a shadow.
    shadowed: Option<String>,
    /// `true` for whole statements with their sessions, 100 at most, and fewer beyond 32 MiB.
    whole: Option<String>,
    /// RFC 3339, or milliseconds since 1970.
    from: Option<String>,
    /// Like `from`, and not included.
    to: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// From 1 to 1000; 100 by default.
    limit: Option<String>,
}

fn parameter<T, E: std::fmt::Display>(
    name: &str,
    value: Option<String>,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Reply<Option<T>> {
    let value = value.filter(|text| !text.is_empty());
    value.map(|text| parse(&text).map_err(|problem| ApiError::bad_field(name, problem))).transpose()
}

fn time(text: &str) -> Result<i64, &'static str> {
    // A + that was not escaped arrives as a space.
    let written = || {
        let text = text.to_ascii_uppercase().replace(' ', "+").replace('Z', "+00:00");
        crate::clock::parse("%Y-%m-%dT%H:%M:%S%.f%:z", &text)
    };
    text.parse().ok().or_else(written).ok_or("expected a time such as 2026-01-31T12:00:00Z")
}

/// Searches history, and hides what the caller may not see.
pub async fn find(admin: &Admin, grant: &Grant, search: Search) -> Reply<QueryPage> {
    // Instances note that a query is alive only every tenth of this time.
    let abandoned_before =
        crate::clock::now() - admin.config.load().timeouts.abandoned_query.as_millis() as i64 * 11 / 10;
    let mut page = admin.store.search_history(Search { abandoned_before, ..search }).await?;
    if !grant.see_sql {
        page.queries.iter_mut().for_each(QueryRecord::hide_sql);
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
    let is_whole = parameter("whole", filters.whole, fields::flag)?.unwrap_or(false);
    let limit =
        parameter("limit", filters.limit, number(1..=if is_whole { 100 } else { 1000 }))?.unwrap_or(100);
    let name = |text: &str| fields::text(256)(text.trim());
    let fleet = admin.fleet.snapshot().clone();
    let group = parameter("group", filters.group, name)?;
    let id = match parameter("id", filters.id, name)? {
        Some(id) => Some(admin.store.first_id(id).await?),
        None => None,
    };
    let search = Search {
        id,
        user: parameter("user", filters.user, name)?,
        source: parameter("source", filters.source, name)?,
        group: group.map(|asked| fleet.group(&asked).map_or(asked, |group| group.name.clone())),
        backend: parameter("backend", filters.backend, name)?,
        error: parameter("error", filters.error, name)?.map(|name| name.to_uppercase()),
        fingerprint: parameter("fingerprint", filters.fingerprint, |text| {
            u64::from_str_radix(text.trim(), 16).map_err(|_| "expected 16 hexadecimal digits")
        })?,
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
    // Searching for it would spell it out, a letter at a time.
    if search.text.is_some() && !grant.see_sql {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "text: searching SQL needs see_sql"));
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

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Before {
    /// The last `id` of the page before.
    before: Option<i64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Span {
    /// 60 by default.
    minutes: Option<String>,
}

/// Queries, failures and mean time, in 60 stretches up to now.
#[utoipa::path(get, path = "/api/v1/activity", tag = "history", params(Span), responses((status = 200, body = [Stretch])))]
async fn activity(admin: State, Query(span): Query<Span>) -> Reply<Json<Vec<Stretch>>> {
    let minutes = parameter("minutes", span.minutes, number(1..=44_640))?.unwrap_or(60);
    Ok(Json(admin.store.activity(crate::clock::now(), minutes * 1000, 60).await?))
}

/// Who changed what: 200 changes, newest first.
#[utoipa::path(get, path = "/api/v1/changes", tag = "history", params(Before), responses((status = 200, body = [Change])))]
async fn changes(admin: State, Query(page): Query<Before>) -> Reply<Json<Vec<Change>>> {
    Ok(Json(admin.store.changes(page.before, 200).await?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_rfc_3339_or_milliseconds() {
        for text in [
            "1709283600250",
            "2024-03-01T09:00:00.25Z",
            "2024-03-01t09:00:00.250999z",
            "2024-03-01T10:00:00.25 01:00",
            "2024-03-01T03:30:00.25-05:30",
        ] {
            assert_eq!(time(text), Ok(1_709_283_600_250), "{text}");
        }
        assert_eq!(time("9999-12-31T23:59:59Z"), Ok(253_402_300_799_000));
        for text in ["2024-03-01", "2024-03-01T09:00:00", "2024-03-01T09:00Z", "2024-02-30T09:00:00Z"] {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
