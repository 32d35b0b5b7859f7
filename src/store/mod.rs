//! The database. Nothing on the path of a query waits for it.

mod backends;
mod entities;
mod error;
mod fleet_sync;
#[path = "../../migrations/mod.rs"]
mod migrations;
mod pool;

use sea_orm::DatabaseConnection;
use sea_orm_migration::MigratorTrait;
use tokio::sync::OnceCell;

pub use backends::BackendEdit;
pub use error::StoreError;
pub use fleet_sync::FleetSync;

use crate::config::DatabaseUrl;
use pool::Pool;

const MAX_CONNECTIONS: u32 = 4;

pub struct Store {
    pool: Pool,
    migrated: OnceCell<()>,
}

impl Store {
    /// Connects and migrates on first use, and keeps trying for as long as that fails.
    pub fn new(url: DatabaseUrl) -> Self {
        Self { pool: Pool::new(url, MAX_CONNECTIONS), migrated: OnceCell::new() }
    }

    pub async fn migrate(&self) -> Result<(), StoreError> {
        let migrate =
            || self.pool.migrate(async |transaction| migrations::Migrator::up(transaction, None).await);
        self.migrated.get_or_try_init(migrate).await.copied()
    }

    /// Runs `work` under a deadline.
    async fn with<T, F>(&self, work: impl FnOnce(DatabaseConnection) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        if !self.migrated.initialized() {
            return Err(StoreError::Unavailable("it has not been opened yet".to_owned()));
        }
        self.pool.with(work).await
    }
}
