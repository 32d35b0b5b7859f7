use sea_orm::DbBackend;
use sea_orm_migration::prelude::*;
use sea_orm_migration::schema::*;

use super::new_table;

#[derive(DeriveMigrationName)]
pub struct Migration;

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let bytes = |name| match manager.get_database_backend() {
            DbBackend::MySql => ColumnDef::new(name).custom("LONGBLOB").not_null().take(),
            _ => blob(name),
        };
        let mut instances = new_table(manager, "segue_instance");
        instances.col(big_integer("id").primary_key()).col(big_integer("renewed")).col(text("report"));
        manager.create_table(instances).await?;

        let mut batches = new_table(manager, "segue_live_batch");
        batches.col(big_integer("instance")).col(big_integer("sequence")).col(big_integer("written"));
        batches.col(bytes("entries")).primary_key(Index::create().col("instance").col("sequence"));
        manager.create_table(batches).await?;

        let mut tickets = new_table(manager, "segue_live_statement");
        tickets.col(big_integer("proof").primary_key()).col(big_integer("written")).col(bytes("sealed"));
        manager.create_table(tickets).await?;

        let mut attempts = new_table(manager, "segue_attempt");
        attempts.col(string_len("attempt_id", 128).primary_key()).col(string_len("query_id", 128));
        attempts
            .col(big_integer("began"))
            .col(string_len("routing_group", 256))
            .col(string_len("backend", 256));
        manager.create_table(attempts.col(text_null("failure")).take()).await?;
        if !manager.has_index("segue_attempt", "segue_attempt_query").await? {
            let index =
                Index::create().name("segue_attempt_query").table("segue_attempt").col("query_id").take();
            manager.create_index(index).await?;
        }

        let mut shadows = new_table(manager, "segue_shadow");
        shadows
            .col(string_len("query_id", 128).primary_key())
            .col(big_integer("began"))
            .col(big_integer("millis"));
        shadows
            .col(string_len("routing_group", 256))
            .col(string_len("backend", 256))
            .col(string_len("outcome", 16));
        manager
            .create_table(
                shadows.col(string_len_null("error_name", 256)).col(big_integer_null("row_count")).take(),
            )
            .await?;

        if !manager.has_column("segue_query", "step").await? {
            manager
                .alter_table(Table::alter().table("segue_query").add_column(integer_null("step")).take())
                .await?;
        }
        Ok(())
    }
}
