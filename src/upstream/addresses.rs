//! The addresses behind a backend's name, in an order on which all instances agree.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use pingora::lb::discovery::ServiceDiscovery;
use pingora::lb::health_check::HealthCheck;
use pingora::lb::selection::Consistent;
use pingora::lb::{Backend, Backends, Extensions, LoadBalancer};
use pingora::{Error, ErrorType, OkOrErr, OrErr};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, timeout};

use crate::engine::BaseUrl;

pub const RESOLVE_EVERY: Duration = Duration::from_secs(2);
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);
/// Every instance and every release must start from the same point of the ring.
const KEY: &[u8] = b"segue";
/// How many points of the ring Pingora gives to each address.
const POINTS_EACH: usize = 160;

pub enum Addresses {
    Literal(SocketAddr),
    Named(Box<Name>),
}

impl Addresses {
    pub fn of(url: &BaseUrl) -> Self {
        match url.host.parse::<IpAddr>() {
            Ok(ip) => Self::Literal(SocketAddr::new(ip, url.port)),
            Err(_) => {
                Self::discovered_by(&url.host, Box::new(Resolver { host: url.host.clone(), port: url.port }))
            }
        }
    }

    pub fn discovered_by(host: &str, discovery: Box<dyn ServiceDiscovery + Send + Sync>) -> Self {
        let mut balancer = LoadBalancer::from_backends(Backends::new(discovery));
        balancer.set_health_check(Box::new(TcpCheck { host: host.to_owned() }));
        Self::Named(Box::new(Name {
            balancer,
            order: ArcSwap::default(),
            resolved_at: Mutex::default(),
            checking: Mutex::default(),
        }))
    }

    /// The healthy ones come first. It waits only while no address is known, and is empty if none is found.
    pub async fn in_order(&self) -> Vec<SocketAddr> {
        match self {
            Self::Literal(address) => vec![*address],
            Self::Named(name) => {
                if name.order.load().is_empty() {
                    // Boxed, since this is rare and every caller's future would grow by its size.
                    Box::pin(name.learn()).await;
                }
                name.order.load().to_vec()
            }
        }
    }

    /// As last looked up, in their own order.
    pub fn known(&self) -> Vec<IpAddr> {
        match self {
            Self::Literal(address) => vec![address.ip()],
            Self::Named(name) => name
                .balancer
                .backends()
                .get_backend()
                .iter()
                .filter_map(|it| Some(it.addr.as_inet()?.ip()))
                .collect(),
        }
    }

    /// Follows the name and checks its addresses. Gives the one that is then the choice.
    pub async fn refresh(&self) -> Option<SocketAddr> {
        match self {
            Self::Literal(address) => Some(*address),
            Self::Named(name) => {
                name.refresh().await;
                name.order.load().first().copied()
            }
        }
    }
}

pub struct Name {
    balancer: LoadBalancer<Consistent>,
    /// The balancer's verdict after the latest check. Requests read this, because the balancer itself
    /// counts a new address as healthy before it has been checked.
    order: ArcSwap<Vec<SocketAddr>>,
    /// Its lock lets one look-up run at a time, so that a slow name server cannot pile them up.
    resolved_at: Mutex<Option<Instant>>,
    checking: Mutex<()>,
}

impl Name {
    async fn learn(&self) {
        let turn = self.resolved_at.lock().await;
        if self.order.load().is_empty() {
            self.resolve_and_check(turn).await;
        }
    }

    async fn refresh(&self) {
        if let Ok(turn) = self.resolved_at.try_lock() {
            self.resolve_and_check(turn).await;
        } else if let Ok(turn) = self.checking.try_lock() {
            // A slow name server must not delay the move away from an address that is down.
            self.check(turn).await;
        }
    }

    async fn resolve_and_check(&self, mut resolved_at: MutexGuard<'_, Option<Instant>>) {
        if resolved_at.is_none_or(|at| at.elapsed() >= RESOLVE_EVERY) {
            // While the name server fails, its last answer stands.
            let _ = self.balancer.update().await;
            *resolved_at = Some(Instant::now());
        }
        self.check(self.checking.lock().await).await;
    }

    async fn check(&self, _turn: MutexGuard<'_, ()>) {
        let backends = self.balancer.backends();
        let known = backends.get_backend();
        if known.len() > 1 {
            backends.run_health_check(true).await;
        }
        let mut order: Vec<Backend> = Vec::with_capacity(known.len());
        while order.len() < known.len() {
            let is_next = |backend: &Backend, _| known.contains(backend) && !order.contains(backend);
            // None is found if the set has changed meanwhile, and whoever changed it checks it next.
            let Some(next) = self.balancer.select_with(KEY, known.len() * POINTS_EACH, is_next) else {
                return;
            };
            order.push(next);
        }
        order.sort_by_cached_key(|backend| !backends.ready(backend));
        let order = order.iter().filter_map(|backend| backend.addr.as_inet().copied());
        self.order.store(Arc::new(order.collect()));
    }
}

pub type Discovered = (BTreeSet<Backend>, HashMap<u64, bool>);

/// No address at all is an error, so that the last set is kept.
pub fn discovered(addresses: impl IntoIterator<Item = SocketAddr>) -> pingora::Result<Discovered> {
    let backend = |address: SocketAddr| Backend { addr: address.into(), weight: 1, ext: Extensions::new() };
    let backends: BTreeSet<_> = addresses.into_iter().map(backend).collect();
    if backends.is_empty() {
        return Error::e_explain(ErrorType::ConnectNoRoute, "the name has no address");
    }
    Ok((backends, HashMap::new()))
}

struct Resolver {
    host: String,
    port: u16,
}

#[async_trait]
impl ServiceDiscovery for Resolver {
    async fn discover(&self) -> pingora::Result<Discovered> {
        // Tokio runs the system's resolver on its blocking pool.
        let found = tokio::net::lookup_host((self.host.as_str(), self.port)).await;
        discovered(found.or_err(ErrorType::ConnectNoRoute, "resolving")?)
    }
}

/// Pingora's `TcpHealthCheck` would read all the system's certificates once for each backend.
struct TcpCheck {
    host: String,
}

#[async_trait]
impl HealthCheck for TcpCheck {
    async fn check(&self, target: &Backend) -> pingora::Result<()> {
        let address = target.addr.as_inet().or_err(ErrorType::ConnectNoRoute, "not an IP address")?;
        let connected = timeout(CHECK_TIMEOUT, TcpStream::connect(address)).await;
        connected
            .or_err(ErrorType::ConnectTimedout, "connecting")?
            .or_err(ErrorType::ConnectError, "connecting")?;
        Ok(())
    }

    fn backend_summary(&self, target: &Backend) -> String {
        format!("the address {} of {}", target.addr, self.host)
    }

    fn health_threshold(&self, _success: bool) -> usize {
        1
    }
}
