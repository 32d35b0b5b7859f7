//! The group that a query goes to, and what it needs there.

use crate::clock::Millis;
use crate::engine::Engine;
use crate::fleet::Snapshot;
use crate::fleet::policy::Sender;
use crate::identity::{Labels, Principal};
use crate::link::BackendId;

use super::Wanted;
use super::preflight::{Nature, Verdict};

#[derive(Clone, Debug, Default)]
pub struct Route {
    pub group: String,
    pub principal: Principal,
    pub labels: Labels,
    pub need: Need,
    /// Why it goes to that group.
    pub reason: String,
    /// The statement may write. Unknown syntax counts as a write.
    pub writes: bool,
    /// What a write changes that another query could read.
    pub changes: Option<crate::sql::Changes>,
    /// It waits for a result from the cache, and not for a place.
    pub is_cached: bool,
    /// It can be run again even after it has delivered rows.
    pub resumable: bool,
    /// Its rows may surely come in any order.
    pub is_unordered: bool,
    /// Set while a cluster is still to be asked about the statement, which may change its group.
    pub preflight: Option<Nature>,
    /// The group that takes the query if it fails in its own.
    pub second_chance: Option<String>,
}

/// What a query needs of a backend.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    /// The engine whose headers its client sends.
    pub family: Option<Engine>,
    /// It only reads, is in no transaction, and has its statement kept. So it can be run again.
    pub retryable: bool,
    /// It came over TLS with credentials, which its backend must check.
    pub has_login: bool,
    /// The backends that failed an earlier run of it, and until when each is passed over.
    pub avoid: Vec<(BackendId, Millis)>,
    pub catalogs: Vec<String>,
}

impl Route {
    pub fn wanted(&self, now: Millis) -> Wanted<'_> {
        let Need { family, retryable, has_login, avoid, catalogs } = &self.need;
        Wanted {
            family: *family,
            user: &self.principal.user,
            has_login: *has_login,
            avoid,
            catalogs,
            retryable: *retryable,
            now,
            ..Wanted::default()
        }
    }

    pub fn sender(&self, fingerprint: Option<u64>) -> Sender<'_> {
        Sender { principal: &self.principal, labels: &self.labels, group: &self.group, fingerprint }
    }

    /// Ends the preflight.
    pub fn follow(&mut self, verdict: &Verdict) {
        self.reason.push_str(&verdict.reason);
        self.group.clone_from(&verdict.group);
        self.preflight = None;
        self.second_chance = if self.writes { None } else { verdict.second_chance.clone() };
    }

    /// For a statement in no transaction, once its group is settled.
    pub fn allow_retries(&mut self, snapshot: &Snapshot) {
        let settings = snapshot.routing.of_group(&self.group);
        self.need.retryable = !self.writes && (settings.max_retries > 0 || self.second_chance.is_some());
        self.resumable = self.need.retryable && settings.resume;
    }
}
