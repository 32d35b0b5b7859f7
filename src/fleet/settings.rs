//! The settings that live in the database: those of groups, quotas, blocks, rules, sleep and rollouts.
//!
//! Every release reads these records. So fields are only ever added, and a kind that is not known is passed over.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::clock::Millis;
use crate::config::{GroupKeys, Pause, RoutingSettings};

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// Every edit draws another. It is 0 before the first.
    pub stamp: i64,
    pub items: Vec<Setting>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    pub kind: String,
    pub name: String,
    /// The number of the edit that last changed it.
    pub version: i64,
    pub value: Value,
}

pub trait SettingKind: Serialize + DeserializeOwned {
    const KIND: &'static str;
}

impl Settings {
    pub fn all<T: SettingKind>(&self) -> impl Iterator<Item = (&Setting, T)> {
        let of_kind = self.items.iter().filter(|item| item.kind == T::KIND);
        of_kind.filter_map(|item| Some((item, T::deserialize(&item.value).ok()?)))
    }

    /// The latest of each group.
    pub fn rollouts(&self) -> Vec<super::rollout::Rollout> {
        self.all().map(|(_, rollout)| rollout).collect()
    }

    /// `file`, with what the database sets for each group.
    pub(super) fn applied_to(&self, file: &RoutingSettings) -> RoutingSettings {
        let mut routing = file.clone();
        for (item, stored) in self.all::<StoredGroup>() {
            let (name, in_file) = file.spelled(&item.name);
            let mut settings = in_file.with_keys(&stored.keys).unwrap_or_else(|problem| {
                tracing::warn!(group = name, "the database's settings are ignored: {problem}");
                in_file.clone()
            });
            settings.pause = stored.pause;
            routing.groups.insert(name.to_owned(), settings);
        }
        routing
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredGroup {
    pub keys: GroupKeys,
    pub pause: Option<Pause>,
}

impl SettingKind for StoredGroup {
    const KIND: &'static str = "group";
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredRules {
    pub version: i64,
    pub dialect: String,
    pub text: String,
}

impl SettingKind for StoredRules {
    const KIND: &'static str = "rules";
}

/// Asks every instance to read its file again. Its version tells one request from another.
#[derive(Serialize, Deserialize)]
pub struct ReloadRequest {
    pub at: Millis,
}

impl SettingKind for ReloadRequest {
    const KIND: &'static str = "reload";
}
