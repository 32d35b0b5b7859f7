//! The bodies of the resource-group routes. What they mean to an engine is judged in the store.

use chrono::{NaiveDate, NaiveDateTime};

use super::Reply;
use super::fields::{Fields, flag, integer, text};
use crate::store::resource_groups::{Exact, Group, Property, Selector};

#[derive(utoipa::ToSchema)]
pub struct SelectorUpdate {
    pub current: Selector,
    pub update: Selector,
}

pub fn group(fields: &mut Fields) -> Reply<Group> {
    Ok(Group {
        resource_group_id: fields.get("resourceGroupId", integer)?.unwrap_or(0),
        name: fields.require("name", text(250))?,
        parent: fields.get("parent", integer)?,
        jmx_export: fields.get("jmxExport", flag)?,
        scheduling_policy: fields.get("schedulingPolicy", text(128))?,
        scheduling_weight: fields.get("schedulingWeight", integer)?,
        soft_memory_limit: Some(fields.require("softMemoryLimit", text(128))?),
        max_queued: fields.get("maxQueued", integer)?.unwrap_or(0),
        hard_concurrency_limit: fields.get("hardConcurrencyLimit", integer)?.unwrap_or(0),
        soft_concurrency_limit: fields.get("softConcurrencyLimit", integer)?,
        soft_cpu_limit: fields.get("softCpuLimit", text(128))?,
        hard_cpu_limit: fields.get("hardCpuLimit", text(128))?,
        environment: fields.get("environment", text(128))?,
    })
}

pub fn selector(fields: &mut Fields) -> Reply<Selector> {
    Ok(Selector {
        resource_group_id: fields.get("resourceGroupId", integer)?.unwrap_or(0),
        priority: fields.get("priority", integer)?.unwrap_or(0),
        user_regex: fields.get("userRegex", text(512))?,
        source_regex: fields.get("sourceRegex", text(512))?,
        query_type: fields.get("queryType", text(512))?,
        client_tags: fields.get("clientTags", text(512))?,
        selector_resource_estimate: fields.get("selectorResourceEstimate", text(1024))?,
    })
}

pub fn selector_update(fields: &mut Fields) -> Reply<SelectorUpdate> {
    Ok(SelectorUpdate {
        current: fields.object("current", selector)?,
        update: fields.object("update", selector)?,
    })
}

pub fn property(fields: &mut Fields) -> Reply<Property> {
    Ok(Property { name: fields.require("name", text(128))?, value: fields.get("value", text(512))? })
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
            let is_valid = NaiveDate::parse_from_str(time, "%F").is_ok()
                || NaiveDateTime::parse_from_str(&time.replace('T', " "), "%F %T%.f").is_ok();
            is_valid
                .then(|| time.to_owned())
                .ok_or("expected a time such as 2020-07-06 or 2020-07-06 12:00:00")
        })?,
        source: fields.require("source", text(512))?,
        environment: fields.get("environment", text(128))?,
        query_type: fields.get("queryType", text(128))?,
    })
}
