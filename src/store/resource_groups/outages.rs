//! Edits that make a cluster fail queries although it loads the tables. An operator may mean one, as when a
//! cluster is retired, so they are refused only without `force`.

use std::collections::{BTreeSet, HashSet};

use super::tables::path_of;
use super::{Group, Readers, Tables};
use crate::digest::short_digest;
use crate::store::StoreError;

/// The groups that have had subgroups in use, by a digest of where they stood. Neither engine forgets a subgroup
/// while it runs, so it never takes such a group for a leaf again.
pub struct FormerParents<'a> {
    /// The database, if it is not Segue's own.
    pub schema: Option<&'a str>,
    pub digests: HashSet<i64>,
}

impl FormerParents<'_> {
    fn digest(&self, lineage: &[&Group]) -> i64 {
        let place = serde_json::json!([self.schema, lineage[0].environment, path_of(lineage)]);
        short_digest(place.to_string().as_bytes()).cast_signed()
    }

    pub fn parents_in(&self, tables: &Tables) -> HashSet<i64> {
        let above = |lineage: Vec<&Group>| {
            (1..lineage.len()).map(|start| self.digest(&lineage[start..])).collect::<Vec<_>>()
        };
        tables.selected().flat_map(above).collect()
    }

    pub fn leaves_in(&self, tables: &Tables) -> HashSet<i64> {
        tables.selected().map(|lineage| self.digest(&lineage)).collect()
    }
}

pub fn refuse_new(
    before: &Tables,
    after: &Tables,
    readers: &Readers,
    former: &FormerParents,
) -> Result<(), StoreError> {
    let refusal = |what: String| {
        Err(StoreError::Invalid(format!("{what}; to do it anyway, add force=true to the URL's query")))
    };
    let is_read = |environment: &Option<&str>| environment.is_some() || readers.read_unassigned_groups();
    if let Some(environment) =
        served_environments(before).difference(&served_environments(after)).copied().find(is_read)
    {
        let clusters = environment
            .map_or("any cluster that reads groups with no environment".to_owned(), |name| {
                format!("any cluster of environment '{name}'")
            });
        return refusal(format!("{clusters} would be left with no selector, and would fail every query"));
    }
    let (were_leaves, were_parents) = (former.leaves_in(before), former.parents_in(before));
    for lineage in after.selected().filter(|lineage| is_read(&lineage[0].environment.as_deref())) {
        let digest = former.digest(&lineage);
        if !were_leaves.contains(&digest)
            && (former.digests.contains(&digest) || were_parents.contains(&digest))
        {
            return refusal(format!(
                "'{}' has had subgroups, so a cluster fails its queries until that cluster restarts; a group of another name is safe",
                path_of(&lineage)
            ));
        }
    }
    match dangling_sources(after).difference(&dangling_sources(before)).next() {
        Some(source) => refusal(format!(
            "resourceGroupId: the exact-match selector of source '{source}' would name no group that can run queries"
        )),
        None => Ok(()),
    }
}

fn served_environments(tables: &Tables) -> BTreeSet<Option<&str>> {
    tables.selected().map(|lineage| lineage[0].environment.as_deref()).collect()
}

/// The engines pass over an exact-match selector unless its group is a JSON list of names.
fn dangling_sources(tables: &Tables) -> BTreeSet<&str> {
    let parents: HashSet<_> = tables.groups.iter().filter_map(|group| group.parent).collect();
    let leaves = tables.groups.iter().filter(|group| !parents.contains(&group.resource_group_id));
    let leaves: Vec<_> =
        leaves.filter_map(|leaf| Some((&leaf.environment, path_of(&tables.lineage(leaf)?)))).collect();
    let dangling = tables.exact.iter().filter(|exact| {
        let Ok(names) = serde_json::from_str::<Vec<String>>(&exact.resource_group_id) else { return false };
        let is_named = |(environment, path): &(&Option<String>, String)| {
            *path == names.join(".") && (exact.environment.is_none() || exact.environment == **environment)
        };
        !leaves.iter().any(is_named)
    });
    dangling.map(|exact| exact.source.as_str()).collect()
}
