//! The lease of the instance that starts backends and runs rollouts, and how each shadow compares.

use sea_orm_migration::prelude::*;
use sea_orm_migration::schema::*;

use super::{add_columns, new_table};

#[derive(DeriveMigrationName)]
pub struct Migration;

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let mut lease = new_table(manager, "segue_lease");
        lease.col(string_len("name", 64).primary_key()).col(big_integer("holder")).col(big_integer("expiry"));
        manager.create_table(lease).await?;

        let columns = vec![
            text_null("verdict"),
            text_null("detail"),
            big_integer_null("control_millis"),
            big_integer_null("control_cpu_millis"),
        ];
        add_columns(manager, "segue_shadow", columns).await?;
        for table in ["segue_shadow", "segue_attempt"] {
            let name = format!("{table}_began");
            if !manager.has_index(table, &name).await? {
                manager.create_index(Index::create().name(name).table(table).col("began").take()).await?;
            }
        }
        Ok(())
    }
}
