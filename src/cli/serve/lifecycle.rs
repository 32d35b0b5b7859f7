//! Signals and systemd: becoming ready, reloading, upgrading and stopping.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use pingora::server::{RunArgs, Server, ShutdownSignal, ShutdownSignalWatch};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use super::Args;
use super::certificates::Certificates;
use super::listeners::Accepting;
use super::upgrade::{self, Successor};
use crate::admin::Admin;
use crate::app::App;
use crate::clock::{self, Millis};
use crate::fleet::{ReloadRequest, Setting};
use crate::inbound::ACTIVITY;
use crate::replication::{Files, Reload};
use crate::telemetry::{self, METRICS};

/// How long requests in flight may take to end.
const GRACE: Duration = Duration::from_secs(60);
/// A connection is closed under its client only once all have been idle for this long.
const QUIET: Duration = Duration::from_secs(5);
/// For so long the last writes are tried again, as nothing will make up for them later.
const LAST_WRITES: Duration = Duration::from_secs(5);
/// An instance that hears of a request to reload any later does nothing, as nobody waits for its result.
const OBEY_WITHIN: Millis = 15_000;
const CERTIFICATE_PERIOD: Duration = Duration::from_secs(2);
const STEP: Duration = Duration::from_millis(50);

pub struct Process {
    pub args: Args,
    pub app: App,
    pub certificates: Certificates,
    pub accepting: Accepting,
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("systemd cannot be notified: {error}");
    }
}

impl Process {
    /// Returns only with an error.
    pub async fn run(self, server: Server) -> anyhow::Result<()> {
        let [mut terminate, mut interrupt, mut hang_up, mut replace] = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
            signal(SignalKind::user_defined2())?,
        ];
        if upgrade::is_successor() {
            upgrade::inherit(self.app.driver.queries.clone());
            self.app.fleet.wait_until_ready().await;
            // It fails if the old process has given up on this one.
            upgrade::announce_ready()?;
        }
        std::thread::spawn(|| server.run(RunArgs { shutdown_signal: Box::new(Never) }));
        METRICS.configuration_broken.set(0);
        let attending = tokio::spawn(attend(self.app.admin.clone(), self.certificates.clone()));
        let mut obeyed = 0;
        let successor = loop {
            tokio::select! {
                _ = terminate.recv() => break None,
                _ = interrupt.recv() => break None,
                _ = hang_up.recv() => tokio::task::block_in_place(|| self.reload(obeyed)),
                request = self.next_request(obeyed) => {
                    obeyed = request;
                    tokio::task::block_in_place(|| self.reload(request));
                }
                _ = replace.recv() => if let Some(successor) = self.start_successor().await {
                    break Some(successor);
                },
            }
        };
        match successor {
            Some(successor) => {
                attending.abort();
                self.hand_over(successor).await;
            }
            None => self.stop().await,
        }
        self.app.driver.stop().await;
        let (flushed, signed_off) =
            tokio::join!(persist(|| self.app.history.flush()), persist(|| self.app.replicator.sign_off()));
        if let Err(error) = flushed {
            tracing::warn!("the history that was waiting is lost: {error}");
        }
        if let Err(error) = signed_off {
            tracing::warn!("other instances cannot be told that this one has stopped: {error}");
        }
        telemetry::traces::flush();
        telemetry::flush_logs();
        std::process::exit(0)
    }

    /// Waits for an operator to ask all instances to reload, and returns the number of that request.
    async fn next_request(&self, obeyed: i64) -> i64 {
        let mut published = self.app.fleet.subscribe();
        loop {
            let settings = self.app.fleet.snapshot().settings.clone();
            let is_new = |(item, request): &(&Setting, ReloadRequest)| {
                item.version != obeyed && clock::now() - request.at < OBEY_WITHIN
            };
            if let Some((item, _)) = settings.all().find(is_new) {
                return item.version;
            }
            let _ = published.changed().await;
        }
    }

    /// `request` is the number of the latest request that it has obeyed.
    fn reload(&self, request: i64) {
        let now = NotifyState::monotonic_usec_now();
        notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
        let result = self.apply_file();
        let status = match &result {
            Ok(fixed) if fixed.is_empty() => "the file is reloaded".to_owned(),
            Ok(fixed) => {
                format!("the file is reloaded, but these need a restart or an upgrade: {}", fixed.join(", "))
            }
            Err(error) => {
                format!("the file is not reloaded, and nothing has changed: {error:#}").replace('\n', "; ")
            }
        };
        match &result {
            Ok(fixed) if fixed.is_empty() => tracing::info!("{status}"),
            Ok(_) => tracing::warn!("{status}"),
            Err(_) => tracing::error!("{status}"),
        }
        METRICS.configuration_broken.set(result.is_err().into());
        METRICS.reloads.with_label_values(&[if result.is_ok() { "applied" } else { "refused" }]).inc();
        notify(&[NotifyState::Ready, NotifyState::Status(&status)]);
        let last_reload = Some(Reload { request, is_applied: result.is_ok(), message: status });
        *self.app.replicator.files.lock() =
            Files { digest: Some(files_digest(&self.app.admin)), last_reload };
    }

    /// Names the settings that it could not apply. All that can fail comes before any change.
    fn apply_file(&self) -> anyhow::Result<Vec<&'static str>> {
        let mut config = self.args.config()?;
        let fixed = config.keep_fixed(&self.app.config.load());
        let config = Arc::new(config);
        self.app.reconfigure(config.clone())?;
        self.certificates.refresh(&config);
        Ok(fixed)
    }

    /// The package's install script reads the status.
    async fn start_successor(&self) -> Option<Successor> {
        notify(&[NotifyState::Status("upgrading")]);
        let started = Successor::start(&self.accepting.descriptors, &self.app.driver.queries).await;
        if let Err(error) = &started {
            let status = format!("the upgrade failed, and this process carries on: {error:#}");
            METRICS.upgrades_failed.inc();
            tracing::error!("{status}");
            notify(&[NotifyState::Status(&status)]);
        }
        started.ok()
    }

    async fn stop(&self) {
        let delay = self.app.config.load().timeouts.stop_delay;
        tracing::info!(?delay, "stopping once the requests in flight have ended");
        self.app.admin.is_stopping.store(true, Ordering::Relaxed);
        notify(&[NotifyState::Stopping]);
        sleep(delay).await;
        self.accepting.queries.send_replace(true);
        if !delay.is_zero() {
            // There is a load balancer, so a client that is told to reconnect reaches another instance.
            return until_quiet(async || {}).await;
        }
        let deadline = Instant::now() + GRACE;
        sleep(STEP).await;
        while ACTIVITY.requests() > 0 && Instant::now() < deadline {
            sleep(STEP).await;
        }
    }

    async fn hand_over(&self, mut successor: Successor) {
        notify(&[NotifyState::MainPid(successor.pid)]);
        tracing::info!(pid = successor.pid, "the new process has taken over; this one stops once it is idle");
        self.accepting.queries.send_replace(true);
        self.accepting.admin.send_replace(true);
        until_quiet(async || successor.tell(&self.app.driver.queries).await).await;
        successor.tell(&self.app.driver.queries).await;
    }
}

/// Waits until no client is likely to be about to use its connection, and calls `meanwhile` five times a second.
async fn until_quiet(mut meanwhile: impl AsyncFnMut()) {
    let deadline = Instant::now() + GRACE;
    let (mut busy_at, mut connections) = (Instant::now(), 0);
    while Instant::now() < deadline {
        meanwhile().await;
        // A connection is not counted until its TLS handshake has ended.
        sleep(STEP * 4).await;
        let before = std::mem::replace(&mut connections, ACTIVITY.connections());
        if ACTIVITY.requests() > 0 || connections != before {
            busy_at = Instant::now();
        }
        if busy_at.elapsed() >= if connections == 0 { QUIET / 5 } else { QUIET } {
            return;
        }
    }
}

fn files_digest(admin: &Admin) -> String {
    let router = admin.driver.planner.router();
    let rules = router.file_rules.as_ref().map_or(0, |watched| watched.current.load().digest);
    format!("{:08x}", (admin.config.load().digest ^ rules) as u32)
}

/// The upkeep of a process that is serving.
async fn attend(admin: Arc<Admin>, certificates: Certificates) {
    let follow_files = async {
        loop {
            // The rule file is followed without a reload.
            admin.replicator.files.lock().digest = Some(files_digest(&admin));
            let (certificates, config) = (certificates.clone(), admin.config.load_full());
            let _ = tokio::task::spawn_blocking(move || certificates.refresh(&config)).await;
            sleep(CERTIFICATE_PERIOD).await;
        }
    };
    let reassure_systemd = async {
        admin.fleet.wait_until_ready().await;
        notify(&[NotifyState::Ready, NotifyState::Status("serving")]);
        while let Some(limit) = sd_notify::watchdog_enabled() {
            // It takes the locks that new queries need, and so falls silent if one is stuck.
            admin.driver.queries.admission.upkeep();
            notify(&[NotifyState::Watchdog]);
            sleep(limit / 3).await;
        }
    };
    tokio::join!(follow_files, reassure_systemd);
}

/// Pingora's own shutdown sleeps through its whole grace period, even when idle.
struct Never;

#[async_trait::async_trait]
impl ShutdownSignalWatch for Never {
    async fn recv(&self) -> ShutdownSignal {
        std::future::pending().await
    }
}

async fn persist<E, F: Future<Output = Result<(), E>>>(write: impl Fn() -> F) -> Result<(), E> {
    let deadline = Instant::now() + LAST_WRITES;
    loop {
        match write().await {
            Err(_) if Instant::now() < deadline => sleep(STEP).await,
            done => return done,
        }
    }
}
