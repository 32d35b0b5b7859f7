use sea_orm_migration::prelude::*;
use sea_orm_migration::schema::*;

use super::new_table;

#[derive(DeriveMigrationName)]
pub struct Migration;

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let backends = new_table(manager, "gateway_backend")
            .col(string_len("name", 256).primary_key())
            .col(string_len_null("routing_group", 256))
            .col(string_len_null("backend_url", 256))
            .col(string_len_null("external_url", 256))
            .col(boolean_null("active"))
            .take();
        manager.create_table(backends).await?;
        // presto-gateway's table had no such column before April 2020.
        if !manager.has_column("gateway_backend", "external_url").await? {
            let add = Table::alter()
                .table("gateway_backend")
                .add_column(string_len_null("external_url", 256))
                .take();
            manager.alter_table(add).await?;
        }

        let overrides = new_table(manager, "segue_backend_override")
            .col(string_len("name", 256).primary_key())
            .col(boolean_null("active"))
            .col(integer_null("weight"))
            .take();
        manager.create_table(overrides).await?;

        let known = new_table(manager, "segue_known_backend")
            .col(string_len("tag", 12).primary_key())
            .col(string_len("name", 256))
            .col(text("url"))
            .col(big_integer("last_used"))
            .take();
        manager.create_table(known).await
    }
}
