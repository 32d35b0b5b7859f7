use parking_lot::Mutex;

use super::rollout::WHOLE;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::policy::Policy;
use super::{Health, Member, Settings};
use crate::config::{GroupSettings, RoutingSettings};
use crate::link::BackendId;

pub struct Snapshot {
    /// The file's, with what the database sets for groups.
    pub routing: Arc<RoutingSettings>,
    pub policy: Arc<Policy>,
    pub settings: Arc<Settings>,
    /// In order of name, without the retired.
    pub members: Vec<Arc<Member>>,
    pub groups: BTreeMap<String, Group>,
    /// True if any group does.
    pub matches_catalogs: bool,
    by_id: HashMap<BackendId, Arc<Member>>,
}

pub struct Group {
    pub name: String,
    pub settings: GroupSettings,
    pub members: Vec<Arc<Member>>,
    /// Each member that may take queries has as many slots as its weight. These are where they end.
    pub slot_ends: Vec<u64>,
    /// One member of each engine, active and not.
    pub kinds: Vec<Arc<Member>>,
    /// The member to which a rollout gives part of the reads.
    pub canary: Option<Arc<Member>>,
    /// The member to which a rollout shadows them.
    pub shadowed_to: Option<Arc<Member>>,
    /// The other groups that name this one as a fallback.
    pub fallback_for: Vec<String>,
    /// Counts choices, for `round_robin`.
    pub turn: AtomicU64,
    /// For `user_hash` in a large group: the place in `members` of each recent user's first choice, by a digest of their name.
    pub first_choices: Mutex<HashMap<u64, usize>>,
}

impl Group {
    fn new(name: &str, settings: GroupSettings, members: Vec<Arc<Member>>) -> Self {
        let slot_ends = members.iter().scan(0, |end, member| {
            *end += u64::from(if member.takes_queries() && member.health == Health::Healthy {
                member.weight
            } else {
                0
            });
            Some(*end)
        });
        let mut seen = HashSet::new();
        Self {
            name: name.to_owned(),
            settings,
            slot_ends: slot_ends.collect(),
            kinds: members
                .iter()
                .filter(|member| seen.insert((member.engine, member.active)))
                .cloned()
                .collect(),
            canary: members.iter().find(|member| matches!(member.share, Some(1..WHOLE))).cloned(),
            shadowed_to: None,
            members,
            fallback_for: Vec::new(),
            first_choices: Mutex::default(),
            // From zero, frequent snapshots would favour the first backend.
            turn: AtomicU64::new(fastrand::u32(..).into()),
        }
    }
}

impl Snapshot {
    pub(super) fn new(
        all: Vec<Member>,
        routing: Arc<RoutingSettings>,
        policy: Arc<Policy>,
        settings: Arc<Settings>,
    ) -> Self {
        let all: Vec<_> = all.into_iter().map(Arc::new).collect();
        let by_id = all.iter().map(|member| (member.backend.id, member.clone())).collect();
        let members: Vec<_> = all.into_iter().filter(|member| !member.retired).collect();

        let mut by_group: BTreeMap<&str, Vec<Arc<Member>>> = routing
            .groups
            .keys()
            .chain([&routing.default_group])
            .map(|name| (name.as_str(), Vec::new()))
            .collect();
        // Of two that differ only in letter case, a member joins the one that it spells, or else the last.
        let mut spellings: HashMap<_, _> =
            by_group.keys().map(|name| (name.to_ascii_lowercase(), *name)).collect();
        for member in &members {
            let mut name = member.group.as_str();
            if !by_group.contains_key(name) {
                name = spellings.entry(name.to_ascii_lowercase()).or_insert(name);
            }
            by_group.entry(name).or_default().push(member.clone());
        }
        let groups = by_group.into_iter().map(|(name, members)| {
            (name.to_owned(), Group::new(name, routing.of_group(name).clone(), members))
        });
        let mut groups: BTreeMap<_, _> = groups.collect();
        for rollout in settings.rollouts().iter().filter(|rollout| rollout.is_shadowing()) {
            if let Some(group) = groups.get_mut(&rollout.group) {
                group.shadowed_to = group.members.iter().find(|member| member.name() == rollout.new).cloned();
            }
        }
        let fallbacks: Vec<_> = groups
            .values()
            .flat_map(|group| group.settings.fallback.iter().map(|to| (group.name.clone(), to.clone())))
            .collect();
        for (from, to) in fallbacks {
            for group in groups.values_mut().filter(|group| group.name.eq_ignore_ascii_case(&to)) {
                group.fallback_for.push(from.clone());
            }
        }
        Self {
            matches_catalogs: groups.values().any(|group| group.settings.match_catalogs),
            groups,
            routing,
            policy,
            settings,
            members,
            by_id,
        }
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Member>> {
        self.members.binary_search_by(|member| member.name().cmp(name)).ok().map(|index| &self.members[index])
    }

    pub fn by_id(&self, backend_id: BackendId) -> Option<&Arc<Member>> {
        self.by_id.get(&backend_id)
    }

    /// Every backend that may own a query, the retired included.
    pub fn known(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.by_id.values()
    }

    /// Letter case matters only between two groups in the file, as presto-gateway's users expect from MySQL.
    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups
            .get(name)
            .or_else(|| self.groups.values().find(|group| group.name.eq_ignore_ascii_case(name)))
    }

    /// The backend that an absolute URI from `issuer` leads to. `None` if no known backend has that
    /// address, and then the URI must not be followed.
    pub fn at_authority<'a>(&'a self, authority: &str, issuer: &'a Arc<Member>) -> Option<&'a Arc<Member>> {
        [issuer].into_iter().chain(&self.members).find(|member| member.backend.url().has_authority(authority))
    }
}
