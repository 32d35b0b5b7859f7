//! The catalogs that a statement needs of its backend.

use std::collections::BTreeSet;

use crate::engine::ClientHeaders;
use crate::fleet::Group;
use crate::sql::Facts;

/// Instances share them, and a statement may name any number.
const MAX_CATALOGS: usize = 64;
const MAX_NAME: usize = 256;

pub fn needed_catalogs(group: &Group, facts: &Facts, client: &ClientHeaders) -> Vec<String> {
    let mut needed =
        if facts.kind.name == "CreateCatalog" { BTreeSet::new() } else { facts.catalogs.clone() };
    let properties = client.session_properties();
    needed.extend(properties.keys().filter_map(|name| Some(name.split_once('.')?.0.to_lowercase())));
    let known: Vec<_> = group.members.iter().filter_map(|member| member.catalogs()).collect();
    if let Some(default) = client.text(&client.names().catalog).map(|name| name.to_lowercase()) {
        // A statement that names its tables in full can do without its session's catalog.
        let fits = known.iter().any(|has| has.contains(&default) && has.is_superset(&needed));
        needed.extend((fits || facts.catalogs.is_empty()).then_some(default));
    }
    // Its later statements are not known yet, and cannot go elsewhere.
    if facts.kind.name == "StartTransaction"
        && let Some(most) = known.iter().filter(|has| has.is_superset(&needed)).max_by_key(|has| has.len())
    {
        needed.clone_from(most);
    }
    needed
        .iter()
        .take(MAX_CATALOGS)
        .map(|name| name[..name.floor_char_boundary(MAX_NAME)].to_owned())
        .collect()
}
