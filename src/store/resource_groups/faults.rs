//! What in the tables would stop an engine loading them, or fail every query of a group.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{Group, Selector, Tables, units};
use crate::config::JavaPattern;
use crate::engine::Engine;
use crate::store::StoreError;

const QUERY_TYPES: [&str; 7] =
    ["SELECT", "EXPLAIN", "DESCRIBE", "INSERT", "DELETE", "ANALYZE", "DATA_DEFINITION"];
const POLICIES: [&str; 4] = ["fair", "weighted", "weighted_fair", "query_priority"];
const QUOTA_PERIOD: &str = "cpu_quota_period";

/// The engines that may read the tables.
pub struct Readers {
    /// The fleet's, each with its `node.environment`.
    pub fleet: Vec<(Engine, Option<String>)>,
    /// For when the fleet has none.
    pub assumed: &'static [Engine],
}

impl Readers {
    fn of(&self, group: &Group) -> Vec<Engine> {
        let in_environment = self.fleet.iter().filter(|(_, environment)| *environment == group.environment);
        let own = in_environment.map(|(engine, _)| *engine).collect();
        let all = self.fleet.iter().map(|(engine, _)| *engine).collect();
        [own, all]
            .into_iter()
            .find(|engines: &Vec<_>| !engines.is_empty())
            .unwrap_or_else(|| self.assumed.to_vec())
    }
}

/// Faults that were there already do not count, so that they can be mended one at a time.
pub fn refuse_new(before: &Tables, after: &Tables, readers: &Readers) -> Result<(), StoreError> {
    let mut old = before.faults(readers);
    let mut new = after.faults(readers);
    new.retain(|fault| old.iter().position(|known| known == fault).map(|at| old.swap_remove(at)).is_none());
    new.truncate(10);
    if new.is_empty() { Ok(()) } else { Err(StoreError::Invalid(new.join("; "))) }
}

impl Tables {
    pub(super) fn group(&self, id: i64) -> Option<&Group> {
        self.groups.binary_search_by_key(&id, |group| group.resource_group_id).ok().map(|at| &self.groups[at])
    }

    fn faults(&self, readers: &Readers) -> Vec<String> {
        let mut faults = Vec::new();
        for property in &self.properties {
            let value = property.value.as_deref();
            if property.name != QUOTA_PERIOD {
                faults.push(format!("name: '{}' is not {QUOTA_PERIOD}, the only property", property.name));
            } else if let Some(value) =
                value.filter(|value| units::seconds(value).is_none_or(|seconds| seconds < 0.001))
            {
                faults.push(format!("value: '{value}' is not a duration such as 1h"));
            }
        }
        let mut children: HashMap<_, Vec<&Group>> = HashMap::new();
        self.groups.iter().for_each(|group| children.entry(group.parent).or_default().push(group));
        let mut names = HashSet::new();
        for group in &self.groups {
            let id = group.resource_group_id;
            let mut found = self.group_faults(group, &readers.of(group));
            found.extend(policy_faults(group, children.get(&Some(id)).map_or(&[], Vec::as_slice)));
            faults.extend(found.into_iter().map(|fault| format!("{fault} (group {id})")));
            if !names.insert((group.parent, &group.environment, &group.name)) {
                faults.push(format!("name: '{}' would be there twice under one parent", group.name));
            }
        }
        for selector in &self.selectors {
            let Some(group) = self.group(selector.resource_group_id) else { continue };
            let found = self.selector_faults(selector, group, &readers.of(group));
            faults.extend(
                found
                    .into_iter()
                    .map(|fault| format!("{fault} (a selector of group {})", group.resource_group_id)),
            );
        }
        faults
    }

    /// The group and its ancestors, unless they never reach a root in its environment.
    fn lineage<'t>(&'t self, group: &'t Group) -> Option<Vec<&'t Group>> {
        let mut lineage = vec![group];
        while let Some(id) = lineage.last()?.parent {
            let parent = self.group(id).filter(|parent| parent.environment == group.environment);
            lineage.push(parent.filter(|_| lineage.len() < self.groups.len())?);
        }
        Some(lineage)
    }

    fn group_faults(&self, group: &Group, engines: &[Engine]) -> Vec<String> {
        let mut faults = Vec::new();
        let mut require = |holds: bool, fault: &dyn Fn() -> String| faults.extend((!holds).then(fault));
        let Group { name, max_queued, hard_concurrency_limit: hard, .. } = group;
        require(!name.is_empty() && !name.contains('.') && variables(name).is_some(), &|| {
            format!("name: '{name}' is empty, or has a dot or a malformed ${{…}}")
        });
        require(self.lineage(group).is_some(), &|| {
            "parent: its parents must lead to a root in its own environment".into()
        });
        if let Some(limit) = &group.soft_memory_limit {
            let most = if engines.contains(&Engine::Trino) { 100.0 } else { f64::MAX };
            require(
                units::is_size(limit) || units::percent(limit).is_some_and(|percent| percent <= most),
                &|| format!("softMemoryLimit: '{limit}' is not a size such as 10GB, or a share up to 100%"),
            );
        }
        require(*max_queued >= 0, &|| format!("maxQueued: {max_queued} is negative"));
        require(*hard >= 0, &|| format!("hardConcurrencyLimit: {hard} is negative"));
        if let Some(soft) = group.soft_concurrency_limit {
            require((0..=*hard).contains(&soft), &|| {
                format!("softConcurrencyLimit: {soft} is not from 0 to hardConcurrencyLimit")
            });
        }
        if let Some(weight) = group.scheduling_weight {
            require(weight > 0, &|| format!("schedulingWeight: {weight} is not above 0"));
        }
        let has_period =
            self.properties.iter().any(|property| property.name == QUOTA_PERIOD && property.value.is_some());
        let limits = [("softCpuLimit", &group.soft_cpu_limit), ("hardCpuLimit", &group.hard_cpu_limit)];
        for (field, limit) in limits.iter().filter_map(|(field, limit)| Some((field, limit.as_ref()?))) {
            require(units::seconds(limit).is_some(), &|| {
                format!("{field}: '{limit}' is not a duration such as 30m")
            });
            require(has_period, &|| format!("{field}: it needs the global property {QUOTA_PERIOD}"));
        }
        if let Some(soft) = group.soft_cpu_limit.as_deref().and_then(units::seconds) {
            let fits = |hard: &String| units::seconds(hard).is_none_or(|hard| soft <= hard);
            require(group.hard_cpu_limit.as_ref().is_some_and(fits), &|| {
                "softCpuLimit: it needs a hardCpuLimit at least as long".into()
            });
        }
        faults
    }

    fn selector_faults(&self, selector: &Selector, group: &Group, engines: &[Engine]) -> Vec<String> {
        let mut faults = Vec::new();
        let mut known = vec!["USER".to_owned(), "SOURCE".to_owned()];
        known.extend((!engines.contains(&Engine::Trino)).then(|| "SCHEMA".to_owned()));
        for (field, pattern) in [("userRegex", &selector.user_regex), ("sourceRegex", &selector.source_regex)]
        {
            let Some(pattern) = pattern else { continue };
            match JavaPattern::parse(pattern) {
                Ok(parsed) => {
                    for name in parsed.group_names {
                        faults.extend(
                            known
                                .contains(&name)
                                .then(|| format!("{field}: the variable {name} is defined twice")),
                        );
                        known.push(name);
                    }
                }
                Err(problem) => faults.push(format!("{field}: '{pattern}' {problem}")),
            }
        }
        match self.lineage(group) {
            None => faults
                .push("resourceGroupId: the group's parents lead to no root in its environment".to_owned()),
            Some(lineage) => {
                let used = lineage.iter().filter_map(|group| variables(&group.name)).flatten();
                let unknown = used.filter(|name| !known.iter().any(|known| known == name));
                faults.extend(unknown.map(|name| {
                    format!("name: ${{{name}}} is not a named group of userRegex or sourceRegex")
                }));
            }
        }
        if let Some(kind) = &selector.query_type
            && let Some(engine) = engines.iter().find(|engine| !has_query_type(**engine, kind))
        {
            faults.push(format!(
                "queryType: {engine} has no type '{kind}'; both engines have {}",
                QUERY_TYPES.join(", ")
            ));
        }
        if let Some(tags) =
            selector.client_tags.as_ref().filter(|tags| serde_json::from_str::<Vec<String>>(tags).is_err())
        {
            faults.push(format!(r#"clientTags: '{tags}' is not a JSON list such as ["etl"]"#));
        }
        if let Some(estimate) =
            selector.selector_resource_estimate.as_ref().filter(|text| is_estimate(text) != Some(true))
        {
            faults.push(format!(
                r#"selectorResourceEstimate: '{estimate}' is not JSON such as {{"cpuTime":{{"min":"5m"}}}}"#
            ));
        }
        faults
    }
}

fn policy_faults(group: &Group, children: &[&Group]) -> Option<String> {
    let policy = group.scheduling_policy.as_ref()?.to_ascii_lowercase();
    let weighted = children.iter().filter(|child| child.scheduling_weight.is_some()).count();
    let differs = |child: &&Group| {
        child.scheduling_policy.as_ref().is_some_and(|own| !own.eq_ignore_ascii_case(&policy))
    };
    if !POLICIES.contains(&policy.as_str()) {
        Some(format!("schedulingPolicy: '{policy}' is not one of {}", POLICIES.join(", ")))
    } else if policy.starts_with("weighted") {
        (weighted != 0 && weighted != children.len()).then(|| {
            "schedulingWeight: all subgroups need one or none; clear the parent's policy while you set them".to_owned()
        })
    } else if weighted != 0 {
        Some("schedulingWeight: subgroups may have one only under weighted or weighted_fair".to_owned())
    } else {
        (policy == "query_priority" && children.iter().any(differs))
            .then(|| "schedulingPolicy: subgroups under query_priority must use it too".to_owned())
    }
}

/// `None` if a `${` opens no variable.
fn variables(name: &str) -> Option<Vec<&str>> {
    let is_name = |name: &&str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    name.split("${").skip(1).map(|rest| rest.split_once('}').map(|(name, _)| name).filter(is_name)).collect()
}

fn has_query_type(engine: Engine, kind: &str) -> bool {
    let own: &[&str] = match engine {
        Engine::Trino => &["UPDATE", "MERGE", "ALTER_TABLE_EXECUTE"],
        Engine::Presto => &["CONTROL"],
        Engine::Streaming(_) => &[],
    };
    QUERY_TYPES.iter().chain(own).any(|known| known.eq_ignore_ascii_case(kind))
}

fn is_estimate(text: &str) -> Option<bool> {
    let ranges: HashMap<String, Option<HashMap<String, Value>>> = serde_json::from_str(text).ok()?;
    let is_valid = |(name, range): (&String, &Option<HashMap<String, Value>>)| {
        let is_amount: fn(&str) -> bool = match name.as_str() {
            "executionTime" | "cpuTime" => |text| units::seconds(text).is_some(),
            "peakMemory" | "peakTaskMemory" => units::is_size,
            _ => return false,
        };
        let mut bounds = range.iter().flatten();
        bounds.all(|(bound, value)| {
            matches!(bound.as_str(), "min" | "max")
                && (value.is_null() || value.as_str().is_some_and(is_amount))
        })
    };
    Some(ranges.iter().all(is_valid))
}
