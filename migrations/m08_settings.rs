//! The settings that operators change daily, and every version of the rules.

use sea_orm::DbBackend;
use sea_orm_migration::prelude::*;
use sea_orm_migration::schema::*;

use super::new_table;

#[derive(DeriveMigrationName)]
pub struct Migration;

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let long_text = |name| match manager.get_database_backend() {
            DbBackend::MySql => ColumnDef::new(name).custom("LONGTEXT").not_null().take(),
            _ => text(name),
        };
        let mut settings = new_table(manager, "segue_setting");
        settings.col(big_integer("digest").primary_key()).col(string_len("kind", 32)).col(text("name"));
        settings.col(big_integer("version")).col(long_text("value"));
        manager.create_table(settings).await?;

        let mut rules = new_table(manager, "segue_rule_version");
        rules
            .col(big_integer("version").primary_key())
            .col(big_integer("previous"))
            .col(big_integer("created"));
        rules.col(text("author")).col(string_len("dialect", 32)).col(long_text("text"));
        manager.create_table(rules).await
    }
}
