//! One backend's addresses and idle connections.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures::FutureExt;
use parking_lot::Mutex;
use pingora::protocols::Stream;
use tokio::io::AsyncReadExt;

use super::{CallError, Role};
use crate::config::BackendTls;
use crate::engine::BaseUrl;

const RESOLVE_EVERY: Duration = Duration::from_secs(2);
/// Below the idle timeouts of coordinators (200 s) and of common load balancers (60 s).
const MAX_IDLE_TIME: Duration = Duration::from_secs(25);
const MAX_IDLE_PER_THREAD: usize = 256;
const POOLS: usize = 32;

pub struct Endpoint {
    pub url: BaseUrl,
    pub(super) refuses_forwarding: AtomicBool,
    pub(super) tls: ArcSwap<BackendTls>,
    resolved: Mutex<Resolved>,
    /// Lets one look-up run at a time, so that a slow name server cannot pile them up.
    resolving: tokio::sync::Mutex<()>,
    /// A connection wakes the thread that opened it, so each thread keeps its own. Pingora's pool
    /// would cost a task and a system call for every request.
    idle: [Mutex<Vec<Idle>>; POOLS],
}

#[derive(Default)]
struct Resolved {
    addresses: Vec<SocketAddr>,
    at: Option<Instant>,
}

struct Idle {
    stream: Stream,
    address: SocketAddr,
    since: Instant,
    tls_digest: u64,
}

impl Endpoint {
    pub fn new(url: BaseUrl) -> Self {
        Self {
            url,
            refuses_forwarding: AtomicBool::new(false),
            tls: ArcSwap::default(),
            resolved: Mutex::default(),
            resolving: tokio::sync::Mutex::new(()),
            idle: Default::default(),
        }
    }

    /// The last one that worked comes first. While the name server fails, the last answer stands.
    pub async fn addresses(&self) -> Result<Vec<SocketAddr>, CallError> {
        if let Ok(ip) = self.url.host.parse::<IpAddr>() {
            return Ok(vec![SocketAddr::new(ip, self.url.port)]);
        }
        if self.resolved.lock().addresses.is_empty() {
            self.resolve_if_due(self.resolving.lock().await).await;
        }
        let addresses = self.resolved.lock().addresses.clone();
        if addresses.is_empty() { Err(CallError::Unresolved) } else { Ok(addresses) }
    }

    /// Upkeep, away from any request: follows the name and closes connections that are stale.
    pub async fn refresh(&self) {
        if let (Err(_), Ok(turn)) = (self.url.host.parse::<IpAddr>(), self.resolving.try_lock()) {
            self.resolve_if_due(turn).await;
        }
        let addresses = self.resolved.lock().addresses.clone();
        for pool in &self.idle {
            pool.lock().retain(|idle| {
                idle.since.elapsed() < MAX_IDLE_TIME
                    && (addresses.is_empty() || addresses.contains(&idle.address))
            });
        }
    }

    async fn resolve_if_due(&self, _turn: tokio::sync::MutexGuard<'_, ()>) {
        if self.resolved.lock().at.is_some_and(|at| at.elapsed() < RESOLVE_EVERY) {
            return;
        }
        // Tokio runs the system's resolver on its blocking pool.
        let found = tokio::net::lookup_host((self.url.host.as_str(), self.url.port)).await;
        let mut resolved = self.resolved.lock();
        resolved.at = Some(Instant::now());
        if let Ok(found) = found {
            let preferred = resolved.addresses.first().copied();
            resolved.addresses = found.collect();
            resolved.addresses.sort_by_key(|address| Some(*address) != preferred);
        }
    }

    pub(super) fn demote(&self, doubtful: SocketAddr) {
        self.resolved.lock().addresses.sort_by_key(|address| *address == doubtful);
    }

    pub(super) fn prefer(&self, working: SocketAddr) {
        self.resolved.lock().addresses.sort_by_key(|address| *address != working);
    }

    pub fn takes_forwarding_headers(&self) -> bool {
        !self.refuses_forwarding.load(Ordering::Relaxed)
    }

    /// Lets the next request find out again, since the backend's settings may have changed.
    pub fn forget_forwarding_refusal(&self) {
        self.refuses_forwarding.store(false, Ordering::Relaxed);
    }

    pub fn set_tls(&self, tls: Arc<BackendTls>) {
        self.tls.store(tls);
    }

    /// Stands for all that a connection is made with.
    pub(super) fn tls_digest(&self) -> u64 {
        if self.url.tls { self.tls.load().digest } else { 0 }
    }

    pub(super) fn take_idle(&self, role: Role, tls_digest: u64) -> Option<(Stream, SocketAddr)> {
        loop {
            let mut idle = self.pool(role).lock().pop()?;
            // Anything to read on an idle connection, its end included, means that it is spoilt.
            if idle.tls_digest == tls_digest && idle.stream.read(&mut [0]).now_or_never().is_none() {
                return Some((idle.stream, idle.address));
            }
        }
    }

    pub(super) fn keep_idle(&self, stream: Stream, address: SocketAddr, (role, tls_digest): (Role, u64)) {
        let mut pool = self.pool(role).lock();
        if pool.len() < MAX_IDLE_PER_THREAD {
            pool.push(Idle { stream, address, since: Instant::now(), tls_digest });
        }
    }

    /// The first is for Segue's own calls, whose connections may be logged in by a certificate.
    fn pool(&self, role: Role) -> &Mutex<Vec<Idle>> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static INDEX: usize = THREADS.fetch_add(1, Ordering::Relaxed) % (POOLS - 1) + 1);
        &self.idle[if role == Role::Segue { 0 } else { INDEX.with(|index| *index) }]
    }
}
