//! History says how much of each statement it has, and SQLite indexes only the start of a statement.

use sea_orm::DbBackend;
use sea_orm_migration::prelude::*;
use sea_orm_migration::schema::*;

/// Indexing megabytes of text takes many seconds. A longer statement is indexed by its start and a mark, by
/// which a search knows that it must read the rest.
fn indexed(row: &str) -> String {
    format!(
        "substr({row}.query_text, 1, 8000) || iif(substr({row}.query_text, 8001, 1) = '', '', char(1, 2, 3))"
    )
}

fn sqlite_triggers() -> String {
    let (old, new) = (indexed("old"), indexed("new"));
    let add = format!(
        "INSERT INTO segue_query_text(rowid, query_text) SELECT new.id, {new} WHERE new.query_text IS NOT NULL"
    );
    let remove = format!(
        "INSERT INTO segue_query_text(segue_query_text, rowid, query_text)
        SELECT 'delete', old.id, {old} WHERE old.query_text IS NOT NULL"
    );
    format!(
        "DROP TRIGGER segue_query_added; DROP TRIGGER segue_query_filled; DROP TRIGGER segue_query_deleted;
        CREATE TRIGGER segue_query_added AFTER INSERT ON segue_query BEGIN {add}; END;
        CREATE TRIGGER segue_query_filled AFTER UPDATE ON segue_query WHEN old.query_text IS NOT new.query_text
        BEGIN {remove}; {add}; END;
        CREATE TRIGGER segue_query_deleted AFTER DELETE ON segue_query BEGIN {remove}; END;"
    )
}

#[derive(DeriveMigrationName)]
pub struct Migration;

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        for column in [
            big_integer_null("fingerprint"),
            big_integer_null("transaction_digest"),
            boolean_null("is_masked"),
            integer_null("kept"),
        ] {
            if !manager.has_column("segue_query", column.get_column_name()).await? {
                manager.alter_table(Table::alter().table("segue_query").add_column(column).take()).await?;
            }
        }
        if manager.get_database_backend() == DbBackend::Sqlite {
            manager.get_connection().execute_unprepared(&sqlite_triggers()).await?;
        }
        Ok(())
    }
}
