//! Settings of the streaming engines, such as Druid.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::checker::{Checker, Value};
use super::values::{self, Name};
use crate::engine::streaming::Tier;
use crate::engine::{BaseUrl, Engine};

#[derive(Clone, Debug, Default)]
pub struct EngineSettings {
    pub default_group: Option<String>,
    pub tiers: Vec<Tier>,
    pub services: BTreeMap<String, Vec<BaseUrl>>,
    pub management: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EngineSection {
    default_group: Value,
    tiers: Option<Vec<Spanned<TierSection>>>,
    services: Option<BTreeMap<String, Option<Vec<Value>>>>,
    management: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TierSection {
    name: Value,
    group: Value,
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
            ..EngineSettings::default()
        };
        for (index, tier) in fields.tiers.iter().flatten().enumerate() {
            let name =
                checker.require(tier, &format!("{key}.tiers[{index}].name"), &tier.value.name, Name::check);
            let group =
                checker.require(tier, &format!("{key}.tiers[{index}].group"), &tier.value.group, Name::check);
            settings.tiers.extend(name.zip(group).map(|(name, group)| Tier { name, group }));
        }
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
