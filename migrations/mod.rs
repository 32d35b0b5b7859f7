//! The database's schema, one migration a file.
//!
//! Segue shares its database with the gateway that it replaces and with the engines. So a migration only
//! adds, and keeps what is Segue's own in tables named `segue_*`. MySQL cannot roll DDL back, so every
//! step is safe to repeat.

mod m01_backends;
mod m02_history;
mod m03_live_queries;
pub mod resource_groups;

use sea_orm::DbBackend;
use sea_orm_migration::prelude::*;

pub struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        vec![
            Box::new(m01_backends::Migration),
            Box::new(m02_history::Migration),
            Box::new(m03_live_queries::Migration),
        ]
    }

    fn migration_table_name() -> DynIden {
        "segue_migration".into_iden()
    }
}

fn new_table(manager: &SchemaManager, name: &'static str) -> TableCreateStatement {
    let mut table = Table::create().table(name).if_not_exists().take();
    if manager.get_database_backend() == DbBackend::MySql {
        // MySQL 5.7 defaults to Latin-1.
        table.character_set("utf8mb4");
    }
    table
}
