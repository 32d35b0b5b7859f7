//! `router-scheduler.properties`, of presto-router's plan-checker plug-in.

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::Import;

impl Import {
    pub(super) fn plan_checker(&mut self) -> anyhow::Result<()> {
        let name = self.take("/router-scheduler.name");
        ensure!(name.as_deref() == Some("plan-checker"), "router-scheduler.name: expected plan-checker");
        for (key, setting, group) in [
            ("plan-check-clusters-uris", "checkers", "check"),
            ("router-native-url", "native", "native"),
            ("router-java-url", "java", "java"),
        ] {
            let urls = self.take(&format!("/{key}")).filter(|urls| !urls.is_empty());
            let urls = urls.with_context(|| format!("{key} is missing"))?;
            for (index, url) in urls.split(',').map(str::trim).filter(|url| !url.is_empty()).enumerate() {
                self.push(
                    "backends",
                    json!({"name": format!("{group}-{}", index + 1), "url": url, "group": group}),
                );
            }
            self.set(&format!("routing.plan_checker.{setting}"), group);
        }
        self.carry("/client-request-timeout", "routing.plan_checker.timeout");
        for (key, setting) in [("fallback", "fallback_to_java"), ("query-retry", "retry_on_java")] {
            self.carry(&format!("/enable-java-cluster-{key}"), &format!("routing.plan_checker.{setting}"));
        }
        self.set("routing.default_group", "native");
        self.note("If router-native-url or router-java-url is another router, list its coordinators in that group instead.");
        Ok(())
    }

    /// The plug-in takes every query that a selector does, whatever its group.
    pub(super) fn defer_to_plan_checker(&mut self) {
        if self.ours["routing"]["plan_checker"].is_object() {
            let selectors = self.ours["routing"].get_mut("selectors").and_then(Value::as_array_mut);
            selectors.into_iter().flatten().for_each(|selector| selector["group"] = "native".into());
            self.notes.retain(|note| {
                !note.contains("CUSTOM_PLUGIN_SCHEDULER") && !note.contains("no selector takes")
            });
            let mut names = std::collections::HashSet::new();
            for backend in self.ours["backends"].as_array_mut().into_iter().flatten() {
                while !names.insert(backend["name"].to_string()) {
                    backend["name"] = format!("{}b", backend["name"].as_str().unwrap_or_default()).into();
                }
            }
        }
    }
}
