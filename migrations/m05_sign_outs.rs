//! The console's sessions that were ended before their time.

use sea_orm_migration::prelude::*;
use sea_orm_migration::schema::*;

use super::new_table;

#[derive(DeriveMigrationName)]
pub struct Migration;

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let mut sign_outs = new_table(manager, "segue_sign_out");
        sign_outs.col(big_integer("login")).col(big_integer("first_expiry")).col(big_integer("last_expiry"));
        sign_outs.primary_key(Index::create().col("login").col("first_expiry").col("last_expiry"));
        manager.create_table(sign_outs).await
    }
}
