//! History in sums: by a key, and over time.

use axum::Json;
use axum::extract::{Extension, Query};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::parameters::{parameter, time};
use super::{Admin, ApiError, Reply, Routes, State};
use crate::clock::{self, Millis};
use crate::config::{Grant, choice, number};
use crate::store::usage::{Dimension, Figure, Question, Span, Sums};

const MINUTE: Millis = 60_000;
const DAY: Millis = 86_400_000;
const MAX_KEYS: usize = 100_000;
const STRETCHES: Millis = 60;
const KEYS: &[(&str, Dimension)] = &[
    ("user", Dimension::User),
    ("source", Dimension::Source),
    ("group", Dimension::Group),
    ("backend", Dimension::Backend),
    ("tag", Dimension::Tag),
    ("table", Dimension::Table),
    ("fingerprint", Dimension::Fingerprint),
    ("error", Dimension::Error),
    ("rule", Dimension::Rule),
    ("day", Dimension::Minute),
];
const ORDERS: &[(&str, Figure)] = &[
    ("cpu", Figure::CpuMillis),
    ("queries", Figure::Queries),
    ("failed", Figure::Failed),
    ("waited", Figure::WaitedMillis),
    ("running", Figure::RunningMillis),
    ("rows", Figure::ProcessedRows),
    ("bytes", Figure::ProcessedBytes),
    ("delivered", Figure::DeliveredBytes),
];

pub fn routes() -> Routes {
    Routes::new().routes(routes!(usage)).routes(routes!(activity))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Asked {
    /// `user` (the default), `source`, `group`, `backend`, `tag`, `table`, `fingerprint`, `error`, `rule` or `day`.
    by: Option<String>,
    /// As for a search. It is rounded down to an hour, or to a day if it is over 35 days ago. By default the span has 30 days.
    from: Option<String>,
    /// It is rounded up, and not included.
    to: Option<String>,
    /// `cpu` (the default), `queries`, `failed`, `waited`, `running`, `rows`, `bytes` or `delivered`. Days are always in order.
    sort: Option<String>,
    /// Up to 100,000. By default, every key.
    limit: Option<String>,
    /// `json` (the default) or `csv`.
    format: Option<String>,
}

/// The queries of one key that have ended or been abandoned.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// Null for the queries that have none.
    pub key: Option<String>,
    pub queries: i64,
    pub failed: i64,
    pub cancelled: i64,
    pub waited_millis: i64,
    pub queued_millis: i64,
    pub running_millis: i64,
    pub cpu_millis: i64,
    pub processed_rows: i64,
    pub processed_bytes: i64,
    /// The sum of each query's peak.
    pub peak_memory_bytes: i64,
    pub delivered_bytes: i64,
    /// Those that got their result from the cache, and the CPU time that this saved.
    pub cached: i64,
    pub saved_cpu_millis: i64,
    /// From arrival to end, of those that finished. It is within 5%, as are the next two.
    pub p50_millis: Option<Millis>,
    pub p90_millis: Option<Millis>,
    pub p99_millis: Option<Millis>,
}

impl Usage {
    fn new(key: String, sums: &Sums) -> Self {
        Self {
            key: Some(key).filter(|key| !key.is_empty()),
            queries: sums.get(Figure::Queries),
            failed: sums.get(Figure::Failed),
            cancelled: sums.get(Figure::Cancelled),
            waited_millis: sums.get(Figure::WaitedMillis),
            queued_millis: sums.get(Figure::QueuedMillis),
            running_millis: sums.get(Figure::RunningMillis),
            cpu_millis: sums.get(Figure::CpuMillis),
            processed_rows: sums.get(Figure::ProcessedRows),
            processed_bytes: sums.get(Figure::ProcessedBytes),
            peak_memory_bytes: sums.get(Figure::PeakMemoryBytes),
            delivered_bytes: sums.get(Figure::DeliveredBytes),
            cached: sums.get(Figure::Cached),
            saved_cpu_millis: sums.get(Figure::SavedCpuMillis),
            p50_millis: sums.percentile(0.5),
            p90_millis: sums.percentile(0.9),
            p99_millis: sums.percentile(0.99),
        }
    }

    pub fn csv(rows: Vec<Self>) -> anyhow::Result<Vec<u8>> {
        let mut writer = csv::WriterBuilder::new().has_headers(true).from_writer(Vec::new());
        if rows.is_empty() {
            let sample = Self::csv(vec![Self::new(String::new(), &Sums::default())])?;
            return Ok(sample.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default().to_vec());
        }
        for mut row in rows {
            // A spreadsheet would take such a name for a formula.
            if let Some(key) =
                row.key.as_mut().filter(|key| key.trim_start().starts_with(['=', '+', '-', '@']))
            {
                key.insert(0, '\'');
            }
            writer.serialize(row)?;
        }
        Ok(writer.into_inner()?)
    }
}

/// Sums of queries by a key, heaviest first. A query counts at the time of its arrival, about 2 s after it has ended.
#[utoipa::path(get, path = "/api/v1/usage", tag = "history", params(Asked), responses((status = 200, body = [Usage])))]
async fn usage(
    admin: State,
    Extension(grant): Extension<Grant>,
    Query(asked): Query<Asked>,
) -> Reply<Response> {
    let by = parameter("by", asked.by, choice(KEYS))?.unwrap_or(Dimension::User);
    if by == Dimension::Table && !grant.see_sql {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "by: the names of tables need see_sql"));
    }
    let span = read_span(asked.from, asked.to)?;
    let order = parameter("sort", asked.sort, choice(ORDERS))?.unwrap_or(Figure::CpuMillis);
    let limit = parameter("limit", asked.limit, number(1..=MAX_KEYS))?;
    let is_csv =
        parameter("format", asked.format, choice(&[("json", false), ("csv", true)]))?.unwrap_or(false);
    let owner = grant.only_user();
    let sums = match by {
        Dimension::Minute => by_day(&admin, span, limit, owner).await?,
        _ => {
            admin
                .store
                .usage(Question { by, span, owner, order, limit: limit.unwrap_or(MAX_KEYS + 1) })
                .await?
        }
    };
    if sums.len() > MAX_KEYS {
        return Err(ApiError::bad_field(
            "limit",
            "there are over 100,000 keys; give a limit, or a shorter span",
        ));
    }
    let reply = move || {
        let rows: Vec<_> = sums.into_iter().map(|(key, sums)| Usage::new(key, &sums)).collect();
        let headers = [
            (CONTENT_TYPE, "text/csv; charset=utf-8"),
            (CONTENT_DISPOSITION, "attachment; filename=usage.csv"),
        ];
        if is_csv {
            Usage::csv(rows).ok().map(|csv| (headers, csv).into_response())
        } else {
            Some(Json(rows).into_response())
        }
    };
    let reply = tokio::task::spawn_blocking(reply).await.ok().flatten();
    reply.ok_or_else(|| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "the sums could not be written"))
}

fn read_span(from: Option<String>, to: Option<String>) -> Reply<Span> {
    let (from, to) = (parameter("from", from, time)?, parameter("to", to, time)?);
    if from.zip(to).is_some_and(|(from, to)| to <= from) {
        return Err(ApiError::bad_field("to", "expected a time after from; to is not included"));
    }
    Ok(Span::around(from, to, clock::now()))
}

/// With a limit, the latest days that have queries.
async fn by_day(
    admin: &Admin,
    span: Span,
    limit: Option<usize>,
    owner: Option<&str>,
) -> Reply<Vec<(String, Sums)>> {
    let midnight = span.from - span.from % DAY;
    let stretches = admin.store.usage_over_time(span, owner, midnight, DAY).await?;
    let date = |index| {
        jiff::Timestamp::from_millisecond(midnight + index * DAY)
            .unwrap_or_default()
            .strftime("%F")
            .to_string()
    };
    let days = (0..).zip(stretches).filter(|(_, sums)| sums.get(Figure::Queries) > 0);
    let mut days: Vec<_> = days.map(|(index, sums)| (date(index), sums)).collect();
    Ok(days.split_off(limit.map_or(0, |limit| days.len().saturating_sub(limit))))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Recent {
    /// 60 by default. It is rounded up to whole hours.
    minutes: Option<String>,
    /// The end of the span; now by default.
    to: Option<String>,
}

/// The queries that arrived in one stretch of time, and have ended.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Stretch {
    at: Millis,
    /// Of those that finished.
    mean_millis: Option<f64>,
    #[serde(flatten)]
    usage: Usage,
}

/// Usage in 60 stretches of time, for plots.
#[utoipa::path(get, path = "/api/v1/activity", tag = "history", params(Recent), responses((status = 200, body = [Stretch])))]
async fn activity(
    admin: State,
    Extension(grant): Extension<Grant>,
    Query(recent): Query<Recent>,
) -> Reply<Json<Vec<Stretch>>> {
    let minutes = parameter("minutes", recent.minutes, number(1..=366 * DAY / MINUTE))?.unwrap_or(STRETCHES);
    let length = (minutes + STRETCHES - 1) / STRETCHES * MINUTE;
    let last = parameter("to", recent.to, time)?.map_or(clock::now(), |to| to.clamp(1, 1 << 48) - 1);
    let to = last - last % MINUTE + MINUTE;
    let from = to - STRETCHES * length;
    let stretch = |(index, sums): (Millis, Sums)| Stretch {
        at: from + index * length,
        mean_millis: (sums.finished() > 0)
            .then(|| sums.get(Figure::ElapsedMillis) as f64 / sums.finished() as f64),
        usage: Usage::new(String::new(), &sums),
    };
    Ok(Json(
        (0..)
            .zip(admin.store.usage_over_time(Span { from, to }, grant.only_user(), from, length).await?)
            .map(stretch)
            .collect(),
    ))
}
