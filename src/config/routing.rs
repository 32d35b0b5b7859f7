//! Settings that choose a statement's group.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use fancy_regex::Regex;
use http::HeaderName;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::JavaPattern;
use super::checker::{Checker, Value};
use super::engines::EngineSettings;
use super::groups::{GroupSection, GroupSections, GroupSettings};
use super::preflight::{PlanCheckerSection, PlanCheckerSettings, check_plan_checker};
use super::values::{self, Name, Secret};
use crate::engine::Engine;

#[derive(Clone, Debug)]
pub struct RoutingSettings {
    pub default_group: String,
    /// Send a query for a group that does not exist to the default group, instead of refusing it.
    pub unknown_group_is_default: bool,
    pub groups: BTreeMap<String, GroupSettings>,
    /// For groups that exist only because a backend names them.
    pub group_defaults: GroupSettings,
    pub rules: Option<RuleSettings>,
    pub external: Option<ExternalSettings>,
    pub selectors: Vec<SelectorSettings>,
    pub token_user_field: String,
    pub user_info_url: Option<Secret>,
    pub plan_checker: Option<PlanCheckerSettings>,
    pub remember_verdicts: Duration,
    pub engines: HashMap<Engine, EngineSettings>,
}

impl RoutingSettings {
    pub fn of_group(&self, name: &str) -> &GroupSettings {
        self.groups.get(name).unwrap_or(&self.group_defaults)
    }

    /// Each group that a setting sends queries to, after the key of that setting.
    pub fn named_groups(&self) -> Vec<(String, &str)> {
        let selectors = self.selectors.iter().enumerate();
        let mut named: Vec<_> =
            selectors.map(|(index, selector)| (SelectorSettings::name(index), &*selector.group)).collect();
        let groups = self.groups.iter().map(|(name, settings)| (format!("groups.{name}"), settings));
        for (key, settings) in groups.chain([("routing.group_defaults".to_owned(), &self.group_defaults)]) {
            named.extend(settings.named_groups().map(|(setting, group)| (format!("{key}.{setting}"), group)));
        }
        if let Some(checker) = &self.plan_checker {
            named.extend(
                [&checker.checkers, &checker.native, &checker.java]
                    .map(|group| ("routing.plan_checker".to_owned(), &**group)),
            );
        }
        for (engine, settings) in &self.engines {
            let groups =
                settings.default_group.iter().chain(settings.tiering.tiers.iter().map(|tier| &tier.group));
            named.extend(groups.map(|group| (format!("engines.{engine}"), &**group)));
        }
        named
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// presto-gateway, and Trino Gateway up to 13.
    Lyft,
    TrinoGateway,
}

const DIALECTS: &[(&str, Dialect)] = &[("lyft", Dialect::Lyft), ("trino_gateway", Dialect::TrinoGateway)];

impl Dialect {
    pub fn named(name: &str) -> Result<Self, String> {
        values::choice(DIALECTS)(name)
    }

    pub fn name(self) -> &'static str {
        DIALECTS[self as usize].0
    }
}

#[derive(Clone, Debug)]
pub struct RuleSettings {
    pub file: PathBuf,
    pub dialect: Option<Dialect>,
}

#[derive(Clone, Debug)]
pub struct ExternalSettings {
    pub url: Secret,
    pub timeout: Duration,
    pub exclude_headers: Vec<HeaderName>,
    pub propagate_errors: bool,
    pub send_credentials: bool,
}

#[derive(Clone, Debug)]
pub struct SelectorSettings {
    pub user: Option<Regex>,
    pub source: Option<Regex>,
    pub client_tags: Vec<String>,
    pub group: String,
    /// Its tests as the file has them, by their keys.
    pub written: BTreeMap<&'static str, String>,
}

impl SelectorSettings {
    pub fn name(index: usize) -> String {
        format!("routing.selectors[{index}]")
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RoutingSection {
    default_group: Value,
    unknown_group: Value,
    group_defaults: Option<GroupSection>,
    rules: Option<Spanned<RulesSection>>,
    external: Option<Spanned<ExternalSection>>,
    selectors: Option<Vec<Spanned<SelectorSection>>>,
    token_user_field: Value,
    user_info_url: Value,
    plan_checker: Option<Spanned<PlanCheckerSection>>,
    remember_verdicts: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RulesSection {
    file: Value,
    dialect: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExternalSection {
    url: Value,
    timeout: Value,
    exclude_headers: Option<Vec<Value>>,
    propagate_errors: Value,
    send_credentials: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SelectorSection {
    user: Value,
    source: Value,
    client_tags: Option<Vec<Value>>,
    group: Value,
}

impl RoutingSection {
    pub fn check(self, groups: GroupSections, checker: &mut Checker) -> RoutingSettings {
        const UNKNOWN_GROUP: &[(&str, bool)] = &[("error", false), ("default", true)];
        let default_group = checker.get("routing.default_group", &self.default_group, Name::check);
        let unknown_group =
            checker.get("routing.unknown_group", &self.unknown_group, values::choice(UNKNOWN_GROUP));
        let token_user_field = checker.get("routing.token_user_field", &self.token_user_field, values::text);
        let group_defaults = self.group_defaults.unwrap_or_default().check(
            "routing.group_defaults",
            &GroupSettings::default(),
            checker,
        );
        let group_defaults = GroupSettings { in_file: Vec::new(), ..group_defaults };
        let groups = groups.into_iter().map(|(name, section)| {
            let settings =
                section.unwrap_or_default().check(&format!("groups.{name}"), &group_defaults, checker);
            (name, settings)
        });
        let groups = groups.collect();
        if let (Some(_), Some(external)) = (&self.rules, &self.external) {
            checker.report(
                "routing.external",
                external,
                "expected routing.rules or routing.external, not both",
            );
        }
        let selectors = self.selectors.iter().flatten().enumerate();
        RoutingSettings {
            default_group: default_group.unwrap_or_else(|| "adhoc".to_owned()),
            unknown_group_is_default: unknown_group.unwrap_or(false),
            groups,
            group_defaults,
            engines: HashMap::new(),
            rules: self.rules.and_then(|section| check_rules(&section, checker)),
            external: self.external.and_then(|section| check_external(&section, checker)),
            selectors: selectors
                .filter_map(|(index, section)| check_selector(index, section, checker))
                .collect(),
            plan_checker: self.plan_checker.and_then(|section| check_plan_checker(&section, checker)),
            remember_verdicts: checker
                .get("routing.remember_verdicts", &self.remember_verdicts, values::duration)
                .unwrap_or(Duration::from_secs(300)),
            user_info_url: checker.get("routing.user_info_url", &self.user_info_url, values::web_url),
            token_user_field: token_user_field.unwrap_or_else(|| "email".to_owned()),
        }
    }
}

fn check_rules(section: &Spanned<RulesSection>, checker: &mut Checker) -> Option<RuleSettings> {
    let dialect = checker.get("routing.rules.dialect", &section.value.dialect, values::choice(DIALECTS));
    let file = checker.require(section, "routing.rules.file", &section.value.file, values::text)?;
    Some(RuleSettings { file: checker.folder().join(file), dialect })
}

fn check_external(section: &Spanned<ExternalSection>, checker: &mut Checker) -> Option<ExternalSettings> {
    let (key, fields) = (|name| format!("routing.external.{name}"), &section.value);
    Some(ExternalSettings {
        timeout: checker
            .get(&key("timeout"), &fields.timeout, values::duration)
            .unwrap_or(Duration::from_secs(1)),
        exclude_headers: checker.list(&key("exclude_headers"), &fields.exclude_headers, str::parse),
        propagate_errors: checker
            .get(&key("propagate_errors"), &fields.propagate_errors, values::flag)
            .unwrap_or(true),
        send_credentials: checker
            .get(&key("send_credentials"), &fields.send_credentials, values::flag)
            .unwrap_or(false),
        url: checker.require(section, &key("url"), &fields.url, values::web_url)?,
    })
}

fn check_selector(
    index: usize,
    section: &Spanned<SelectorSection>,
    checker: &mut Checker,
) -> Option<SelectorSettings> {
    let (key, fields) = (|name| format!("routing.selectors[{index}].{name}"), &section.value);
    let regex = |text: &str| JavaPattern::parse(text)?.whole();
    let tags = fields.client_tags.iter().flatten().flatten().map(|tag| &*tag.value);
    let written = [
        ("user", fields.user.as_ref().map(|it| it.value.clone())),
        ("source", fields.source.as_ref().map(|it| it.value.clone())),
        ("client_tags", Some(Vec::from_iter(tags).join(", ")).filter(|tags| !tags.is_empty())),
    ];
    Some(SelectorSettings {
        written: written.into_iter().filter_map(|(key, text)| Some((key, text?))).collect(),
        user: checker.get(&key("user"), &fields.user, regex),
        source: checker.get(&key("source"), &fields.source, regex),
        client_tags: checker.list(&key("client_tags"), &fields.client_tags, values::text),
        group: checker.require(section, &key("group"), &fields.group, Name::check)?,
    })
}
