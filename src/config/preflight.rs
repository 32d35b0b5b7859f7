//! Settings that route a statement by what a cluster says of it.

use std::time::Duration;

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::checker::{Checker, Value};
use super::values::{self, Name};

#[derive(Clone, Debug)]
pub struct PlanCheckerSettings {
    /// Like the next two, a group.
    pub checkers: String,
    pub native: String,
    pub java: String,
    pub timeout: Duration,
    pub fallback_to_java: bool,
    pub retry_on_java: bool,
    pub is_distributed: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PlanCheckerSection {
    checkers: Value,
    native: Value,
    java: Value,
    timeout: Value,
    fallback_to_java: Value,
    retry_on_java: Value,
    explain: Value,
}

pub(super) fn check_plan_checker(
    section: &Spanned<PlanCheckerSection>,
    checker: &mut Checker,
) -> Option<PlanCheckerSettings> {
    const TYPES: &[(&str, bool)] = &[("validate", false), ("distributed", true)];
    let (key, fields) = (|name| format!("routing.plan_checker.{name}"), &section.value);
    let checkers = checker.require(section, &key("checkers"), &fields.checkers, Name::check);
    let native = checker.require(section, &key("native"), &fields.native, Name::check);
    let java = checker.require(section, &key("java"), &fields.java, |name| match &native {
        Some(native) if native.eq_ignore_ascii_case(name) => Err("expected another group than native"),
        _ => Name::check(name),
    });
    Some(PlanCheckerSettings {
        timeout: checker
            .get(&key("timeout"), &fields.timeout, values::duration)
            .unwrap_or(Duration::from_secs(120)),
        fallback_to_java: checker
            .get(&key("fallback_to_java"), &fields.fallback_to_java, values::flag)
            .unwrap_or(false),
        retry_on_java: checker
            .get(&key("retry_on_java"), &fields.retry_on_java, values::flag)
            .unwrap_or(false),
        is_distributed: checker.get(&key("explain"), &fields.explain, values::choice(TYPES)).unwrap_or(false),
        checkers: checkers?,
        native: native?,
        java: java?,
    })
}

#[derive(Clone, Debug)]
pub struct CostSettings {
    pub max_rows: Option<f64>,
    pub max_bytes: Option<f64>,
    pub max_cpu: Option<f64>,
    pub larger: String,
    /// `None` keeps such a query in its group.
    pub unknown: Option<String>,
    pub timeout: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CostSection {
    max_rows: Value,
    max_bytes: Value,
    max_cpu: Value,
    larger: Value,
    unknown: Value,
    timeout: Value,
}

pub(super) fn check_cost(
    key: &str,
    section: &Spanned<CostSection>,
    checker: &mut Checker,
) -> Option<CostSettings> {
    let (of, fields) = (|name| format!("{key}.{name}"), &section.value);
    let count = |text: &str| {
        let number = text.replace('_', "").parse::<f64>().ok();
        number
            .filter(|number| number.is_finite() && *number >= 0.0)
            .ok_or("expected a number, such as 5000000 or 1e9")
    };
    let size = |text: &str| {
        text.parse::<bytesize::ByteSize>()
            .map(|size| size.as_u64() as f64)
            .map_err(|_| "expected a size, such as 10GiB")
    };
    if [&fields.max_rows, &fields.max_bytes, &fields.max_cpu].iter().all(|limit| limit.is_none()) {
        checker.report(key, section, "expected max_rows, max_bytes or max_cpu");
    }
    Some(CostSettings {
        max_rows: checker.get(&of("max_rows"), &fields.max_rows, count),
        max_bytes: checker.get(&of("max_bytes"), &fields.max_bytes, size),
        max_cpu: checker.get(&of("max_cpu"), &fields.max_cpu, count),
        unknown: checker.get(&of("unknown"), &fields.unknown, Name::check),
        timeout: checker
            .get(&of("timeout"), &fields.timeout, values::duration)
            .unwrap_or(Duration::from_secs(30)),
        larger: checker.require(section, &of("larger"), &fields.larger, Name::check)?,
    })
}
