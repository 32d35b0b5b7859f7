//! Whether a caller is who they claim, when no cluster is taking their statement yet.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use moka::sync::Cache;

use super::Driver;
use crate::engine::Statement;
use crate::identity::Caller;
use crate::identity::credentials::LOGIN_HEADERS;
use crate::query::Posted;
use crate::routing::Route;

const MAX_LOGINS: u64 = 50_000;
const BACKENDS_TO_ASK: usize = 3;
const WAIT_FOR_ANSWER: Duration = Duration::from_secs(3);

/// Digests of the credentials that each group has accepted, under a key that never leaves the process.
/// They stand in for a cluster's word only while none can be asked.
pub(super) struct KnownLogins {
    key: RandomState,
    digests: Cache<u64, ()>,
}

impl Default for KnownLogins {
    fn default() -> Self {
        Self { key: RandomState::new(), digests: Cache::new(MAX_LOGINS) }
    }
}

impl KnownLogins {
    fn digest(&self, group: &str, headers: &HeaderMap) -> u64 {
        self.key.hash_one((group, LOGIN_HEADERS.map(|name| headers.get(name))))
    }

    pub fn are_same(&self, one: &HeaderMap, other: &HeaderMap) -> bool {
        self.digest("", one) == self.digest("", other)
    }

    pub fn accepted(&self, group: &str, headers: &HeaderMap) {
        let digest = self.digest(group, headers);
        if !self.digests.contains_key(&digest) {
            self.digests.insert(digest, ());
        }
    }
}

pub(super) enum Login {
    Accepted,
    Refused(Box<Posted>),
    Unverified,
}

/// Sends the route's group an empty statement, which an engine refuses once it has checked the credentials.
pub(super) async fn verify(driver: &Driver, route: &Route, headers: &HeaderMap, caller: &Caller) -> Login {
    let empty = Statement::post(headers.clone(), Bytes::new());
    let family = empty.client().family;
    let mut members =
        driver.fleet.snapshot().group(&route.group).map_or(Vec::new(), |group| group.members.clone());
    members.retain(|member| {
        let would_not_check = route.need.has_login && member.ignores_passwords();
        !member.health.is_down() && !member.is_streaming() && !would_not_check && !member.is_hidden()
    });
    fastrand::shuffle(&mut members);
    if members.iter().any(|member| member.engine == family) {
        members.retain(|member| member.engine == family);
    }
    let known = &driver.logins;
    for member in members.iter().take(BACKENDS_TO_ASK) {
        let Ok(Ok(posted)) =
            tokio::time::timeout(WAIT_FOR_ANSWER, driver.clusters.post(member, &empty, caller)).await
        else {
            continue;
        };
        if posted.status == StatusCode::OK || posted.says_statement_is_empty() {
            known.accepted(&route.group, headers);
            return Login::Accepted;
        }
        if posted.refuses_login() {
            known.digests.invalidate(&known.digest(&route.group, headers));
        }
        // The statement itself would get any other refusal too, as for a header that is too large.
        return Login::Refused(Box::new(posted));
    }
    if known.digests.contains_key(&known.digest(&route.group, headers)) {
        Login::Accepted
    } else {
        Login::Unverified
    }
}
