//! What in the tables would stop an engine loading them, or fail every query of a group.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::readers::{Reader, SHARED_QUERY_TYPES};
use super::{Group, Readers, Selector, Tables};
use crate::config::JavaPattern;
use crate::engine::{Engine, units};
use crate::store::StoreError;

const POLICIES: [&str; 4] = ["fair", "weighted", "weighted_fair", "query_priority"];
const CPU_PERIOD: &str = "cpu_quota_period";
const SCAN_PERIOD: &str = "physical_data_scan_quota_period";
const SCAN_LIMIT: &str = "hardPhysicalDataScanLimit";
/// A named group in one of these defines a variable.
const DEFINING_PATTERNS: [&str; 5] =
    ["userRegex", "sourceRegex", "originalUserRegex", "authenticatedUserRegex", "queryTextRegex"];

/// With its environment, so that moving a fault to where clusters read it counts as adding one.
type Fault<'t> = (Option<&'t str>, String);

/// Faults that were there already do not count, so that they can be mended one at a time.
pub fn refuse_new(before: &Tables, after: &Tables, readers: &Readers) -> Result<(), StoreError> {
    let mut old = HashMap::<_, usize>::new();
    for fault in Survey::new(before, readers).faults() {
        *old.entry(fault).or_default() += 1;
    }
    let mut new = Vec::new();
    for fault in Survey::new(after, readers).faults() {
        match old.get_mut(&fault) {
            Some(count @ 1..) => *count -= 1,
            _ if new.len() < 10 && !new.contains(&fault.1) => new.push(fault.1),
            _ => {}
        }
    }
    if new.is_empty() { Ok(()) } else { Err(StoreError::Invalid(new.join("; "))) }
}

struct Survey<'t> {
    tables: &'t Tables,
    readers: &'t Readers,
    /// By parent.
    subgroups: HashMap<Option<i64>, Vec<&'t Group>>,
    with_selectors: HashSet<i64>,
}

impl<'t> Survey<'t> {
    fn new(tables: &'t Tables, readers: &'t Readers) -> Self {
        let mut subgroups: HashMap<_, Vec<_>> = HashMap::new();
        for group in &tables.groups {
            subgroups.entry(group.parent).or_default().push(group);
        }
        let with_selectors = tables.selectors.iter().map(|selector| selector.resource_group_id).collect();
        Self { tables, readers, subgroups, with_selectors }
    }

    fn under(&self, parent: Option<i64>) -> &[&'t Group] {
        self.subgroups.get(&parent).map_or(&[], Vec::as_slice)
    }

    fn faults(&self) -> Vec<Fault<'t>> {
        let mut faults: Vec<_> = self.property_faults().into_iter().map(|fault| (None, fault)).collect();
        let mut names = HashSet::new();
        for group in &self.tables.groups {
            let (id, environment) = (group.resource_group_id, group.environment.as_deref());
            let mut found = self.group_faults(group, &self.readers.of(group));
            found.extend(self.limit_faults(group));
            found.extend(policy_faults(group, self.under(Some(id))));
            faults.extend(found.into_iter().map(|fault| (environment, format!("{fault} (group {id})"))));
            let folded = environment.map(|name| name.trim_end().to_lowercase());
            if !names.insert((group.parent, folded, &group.name)) || self.meets_unassigned_root(group) {
                faults.push((
                    environment,
                    format!("name: '{}' would be there twice under one parent", group.name),
                ));
            }
        }
        for selector in &self.tables.selectors {
            let Some(group) = self.tables.group(selector.resource_group_id) else { continue };
            let readers = self.readers.of(group);
            let (variables, mut found) = pattern_faults(selector, &readers);
            found.extend(self.place_faults(group, &variables, &readers));
            found.extend(self.test_faults(selector, group, &readers));
            let describe = |fault| format!("{fault} (a selector of group {})", group.resource_group_id);
            faults.extend(found.into_iter().map(|fault| (group.environment.as_deref(), describe(fault))));
        }
        faults
    }

    /// True for a root that a cluster would read beside one of the same name that has no environment.
    fn meets_unassigned_root(&self, group: &Group) -> bool {
        let is_twin = |other: &&Group| other.environment.is_none() && other.name == group.name;
        let reads_both = |other: &Group| {
            self.readers.fleet.iter().any(|reader| reader.reads(group) && reader.reads(other))
        };
        group.parent.is_none()
            && group.environment.is_some()
            && self.under(None).iter().copied().filter(is_twin).any(reads_both)
    }

    fn property_faults(&self) -> Vec<String> {
        let has_scan_limits = self.tables.layout.groups.fields().any(|field| field == SCAN_LIMIT);
        let known = if has_scan_limits { &[CPU_PERIOD, SCAN_PERIOD][..] } else { &[CPU_PERIOD] };
        let is_period = |value: &str| units::seconds(value).is_some_and(|seconds| seconds >= 0.001);
        let faults = self.tables.properties.iter().filter_map(|property| match property.value.as_deref() {
            _ if !known.contains(&property.name.as_str()) => {
                Some(format!("name: '{}' is not {}", property.name, known.join(" or ")))
            }
            Some(value) if !is_period(value) => {
                Some(format!("value: '{value}' is not a duration such as 1h"))
            }
            _ => None,
        });
        faults.collect()
    }

    fn group_faults(&self, group: &Group, readers: &[Reader]) -> Vec<String> {
        let mut faults = Vec::new();
        let Group { name, max_queued, hard_concurrency_limit: hard, .. } = group;
        if name.is_empty() || name.contains('.') || variables(name).is_none() {
            faults.push(format!(
                "name: '{name}' is empty, has a dot, or has one of $ {{ }} outside a ${{variable}}"
            ));
        }
        if self.tables.lineage(group).is_none() {
            faults.push("parent: its parents must lead to a root in its own environment".to_owned());
        }
        let most = if readers.iter().any(|reader| reader.engine == Engine::Trino) { 100.0 } else { f64::MAX };
        match &group.soft_memory_limit {
            None if readers.iter().any(Reader::needs_memory_limit) => {
                faults.push("softMemoryLimit: is required".to_owned())
            }
            Some(limit)
                if !units::is_size(limit) && units::percent(limit).is_none_or(|percent| percent > most) =>
            {
                faults.push(format!(
                    "softMemoryLimit: '{limit}' is not a size such as 10GB, or a share up to 100%"
                ));
            }
            _ => {}
        }
        if *max_queued < 0 {
            faults.push(format!("maxQueued: {max_queued} is negative"));
        }
        if *hard < 0 {
            faults.push(format!("hardConcurrencyLimit: {hard} is negative"));
        }
        if let Some(soft) = group.soft_concurrency_limit.filter(|soft| !(0..=*hard).contains(soft)) {
            faults.push(format!("softConcurrencyLimit: {soft} is not from 0 to hardConcurrencyLimit"));
        }
        for (field, count) in [
            ("schedulingWeight", group.scheduling_weight),
            ("workersPerQueryLimit", group.more.get("workersPerQueryLimit").and_then(Value::as_i64)),
        ] {
            if let Some(count @ ..=0) = count {
                faults.push(format!("{field}: {count} is not above 0"));
            }
        }
        faults
    }

    /// Of the limits on time and on data.
    fn limit_faults(&self, group: &Group) -> Vec<String> {
        let mut faults = Vec::new();
        let (soft_cpu, hard_cpu) = (group.soft_cpu_limit.as_deref(), group.hard_cpu_limit.as_deref());
        let more = |field| (field, group.more.get(field).and_then(Value::as_str));
        for (field, limit) in [
            ("softCpuLimit", soft_cpu),
            ("hardCpuLimit", hard_cpu),
            more("perQueryExecutionTimeLimit"),
            more("perQueryCpuTimeLimit"),
        ] {
            if let Some(limit) = limit.filter(|limit| units::seconds(limit).is_none()) {
                faults.push(format!("{field}: '{limit}' is not a duration such as 30m"));
            }
        }
        for (field, limit) in [more(SCAN_LIMIT), more("perQueryTotalMemoryLimit")] {
            if let Some(limit) = limit.filter(|limit| !units::is_size(limit)) {
                faults.push(format!("{field}: '{limit}' is not a size such as 10GB"));
            }
        }
        for ((field, limit), period) in [
            (("softCpuLimit", soft_cpu), CPU_PERIOD),
            (("hardCpuLimit", hard_cpu), CPU_PERIOD),
            (more(SCAN_LIMIT), SCAN_PERIOD),
        ] {
            if limit.is_some() && !self.tables.has_property(period) {
                faults.push(format!("{field}: it needs the global property {period}"));
            }
        }
        if let Some(soft) = soft_cpu.and_then(units::seconds)
            && hard_cpu.is_none_or(|hard| units::seconds(hard).is_some_and(|hard| soft > hard))
        {
            faults.push("softCpuLimit: it needs a hardCpuLimit at least as long".to_owned());
        }
        faults
    }

    /// Of the group that a selector with these variables leads to.
    fn place_faults(&self, group: &Group, known: &[String], readers: &[Reader]) -> Vec<String> {
        let Some(lineage) = self.tables.lineage(group) else {
            return vec![
                "resourceGroupId: the group's parents lead to no root in its environment".to_owned(),
            ];
        };
        let mut faults = Vec::new();
        let both = |group: &Group| {
            format!(
                "'{}' would have both a selector and subgroups, but only a group with no subgroups can run queries",
                group.name
            )
        };
        if !self.under(Some(group.resource_group_id)).is_empty() {
            faults.push(both(group));
        }
        faults.extend(
            lineage[1..]
                .iter()
                .filter(|above| self.with_selectors.contains(&above.resource_group_id))
                .map(|above| both(above)),
        );
        let unknown_in = |group: &Group| {
            let used = variables(&group.name).unwrap_or_default().into_iter();
            used.filter(|name| !known.iter().any(|known| known == name))
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        for name in lineage.iter().flat_map(|group| unknown_in(group)) {
            faults.push(format!("name: ${{{name}}} is not a named group of the selector's patterns"));
        }
        // Presto fills in the names of all the groups beside those on the way.
        if readers.iter().any(|reader| reader.engine == Engine::Presto) {
            for on_the_way in &lineage {
                let is_beside = |other: &&&Group| {
                    other.resource_group_id != on_the_way.resource_group_id
                        && other.environment == group.environment
                };
                for name in
                    self.under(on_the_way.parent).iter().filter(is_beside).flat_map(|other| unknown_in(other))
                {
                    faults.push(format!("name: Presto needs the selector to define ${{{name}}}, which a group beside '{}' uses", on_the_way.name));
                }
            }
        }
        faults
    }

    /// Of what a selector tests, other than its patterns.
    fn test_faults(&self, selector: &Selector, group: &Group, readers: &[Reader]) -> Vec<String> {
        let mut faults = Vec::new();
        if let Some(kind) = &selector.query_type
            && let Some(reader) = readers.iter().find(|reader| !reader.has_query_type(kind))
        {
            faults.push(format!(
                "queryType: {reader} has no type '{kind}'; both engines have {}",
                SHARED_QUERY_TYPES.join(", ")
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
        for field in selector.more.keys() {
            let mut sure_readers = self.readers.fleet.iter().filter(|reader| reader.reads(group));
            if let Some(reader) = sure_readers.find(|reader| reader.ignores_selector_field(field)) {
                faults.push(format!(
                    "{field}: {reader} does not read it, so there the selector would take other queries too"
                ));
            }
        }
        faults
    }
}

/// Also gives the variables that the selector defines.
fn pattern_faults(selector: &Selector, readers: &[Reader]) -> (Vec<String>, Vec<String>) {
    let (mut known, mut faults) = (vec!["USER".to_owned(), "SOURCE".to_owned()], Vec::new());
    let is_presto = |reader: &Reader| reader.engine == Engine::Presto;
    if readers.iter().all(is_presto) {
        known.push("SCHEMA".to_owned());
    }
    let more = selector.more.iter().filter(|(field, _)| field.ends_with("Regex"));
    let patterns =
        [("userRegex", selector.user_regex.as_deref()), ("sourceRegex", selector.source_regex.as_deref())];
    for (field, pattern) in
        patterns.into_iter().chain(more.map(|(field, pattern)| (field.as_str(), pattern.as_str())))
    {
        let Some(pattern) = pattern else { continue };
        match JavaPattern::parse(pattern) {
            Ok(parsed) if DEFINING_PATTERNS.contains(&field) => {
                for name in parsed.group_names {
                    if known.contains(&name) || (name == "SCHEMA" && readers.iter().any(is_presto)) {
                        faults.push(format!("{field}: the variable {name} is defined twice"));
                    }
                    known.push(name);
                }
            }
            Ok(_) => {}
            Err(problem) => faults.push(format!("{field}: '{pattern}' {problem}")),
        }
    }
    (known, faults)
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

/// `None` if the name has one of `${}` outside a variable.
fn variables(name: &str) -> Option<Vec<&str>> {
    let is_plain = |text: &str| !text.contains(['$', '{', '}']);
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    let mut parts = name.split("${");
    parts.next().filter(|start| is_plain(start))?;
    parts
        .map(|part| {
            part.split_once('}').filter(|(name, rest)| is_name(name) && is_plain(rest)).map(|(name, _)| name)
        })
        .collect()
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
