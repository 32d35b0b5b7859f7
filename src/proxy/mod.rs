//! The query port. It translates between HTTP and the modules that decide.
//!
//! Statements and polls take a direct exchange, driven from `request_filter`: that is faster than
//! Pingora's stock flow, and the only way to see a whole statement before choosing its backend.
//! Other cluster traffic takes the stock flow.

mod access_log;
mod answer;
mod body_writer;
mod caller;
mod calls;
mod codec;
mod connection;
mod downstream;
mod follow_up;
mod headers;
mod hooks;
mod login;
mod passthrough;
mod relay;
mod request_body;
mod streaming;
mod submit;

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;

pub use caller::{client_address, is_forwarding_header};
pub use connection::Connections;

use crate::config::Config;
use crate::fleet::Fleet;
use crate::queries::{Dispatcher, LiveQueries, Planner};
use request_body::BodyBudget;

/// The most that an admin route accepts, on either listener.
pub const MAX_ADMIN_BODY: usize = 1 << 20;

/// Answers the paths that are not a cluster's, where presto-gateway's scripts expect its API.
#[async_trait::async_trait]
pub trait AdminRoutes: Send + Sync {
    async fn call(&self, request: http::Request<Bytes>, peer: IpAddr) -> http::Response<Bytes>;
}

pub struct Gateway {
    config: Arc<ArcSwap<Config>>,
    fleet: Arc<Fleet>,
    live: Arc<LiveQueries>,
    planner: Arc<Planner>,
    dispatcher: Arc<Dispatcher>,
    bodies: BodyBudget,
    admin: Box<dyn AdminRoutes>,
}

impl Gateway {
    pub fn new(config: Arc<ArcSwap<Config>>, planner: Arc<Planner>, admin: Box<dyn AdminRoutes>) -> Self {
        let (fleet, dispatcher) = (planner.fleet.clone(), planner.dispatcher.clone());
        Self {
            bodies: BodyBudget::new(&config.load()),
            config,
            fleet,
            live: dispatcher.live.clone(),
            planner,
            dispatcher,
            admin,
        }
    }
}
