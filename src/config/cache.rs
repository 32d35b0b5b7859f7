//! A group's result cache.

use std::time::Duration;

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::checker::{Checker, Value};
use super::values::{self, Name};

#[derive(Clone, Debug)]
pub struct CacheSettings {
    pub max_age: Duration,
    pub metadata_max_age: Duration,
    /// In lower case.
    pub catalogs: Vec<String>,
    pub max_result: usize,
}

impl CacheSettings {
    pub const METADATA_MAX_AGE: Duration = Duration::from_secs(60);
    pub const MAX_RESULT: usize = 16 << 20;

    pub fn lists(&self, catalog: &str) -> bool {
        self.catalogs.iter().any(|listed| listed == catalog)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CacheSection {
    max_age: Value,
    metadata_max_age: Value,
    catalogs: Option<Vec<Value>>,
    max_result: Value,
}

/// `can_resume` is whether the group follows its reads' rows, which is how the cache gets them.
pub(super) fn check_cache(
    key: &str,
    section: &Spanned<CacheSection>,
    can_resume: bool,
    checker: &mut Checker,
) -> Option<CacheSettings> {
    let (of, cache) = (|name| format!("{key}.{name}"), &section.value);
    let max_age =
        checker.require(section, &of("max_age"), &cache.max_age, values::or_none(values::duration))??;
    let catalogs = checker.list(&of("catalogs"), &cache.catalogs, |text| match text {
        "*" => Err("expected a catalog's name; some hold live data, so each must be listed"),
        _ => Name::check(&text.to_lowercase()),
    });
    if cache.catalogs.as_ref().is_none_or(Vec::is_empty) {
        checker.report(&of("catalogs"), section, "is missing; list the catalogs whose results may be kept");
    }
    if !can_resume {
        checker.report(key, section, "needs resume: true, and max_retries of 1 or more");
    }
    let metadata_max_age = checker.get(&of("metadata_max_age"), &cache.metadata_max_age, values::duration);
    let max_result = checker.get(&of("max_result"), &cache.max_result, |text| {
        // A hit is one page.
        values::size(text).ok().filter(|size| *size <= 64 << 20).ok_or("expected a size from 1KiB to 64MiB")
    });
    Some(CacheSettings {
        max_age,
        metadata_max_age: metadata_max_age.unwrap_or(CacheSettings::METADATA_MAX_AGE).min(max_age),
        catalogs,
        max_result: max_result.unwrap_or(CacheSettings::MAX_RESULT),
    })
}
