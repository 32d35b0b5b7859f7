//! The database. Nothing on the path of a query waits for it.

mod backends;
mod changes;
mod entities;
mod error;
mod fleet_sync;
mod history;
mod lease;
mod ledger;
#[path = "../../migrations/mod.rs"]
mod migrations;
mod pool;
pub mod resource_groups;
mod rules;
mod sessions;
mod settings;
pub mod usage;

use std::sync::atomic::{AtomicBool, Ordering};

use sea_orm::DatabaseConnection;
use sea_orm_migration::SchemaManager;

pub use backends::{BackendEdit, BackendFields};
pub use changes::{Author, Change, ChangeSearch, Described};
pub use entities::query::Model as HistoryRow;
pub use error::StoreError;
pub use fleet_sync::FleetSync;
pub use history::{Cursor, HistoryWriter, OldHistory, QueryPage, QueryRecord, Search};
pub use rules::{RuleVersion, RulesEdit};
pub use sessions::SignOut;

use crate::config::DatabaseUrl;
use pool::Pool;

const MAX_CONNECTIONS: u32 = 4;

pub struct Store {
    pool: Pool,
    is_migrated: AtomicBool,
    old_history: Box<dyn OldHistory>,
    /// The database holds that table.
    has_old_history: AtomicBool,
    /// Whether the latest write of each kind failed. A database that is full or locked can still be read.
    heartbeat_failed: AtomicBool,
    history_failed: AtomicBool,
    other_databases: resource_groups::OtherDatabases,
}

impl Store {
    /// It connects on first use.
    pub fn new(url: DatabaseUrl, old_history: Box<dyn OldHistory>) -> Self {
        Self {
            pool: Pool::new(url, MAX_CONNECTIONS),
            is_migrated: false.into(),
            old_history,
            has_old_history: false.into(),
            heartbeat_failed: false.into(),
            history_failed: false.into(),
            other_databases: Default::default(),
        }
    }

    /// Connects afresh, and makes any table that is missing. It is also for after a failure, since the database
    /// may have come back empty.
    async fn open(&self) -> Result<(), StoreError> {
        self.pool.disconnect();
        let is_current =
            self.pool.with(async |db| Ok(migrations::pending(&SchemaManager::new(&db)).await?.is_empty()));
        if !is_current.await? {
            self.pool.migrate(async |db| migrations::run_pending(&SchemaManager::new(db)).await).await?;
        }
        let has_old = self.pool.with(async |db| Ok(self.old_history.exists(&db).await?));
        self.has_old_history.store(has_old.await?, Ordering::Relaxed);
        self.is_migrated.store(true, Ordering::Release);
        Ok(())
    }

    fn old_history(&self) -> Option<&dyn OldHistory> {
        self.has_old_history.load(Ordering::Relaxed).then_some(&*self.old_history)
    }

    fn is_open(&self) -> bool {
        self.is_migrated.load(Ordering::Acquire)
    }

    fn takes_writes(&self) -> bool {
        !self.heartbeat_failed.load(Ordering::Relaxed) && !self.history_failed.load(Ordering::Relaxed)
    }

    /// Runs `work` under a deadline.
    async fn with<T, F>(&self, work: impl FnOnce(DatabaseConnection) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        if !self.is_open() {
            return Err(StoreError::Unavailable("it has not been opened yet".to_owned()));
        }
        self.pool.with(work).await
    }
}
