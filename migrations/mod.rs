//! The database's schema, one migration a file.
//!
//! Segue shares its database with the gateway that it replaces and with the engines. So a migration only
//! adds, and keeps what is Segue's own in tables named `segue_*`. MySQL cannot roll DDL back, so every
//! step is safe to repeat. An instance runs on a schema that a newer one has added to, as it must in an upgrade.

mod m01_backends;
mod m02_history;
mod m03_live_queries;
mod m04_history_limits;
mod m05_sign_outs;
mod m06_former_parents;
mod m07_costs;
mod m08_settings;
mod m09_session_keys;
mod m10_steward;
pub mod resource_groups;

use sea_orm::DbBackend;
use sea_orm_migration::prelude::*;
use sea_orm_migration::schema::{big_integer, string_len};

type Migration = Box<dyn MigrationTrait>;

/// Each table that lists the migrations which have run, with those that belong in it. Segue 0.1.0 refuses a
/// database if it finds a name that it does not know in the first, so later migrations have their own.
fn lists() -> [(&'static str, Vec<Migration>); 2] {
    [
        (
            "segue_migration",
            vec![
                Box::new(m01_backends::Migration),
                Box::new(m02_history::Migration),
                Box::new(m03_live_queries::Migration),
            ],
        ),
        (
            "segue_later_migration",
            vec![
                Box::new(m04_history_limits::Migration),
                Box::new(m05_sign_outs::Migration),
                Box::new(m06_former_parents::Migration),
                Box::new(m07_costs::Migration),
                Box::new(m08_settings::Migration),
                Box::new(m09_session_keys::Migration),
                Box::new(m10_steward::Migration),
            ],
        ),
    ]
}

/// The migrations that have not run, each with the table that is to list it. This only reads.
pub async fn pending(manager: &SchemaManager<'_>) -> Result<Vec<(&'static str, Migration)>, DbErr> {
    let mut pending = Vec::new();
    for (list, migrations) in lists() {
        let mut done = Vec::<String>::new();
        if manager.has_table(list).await? {
            let rows = manager
                .get_connection()
                .query_all(&Query::select().column("version").from(list).take())
                .await?;
            done = rows.iter().map(|row| row.try_get_by_index(0)).collect::<Result<_, _>>()?;
        }
        let missing =
            migrations.into_iter().filter(|migration| !done.iter().any(|name| name == migration.name()));
        pending.extend(missing.map(|migration| (list, migration)));
    }
    Ok(pending)
}

pub async fn run_pending(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    for (list, migration) in pending(manager).await? {
        let table = new_table(manager, list)
            .col(string_len("version", 191).primary_key())
            .col(big_integer("applied_at"))
            .take();
        manager.create_table(table).await?;
        migration.up(manager).await?;
        let values = [migration.name().into(), (crate::clock::now() / 1000).into()];
        let insert =
            Query::insert().into_table(list).columns(["version", "applied_at"]).values_panic(values).take();
        manager.get_connection().execute(&insert).await?;
    }
    Ok(())
}

fn new_table(manager: &SchemaManager, name: &'static str) -> TableCreateStatement {
    let mut table = Table::create().table(name).if_not_exists().take();
    if manager.get_database_backend() == DbBackend::MySql {
        // MySQL 5.7 defaults to Latin-1.
        table.character_set("utf8mb4");
    }
    table
}

/// Older MySQL copies the table for each statement, and SQLite takes only one column in each.
async fn add_columns(
    manager: &SchemaManager<'_>,
    table: &'static str,
    columns: Vec<ColumnDef>,
) -> Result<(), DbErr> {
    let at_once = if manager.get_database_backend() == DbBackend::Sqlite { 1 } else { columns.len() };
    for some in columns.chunks(at_once) {
        if !manager.has_column(table, some[0].get_column_name()).await? {
            let mut alter = Table::alter().table(table).take();
            for column in some {
                alter.add_column(column.clone());
            }
            manager.alter_table(alter).await?;
        }
    }
    Ok(())
}
