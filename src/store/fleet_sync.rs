//! Keeps the fleet in step with the database, and its copy on disk in step with the fleet.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Mutex;

use super::{Store, StoreError};
use crate::fleet::{Fleet, KnownBackend, SavedCopy, Stored};
use crate::telemetry::METRICS;

const PERIOD: Duration = Duration::from_millis(750);

pub struct FleetSync {
    store: Arc<Store>,
    fleet: Arc<Fleet>,
    copy: SavedCopy,
    /// Held from reading to publishing, so that an older read never replaces a newer one.
    reading: Mutex<()>,
    saved: Mutex<Stored>,
}

impl FleetSync {
    /// Starts the fleet off with the copy on disk.
    pub fn new(store: Arc<Store>, fleet: Arc<Fleet>, copy: SavedCopy) -> Self {
        let saved = copy.load().unwrap_or_else(|error| {
            tracing::warn!("{} is ignored: {error}", copy.0.display());
            Stored::default()
        });
        fleet.set_stored(saved.clone());
        Self { store, fleet, copy, reading: Mutex::new(()), saved: Mutex::new(saved) }
    }

    /// Never returns. `first_try_ended` is called once the database has answered or failed.
    pub async fn run(self: Arc<Self>, first_try_ended: impl FnOnce()) {
        let mut first_try_ended = Some(first_try_ended);
        let mut was_up = true;
        loop {
            let result = async {
                self.store.migrate().await?;
                self.refresh().await
            }
            .await;
            match &result {
                Err(error) if was_up => {
                    tracing::warn!("{error}; queries carry on with the fleet as last read")
                }
                Ok(()) if !was_up => tracing::info!("the database is back"),
                _ => {}
            }
            was_up = result.is_ok();
            METRICS.database_up.set(was_up.into());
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
        let stored = self.store.read_fleet().await?;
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

    async fn save(&self) {
        let mut saved = self.saved.lock().await;
        let stored = self.fleet.stored();
        if stored == *saved {
            return;
        }
        *saved = stored.clone();
        let copy = self.copy.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || copy.save(&stored)).await {
            tracing::warn!(
                "{} cannot be written, so a restart will need the database: {error}",
                self.copy.0.display()
            );
        }
    }
}
