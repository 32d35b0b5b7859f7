//! All that exists for the gateways that Segue replaces: their routes, tables and files.
//!
//! It builds on `admin` and `store`, which know of it only through what the root passes to them.

mod backends;
mod entity;
mod history;
mod history_table;
pub mod import;
mod resource_group_bodies;
mod resource_groups;

pub use history_table::QueryHistoryTable;

use crate::admin::Routes;

/// They check no caller themselves, so they are only for `admin::router`, which guards them.
pub fn routes() -> Routes {
    backends::routes().merge(entity::routes()).merge(history::routes()).merge(resource_groups::routes())
}
