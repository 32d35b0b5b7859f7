//! The admin API. It answers on its own listener and, as presto-gateway's does, on the query port.

mod access;
pub(crate) mod backends;
mod blocks;
mod cache;
mod cancel;
mod changes;
mod console;
mod drain;
mod error;
pub(crate) mod fields;
mod fleet_status;
mod groups;
mod heaviest;
pub(crate) mod history;
mod instances;
mod listener;
mod monitoring;
mod openapi;
mod parameters;
mod quotas;
mod rollouts;
mod route;
mod rule_trial;
mod rules;
mod session_keys;
mod sessions;
mod sign_in;
mod sleep;
mod usage;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;

pub use cache::{CacheStatus, Estimate};
pub use fleet_status::BackendStatus;
pub use groups::GroupStatus;
pub use instances::Reloaded;
pub use listener::AdminListener;
pub use quotas::QuotaStatus;
pub use rollouts::RolloutStatus;
pub use route::{Explanation, Question};
pub use rule_trial::Trial;
pub use rules::Pushed;
pub use sessions::Sessions;
pub use usage::Usage;

use crate::config::Config;
use crate::fleet::Fleet;
use crate::identity::sign_in::SignIn;
use crate::inbound::MAX_ADMIN_BODY;
use crate::query::Driver;
use crate::replication::Replicator;
use crate::store::{FleetSync, Store};
pub use error::ApiError;

pub struct Admin {
    pub config: Arc<ArcSwap<Config>>,
    pub fleet: Arc<Fleet>,
    pub driver: Arc<Driver>,
    pub replicator: Arc<Replicator>,
    pub store: Arc<Store>,
    pub sync: Arc<FleetSync>,
    pub sessions: Arc<Sessions>,
    pub sign_in: SignIn,
    pub is_stopping: AtomicBool,
}

pub type Routes = OpenApiRouter<Arc<Admin>>;
pub(crate) type State = axum::extract::State<Arc<Admin>>;
pub(crate) type Reply<T> = Result<T, ApiError>;

/// The `extra` routes are guarded and documented like its own.
pub fn router(admin: Arc<Admin>, extra: Routes) -> Router {
    let guarded = extra
        .merge(cancel::routes())
        .merge(cache::routes())
        .merge(sign_in::guarded_routes())
        .merge(drain::routes())
        .merge(sleep::routes())
        .merge(rollouts::routes())
        .merge(instances::routes())
        .merge(fleet_status::routes())
        .merge(history::routes())
        .merge(changes::routes())
        .merge(groups::routes())
        .merge(quotas::routes())
        .merge(blocks::routes())
        .merge(usage::routes())
        .merge(heaviest::routes())
        .merge(rules::routes())
        .merge(route::routes());
    let open = monitoring::routes().merge(sign_in::open_routes());
    let document = openapi::document(guarded.clone().merge(open.clone()).get_openapi());
    let guarded = guarded
        .route(openapi::PATH, axum::routing::get(async || axum::Json(document)))
        .route_layer(axum::middleware::from_fn_with_state(admin.clone(), backends::catch_up))
        .route_layer(axum::middleware::from_fn_with_state(admin.clone(), access::guard));
    Router::from(guarded.merge(open))
        .merge(console::routes())
        .fallback(async || {
            ApiError::new(StatusCode::NOT_FOUND, "Segue neither serves this path nor passes it to a cluster")
        })
        .layer(axum::middleware::map_response(error::with_message))
        .layer(axum::middleware::from_fn(console::for_browsers))
        .layer(DefaultBodyLimit::max(MAX_ADMIN_BODY))
        .with_state(admin)
}
