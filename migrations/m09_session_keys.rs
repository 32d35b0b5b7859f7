//! The public keys with which instances sign the console's sessions.

use sea_orm_migration::prelude::*;
use sea_orm_migration::schema::*;

use super::new_table;

#[derive(DeriveMigrationName)]
pub struct Migration;

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let mut keys = new_table(manager, "segue_session_key");
        keys.col(string_len("public_key", 64).primary_key()).col(big_integer("expiry"));
        manager.create_table(keys).await
    }
}
