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
mod follow_up;
mod headers;
mod hooks;
mod login;
mod passthrough;
mod relay;
mod streaming;
mod submit;

use std::sync::Arc;

use arc_swap::ArcSwap;
use pingora::protocols::http::ServerSession;

pub use caller::{Caller, client_address, is_forwarding_header};
pub use connection::Connections;

use crate::config::Config;
use crate::fleet::Fleet;
use crate::inbound::{Budget, MAX_ADMIN_BODY, MAX_HEAD};
use crate::query::{Dispatcher, LiveQueries, Planner};

/// Answers the paths that are not a cluster's, where presto-gateway's scripts expect its API.
#[async_trait::async_trait]
pub trait AdminRoutes: Send + Sync {
    async fn serve(&self, session: &mut ServerSession, body_memory: &Arc<Budget>) -> pingora::Result<()>;
}

pub struct Gateway {
    config: Arc<ArcSwap<Config>>,
    fleet: Arc<Fleet>,
    live: Arc<LiveQueries>,
    planner: Arc<Planner>,
    dispatcher: Arc<Dispatcher>,
    header_memory: Arc<Budget>,
    body_memory: Arc<Budget>,
    admin: Box<dyn AdminRoutes>,
}

impl Gateway {
    pub fn new(config: Arc<ArcSwap<Config>>, planner: Arc<Planner>, admin: Box<dyn AdminRoutes>) -> Self {
        let (fleet, dispatcher) = (planner.fleet.clone(), planner.dispatcher.clone());
        let limits = config.load().limits;
        let largest_body = limits.statement_size.max(MAX_ADMIN_BODY);
        Self {
            header_memory: Budget::new("limits.header_memory", limits.header_memory, MAX_HEAD),
            body_memory: Budget::new("limits.statement_memory", limits.statement_memory, largest_body),
            config,
            fleet,
            live: dispatcher.live.clone(),
            planner,
            dispatcher,
            admin,
        }
    }
}
