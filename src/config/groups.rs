//! Settings of groups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::cache::{CacheSection, CacheSettings, check_cache};
use super::checker::{Checker, Value};
use super::preflight::{CostSection, CostSettings, check_cost};
use super::scaling::{ScalingSection, ScalingSettings};
use super::values::{self, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Balancer {
    LeastLoaded,
    RoundRobin,
    Random,
    UserHash,
}

const BALANCERS: &[(&str, Balancer)] = &[
    ("least_loaded", Balancer::LeastLoaded),
    ("round_robin", Balancer::RoundRobin),
    ("random", Balancer::Random),
    ("user_hash", Balancer::UserHash),
];

impl std::fmt::Display for Balancer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(BALANCERS.iter().find(|(_, balancer)| balancer == self).map_or("", |(name, _)| name))
    }
}

#[derive(Clone, Debug)]
pub struct GroupSettings {
    pub balancer: Balancer,
    pub fallback: Vec<String>,
    pub max_running: Option<u32>,
    pub max_running_per_backend: Option<u32>,
    pub max_running_per_user: Option<u32>,
    pub max_waiting: u32,
    pub queue_timeout: Duration,
    pub max_retries: u32,
    pub resume: bool,
    pub read_ahead: bool,
    pub unreachable_timeout: Duration,
    pub warm_up: Duration,
    pub match_catalogs: bool,
    pub cross_engines: bool,
    pub cost: Option<CostSettings>,
    pub shadow: Option<ShadowSettings>,
    pub cache: Option<Arc<CacheSettings>>,
    pub scaling: ScalingSettings,
    /// Only the database has this.
    pub pause: Option<Pause>,
    /// The keys that the file sets for this group.
    pub in_file: Vec<&'static str>,
}

#[derive(Clone, Debug, Default, serde::Serialize, Deserialize, utoipa::ToSchema)]
pub struct Pause {
    /// With a message, the group's queries are refused. Without one they wait.
    pub refuse: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ShadowSettings {
    pub group: String,
    pub sample: f64,
    pub max_running: usize,
    pub timeout: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ShadowSection {
    group: Value,
    sample: Value,
    max_running: Value,
    timeout: Value,
}

fn check_shadow(
    key: &str,
    section: &Spanned<ShadowSection>,
    checker: &mut Checker,
) -> Option<ShadowSettings> {
    let (of, fields) = (|name| format!("{key}.{name}"), &section.value);
    let group = checker.require(section, &of("group"), &fields.group, Name::check);
    Some(ShadowSettings {
        max_running: checker
            .get(&of("max_running"), &fields.max_running, values::number(1..=1000))
            .unwrap_or(8),
        timeout: checker
            .get(&of("timeout"), &fields.timeout, values::duration)
            .unwrap_or(Duration::from_secs(600)),
        sample: checker.require(section, &of("sample"), &fields.sample, values::share)?,
        group: group?,
    })
}

impl GroupSettings {
    /// Each group that a setting sends queries to, after the key of that setting.
    pub fn named_groups(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let fallbacks = self.fallback.iter().map(|group| ("fallback", &**group));
        let shadow = self.shadow.iter().map(|shadow| ("shadow.group", &*shadow.group));
        let larger = self.cost.iter().map(|cost| ("cost.larger", &*cost.larger));
        let unknown = self.cost.iter().filter_map(|cost| Some(("cost.unknown", cost.unknown.as_deref()?)));
        fallbacks.chain(shadow).chain(larger).chain(unknown)
    }
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            balancer: Balancer::LeastLoaded,
            fallback: Vec::new(),
            max_running: None,
            max_running_per_backend: None,
            max_running_per_user: None,
            max_waiting: 2000,
            queue_timeout: Duration::from_secs(600),
            max_retries: 3,
            resume: true,
            read_ahead: true,
            unreachable_timeout: Duration::from_secs(120),
            warm_up: Duration::from_secs(30),
            match_catalogs: false,
            cross_engines: false,
            cost: None,
            shadow: None,
            cache: None,
            scaling: ScalingSettings::default(),
            pause: None,
            in_file: Vec::new(),
        }
    }
}

pub(super) type GroupSections = BTreeMap<String, Option<GroupSection>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GroupSection {
    balancer: Value,
    fallback: Option<Vec<Value>>,
    max_running: Value,
    max_running_per_backend: Value,
    max_running_per_user: Value,
    max_waiting: Value,
    queue_timeout: Value,
    max_retries: Value,
    resume: Value,
    read_ahead: Value,
    unreachable_timeout: Value,
    warm_up: Value,
    match_catalogs: Value,
    cross_engines: Value,
    cost: Option<Spanned<CostSection>>,
    shadow: Option<Spanned<ShadowSection>>,
    cache: Option<Spanned<CacheSection>>,
    scaling: Option<ScalingSection>,
}

impl GroupSection {
    /// What this section leaves out comes from `defaults`.
    pub fn check(&self, key: &str, defaults: &GroupSettings, checker: &mut Checker) -> GroupSettings {
        macro_rules! get {
            ($field:ident, $parse:expr) => {
                checker
                    .get(&format!("{key}.{}", stringify!($field)), &self.$field, $parse)
                    .unwrap_or(defaults.$field)
            };
        }
        macro_rules! set_keys {
            ($($field:ident)*) => { [$(self.$field.as_ref().map(|_| stringify!($field))),*].into_iter().flatten().collect() };
        }
        let limit = values::or_none(values::number(1..=1_000_000));
        let limit = &limit;
        let (max_retries, resume) = (get!(max_retries, values::number(0..=10)), get!(resume, values::flag));
        GroupSettings {
            in_file: set_keys!(
                balancer fallback max_running max_running_per_backend max_running_per_user max_waiting queue_timeout
                max_retries resume read_ahead unreachable_timeout warm_up match_catalogs cross_engines cost shadow cache scaling
            ),
            pause: None,
            max_running: get!(max_running, limit),
            balancer: get!(balancer, values::choice(BALANCERS)),
            fallback: match self.fallback {
                Some(_) => checker.list(&format!("{key}.fallback"), &self.fallback, Name::check),
                None => defaults.fallback.clone(),
            },
            max_running_per_backend: get!(max_running_per_backend, limit),
            max_running_per_user: get!(max_running_per_user, limit),
            max_waiting: get!(max_waiting, values::number(0..=100_000)),
            queue_timeout: get!(queue_timeout, values::duration),
            max_retries,
            resume,
            cache: match &self.cache {
                Some(section) => {
                    check_cache(&format!("{key}.cache"), section, resume && max_retries > 0, checker)
                        .map(Arc::new)
                }
                None => defaults.cache.clone(),
            },
            scaling: match &self.scaling {
                Some(section) => section.check(&format!("{key}.scaling"), checker),
                None => defaults.scaling.clone(),
            },
            read_ahead: get!(read_ahead, values::flag),
            unreachable_timeout: get!(unreachable_timeout, values::duration),
            warm_up: get!(warm_up, values::duration),
            cross_engines: get!(cross_engines, values::flag),
            match_catalogs: get!(match_catalogs, values::flag),
            shadow: match &self.shadow {
                Some(section) => check_shadow(&format!("{key}.shadow"), section, checker),
                None => defaults.shadow.clone(),
            },
            cost: match &self.cost {
                Some(section) => check_cost(&format!("{key}.cost"), section, checker),
                None => defaults.cost.clone(),
            },
        }
    }
}
