//! Settings of the streaming engines, such as Druid.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::checker::{Checker, Value};
use super::values::{self, Name};
use crate::engine::streaming::{Strategy, Tier, TierSettings};
use crate::engine::{BaseUrl, Engine};

const STRATEGIES: &[(&str, Strategy)] = &[
    ("timeBoundary", Strategy::TimeBoundary),
    ("priority", Strategy::Priority),
    ("manual", Strategy::Manual),
];

#[derive(Clone, Debug, Default)]
pub struct EngineSettings {
    pub default_group: Option<String>,
    pub tiering: TierSettings,
    pub services: BTreeMap<String, Vec<BaseUrl>>,
    pub management: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EngineSection {
    default_group: Value,
    tiers: Option<Vec<Spanned<TierSection>>>,
    strategies: Option<Vec<Value>>,
    min_priority: Value,
    max_priority: Value,
    default_manual_service: Value,
    route_sql: Value,
    services: Option<BTreeMap<String, Option<Vec<Value>>>>,
    management: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TierSection {
    name: Value,
    group: Value,
    service: Value,
}

pub(super) fn check_engines(
    sections: BTreeMap<String, Spanned<EngineSection>>,
    checker: &mut Checker,
) -> HashMap<Engine, EngineSettings> {
    let mut all = HashMap::new();
    for (name, section) in &sections {
        let (key, fields) = (format!("engines.{name}"), &section.value);
        let Some((engine, protocol)) = Engine::all_streaming().find(|(_, known)| known.name() == name) else {
            let names: Vec<_> = Engine::all_streaming().map(|(_, known)| known.name()).collect();
            checker.report(&key, section, format!("expected one of {}", names.join(", ")));
            continue;
        };
        let mut settings = EngineSettings {
            management: checker
                .get(&format!("{key}.management"), &fields.management, values::flag)
                .unwrap_or(false),
            default_group: checker.get(&format!("{key}.default_group"), &fields.default_group, Name::check),
            tiering: check_tiering(&key, fields, checker),
            ..EngineSettings::default()
        };
        for (service, urls) in fields.services.iter().flatten() {
            let (key, known) = (
                format!("{key}.services.{service}"),
                protocol.services().iter().map(|(name, _)| *name).collect::<Vec<_>>(),
            );
            if !known.contains(&service.as_str()) {
                checker.report(&key, section, format!("expected one of {}", known.join(", ")));
            }
            settings.services.insert(service.clone(), checker.list(&key, urls, str::parse));
        }
        all.insert(engine, settings);
    }
    all
}

fn check_tiering(key: &str, fields: &EngineSection, checker: &mut Checker) -> TierSettings {
    let (mut settings, of) = (TierSettings::default(), |name: &str| format!("{key}.{name}"));
    for (index, tier) in fields.tiers.iter().flatten().enumerate() {
        let of = |name| format!("{key}.tiers[{index}].{name}");
        let name = checker.require(tier, &of("name"), &tier.value.name, Name::check);
        let group = checker.require(tier, &of("group"), &tier.value.group, Name::check);
        let service = checker.get(&of("service"), &tier.value.service, Name::check);
        settings.tiers.extend(name.zip(group).map(|(name, group)| Tier { name, group, service }));
    }
    if fields.strategies.is_some() {
        settings.strategies = checker.list(&of("strategies"), &fields.strategies, values::choice(STRATEGIES));
    }
    let mut priority = |name, value, default: &i64| {
        checker.get(&of(name), value, values::number(i32::MIN..=i32::MAX)).map_or(*default, i64::from)
    };
    settings.priorities = priority("min_priority", &fields.min_priority, settings.priorities.start())
        ..=priority("max_priority", &fields.max_priority, settings.priorities.end());
    settings.default_manual_service =
        checker.get(&of("default_manual_service"), &fields.default_manual_service, Name::check);
    settings.routes_sql = checker.get(&of("route_sql"), &fields.route_sql, values::flag).unwrap_or(false);
    settings
}
