//! An edit of the tables, in words.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::tables::{path_of, to_row};
use super::{Group, Tables};
use crate::store::Described;

/// `schema` names the database, unless that is Segue's own.
pub(super) fn describe(before: &Tables, after: &Tables, schema: Option<&str>) -> Described {
    let place = schema.map(|name| format!(" in {name}")).unwrap_or_default();
    // A group that moves to another environment takes its subgroups along, and these have longer names.
    let only_in = |one: &Tables, other: &Tables| {
        let others: HashSet<_> = rows(other).map(|(_, row)| row.to_string()).collect();
        rows(one)
            .filter(|(_, row)| !others.contains(&row.to_string()))
            .min_by_key(|(subject, _)| subject.len())
    };
    let (old, new) = (only_in(before, after), only_in(after, before));
    let subject = new.as_ref().or(old.as_ref()).map_or("the tree of resource groups", |(subject, _)| subject);
    let state = |found: &Option<(String, Value)>| found.as_ref().map_or(Value::Null, |(_, row)| row.clone());
    Described::edit(&format!("{subject}{place}"), &state(&old), &state(&new))
}

/// Each row with its name.
fn rows(tables: &Tables) -> impl Iterator<Item = (String, Value)> {
    let path = |group: &Group| tables.ancestry(group).map_or_else(|| group.name.clone(), |all| path_of(&all));
    let groups =
        tables.groups.iter().map(move |group| (format!("resource group {}", path(group)), json!(group)));
    let selectors = tables.selectors.iter().map(move |selector| {
        let group = tables
            .group(selector.resource_group_id)
            .map_or_else(|| selector.resource_group_id.to_string(), path);
        (format!("selector {} of resource group {group}", selector.priority), json!(selector))
    });
    let properties =
        tables.properties.iter().map(|it| (format!("global property {}", it.name), to_row(it).into()));
    let exact = tables
        .exact
        .iter()
        .map(|it| (format!("the exact selector of source {}", it.source), to_row(it).into()));
    groups.chain(selectors).chain(properties).chain(exact)
}
