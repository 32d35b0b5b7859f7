//! `segue serve`: prepares the host, and runs the gateway as a process.

mod certificates;
mod client_certificates;
mod lifecycle;
mod listeners;
mod upgrade;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};

use crate::app::App;
use crate::config::{self, BackendSettings, Config, DatabaseUrl};
use crate::engine::BaseUrl;
use crate::fleet::SavedCopy;
use crate::{private_file, telemetry};
use certificates::Certificates;
use lifecycle::Process;
use listeners::Listeners;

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
    /// error, warn, info or debug [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<tracing::Level>,
}

impl Args {
    fn config(&self) -> anyhow::Result<Config> {
        let mut config = Config::load(self.config.as_deref())?;
        config.listen = self.listen.unwrap_or(config.listen);
        config.admin.listen = self.admin_listen.unwrap_or(config.admin.listen);
        config.log.level = self.log_level.unwrap_or(config.log.level);
        // Not parsed by clap, whose error would repeat the password.
        if let Some(url) = &self.database {
            config.database =
                DatabaseUrl::parse(url, Path::new("")).map_err(anyhow::Error::msg).context("--database")?;
        }
        for url in &self.backend {
            let name = format!("{}:{}{}", url.host, url.port, url.prefix.replace('/', "-"));
            ensure!(config.backends.iter().all(|other| other.name != name), "--backend {url} is given twice");
            let group = config.routing.default_group.clone();
            config.backends.push(BackendSettings::new(
                name,
                url.clone(),
                group,
                "the --backend flag".to_owned(),
            ));
        }
        Ok(config)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = Arc::new(args.config()?);
    telemetry::start_logging(config.log.level, config.log.is_json);
    if let Some(traces) = &config.traces {
        let headers = traces.headers.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect();
        telemetry::traces::start(&traces.url.0, headers, traces.sample).context("traces")?;
    }
    let (listeners, certificates) = (Listeners::open(&config)?, Certificates::load(&config)?);
    prepare_host(&config)?;

    // Probes, the database and admin requests run here, and never on the threads that serve queries.
    let control = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("control")
        .enable_all()
        .build()?;
    let app = App::new(&config)?;
    let (gateway, admin) = control.block_on(async { app.start(listeners.descriptors()) });
    let (server, accepting) = listeners.serve(&app.config, &certificates, gateway, admin);

    let scheme = |tls: &Option<_>| if tls.is_some() { "https" } else { "http" };
    let (queries, operators) = (scheme(&config.tls), scheme(&config.admin.tls));
    tracing::info!(
        "queries on {queries}://{}, admin on {operators}://{}, database {}",
        config.listen,
        config.admin.listen,
        config.database
    );
    if let Some(limit) = *config::MEMORY_LIMIT {
        let limit = bytesize::ByteSize(limit);
        tracing::info!("memory is limited to {limit}, so the default limits are lowered to fit");
    }
    control.block_on(Process { args, app, certificates, accepting }.run(server))
}

fn prepare_host(config: &Config) -> anyhow::Result<()> {
    let database_folder = match &config.database {
        DatabaseUrl::Sqlite(file) => file.parent(),
        DatabaseUrl::Server(_) => None,
    };
    private_file::create_all_private();
    for folder in database_folder.into_iter().chain([config.state_dir.as_path()]) {
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot create the folder {}", folder.display()))?;
    }
    let mut files = vec![SavedCopy::new(&config.state_dir, &config.database).0];
    if let DatabaseUrl::Sqlite(file) = &config.database {
        files.extend(["", "-wal", "-shm"].map(|suffix| PathBuf::from(format!("{}{suffix}", file.display()))));
    }
    // No connection is open yet, whose locks closing one of these would release.
    for path in files {
        if let Ok(file) = std::fs::File::open(&path)
            && let Err(error) = private_file::hide_from_others(&file)
        {
            tracing::warn!(
                "every user of this host can read {}, and that cannot be changed: {error}",
                path.display()
            );
        }
    }
    super::descriptors::make_room()
}
