//! Liveness, readiness and metrics. They need no credentials.

use axum::extract::Extension;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use utoipa_axum::routes;

use super::access::Arrival;
use super::{Admin, ApiError, Reply, Routes, State};
use crate::fleet::power::Phase;
use crate::inbound::ACTIVITY;
use crate::telemetry::METRICS;

pub fn routes() -> Routes {
    let probes = || Routes::new().routes(routes!(livez)).routes(routes!(readyz));
    probes().nest("/trino-gateway", probes()).routes(routes!(metrics))
}

/// Says that the process is running.
#[utoipa::path(get, path = "/livez", tag = "monitoring", security(()), responses((status = 200, body = String)))]
async fn livez() -> &'static str {
    "ok"
}

/// Says whether Segue has its settings, has probed the fleet, and is not stopping.
#[utoipa::path(get, path = "/readyz", tag = "monitoring", security(()), responses((status = 200, body = String), (status = 503, body = String)))]
async fn readyz(admin: State) -> (StatusCode, &'static str) {
    match admin.fleet.is_ready() {
        _ if admin.is_stopping.load(std::sync::atomic::Ordering::Relaxed) => {
            (StatusCode::SERVICE_UNAVAILABLE, "stopping")
        }
        true if admin.sync.knows_settings() => (StatusCode::OK, "ok"),
        true => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the database has never been read, and there is no copy of its settings",
        ),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the first probes have not ended"),
    }
}

/// Metrics for Prometheus, on the admin listener only.
#[utoipa::path(get, path = "/metrics", tag = "monitoring", security(()), responses((status = 200, body = String)))]
async fn metrics(admin: State, Extension(arrival): Extension<Arrival>) -> Reply<impl IntoResponse> {
    if arrival.on_query_port {
        return Err(ApiError::new(StatusCode::NOT_FOUND, "metrics are on the admin listener"));
    }
    let text = render(&admin)
        .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

/// Gauges are filled from the snapshot here, so that a deleted backend leaves none behind.
fn render(admin: &Admin) -> prometheus::Result<String> {
    static FILLING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _filling = FILLING.lock();
    let gauges = [
        &METRICS.backend_healthy,
        &METRICS.backend_active,
        &METRICS.backend_ejected,
        &METRICS.backend_running,
        &METRICS.backend_queued,
        &METRICS.backend_workers,
        &METRICS.backend_asleep,
        &METRICS.backend_wanted,
    ];
    for gauge in gauges {
        gauge.reset();
    }
    for member in &admin.fleet.snapshot().members {
        // A counter that first appears at 1 shows no rate.
        let (group, name) = (member.group.as_str(), member.name());
        METRICS.backend_errors.with_label_values(&[name]);
        METRICS.waiting_time.with_label_values(&[group]);
        METRICS.reads_resumed.with_label_values(&[group]);
        for reason in ["changed", "rows_not_kept", "not_run_again"] {
            METRICS.reads_not_resumed.with_label_values(&[group, reason]);
        }
        for counter in [&METRICS.submitted, &METRICS.retries] {
            counter.with_label_values(&[group, name]);
        }
        for outcome in ["finished", "failed", "cancelled"] {
            METRICS.ended.with_label_values(&[group, name, outcome]);
        }
        let load = member.backend.reported_load();
        let values = [
            Some((member.health == crate::fleet::Health::Healthy).into()),
            Some(member.active.into()),
            Some(member.backend.outliers.lock().is_ejected().into()),
            load.map(|load| load.running),
            load.map(|load| load.queued),
            load.and_then(|load| load.workers),
            Some(
                member
                    .power
                    .as_ref()
                    .is_some_and(|power| power.phase != Phase::Awake && power.failures == 0)
                    .into(),
            ),
            member.power.as_ref().map(|_| member.is_wanted().into()),
        ];
        for (gauge, value) in gauges.iter().zip(values) {
            if let Some(value) = value {
                gauge.with_label_values(&[&member.group, member.name()]).set(value.into());
            }
        }
    }
    let queries = &admin.driver.queries;
    METRICS.waiting.reset();
    METRICS.paused.reset();
    for (name, group) in &admin.fleet.snapshot().groups {
        METRICS.waiting.with_label_values(&[name]).set(queries.admission.waiting_in(name) as i64);
        METRICS.paused.with_label_values(&[name]).set(group.settings.pause.is_some().into());
    }
    let mut open = 0;
    queries.table.for_each_open(|query| open += i64::from(query.is_live()));
    queries.holds.for_each(|_, hold| open += i64::from(!hold.is_released));
    METRICS.live_queries.set(open);
    METRICS.cache_bytes.set(queries.cache.contents().1 as i64);
    METRICS.cache_serving.set(queries.cache.writes.hears_all().into());
    METRICS.result_bytes.with_label_values(&["memory"]).set(queries.results.memory().used() as i64);
    METRICS.result_bytes.with_label_values(&["disk"]).set(queries.results.disk().used() as i64);
    METRICS.requests_in_flight.set(ACTIVITY.requests() as i64);
    METRICS.connections.set(ACTIVITY.connections() as i64);
    METRICS.render()
}
