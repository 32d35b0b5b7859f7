//! What a cache would have saved on a stretch of history.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::key::{SKIPPING_TAG, slots_of};
use crate::clock::{Millis, millis};
use crate::config::CacheSettings;
use crate::sql::{Category, Changes, Facts, Reusable, Slot};

/// One query of history.
pub struct Past {
    pub group: String,
    pub began: Millis,
    pub ended: Millis,
    pub cpu_millis: i64,
    pub effect: Effect,
}

pub enum Effect {
    Reads { key: u64, slots: Vec<Slot> },
    Writes(Changes),
    Neither,
}

impl Effect {
    /// `session` stands for all else that is in a key. It is `None` if the result could not have been kept.
    pub fn of(
        sql: &str,
        facts: &Facts,
        session: Option<(&str, &[String])>,
        settings: Option<&CacheSettings>,
    ) -> Self {
        let is_listed = |catalog: &str| settings.map_or(catalog != "jmx", |settings| settings.lists(catalog));
        let read = || {
            let (session, _) =
                session.filter(|(_, tags)| !tags.iter().any(|tag| tag.eq_ignore_ascii_case(SKIPPING_TAG)))?;
            let text = Reusable::of(sql.as_bytes(), facts, is_listed)?.text;
            let mut slots = slots_of(&facts.tables);
            slots.extend((facts.kind.category == Category::Describe).then_some(Changes::DEFINITIONS));
            Some(Self::Reads {
                key: crate::digest::short_digest(&[session.as_bytes(), &text].concat()),
                slots,
            })
        };
        Changes::of(facts).map(Self::Writes).or_else(read).unwrap_or(Self::Neither)
    }
}

#[derive(Clone, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Saving {
    pub group: String,
    pub max_age_millis: Millis,
    /// All of the group's, with their CPU time.
    pub queries: i64,
    pub cpu_millis: i64,
    /// Those that would not have run, with their CPU time.
    pub hits: i64,
    pub saved_cpu_millis: i64,
}

/// By group, and then by age.
pub fn savings(mut history: Vec<Past>, ages: &[Millis]) -> Vec<Saving> {
    history.sort_by_key(|past| past.began);
    let mut savings = BTreeMap::<_, Saving>::new();
    for &age in ages {
        // Until when each slot has had a write open, and when each key's last run began and ended.
        let (mut written, mut runs) =
            (HashMap::<Slot, Millis>::new(), HashMap::<u64, (Millis, Millis)>::new());
        for past in &history {
            let new = || Saving { group: past.group.clone(), max_age_millis: age, ..Saving::default() };
            let saving = savings.entry((&past.group, age)).or_insert_with(new);
            saving.queries += 1;
            saving.cpu_millis += past.cpu_millis;
            match &past.effect {
                Effect::Neither => {}
                Effect::Writes(changes) => changes.slots().for_each(|slot| {
                    written
                        .entry(slot)
                        .and_modify(|until| *until = past.ended.max(*until))
                        .or_insert(past.ended);
                }),
                Effect::Reads { key, slots } => {
                    let age = if slots.contains(&Changes::DEFINITIONS) {
                        age.min(millis(CacheSettings::METADATA_MAX_AGE))
                    } else {
                        age
                    };
                    let is_fresh = |(began, ended): &(Millis, Millis)| {
                        past.began - ended <= age
                            && slots.iter().filter_map(|slot| written.get(slot)).all(|until| until < began)
                    };
                    if runs.get(key).is_some_and(is_fresh) {
                        saving.hits += 1;
                        saving.saved_cpu_millis += past.cpu_millis;
                    } else {
                        runs.insert(*key, (past.began, past.ended));
                    }
                }
            }
        }
    }
    savings.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::{Context, analyze};

    #[test]
    fn a_repeat_counts_within_the_age_of_its_run_and_not_across_a_write() {
        let past = |(began, user, sql): (Millis, &str, &str)| {
            let effect = Effect::of(sql, &analyze(sql.as_bytes(), &Context::NONE), Some((user, &[])), None);
            Past { group: "g".to_owned(), began, ended: began + 5, cpu_millis: 10, effect }
        };
        let read = "SELECT * FROM c.s.t";
        let history = [
            (0, "ann", read),
            (2, "ann", "SELECT * /* shares */ FROM c.s.t"),
            (3, "bob", read),
            (20, "ann", "INSERT INTO c.s.u SELECT * FROM c.s.t"),
            (100, "ann", read),
            (110, "ann", "DELETE FROM c.s.t"),
            (112, "ann", read),
            (120, "ann", read),
            (130, "ann", read),
        ];
        let savings = savings(history.map(past).into(), &[10, 1000]);
        assert_eq!(
            Vec::from_iter(savings.iter().map(|it| (it.queries, it.hits, it.saved_cpu_millis))),
            [(9, 2, 20), (9, 3, 30)]
        );
    }
}
