//! Puts the modules together and runs them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use pingora::listeners::ListenerConfig;
use pingora::protocols::l4::stream::L4BufferSettings;
use pingora::server::configuration::ServerConf;
use pingora::server::{ExecutionPhase, RunArgs, Server, ShutdownSignal, ShutdownSignalWatch};
use pingora::services::listening::Service;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{broadcast, oneshot};

use crate::admin::{self, Admin, AdminListener, QueryPortRoutes};
use crate::config::{self, BackendSettings, Config, DatabaseUrl};
use crate::engine::BaseUrl;
use crate::fleet::{Fleet, SavedCopy};
use crate::proxy::Gateway;
use crate::queries::{Dispatcher, LiveQueries, Locator, Planner, Sharing};
use crate::routing::{Router, WatchedRules};
use crate::store::{FleetSync, HistoryWriter, Store};
use crate::telemetry::{self, METRICS};

/// After this, the fleet starts from its copy on disk.
const WAIT_FOR_DATABASE: Duration = Duration::from_secs(3);
/// How long requests in flight may take to end once Segue is told to stop.
const GRACE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file; the flags below override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where clients connect [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", value_parser = config::address)]
    listen: Option<SocketAddr>,
    /// Where operators and Prometheus connect [default: 127.0.0.1:8090]
    #[arg(long, value_name = "ADDR", value_parser = config::address)]
    admin_listen: Option<SocketAddr>,
    /// sqlite://FILE, mysql://… or postgres://… [default: sqlite://segue.db]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// A coordinator to add to the default group; may be repeated
    #[arg(long, value_name = "URL")]
    backend: Vec<BaseUrl>,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

impl Args {
    fn into_config(self) -> anyhow::Result<Config> {
        let mut config = Config::load(self.config.as_deref())?;
        config.listen = self.listen.unwrap_or(config.listen);
        config.admin.listen = self.admin_listen.unwrap_or(config.admin.listen);
        // Not parsed by clap, whose error would repeat the password.
        if let Some(url) = &self.database {
            config.database =
                DatabaseUrl::parse(url, Path::new("")).map_err(anyhow::Error::msg).context("--database")?;
        }
        for url in self.backend {
            let name = format!("{}:{}{}", url.host, url.port, url.prefix.replace('/', "-"));
            ensure!(config.backends.iter().all(|other| other.name != name), "--backend {url} is given twice");
            let group = config.routing.default_group.clone();
            config.backends.push(BackendSettings::new(name, url, group, "the --backend flag".to_owned()));
        }
        Ok(config)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    telemetry::start_logging(args.log_level);
    let config = Arc::new(args.into_config()?);
    let router = Arc::new(Router::new(config.clone())?);
    check_host(&config)?;

    // Probes, the database and admin requests run here, and never on the threads that serve queries.
    let control = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("control")
        .enable_all()
        .build()?;
    let fleet = Arc::new(Fleet::new(&config));
    let store = Arc::new(Store::new(config.database.clone()));
    let history = Arc::new(HistoryWriter::new(store.clone(), config.history));
    let live = Arc::new(LiveQueries::new(&config, fleet.clone(), history.clone()));
    let address = format!("{}:{}", gethostname::gethostname().display(), config.listen.port());
    let sharing = Arc::new(Sharing::new(live.clone(), store.clone(), address));
    let sync = Arc::new(FleetSync::new(
        store.clone(),
        fleet.clone(),
        SavedCopy::new(&config.state_dir, &config.database),
    ));
    control.spawn(live.clone().expire_regularly());
    control.spawn(live.line.clone().review_regularly());
    control.spawn(history.clone().run());
    control.spawn(crate::notices::watch(config.clone(), fleet.clone(), store.clone()));
    control.spawn(watch_fleet(fleet.clone(), sync.clone(), sharing.clone()));

    let planner = Arc::new(Planner {
        fleet: fleet.clone(),
        router: router.clone(),
        locator: Locator::new(fleet.clone(), live.clone()),
        dispatcher: Arc::new(Dispatcher::new(live.clone(), sharing.clone())),
    });
    std::thread::spawn(move || router.rules.as_ref().map(WatchedRules::watch));

    let router = admin::router(Arc::new(Admin {
        config: config.clone(),
        fleet: fleet.clone(),
        live: live.clone(),
        planner: planner.clone(),
        store,
        sync,
    }));
    let admin_listener = || AdminListener { router: router.clone(), runtime: control.handle().clone() };
    let gateway = Gateway::new(config.clone(), planner, Box::new(QueryPortRoutes(admin_listener())));

    let mut server = Server::new_with_opt_and_conf(
        None,
        ServerConf {
            work_stealing: false,
            grace_period_seconds: Some(GRACE.as_secs()),
            max_retries: 2,
            ..ServerConf::default()
        },
    );
    server.bootstrap();
    let mut queries = pingora::proxy::http_proxy_service_with_name(&server.configuration, gateway, "queries");
    queries.threads = Some(config.threads);
    // A read buffer would only cost each connection 64 KiB. This write buffer sends a small page in one call.
    queries.add_listener(
        ListenerConfig::tcp(config.listen.to_string()).l4_buffer(L4BufferSettings::new(0, 8 * 1024)),
    );
    let mut admin = Service::new("admin".to_owned(), admin_listener());
    admin.add_tcp(&config.admin.listen.to_string());
    server.add_service(queries);
    server.add_service(admin);

    control.spawn(exit_when_idle(server.watch_execution_phase(), history, sharing));
    tracing::info!(
        "queries on http://{}, admin on http://{}, database {}",
        config.listen,
        config.admin.listen,
        config.database
    );
    server.run(RunArgs { shutdown_signal: Box::new(StopSignals) });
    Ok(())
}

/// Finds now what Pingora would retry for a long time and then panic over.
fn check_host(config: &Config) -> anyhow::Result<()> {
    let bind = |key, address| {
        std::net::TcpListener::bind(address).with_context(|| format!("{key}: cannot listen on {address}"))
    };
    let _both = (bind("listen", config.listen)?, bind("admin.listen", config.admin.listen)?);
    let database_folder = match &config.database {
        DatabaseUrl::Sqlite(file) => file.parent(),
        DatabaseUrl::Server(_) => None,
    };
    for folder in database_folder.into_iter().chain([config.state_dir.as_path()]) {
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot create the folder {}", folder.display()))?;
    }
    // Each query takes two descriptors, and the usual soft limit is 1,024.
    rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    Ok(())
}

async fn watch_fleet(fleet: Arc<Fleet>, sync: Arc<FleetSync>, sharing: Arc<Sharing>) {
    let (tried, database_tried) = oneshot::channel::<()>();
    tokio::spawn(sync.run(|| drop(tried)));
    let catch_up = async {
        let _ = database_tried.await;
        sharing.exchange().await
    };
    let _ = tokio::time::timeout(WAIT_FOR_DATABASE, catch_up).await;
    tokio::spawn(sharing.run());
    fleet.monitor().await;
}

/// Pingora would sleep through its whole grace period, even when idle.
async fn exit_when_idle(
    mut phases: broadcast::Receiver<ExecutionPhase>,
    history: Arc<HistoryWriter>,
    sharing: Arc<Sharing>,
) {
    while !matches!(
        phases.recv().await,
        Ok(ExecutionPhase::ShutdownGracePeriod) | Err(broadcast::error::RecvError::Closed)
    ) {}
    loop {
        tokio::time::sleep(Duration::from_millis(50)).await;
        if METRICS.requests_in_flight.get() == 0 {
            let (flushed, signed_off) = tokio::join!(history.flush(), sharing.sign_off());
            if let Err(error) = signed_off {
                tracing::warn!("other instances cannot be told that this one has stopped: {error}");
            }
            if let Err(error) = flushed {
                tracing::warn!("the history that was waiting is lost: {error}");
            }
            std::process::exit(0);
        }
    }
}

struct StopSignals;

#[async_trait::async_trait]
impl ShutdownSignalWatch for StopSignals {
    async fn recv(&self) -> ShutdownSignal {
        let listen = |kind| signal(kind).expect("the runtime has a signal driver");
        let (mut terminate, mut interrupt) =
            (listen(SignalKind::terminate()), listen(SignalKind::interrupt()));
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping once the requests in flight have ended");
        ShutdownSignal::GracefulTerminate
    }
}
