//! What each query cost and why it failed, the sums of that, and changes in words.

use sea_orm::DbBackend;
use sea_orm_migration::prelude::*;
use sea_orm_migration::schema::*;

use super::{add_columns, new_table};

#[derive(DeriveMigrationName)]
pub struct Migration;

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let is_mysql = manager.get_database_backend() == DbBackend::MySql;
        let numbers = [
            "error_line",
            "error_column",
            "waited_millis",
            "queued_millis",
            "running_millis",
            "cpu_millis",
            "processed_rows",
            "processed_bytes",
            "peak_memory_bytes",
            "reported",
            "delivered_bytes",
            "saved_cpu_millis",
        ];
        let mut columns = Vec::from(numbers.map(big_integer_null));
        columns.extend(
            [
                "login_name",
                "cached_from",
                "error_message",
                "refused_by",
                "rule_names",
                "waited_for",
                "table_names",
            ]
            .map(text_null),
        );
        columns.push(boolean_null("is_summed"));
        add_columns(manager, "segue_query", columns).await?;
        add_columns(manager, "segue_attempt", vec![big_integer_null("waited_millis")]).await?;
        add_columns(manager, "segue_shadow", vec![big_integer_null("cpu_millis")]).await?;
        let fields =
            if is_mysql { ColumnDef::new("fields").custom("LONGTEXT").take() } else { text_null("fields") };
        add_columns(manager, "segue_change", vec![text_null("summary"), fields]).await?;

        let mut tables = new_table(manager, "segue_query_table");
        tables.col(string_len("query_id", 128)).col(big_integer("name_digest")).col(big_integer("created"));
        tables.primary_key(Index::create().col("query_id").col("name_digest"));
        if manager.get_database_backend() == DbBackend::Sqlite {
            tables.extra("WITHOUT ROWID");
        }
        manager.create_table(tables).await?;

        let mut usage = new_table(manager, "segue_usage");
        usage.col(big_integer("id").auto_increment().primary_key()).col(integer("dimension"));
        for name in ["span", "start", "run", "size"] {
            usage.col(big_integer(name));
        }
        usage.col(if is_mysql {
            ColumnDef::new("entries").custom("LONGBLOB").not_null().take()
        } else {
            blob("entries")
        });
        manager.create_table(usage).await?;

        // MySQL has no partial index.
        let only = |rows| if is_mysql { String::new() } else { format!("WHERE {rows}") };
        for (table, name, columns, rows) in [
            ("segue_query", "fingerprint", "fingerprint, created", only("fingerprint IS NOT NULL")),
            ("segue_query", "error", "error_name, created", only("error_name IS NOT NULL")),
            ("segue_query", "unsummed", "is_summed, ended, seen_at", only("is_summed IS NULL")),
            ("segue_query_table", "name", "name_digest, created", String::new()),
            ("segue_usage", "period", "dimension, span, start", String::new()),
        ] {
            let name = format!("{table}_{name}");
            if !manager.has_index(table, &name).await? {
                let create = format!("CREATE INDEX {name} ON {table} ({columns}) {rows}");
                manager.get_connection().execute_unprepared(&create).await?;
            }
        }
        Ok(())
    }
}
