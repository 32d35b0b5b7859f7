//! What the store needs of another gateway's history table.

use async_trait::async_trait;
use sea_orm::{DatabaseConnection, DbErr};

use super::row::Row;
use super::{QueryRecord, Search};

/// The store calls the other methods only if `exists` was true when it opened the database.
#[async_trait]
pub trait OldHistory: Send + Sync {
    async fn exists(&self, db: &DatabaseConnection) -> Result<bool, DbErr>;

    /// It must be safe to repeat, and a row may lack its text or its backend.
    async fn copy(&self, db: &DatabaseConnection, rows: Vec<&Row>) -> Result<(), DbErr>;

    /// Newest first, and one more than the search's limit if there are so many.
    async fn search(&self, db: &DatabaseConnection, search: &Search) -> Result<Vec<QueryRecord>, DbErr>;

    async fn delete(&self, db: &DatabaseConnection, ids: Vec<String>) -> Result<(), DbErr>;

    /// Deletes up to `limit` rows from before `cutoff`, and says whether more may remain.
    async fn purge(&self, db: &DatabaseConnection, cutoff: i64, limit: u64) -> Result<bool, DbErr>;
}
