//! A group's settings as pairs of texts, such as `shadow.sample` and `0.05`. The API and the database have them so.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::checker::Checker;
use super::groups::GroupSection;
use super::{GroupSettings, Problems, RoutingSettings, yaml};

pub type GroupKeys = BTreeMap<String, String>;

impl GroupSettings {
    /// Every key, with its value if it has one.
    pub fn keys(&self) -> Vec<(&'static str, Option<String>)> {
        fn text(value: impl ToString) -> Option<String> {
            Some(value.to_string())
        }
        let time = |duration: Duration| text(humantime::format_duration(duration));
        let schedule = Vec::from_iter(self.scaling.schedule.iter().map(|window| &*window.text));
        let (cost, shadow, cache) = (self.cost.as_ref(), self.shadow.as_ref(), self.cache.as_ref());
        vec![
            ("balancer", text(self.balancer)),
            ("fallback", text(self.fallback.join(", ")).filter(|names| !names.is_empty())),
            ("max_running", self.max_running.and_then(text)),
            ("max_running_per_backend", self.max_running_per_backend.and_then(text)),
            ("max_running_per_user", self.max_running_per_user.and_then(text)),
            ("max_waiting", text(self.max_waiting)),
            ("queue_timeout", time(self.queue_timeout)),
            ("max_retries", text(self.max_retries)),
            ("resume", text(self.resume)),
            ("read_ahead", text(self.read_ahead)),
            ("unreachable_timeout", time(self.unreachable_timeout)),
            ("warm_up", time(self.warm_up)),
            ("match_catalogs", text(self.match_catalogs)),
            ("cross_engines", text(self.cross_engines)),
            ("cache.max_age", cache.and_then(|it| time(it.max_age))),
            ("cache.catalogs", cache.and_then(|it| text(it.catalogs.join(", ")))),
            ("cache.metadata_max_age", cache.and_then(|it| time(it.metadata_max_age))),
            ("cache.max_result", cache.and_then(|it| text(bytesize::ByteSize(it.max_result as u64)))),
            ("cost.larger", cost.and_then(|it| text(&it.larger))),
            ("cost.max_rows", cost.and_then(|it| text(it.max_rows?))),
            ("cost.max_bytes", cost.and_then(|it| text(it.max_bytes?))),
            ("cost.max_cpu", cost.and_then(|it| text(it.max_cpu?))),
            ("cost.unknown", cost.and_then(|it| it.unknown.clone())),
            ("cost.timeout", cost.and_then(|it| time(it.timeout))),
            ("scaling.min", text(self.scaling.min)),
            ("scaling.idle", time(self.scaling.idle)),
            ("scaling.start_timeout", time(self.scaling.start_timeout)),
            ("scaling.schedule", text(schedule.join(", ")).filter(|windows| !windows.is_empty())),
            ("scaling.time_zone", self.scaling.time_zone.iana_name().and_then(text)),
            ("shadow.group", shadow.and_then(|it| text(&it.group))),
            ("shadow.sample", shadow.and_then(|it| text(it.sample))),
            ("shadow.max_running", shadow.and_then(|it| text(it.max_running))),
            ("shadow.timeout", shadow.and_then(|it| time(it.timeout))),
        ]
    }

    pub fn file_sets(&self, key: &str) -> bool {
        self.in_file.contains(&key.split_once('.').map_or(key, |(section, _)| section))
    }

    /// These settings, with the keys that the file does not set. A key that only a later release knows is passed over.
    pub fn with_keys(&self, keys: &GroupKeys) -> Result<Self, String> {
        let mut section = json!({});
        for (key, _) in self.keys().into_iter().filter(|(key, _)| !self.file_sets(key)) {
            // The environment holds secrets, and differs between hosts.
            let Some(text) = keys.get(key).map(|text| text.replace("${", "$${")) else { continue };
            *key.split('.').fold(&mut section, |inner, name| &mut inner[name]) = match key {
                "fallback" | "cache.catalogs" | "scaling.schedule" => Value::from_iter(list(&text)),
                _ => text.into(),
            };
        }
        let check = || {
            let section: GroupSection = yaml::parse(&section.to_string(), Path::new(""))?;
            let mut checker = Checker::new(Path::new(""), &|_| None);
            let settings = section.check("", self, &mut checker);
            checker.finish(Self { in_file: self.in_file.clone(), ..settings })
        };
        check().map_err(|problems: Problems| {
            let each =
                problems.list.iter().map(|it| format!("{}: {}", it.key.trim_start_matches('.'), it.message));
            Vec::from_iter(each).join("; ")
        })
    }
}

/// Such as `a, b`, `[a, b]` or `none`.
fn list(text: &str) -> impl Iterator<Item = &str> {
    let names = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    names.split(',').map(str::trim).filter(move |name| !name.is_empty() && text != "none")
}

impl RoutingSettings {
    /// The name of a group as these settings spell it, and what they set for it.
    pub fn spelled<'a>(&'a self, name: &'a str) -> (&'a str, &'a GroupSettings) {
        let known =
            self.groups.keys().chain([&self.default_group]).filter(|known| known.eq_ignore_ascii_case(name));
        let name = known.max_by_key(|known| *known == name).map_or(name, String::as_str);
        (name, self.of_group(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[test]
    fn every_key_reads_back_and_the_file_wins() {
        let file = config(
            "groups: {g: {cache: {max_age: 2m, catalogs: [x, y]}, balancer: random, fallback: [a, b], max_running: 3, max_running_per_backend: 4, max_running_per_user: 5,
                max_waiting: 6, queue_timeout: 90s, max_retries: 1, resume: yes, read_ahead: no, unreachable_timeout: 1h, warm_up: 1s,
                match_catalogs: yes, cross_engines: yes, shadow: {group: s, sample: 0.5, max_running: 2, timeout: 3s},
                scaling: {min: 1, idle: 1m, start_timeout: 2m, time_zone: Asia/Tokyo, schedule: [mon 01:00-02:00 min 2, tue 01:00-02:00 min 3]},
                cost: {larger: l, max_rows: 1e9, max_bytes: 10GiB, max_cpu: 7, unknown: u, timeout: 4s}}}",
        );
        let in_file = file.routing.of_group("g");
        let keys: GroupKeys =
            in_file.keys().into_iter().map(|(key, value)| (key.to_owned(), value.unwrap())).collect();
        assert_eq!(GroupSettings::default().with_keys(&keys).unwrap().keys(), in_file.keys());
        let other = keys.into_keys().map(|key| (key, "nonsense".to_owned())).collect();
        assert_eq!(in_file.with_keys(&other).unwrap().keys(), in_file.keys());
    }
}
