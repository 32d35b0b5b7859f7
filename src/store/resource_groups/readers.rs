//! The engines that may read the tables, and what each release makes of them.

use super::Group;
use crate::engine::Engine::{self, Presto, Trino};

pub const SHARED_QUERY_TYPES: [&str; 7] =
    ["SELECT", "EXPLAIN", "DESCRIBE", "INSERT", "DELETE", "ANALYZE", "DATA_DEFINITION"];
/// Each of these tables gives an engine, and a release before which it lacks the entry. Presto 0.284 is release 284.
const OWN_QUERY_TYPES: [(&str, Engine, u32); 7] = [
    ("UPDATE", Trino, 0),
    ("MERGE", Trino, 0),
    ("ALTER_TABLE_EXECUTE", Trino, 0),
    ("CONTROL", Presto, 0),
    ("UPDATE", Presto, 297),
    ("MERGE", Presto, 297),
    ("CALL_DISTRIBUTED_PROCEDURE", Presto, 297),
];
const OWN_SELECTOR_FIELDS: [(&str, Engine, u32); 7] = [
    ("userGroupRegex", Trino, 0),
    ("originalUserRegex", Trino, 435),
    ("authenticatedUserRegex", Trino, 435),
    ("queryTextRegex", Trino, 477),
    ("clientInfoRegex", Presto, 0),
    ("schema", Presto, 0),
    ("principalRegex", Presto, 0),
];

#[derive(Clone)]
pub struct Reader {
    pub engine: Engine,
    /// `None` if it is not known.
    release: Option<u32>,
    /// Its `node.environment`.
    environment: Option<String>,
}

impl Reader {
    pub fn new(engine: Engine, version: Option<&str>, environment: Option<String>) -> Self {
        let number = |version: &str| version.trim_start_matches("0.").split(['.', '-']).next()?.parse().ok();
        Self { engine, release: version.and_then(number), environment }
    }

    pub(super) fn has_query_type(&self, kind: &str) -> bool {
        let own = OWN_QUERY_TYPES
            .iter()
            .filter(|(_, engine, since)| *engine == self.engine && self.release.unwrap_or(0) >= *since);
        SHARED_QUERY_TYPES
            .into_iter()
            .chain(own.map(|(name, ..)| *name))
            .any(|known| known.eq_ignore_ascii_case(kind))
    }

    /// True if it surely runs the selector without this test.
    pub(super) fn ignores_selector_field(&self, field: &str) -> bool {
        let own = OWN_SELECTOR_FIELDS.iter().find(|(name, ..)| *name == field);
        own.is_some_and(|(_, engine, since)| {
            *engine != self.engine || self.release.is_some_and(|release| release < *since)
        })
    }

    pub(super) fn needs_memory_limit(&self) -> bool {
        self.engine == Presto || self.release.is_some_and(|release| release <= 434)
    }

    /// From 484, Trino also reads the groups that have no environment.
    fn reads_unassigned_groups(&self) -> bool {
        self.engine == Trino && self.release >= Some(484)
    }

    pub(super) fn reads(&self, group: &Group) -> bool {
        match (&group.environment, &self.environment) {
            (None, _) => self.reads_unassigned_groups(),
            // MySQL ignores letter case, and spaces at the end.
            (Some(wanted), Some(own)) => wanted.trim_end().eq_ignore_ascii_case(own),
            (Some(_), None) => false,
        }
    }
}

impl std::fmt::Display for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.engine, self.release) {
            (Presto, Some(release)) => write!(f, "presto 0.{release}"),
            (engine, Some(release)) => write!(f, "{engine} {release}"),
            (engine, None) => write!(f, "{engine}"),
        }
    }
}

pub struct Readers {
    pub fleet: Vec<Reader>,
    /// For when the fleet has none.
    pub assumed: &'static [Engine],
}

impl Readers {
    /// The clusters of the group's environment, or else all that there are.
    pub(super) fn of(&self, group: &Group) -> Vec<Reader> {
        let own: Vec<_> = self.fleet.iter().filter(|reader| reader.reads(group)).cloned().collect();
        let assumed = || self.assumed.iter().map(|engine| Reader::new(*engine, None, None)).collect();
        [own, self.fleet.clone()].into_iter().find(|readers| !readers.is_empty()).unwrap_or_else(assumed)
    }

    pub(super) fn read_unassigned_groups(&self) -> bool {
        self.fleet.iter().any(Reader::reads_unassigned_groups)
    }
}
