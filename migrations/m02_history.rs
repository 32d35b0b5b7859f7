use sea_orm::DbBackend;
use sea_orm_migration::prelude::*;
use sea_orm_migration::schema::*;

use super::new_table;

/// An index of the trigrams in each statement, for searches by text.
const SQLITE_TEXT_INDEX: &str = "
    CREATE VIRTUAL TABLE segue_query_text USING fts5(
        query_text, content=segue_query, content_rowid=id, tokenize=trigram, detail=none, columnsize=0);
    CREATE TRIGGER segue_query_added AFTER INSERT ON segue_query WHEN new.query_text IS NOT NULL BEGIN
        INSERT INTO segue_query_text(rowid, query_text) VALUES (new.id, new.query_text);
    END;
    CREATE TRIGGER segue_query_filled AFTER UPDATE ON segue_query
    WHEN old.query_text IS NULL AND new.query_text IS NOT NULL BEGIN
        INSERT INTO segue_query_text(rowid, query_text) VALUES (new.id, new.query_text);
    END;
    CREATE TRIGGER segue_query_deleted AFTER DELETE ON segue_query WHEN old.query_text IS NOT NULL BEGIN
        INSERT INTO segue_query_text(segue_query_text, rowid, query_text) VALUES ('delete', old.id, old.query_text);
    END;";

#[derive(DeriveMigrationName)]
pub struct Migration;

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let backend = manager.get_database_backend();
        let long_text = |name| match backend {
            DbBackend::MySql => ColumnDef::new(name).custom("LONGTEXT").take(),
            _ => text_null(name),
        };
        let id = || big_integer("id").auto_increment().primary_key().take();

        let mut queries = new_table(manager, "segue_query");
        queries.col(id()).col(string_len("query_id", 128).unique_key());
        queries.col(big_integer("created")).col(big_integer("seen_at")).col(big_integer_null("ended"));
        // Usually the narrowest is last, which is the one that SQLite takes when it cannot tell.
        let indexed = ["routing_group", "backend", "source", "outcome", "user_name"];
        for name in
            indexed.into_iter().chain(["error_name", "catalog_name", "schema_name", "time_zone", "engine"])
        {
            queries.col(string_len_null(name, 256));
        }
        for name in [
            "backend_url",
            "reason",
            "client_tags",
            "session_properties",
            "prepared_statements",
            "query_text",
        ] {
            queries.col(long_text(name));
        }
        manager.create_table(queries).await?;
        for columns in indexed.map(|name| [name, "created"]).into_iter().chain([["created", "query_id"]]) {
            let name = format!("segue_query_{}", columns[0]);
            // SQLite does not know which filter is the narrowest, so each index must answer for them all.
            let is_wide = backend == DbBackend::Sqlite && indexed.contains(&columns[0]);
            let others = indexed.into_iter().filter(|other| is_wide && *other != columns[0]);
            let mut index = Index::create().name(&name).table("segue_query").take();
            for column in columns.into_iter().chain(others) {
                index.col(column);
            }
            if !manager.has_index("segue_query", &name).await? {
                manager.create_index(index).await?;
            }
        }
        if backend == DbBackend::Sqlite {
            manager.get_connection().execute_unprepared(SQLITE_TEXT_INDEX).await?;
        }

        let mut changes = new_table(manager, "segue_change");
        changes.col(id()).col(big_integer("changed_at")).col(string_len("author", 256));
        changes.col(string_len("address", 64)).col(text("request")).col(text("detail"));
        manager.create_table(changes).await?;

        let mut notices = new_table(manager, "segue_notice");
        notices.col(string_len("subject", 64).primary_key()).col(string_len("state", 64));
        manager.create_table(notices).await
    }
}
