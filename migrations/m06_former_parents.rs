//! The resource groups that have had subgroups in use. A running coordinator never takes one for a leaf again.

use sea_orm_migration::prelude::*;
use sea_orm_migration::schema::*;

use super::new_table;

#[derive(DeriveMigrationName)]
pub struct Migration;

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        manager
            .create_table(
                new_table(manager, "segue_former_parent").col(big_integer("digest").primary_key()).take(),
            )
            .await
    }
}
