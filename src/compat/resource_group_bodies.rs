//! The bodies of the resource-group routes. What they mean to an engine is judged in the store.

use crate::admin::Reply;
use crate::admin::fields::{Fields, flag, text};
use crate::clock;
use crate::store::resource_groups::{self, Edit, Exact, Property, Selector};

#[derive(serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SelectorUpdate {
    current: Selector,
    update: Selector,
    /// If true, `update` is never added as a new selector.
    must_exist: Option<bool>,
}

/// No table has nearly so many columns.
const MAX_FIELDS: usize = 200;

/// The fields of a group or a selector. Which there are depends on the table, so the store checks them.
pub fn row(fields: &mut Fields) -> Reply<resource_groups::Fields> {
    let names = fields.names().into_iter().take(MAX_FIELDS);
    names.map(|name| fields.get(&name, str::parse).map(|value| (name, value))).collect()
}

pub fn group(fields: &mut Fields, may_replace: bool) -> Reply<Edit> {
    let current = fields.optional_object("current", row)?;
    Ok(Edit::SaveGroup { group: row(fields)?, may_replace, current })
}

pub fn selector_update(fields: &mut Fields) -> Reply<Edit> {
    Ok(Edit::UpdateSelector {
        current: fields.object("current", row)?,
        update: fields.object("update", row)?,
        must_exist: fields.get("mustExist", flag)?.unwrap_or(false),
    })
}

pub fn property(fields: &mut Fields, may_replace: bool) -> Reply<Edit> {
    let read = |fields: &mut Fields| {
        Ok(Property { name: fields.require("name", text(128))?, value: fields.get("value", text(512))? })
    };
    Ok(Edit::SaveProperty {
        current: fields.optional_object("current", read)?,
        property: read(fields)?,
        may_replace,
    })
}

pub fn exact(fields: &mut Fields) -> Reply<Exact> {
    Ok(Exact {
        resource_group_id: fields.require("resourceGroupId", |path| {
            match path.split('.').any(str::is_empty) {
                true => Err("expected a group's path, such as global.etl".to_owned()),
                false => text(256)(path),
            }
        })?,
        update_time: fields.require("updateTime", |time| {
            let is_valid = clock::parse("%F", time).is_some()
                || clock::parse("%F %T%.f", &time.replace('T', " ")).is_some();
            is_valid
                .then(|| time.to_owned())
                .ok_or("expected a time such as 2020-07-06 or 2020-07-06 12:00:00")
        })?,
        source: fields.require("source", text(512))?,
        environment: fields.get("environment", text(128))?,
        query_type: fields.get("queryType", text(128))?,
    })
}
