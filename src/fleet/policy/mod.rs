//! Quotas and blocks, indexed so that a query meets only those that may be its own.

mod allowance;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::hash::Hasher;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use allowance::{CpuAllowance, Rate};

use super::{SettingKind, Settings};
use crate::clock::{self, Millis};
use crate::identity::{Labels, Principal};

/// It applies to the queries that match all that it names, in any letter case.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Quota {
    /// The query's user, or whom its credentials name.
    pub user: Option<String>,
    pub source: Option<String>,
    pub tag: Option<String>,
    pub group: Option<String>,
    /// Each user has these limits to themselves. Otherwise all who match share them.
    pub each_user: bool,
    pub max_running: Option<u32>,
    /// Such as `10/m`.
    #[schema(value_type = Option<String>)]
    pub rate: Option<Rate>,
    /// How many may start at once within the rate. By default, those of one period.
    pub burst: Option<u32>,
    /// Such as `10h/d`.
    #[schema(value_type = Option<String>)]
    pub cpu: Option<CpuAllowance>,
    /// From -1000 to 1000. Other queries have 0.
    pub priority: Option<i32>,
}

impl SettingKind for Quota {
    const KIND: &'static str = "quota";
}

impl Quota {
    pub fn has_limit(&self) -> bool {
        self.max_running.is_some() || self.rate.is_some() || self.cpu.is_some()
    }
}

/// It refuses the queries that match all that it names, in any letter case.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Block {
    pub id: i64,
    /// The query's user, or whom its credentials name.
    pub user: Option<String>,
    pub source: Option<String>,
    pub fingerprint: Option<String>,
    pub message: Option<String>,
    pub author: String,
    pub created: Millis,
    pub expires: Option<Millis>,
}

impl SettingKind for Block {
    const KIND: &'static str = "block";
}

impl Block {
    pub fn has_expired(&self, now: Millis) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    /// Such as `user ann with source dbt`.
    pub fn subject(&self) -> String {
        let named = [("user", &self.user), ("source", &self.source), ("fingerprint", &self.fingerprint)];
        let named = named.into_iter().filter_map(|(what, name)| Some(format!("{what} {}", name.as_ref()?)));
        Vec::from_iter(named).join(" with ")
    }

    /// For the record of changes.
    pub fn terms(&self) -> serde_json::Value {
        serde_json::json!({"id": self.id, "message": self.message, "expires": self.expires.map(clock::written)})
    }

    /// What its queries are told.
    pub fn refusal(&self) -> String {
        let until = self.expires.map(|time| format!(" until {}", clock::written(time))).unwrap_or_default();
        let message = self.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
        format!("{} is blocked{until} (block {}){message}", self.subject(), self.id)
    }

    pub fn matches(&self, sender: &Sender) -> bool {
        self.tests().iter().flatten().all(|test| sender.passes(test))
    }

    fn tests(&self) -> Tests {
        tests([
            (Field::Fingerprint, &self.fingerprint),
            (Field::User, &self.user),
            (Field::Source, &self.source),
            (Field::Tag, &None),
        ])
    }
}

/// What quotas and blocks know of a query.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub principal: &'a Principal,
    pub labels: &'a Labels,
    pub group: &'a str,
    /// Only blocks need it.
    pub fingerprint: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    User,
    Source,
    Tag,
    Group,
    Fingerprint,
}

const FIELDS: [Field; 5] = [Field::User, Field::Source, Field::Tag, Field::Group, Field::Fingerprint];

/// Each value is in lower case. The narrowest test comes first.
type Tests = [Option<(Field, String)>; 4];

fn tests(named: [(Field, &Option<String>); 4]) -> Tests {
    named.map(|(field, value)| Some((field, value.as_ref()?.to_lowercase())))
}

fn folded(name: &str) -> Cow<'_, str> {
    match name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        true => name.into(),
        false => name.to_lowercase().into(),
    }
}

impl Sender<'_> {
    /// True once `is_wanted` is, for one of the query's values of this field.
    fn any(&self, field: Field, mut is_wanted: impl FnMut(&str) -> bool) -> bool {
        let mut is_wanted = |name: &str| is_wanted(&folded(name));
        match field {
            Field::User => {
                is_wanted(&self.principal.user) || self.principal.login.as_deref().is_some_and(is_wanted)
            }
            Field::Source => self.labels.source.as_deref().is_some_and(is_wanted),
            Field::Tag => self.labels.tags.iter().any(|tag| is_wanted(tag)),
            Field::Group => is_wanted(self.group),
            Field::Fingerprint => self.fingerprint.is_some_and(|number| is_wanted(&format!("{number:016x}"))),
        }
    }

    fn passes(&self, (field, wanted): &(Field, String)) -> bool {
        self.any(*field, |name| name == wanted)
    }
}

/// Each item is filed under its first test.
struct Index<T> {
    items: Vec<(T, Tests)>,
    by_value: [HashMap<String, Vec<usize>>; FIELDS.len()],
    for_all: Vec<usize>,
}

impl<T> Index<T> {
    fn new(items: Vec<(T, Tests)>) -> Self {
        let mut index = Self { items, by_value: Default::default(), for_all: Vec::new() };
        for (number, (_, tests)) in index.items.iter().enumerate() {
            match tests.iter().flatten().next() {
                Some((field, value)) => {
                    index.by_value[*field as usize].entry(value.clone()).or_default().push(number)
                }
                None => index.for_all.push(number),
            }
        }
        index
    }

    /// Those that match, each once and in order.
    fn matching(&self, sender: &Sender) -> impl Iterator<Item = &T> {
        let mut found = self.for_all.clone();
        for (field, filed) in FIELDS.into_iter().zip(&self.by_value).filter(|(_, filed)| !filed.is_empty()) {
            sender.any(field, |value| {
                found.extend(filed.get(value).into_iter().flatten());
                false
            });
        }
        found.sort_unstable();
        found.dedup();
        let candidates = found.into_iter().map(|number| &self.items[number]);
        candidates
            .filter(|(_, tests)| tests.iter().flatten().all(|test| sender.passes(test)))
            .map(|(item, _)| item)
    }
}

pub struct NamedQuota {
    pub name: String,
    pub version: i64,
    pub quota: Quota,
}

/// What a query counts against.
#[derive(Clone)]
pub struct Claim {
    pub of: Arc<NamedQuota>,
    /// The same on every instance.
    pub account: u64,
}

pub struct Policy {
    /// It changes whenever a setting does.
    pub stamp: i64,
    quotas: Index<Arc<NamedQuota>>,
    blocks: Index<Block>,
}

impl Policy {
    pub fn new(settings: &Settings) -> Self {
        let quotas = settings.all::<Quota>().map(|(item, quota)| {
            let Quota { user, source, tag, group, .. } = &quota;
            let tests = tests([
                (Field::User, user),
                (Field::Source, source),
                (Field::Tag, tag),
                (Field::Group, group),
            ]);
            (Arc::new(NamedQuota { name: item.name.clone(), version: item.version, quota }), tests)
        });
        let blocks = settings.all::<Block>().map(|(_, block)| (block.clone(), block.tests()));
        // One that names nothing that this release knows must not block everybody.
        let blocks = blocks.filter(|(_, tests)| tests.iter().any(Option::is_some));
        Self {
            stamp: settings.stamp,
            quotas: Index::new(quotas.collect()),
            blocks: Index::new(blocks.collect()),
        }
    }

    pub fn quotas(&self) -> impl Iterator<Item = &NamedQuota> {
        self.quotas.items.iter().map(|(quota, _)| &**quota)
    }

    pub fn blocks(&self, now: Millis) -> impl Iterator<Item = &Block> {
        self.blocks.items.iter().map(|(block, _)| block).filter(move |block| !block.has_expired(now))
    }

    pub fn block_of(&self, sender: &Sender, now: Millis) -> Option<&Block> {
        self.blocks.matching(sender).find(|block| !block.has_expired(now))
    }

    pub fn claims(&self, sender: &Sender) -> Vec<Claim> {
        let claim = |of: &Arc<NamedQuota>| Claim { account: of.account(sender.principal), of: of.clone() };
        self.quotas.matching(sender).map(claim).collect()
    }
}

impl NamedQuota {
    /// Somebody who signs in as one user and claims another has an account of their own. So nobody can spend a
    /// user's quota by sending their name.
    fn account(&self, Principal { user, login }: &Principal) -> u64 {
        let signed_in = login.as_deref().unwrap_or(user);
        let holder = match (self.quota.each_user, &self.quota.user) {
            (true, _) => [signed_in, user],
            (false, Some(_)) => [signed_in, ""],
            (false, None) => ["", ""],
        };
        let mut hasher = siphasher::sip::SipHasher13::new();
        for part in [&*self.name].into_iter().chain(holder) {
            hasher.write(folded(part).as_bytes());
            hasher.write(&[0xff]);
        }
        // What was spent at another rate would mean nothing at this one.
        hasher.write(self.quota.rate.as_ref().map_or("", |rate| &rate.written).as_bytes());
        hasher.finish()
    }
}
