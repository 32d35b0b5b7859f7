//! The database. Nothing on the path of a query waits for it.

mod backends;
mod changes;
mod entities;
mod error;
mod fleet_sync;
mod history;
mod ledger;
#[path = "../../migrations/mod.rs"]
mod migrations;
mod pool;
pub mod resource_groups;

use sea_orm::DatabaseConnection;
use sea_orm_migration::{MigratorTrait, SchemaManager};
use tokio::sync::OnceCell;

pub use backends::BackendEdit;
pub use changes::{Author, Change};
pub use error::StoreError;
pub use fleet_sync::FleetSync;
pub use history::{Cursor, HistoryWriter, QueryRecord, Search, Stretch};

use crate::config::DatabaseUrl;
use pool::Pool;

const MAX_CONNECTIONS: u32 = 4;

pub struct Store {
    pool: Pool,
    /// Once it is migrated: whether it holds another gateway's `query_history`.
    migrated: OnceCell<bool>,
    other_databases: resource_groups::OtherDatabases,
}

impl Store {
    /// Connects and migrates on first use, and keeps trying for as long as that fails.
    pub fn new(url: DatabaseUrl) -> Self {
        Self {
            pool: Pool::new(url, MAX_CONNECTIONS),
            migrated: OnceCell::new(),
            other_databases: Default::default(),
        }
    }

    pub async fn migrate(&self) -> Result<(), StoreError> {
        let migrate = async || {
            self.pool.migrate(async |transaction| migrations::Migrator::up(transaction, None).await).await?;
            self.pool.with(async |db| Ok(SchemaManager::new(&db).has_table("query_history").await?)).await
        };
        self.migrated.get_or_try_init(migrate).await.map(drop)
    }

    fn has_old_history(&self) -> bool {
        self.migrated.get() == Some(&true)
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
