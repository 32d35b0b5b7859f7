//! Settings of logs and traces.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_saphyr::Spanned;
use tracing::Level;

use super::checker::{Checker, Value};
use super::values::{self, Secret};

#[derive(Clone, Copy, Debug)]
pub struct LogSettings {
    pub level: Level,
    pub is_json: bool,
    pub access: bool,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LogSection {
    level: Value,
    format: Value,
    access: Value,
}

impl LogSection {
    pub fn check(self, checker: &mut Checker) -> LogSettings {
        const LEVELS: &[(&str, Level)] =
            &[("error", Level::ERROR), ("warn", Level::WARN), ("info", Level::INFO), ("debug", Level::DEBUG)];
        const FORMATS: &[(&str, bool)] = &[("text", false), ("json", true)];
        LogSettings {
            level: checker.get("log.level", &self.level, values::choice(LEVELS)).unwrap_or(Level::INFO),
            is_json: checker.get("log.format", &self.format, values::choice(FORMATS)).unwrap_or(false),
            access: checker.get("log.access", &self.access, values::flag).unwrap_or(false),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TraceSettings {
    pub url: Secret,
    pub headers: Vec<(String, Secret)>,
    pub sample: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TracesSection {
    url: Value,
    headers: Option<BTreeMap<String, Value>>,
    sample: Value,
}

pub(super) fn check_traces(section: &Spanned<TracesSection>, checker: &mut Checker) -> Option<TraceSettings> {
    let TracesSection { url, headers, sample } = &section.value;
    let headers = headers.iter().flatten().filter_map(|(name, value)| {
        let value = checker.get(&format!("traces.headers.{name}"), value, |text| {
            let is_valid =
                name.parse::<http::HeaderName>().is_ok() && text.parse::<http::HeaderValue>().is_ok();
            if is_valid { values::secret(text) } else { Err("expected a header's name and value") }
        });
        Some((name.clone(), value?))
    });
    Some(TraceSettings {
        headers: headers.collect(),
        sample: checker.get("traces.sample", sample, values::share).unwrap_or(1.0),
        url: checker.require(section, "traces.url", url, values::web_url)?,
    })
}
