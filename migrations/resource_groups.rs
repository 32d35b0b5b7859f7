//! The tables that the engines' resource-group managers read. They are made on the first write, and
//! only where missing, so that an engine can still make its own.
//!
//! This one shape serves both engines: it has the seven columns that Presto needs, and lacks `id` and
//! `user_group_regex`, which Trino insists on adding itself.

use sea_orm::DbBackend;
use sea_orm_migration::prelude::*;
use sea_orm_migration::schema::*;

use super::new_table;

pub async fn create(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    let refers_to_group = |table, column| {
        ForeignKey::create().from(table, column).to("resource_groups", "resource_group_id").take()
    };

    let mut groups = new_table(manager, "resource_groups");
    groups.col(big_integer("resource_group_id").auto_increment().primary_key());
    groups.col(string_len("name", 250)).col(big_integer_null("parent")).col(boolean_null("jmx_export"));
    groups
        .col(string_len("soft_memory_limit", 128))
        .col(integer("max_queued"))
        .col(integer("hard_concurrency_limit"));
    for name in ["scheduling_weight", "soft_concurrency_limit", "workers_per_query_limit"] {
        groups.col(integer_null(name));
    }
    for name in [
        "scheduling_policy",
        "soft_cpu_limit",
        "hard_cpu_limit",
        "environment",
        "per_query_execution_time_limit",
        "per_query_total_memory_limit",
        "per_query_cpu_time_limit",
    ] {
        groups.col(string_len_null(name, 128));
    }
    groups.foreign_key(&mut refers_to_group("resource_groups", "parent"));
    manager.create_table(groups).await?;

    let mut selectors = new_table(manager, "selectors");
    selectors.col(big_integer("resource_group_id")).col(big_integer("priority"));
    for name in ["user_regex", "source_regex", "query_type", "client_tags"] {
        selectors.col(string_len_null(name, 512));
    }
    for name in ["selector_resource_estimate", "client_info_regex", "schema", "principal_regex"] {
        selectors.col(string_len_null(name, 1024));
    }
    selectors.foreign_key(&mut refers_to_group("selectors", "resource_group_id"));
    manager.create_table(selectors).await?;

    let mut properties = new_table(manager, "resource_groups_global_properties");
    properties.col(string_len("name", 128).primary_key()).col(string_len_null("value", 512));
    manager.create_table(properties).await?;

    let mut exact = new_table(manager, "exact_match_source_selectors");
    exact.col(string_len("resource_group_id", 256)).col(string_len("source", 512));
    exact.col(string_len_null("environment", 128)).col(string_len_null("query_type", 512));
    exact.col(if manager.get_database_backend() == DbBackend::Sqlite {
        text("update_time")
    } else {
        date_time("update_time")
    });
    manager.create_table(exact).await
}
