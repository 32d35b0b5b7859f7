//! What a write may change, in a form that fits in a URL.

use serde::{Deserialize, Serialize};

use super::{Category, Facts};

/// Tables share a few thousand slots. Two in the same slot only invalidate each other's results.
pub type Slot = u16;

const BITS: u32 = 14;
const ALTERS: u32 = 1 << (2 * BITS);
/// These change only the session, or undo what nobody else has seen.
const HARMLESS: [&str; 12] = [
    "Use",
    "SetSession",
    "ResetSession",
    "SetSessionAuthorization",
    "ResetSessionAuthorization",
    "SetRole",
    "SetPath",
    "SetTimeZone",
    "Prepare",
    "Deallocate",
    "StartTransaction",
    "Rollback",
];

/// The slots of two tables, and whether their definitions change. Instances exchange it, so it must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Changes(pub u32);

impl Changes {
    pub const EVERYTHING: Self = Self(0);
    pub const SLOTS: usize = 1 << BITS;
    /// Every result depends on this slot.
    pub const ALL: Slot = 0;
    /// Every write changes this one.
    pub const ANY_TABLE: Slot = 1;
    pub const DEFINITIONS: Slot = 2;

    /// `None` if the statement changes nothing that another could read.
    pub fn of(facts: &Facts) -> Option<Self> {
        if facts.only_reads || facts.kills.is_some() || HARMLESS.contains(&facts.kind.name) {
            return None;
        }
        let alters = facts.kind.category == Category::DataDefinition
            || ["CreateTableAsSelect", "Explain", "ExplainAnalyze"].contains(&facts.kind.name);
        Some(match &facts.targets[..] {
            [one] => Self::to(one, one, alters),
            [one, other] => Self::to(one, other, alters),
            _ => Self::EVERYTHING,
        })
    }

    pub fn to(one: &[String; 3], other: &[String; 3], alters: bool) -> Self {
        Self(
            u32::from(Self::slot_of(one))
                | u32::from(Self::slot_of(other)) << BITS
                | if alters { ALTERS } else { 0 },
        )
    }

    /// Several catalogs may hold the same table, so the catalog does not count. Nor does the suffix of `t$files` or `t@1`.
    pub fn slot_of([_, schema, name]: &[String; 3]) -> Slot {
        let name = name.split(['$', '@']).next().unwrap_or_default();
        let digest = crate::digest::short_digest([schema, ".", name].concat().to_lowercase().as_bytes());
        3 + (digest % (Self::SLOTS as u64 - 3)) as Slot
    }

    pub fn slots(self) -> impl Iterator<Item = Slot> {
        let table = |shift: u32| ((self.0 >> shift) % Self::SLOTS as u32) as Slot;
        [table(0), table(BITS), Self::ANY_TABLE]
            .into_iter()
            .chain((self.0 & ALTERS != 0).then_some(Self::DEFINITIONS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::{Context, analyze};

    #[test]
    fn a_write_changes_its_target_and_what_is_not_understood_changes_everything() {
        let context = Context { catalog: Some("c"), schema: Some("s"), ..Context::NONE };
        let table = |name: &str| ["other", "s", name].map(String::from);
        let to = |one, other, alters| Some(Changes::to(&table(one), &table(other), alters));
        for (sql, expected) in [
            ("INSERT INTO T SELECT * FROM u", to("t", "t$files", false)),
            ("EXPLAIN ANALYZE DELETE FROM c.s.\"t\"", to("t", "t", true)),
            (
                "EXECUTE IMMEDIATE 'MERGE INTO t USING u ON true WHEN MATCHED THEN DELETE'",
                to("t", "t", false),
            ),
            ("CREATE TABLE t AS SELECT 1", to("t", "t", true)),
            ("EXPLAIN ANALYZE CREATE TABLE t AS SELECT 1", to("t", "t", true)),
            ("ALTER TABLE t RENAME TO u", to("t", "u", true)),
            ("COMMENT ON COLUMN t.a IS 'x'", to("t", "t", true)),
            ("ALTER TABLE a.b.c.d RENAME TO c.s.u", Some(Changes::EVERYTHING)),
            ("DROP SCHEMA s CASCADE", Some(Changes::EVERYTHING)),
            ("REVOKE SELECT ON t FROM bob", Some(Changes::EVERYTHING)),
            ("CALL c.system.rollback_to_snapshot('s', 't', 1)", Some(Changes::EVERYTHING)),
            ("SELECT * FROM TABLE(c.system.query('DELETE FROM t'))", Some(Changes::EVERYTHING)),
            ("COMMIT", Some(Changes::EVERYTHING)),
            ("VACUUM t", Some(Changes::EVERYTHING)),
            ("PREPARE p FROM INSERT INTO t VALUES 1", None),
            ("SET SESSION a = 1", None),
            ("SELECT * FROM t", None),
        ] {
            assert_eq!(Changes::of(&analyze(sql.as_bytes(), &context)), expected, "{sql}");
        }
    }
}
