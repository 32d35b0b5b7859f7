//! The two listening sockets. Segue opens them itself, so that a successor can inherit them while this
//! process goes on serving; Pingora's own handover exits even if no successor comes.

use std::collections::HashSet;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::IntoRawFd;
use std::sync::Arc;

use anyhow::Context;
use arc_swap::ArcSwap;
use async_trait::async_trait;
use parking_lot::Mutex;
use pingora::apps::ServerApp;
use pingora::listeners::ListenerConfig;
use pingora::protocols::Stream;
use pingora::protocols::l4::stream::L4BufferSettings;
use pingora::server::configuration::ServerConf;
use pingora::server::{Fds, ListenFds, Server, ShutdownWatch};
use pingora::services::{Service, listening};
use tokio::sync::watch;

use super::certificates::Certificates;
use super::client_certificates::ClientCertificates;
use crate::admin::AdminListener;
use crate::config::Config;
use crate::inbound::{self, ConnectionLimit};
use crate::proxy::{Connections, Gateway};

/// `ADDRESS=DESCRIPTOR`, separated by spaces.
pub const INHERITED: &str = "SEGUE_LISTENERS";

const ADMIN_CONNECTIONS: usize = 2000;

pub struct Listeners(Fds);

/// Sending true makes a listener stop accepting, and close each connection after its next reply.
pub struct Accepting {
    pub queries: watch::Sender<bool>,
    pub admin: watch::Sender<bool>,
    /// For `INHERITED`.
    pub descriptors: String,
}

impl Listeners {
    pub fn open(config: &Config) -> anyhow::Result<Self> {
        let mut fds = Fds::new();
        for (address, fd) in
            std::env::var(INHERITED).unwrap_or_default().split(' ').filter_map(|one| one.split_once('='))
        {
            fds.add(address.to_owned(), fd.parse().context(INHERITED)?);
        }
        anyhow::ensure!(
            config.listen != config.admin.listen,
            "admin.listen: cannot listen on {} twice",
            config.listen
        );
        let wanted = [("listen", config.listen), ("admin.listen", config.admin.listen)];
        fds.close_unclaimed(&HashSet::from(wanted.map(|(_, address)| address.to_string())));
        for (key, address) in wanted {
            if fds.get(&address.to_string()).is_none() {
                fds.add(
                    address.to_string(),
                    bind(address).with_context(|| format!("{key}: cannot listen on {address}"))?,
                );
            }
        }
        Ok(Self(fds))
    }

    pub fn descriptors(&self) -> Vec<std::os::fd::RawFd> {
        self.0.serialize().1
    }

    pub fn serve(
        self,
        current: &Arc<ArcSwap<Config>>,
        certificates: &Certificates,
        gateway: Gateway,
        admin: AdminListener,
    ) -> (Server, Accepting) {
        let config = current.load_full();
        let mut server = Server::new_with_opt_and_conf(
            None,
            ServerConf { work_stealing: false, max_retries: 2, ..ServerConf::default() },
        );
        let connections = Connections::new(&server.configuration, gateway);
        let limit = ConnectionLimit::new("limits.connections", config.limits.connections);
        let counted = Counted { app: Arc::new(connections), limit, config: current.clone() };
        let mut queries = listening::Service::new("queries".to_owned(), counted);
        queries.threads = Some(config.threads);
        // Buffers would cost every idle connection their size. A request brings its own.
        let mut listener =
            ListenerConfig::tcp(config.listen.to_string()).l4_buffer(L4BufferSettings::new(0, 0));
        if let Some(certificate) = &certificates.queries {
            let mut settings = certificate.settings();
            settings.enable_h2();
            settings.set_client_cert_verifier(Arc::new(ClientCertificates::new(current.clone())));
            listener = listener.tls(settings);
        }
        queries.add_listener(listener);
        let limit = ConnectionLimit::new("2,000 for the admin listener", ADMIN_CONNECTIONS);
        let counted = Counted { app: Arc::new(admin), limit, config: current.clone() };
        let mut admin = listening::Service::new("admin".to_owned(), counted);
        let address = config.admin.listen.to_string();
        match &certificates.admin {
            Some(certificate) => admin.add_tls_with_settings(&address, None, certificate.settings()),
            None => admin.add_tcp(&address),
        }

        let (addresses, numbers) = self.0.serialize();
        let descriptors: Vec<_> =
            addresses.iter().zip(numbers).map(|(address, fd)| format!("{address}={fd}")).collect();
        let accepting = Accepting {
            queries: watch::Sender::new(false),
            admin: watch::Sender::new(false),
            descriptors: descriptors.join(" "),
        };
        let fds = Arc::new(Mutex::new(self.0));
        server.add_service(OnOwnSocket {
            service: queries,
            fds: fds.clone(),
            stop: accepting.queries.subscribe(),
        });
        server.add_service(OnOwnSocket { service: admin, fds, stop: accepting.admin.subscribe() });
        (server, accepting)
    }
}

fn bind(address: SocketAddr) -> std::io::Result<i32> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    // A successor inherits it. Hooks are kept from it in `steward`.
    socket2::SockRef::from(&listener).set_cloexec(false)?;
    Ok(listener.into_raw_fd())
}

struct OnOwnSocket<S> {
    service: S,
    fds: ListenFds,
    stop: ShutdownWatch,
}

#[async_trait]
impl<S: Service> Service for OnOwnSocket<S> {
    async fn start_service(&mut self, _: Option<ListenFds>, _: ShutdownWatch, tasks: usize) {
        self.service.start_service(Some(self.fds.clone()), self.stop.clone(), tasks).await;
    }

    fn name(&self) -> &str {
        self.service.name()
    }

    fn threads(&self) -> Option<usize> {
        self.service.threads()
    }
}

/// Counts and limits a listener's connections. It also keeps the app from its clean-up, which would close idle
/// connections just as clients reuse them.
struct Counted<A> {
    app: Arc<A>,
    limit: ConnectionLimit,
    config: Arc<ArcSwap<Config>>,
}

#[async_trait]
impl<A: ServerApp + Send + Sync + 'static> ServerApp for Counted<A> {
    /// The connection moves to a task of its own, because Pingora's keeps 9 KB of room for the handshake.
    async fn process_new(self: &Arc<Self>, mut stream: Stream, shutdown: &ShutdownWatch) -> Option<Stream> {
        let (this, shutdown) = (self.clone(), shutdown.clone());
        tokio::spawn(async move {
            let peer = inbound::peer_of_stream(&stream);
            let is_trusted = this.config.load().trusted_proxies.iter().any(|network| network.contains(&peer));
            match this.limit.admit(peer, is_trusted) {
                Ok(_admitted) => {
                    let _open = inbound::ACTIVITY.open_connection();
                    // Neither app gives a connection back before it is over.
                    this.app.process_new(stream, &shutdown).await;
                }
                Err(refusal) => Box::pin(inbound::reply::refuse_connection(&mut stream, refusal)).await,
            }
        });
        None
    }
}
