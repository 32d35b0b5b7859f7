//! Keeps the fleet in step with the database, and its copy on disk in step with the fleet.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Mutex;

use super::{Store, StoreError};
use crate::fleet::{Fleet, KnownBackend, SavedCopy, Settings, Stored};
use crate::routing::PushedRules;
use crate::telemetry::METRICS;

const PERIOD: Duration = Duration::from_millis(750);

pub struct FleetSync {
    store: Arc<Store>,
    fleet: Arc<Fleet>,
    rules: Arc<PushedRules>,
    copy: SavedCopy,
    began_with_copy: bool,
    /// Held from reading to publishing, so that an older read never replaces a newer one.
    reading: Mutex<()>,
    saved: Mutex<Saved>,
}

struct Saved {
    /// What the copy on disk holds.
    fleet: Stored,
    has_failed: bool,
}

impl FleetSync {
    /// Starts the fleet off with the copy on disk.
    pub fn new(store: Arc<Store>, fleet: Arc<Fleet>, rules: Arc<PushedRules>, copy: SavedCopy) -> Self {
        let saved = copy.load().unwrap_or_else(|error| {
            tracing::warn!("{} is ignored: {error}", copy.0.display());
            Stored::default()
        });
        rules.follow(&saved.settings);
        fleet.set_stored(saved.clone());
        Self {
            rules,
            store,
            fleet,
            copy,
            began_with_copy: saved != Stored::default(),
            reading: Mutex::new(()),
            saved: Mutex::new(Saved { fleet: saved, has_failed: false }),
        }
    }

    /// False while it lacks whatever backends, rules and blocks the database has.
    pub fn knows_settings(&self) -> bool {
        self.began_with_copy || self.fleet.read_at.load(Ordering::Acquire) != 0
    }

    /// Never returns. `first_try_ended` is called once the database has answered or failed.
    pub async fn run(self: Arc<Self>, first_try_ended: impl FnOnce()) {
        let mut first_try_ended = Some(first_try_ended);
        let (mut is_readable, mut was_up) = (false, true);
        loop {
            let read = async {
                if !is_readable {
                    self.store.open().await?;
                }
                self.store.pool.check_host().await?;
                self.refresh().await
            };
            let read = read.await;
            is_readable = read.is_ok();
            let is_up = is_readable && self.store.takes_writes();
            match read {
                _ if is_up == was_up => {}
                Err(error) => tracing::warn!("{error}; queries carry on with the fleet as last read"),
                Ok(()) if is_up => tracing::info!("the database is back"),
                Ok(()) => tracing::warn!(
                    "the database takes no writes: it may be full, locked or read-only; queries carry on"
                ),
            }
            was_up = is_up;
            METRICS.database_up.set(is_up.into());
            self.save().await;
            if let Some(notify) = first_try_ended.take() {
                notify();
            }
            tokio::time::sleep(PERIOD).await;
        }
    }

    pub async fn refresh(&self) -> Result<(), StoreError> {
        let reading = self.reading.lock().await;
        let began = crate::clock::now();
        let mut stored = self.store.read_fleet().await?;
        if stored.backends.is_empty() && stored.overrides.is_empty() && self.restore_into(&stored).await? {
            stored = self.store.read_fleet().await?;
        }
        stored.settings = self.read_settings().await?;
        self.fleet.set_stored(stored.clone());
        self.fleet.read_at.store(began, Ordering::Release);
        drop(reading);
        self.save().await;

        let recorded: HashMap<_, _> =
            stored.known.iter().map(|known| ((&known.name, known.url.as_str()), known.last_used)).collect();
        let known = self.fleet.stored().known;
        let is_news =
            |known: &&KnownBackend| recorded.get(&(&known.name, known.url.as_str())) < Some(&known.last_used);
        let news: Vec<_> = known.iter().filter(is_news).collect();
        if news.is_empty() { Ok(()) } else { self.store.record_known(&news).await }
    }

    /// Also puts any new rules in force.
    async fn read_settings(&self) -> Result<Arc<Settings>, StoreError> {
        let known = self.fleet.snapshot().settings.clone();
        let Some(settings) = self.store.read_settings(known.clone()).await? else {
            if known.stamp != 0 {
                self.store.restore_settings(&known).await?;
                tracing::error!(
                    "the database had lost its settings; they are restored from {}",
                    self.copy.0.display()
                );
            }
            return Ok(known);
        };
        if settings.stamp != known.stamp {
            let (rules, settings) = (self.rules.clone(), settings.clone());
            let _ = tokio::task::spawn_blocking(move || rules.follow(&settings)).await;
        }
        Ok(settings)
    }

    /// Puts the fleet back into a database that has lost it, as an emptied file has. Deleting backends is no
    /// loss: that leaves them among the known ones.
    async fn restore_into(&self, empty: &Stored) -> Result<bool, StoreError> {
        let last = self.fleet.stored();
        let names: HashSet<_> = last
            .backends
            .iter()
            .map(|row| &row.name)
            .chain(last.overrides.iter().map(|row| &row.name))
            .collect();
        let knows_any = |stored: &Stored| stored.known.iter().any(|known| names.contains(&known.name));
        if !knows_any(&last) || knows_any(empty) || !self.store.restore_fleet(&last).await? {
            return Ok(false);
        }
        tracing::error!(
            "the database was empty, so any history and resource groups are lost; its backends ({}) are restored from {}",
            last.backends.len(),
            self.copy.0.display()
        );
        Ok(true)
    }

    async fn save(&self) {
        let mut saved = self.saved.lock().await;
        let stored = self.fleet.stored();
        if stored == saved.fleet {
            return;
        }
        let (copy, contents) = (self.copy.clone(), stored.clone());
        match tokio::task::spawn_blocking(move || copy.save(&contents)).await {
            Ok(Ok(())) => *saved = Saved { fleet: stored, has_failed: false },
            Ok(Err(error)) if !saved.has_failed => {
                saved.has_failed = true;
                tracing::warn!(
                    "{} cannot be written, so a restart will need the database: {error}",
                    self.copy.0.display()
                );
            }
            _ => {}
        }
    }
}
