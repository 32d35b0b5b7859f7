//! One backend's addresses and idle connections.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures::FutureExt;
use parking_lot::Mutex;
use pingora::protocols::Stream;
use tokio::io::AsyncReadExt;

use super::addresses::Addresses;
use super::{CallError, Role};
use crate::config::BackendTls;
use crate::engine::BaseUrl;

/// Below the idle timeouts of coordinators (200 s) and of common load balancers (60 s).
const MAX_IDLE_TIME: Duration = Duration::from_secs(25);
const MAX_IDLE_PER_THREAD: usize = 256;
const POOLS: usize = 32;

pub struct Endpoint {
    pub url: BaseUrl,
    pub(super) refuses_forwarding: AtomicBool,
    pub(super) tls: ArcSwap<BackendTls>,
    addresses: Addresses,
    /// A connection wakes the thread that opened it, so each thread keeps its own. Pingora's pool
    /// would cost a task and a system call for every request.
    idle: [Mutex<Vec<Idle>>; POOLS],
}

struct Idle {
    stream: Stream,
    address: SocketAddr,
    since: Instant,
    tls_digest: u64,
}

impl Endpoint {
    pub fn new(url: BaseUrl) -> Self {
        let addresses = Addresses::of(&url);
        Self::with_addresses(url, addresses)
    }

    /// The URL's host then only names it, in requests and in its certificate.
    pub fn at(url: BaseUrl, address: std::net::IpAddr) -> Self {
        let address = SocketAddr::new(address, url.port);
        Self::with_addresses(url, Addresses::Literal(address))
    }

    fn with_addresses(url: BaseUrl, addresses: Addresses) -> Self {
        Self {
            url,
            refuses_forwarding: AtomicBool::new(false),
            tls: ArcSwap::default(),
            addresses,
            idle: Default::default(),
        }
    }

    /// The one address that every instance chooses, for a caller that cannot try several.
    pub async fn address(&self) -> Result<SocketAddr, CallError> {
        self.addresses().await?.first().copied().ok_or(CallError::Unresolved)
    }

    /// In the order to try them: the healthy ones, and then the rest.
    pub(super) async fn addresses(&self) -> Result<Vec<SocketAddr>, CallError> {
        let addresses = self.addresses.in_order().await;
        if addresses.is_empty() { Err(CallError::Unresolved) } else { Ok(addresses) }
    }

    /// Upkeep, away from any request: follows the name, checks its addresses, and closes the idle
    /// connections that are stale or lead to another address than the chosen one.
    pub async fn refresh(&self) {
        let chosen = self.addresses.refresh().await;
        for pool in &self.idle {
            pool.lock().retain(|idle| idle.since.elapsed() < MAX_IDLE_TIME && Some(idle.address) == chosen);
        }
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

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use async_trait::async_trait;
    use pingora::lb::discovery::ServiceDiscovery;
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::config::Config;
    use crate::upstream::Transport;
    use crate::upstream::addresses::{Discovered, RESOLVE_EVERY, discovered};

    /// What a name resolves to. With nothing, the look-up fails.
    #[derive(Clone, Default)]
    struct Records(Arc<Mutex<Vec<SocketAddr>>>);

    #[async_trait]
    impl ServiceDiscovery for Records {
        async fn discover(&self) -> pingora::Result<Discovered> {
            discovered(self.0.lock().clone())
        }
    }

    impl Records {
        fn endpoint(&self) -> Endpoint {
            let url = "http://localhost".parse().unwrap();
            Endpoint::with_addresses(url, Addresses::discovered_by("localhost", Box::new(self.clone())))
        }

        /// Also lets enough time pass for the next look-up to be due.
        async fn set(&self, addresses: &[SocketAddr]) {
            *self.0.lock() = addresses.to_vec();
            tokio::time::pause();
            tokio::time::advance(RESOLVE_EVERY).await;
            tokio::time::resume();
        }
    }

    async fn servers(count: u8) -> (HashMap<SocketAddr, TcpListener>, Records) {
        let (mut servers, records) = (HashMap::new(), Records::default());
        for last in 1..=count {
            let listener = TcpListener::bind(format!("127.0.0.{last}:0")).await.unwrap();
            records.0.lock().push(listener.local_addr().unwrap());
            servers.insert(listener.local_addr().unwrap(), listener);
        }
        (servers, records)
    }

    async fn refreshed(endpoints: &[Endpoint; 2]) -> Vec<SocketAddr> {
        let [one, other] = endpoints;
        tokio::join!(one.refresh(), other.refresh());
        let order = one.addresses().await.unwrap();
        assert_eq!(other.addresses().await.unwrap(), order);
        assert_eq!(other.address().await, Ok(order[0]));
        order
    }

    #[tokio::test]
    async fn instances_agree_on_an_address_and_on_its_successor() {
        let (mut servers, records) = servers(4).await;
        let reversed = Records(Arc::new(Mutex::new(records.0.lock().iter().rev().copied().collect())));
        let endpoints = [records.endpoint(), reversed.endpoint()];
        let order = refreshed(&endpoints).await;
        assert_eq!(order.len(), 4);

        servers.remove(&order[0]);
        assert_eq!(refreshed(&endpoints).await, [order[1], order[2], order[3], order[0]]);
        let _restarted = TcpListener::bind(order[0]).await.unwrap();
        assert_eq!(refreshed(&endpoints).await, order);
    }

    #[tokio::test]
    async fn a_changed_set_is_followed_and_a_failed_look_up_keeps_the_last() {
        let (_servers, records) = servers(3).await;
        let all = records.0.lock().clone();
        let order = records.endpoint().addresses().await.unwrap();
        let endpoints = [records.endpoint(), records.endpoint()];
        records.set(&[]).await;
        assert_eq!(endpoints[0].address().await, Err(CallError::Unresolved));

        records.set(&order[1..]).await;
        assert_eq!(refreshed(&endpoints).await, order[1..]);
        records.set(&[]).await;
        assert_eq!(refreshed(&endpoints).await, order[1..]);
        records.set(&all).await;
        assert_eq!(refreshed(&endpoints).await, order);
    }

    #[tokio::test]
    async fn the_first_request_gets_the_one_address_that_listens() {
        for listening in 0..2 {
            let (mut servers, records) = servers(2).await;
            let order = records.endpoint().addresses().await.unwrap();
            servers.retain(|address, _| *address == order[listening]);
            assert_eq!(records.endpoint().address().await, Ok(order[listening]));
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let endpoint = Endpoint::new(format!("http://localhost:{}", address.port()).parse().unwrap());
        assert_eq!(endpoint.address().await, Ok(address));
    }

    #[tokio::test]
    async fn a_connection_tries_the_other_addresses_before_any_check_has_failed() {
        let (mut servers, records) = servers(2).await;
        let endpoint = records.endpoint();
        let chosen = endpoint.address().await.unwrap();
        let transport = Transport::new(&Config::load(None).unwrap().timeouts);
        servers.remove(&chosen);
        assert_eq!(transport.connect_for_client(&endpoint).await.err(), None);
        servers.clear();
        assert_eq!(transport.connect_for_client(&endpoint).await.err(), Some(CallError::Refused));
    }

    #[tokio::test]
    async fn only_connections_to_the_chosen_address_stay_idle() {
        let (_servers, records) = servers(2).await;
        let endpoint = records.endpoint();
        let order = endpoint.addresses().await.unwrap();
        for address in &order {
            let stream =
                pingora::protocols::l4::stream::Stream::from(TcpStream::connect(address).await.unwrap());
            endpoint.keep_idle(Box::new(stream), *address, (Role::Segue, 0));
        }
        endpoint.refresh().await;
        let idle = std::iter::from_fn(|| endpoint.take_idle(Role::Segue, 0));
        assert_eq!(idle.map(|(_, address)| address).collect::<Vec<_>>(), order[..1]);
    }
}
