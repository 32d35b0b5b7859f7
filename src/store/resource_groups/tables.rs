//! What the engines' four tables hold.

use std::collections::BTreeMap;

use sea_orm::sea_query::Expr;
use sea_orm::{ConnectionTrait, DbBackend, DbErr, EntityTrait, QuerySelect};
use sea_orm_migration::SchemaManager;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::table::{Row, Table};
use super::{Exact, Property};
use crate::store::entities::{exact, property};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Group {
    pub resource_group_id: i64,
    pub name: String,
    pub parent: Option<i64>,
    pub jmx_export: Option<bool>,
    pub scheduling_policy: Option<String>,
    pub scheduling_weight: Option<i64>,
    pub soft_memory_limit: Option<String>,
    pub max_queued: i64,
    pub hard_concurrency_limit: i64,
    pub soft_concurrency_limit: Option<i64>,
    pub soft_cpu_limit: Option<String>,
    pub hard_cpu_limit: Option<String>,
    pub environment: Option<String>,
    /// The table's other columns, where they are not null.
    #[serde(flatten)]
    pub more: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Selector {
    pub resource_group_id: i64,
    pub priority: i64,
    pub user_regex: Option<String>,
    pub source_regex: Option<String>,
    pub query_type: Option<String>,
    pub client_tags: Option<String>,
    pub selector_resource_estimate: Option<String>,
    /// The table's other columns, where they are not null.
    #[serde(flatten)]
    pub more: BTreeMap<String, Value>,
}

pub(super) fn to_row(record: &impl Serialize) -> Row {
    serde_json::json!(record).as_object().cloned().unwrap_or_default()
}

pub(super) fn from_row<T: DeserializeOwned>(mut row: Row) -> Result<T, DbErr> {
    row.retain(|_, value| !value.is_null());
    serde_json::from_value(row.into()).map_err(|error| DbErr::Type(error.to_string()))
}

/// Which of the tables exist, and with what columns.
#[derive(Clone)]
pub struct Layout {
    pub groups: Table,
    pub selectors: Table,
    pub(super) has_properties: bool,
    pub(super) has_exact: bool,
}

impl Layout {
    pub(super) async fn read(db: &sea_orm::DatabaseConnection) -> Result<Self, DbErr> {
        Ok(Self {
            groups: Table::describe(db, "resource_groups").await?,
            selectors: Table::describe(db, "selectors").await?,
            has_properties: SchemaManager::new(db).has_table("resource_groups_global_properties").await?,
            has_exact: SchemaManager::new(db).has_table("exact_match_source_selectors").await?,
        })
    }
}

pub struct Tables {
    pub layout: Layout,
    /// In order of id.
    pub groups: Vec<Group>,
    pub selectors: Vec<Selector>,
    pub properties: Vec<Property>,
    pub exact: Vec<Exact>,
}

impl Tables {
    /// A table that is missing reads as empty.
    pub(super) async fn read(db: &impl ConnectionTrait, layout: Layout) -> Result<Self, DbErr> {
        let mut groups: Vec<Group> =
            layout.groups.read(db).await?.into_iter().map(from_row).collect::<Result<_, _>>()?;
        groups.sort_by_key(|group| group.resource_group_id);
        let mut selectors: Vec<Selector> =
            layout.selectors.read(db).await?.into_iter().map(from_row).collect::<Result<_, _>>()?;
        selectors.sort_by_key(|selector| (selector.resource_group_id, std::cmp::Reverse(selector.priority)));
        let properties =
            if layout.has_properties { property::Entity::find().all(db).await? } else { Vec::new() };
        let exact = if layout.has_exact { read_exact(db).await? } else { Vec::new() };
        Ok(Self { layout, groups, selectors, properties, exact })
    }

    pub(super) fn group(&self, id: i64) -> Option<&Group> {
        self.groups.binary_search_by_key(&id, |group| group.resource_group_id).ok().map(|at| &self.groups[at])
    }

    /// The group and then its ancestors, unless they never reach a root.
    pub(super) fn ancestry<'t>(&'t self, group: &'t Group) -> Option<Vec<&'t Group>> {
        let mut ancestry = vec![group];
        while let Some(id) = ancestry.last()?.parent {
            if ancestry.len() > self.groups.len() {
                return None;
            }
            ancestry.push(self.group(id)?);
        }
        Some(ancestry)
    }

    /// The same, unless one of them is in another environment, where the group's clusters cannot see it.
    pub(super) fn lineage<'t>(&'t self, group: &'t Group) -> Option<Vec<&'t Group>> {
        self.ancestry(group).filter(|all| all.iter().all(|other| other.environment == group.environment))
    }

    /// The lineage of the group of each selector.
    pub(super) fn selected(&self) -> impl Iterator<Item = Vec<&Group>> {
        self.selectors.iter().filter_map(|selector| self.lineage(self.group(selector.resource_group_id)?))
    }

    pub(super) fn has_property(&self, name: &str) -> bool {
        self.properties.iter().any(|property| property.name == name && property.value.is_some())
    }
}

/// Such as `global.etl`.
pub(super) fn path_of(lineage: &[&Group]) -> String {
    lineage.iter().rev().map(|group| group.name.as_str()).collect::<Vec<_>>().join(".")
}

async fn read_exact(db: &impl ConnectionTrait) -> Result<Vec<Exact>, DbErr> {
    use exact::Column::{Environment, QueryType, ResourceGroupId, Source};
    let text = if db.get_database_backend() == DbBackend::MySql { "CHAR" } else { "TEXT" };
    let select =
        exact::Entity::find().select_only().columns([ResourceGroupId, Source, Environment, QueryType]);
    select.column_as(Expr::cust(format!("CAST(update_time AS {text})")), "update_time").all(db).await
}
