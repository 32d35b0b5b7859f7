//! Whether a caller is who they claim, when no cluster is taking their statement yet.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;

use super::{Clusters, Dispatcher, Origin, Posted, Ticket};
use crate::engine::ClientHeaders;

const MAX_LOGINS: usize = 50_000;
const BACKENDS_TO_ASK: usize = 3;
const WAIT_FOR_ANSWER: Duration = Duration::from_secs(3);

/// Digests of the credentials that each group has accepted, under a key that never leaves the process.
/// They stand in for a cluster's word only while none can be asked.
#[derive(Default)]
pub(super) struct KnownLogins {
    key: RandomState,
    digests: Mutex<HashSet<u64>>,
}

impl KnownLogins {
    fn digest(&self, group: &str, headers: &HeaderMap) -> u64 {
        self.key.hash_one((group, headers.get(AUTHORIZATION), headers.get(COOKIE)))
    }

    pub fn are_same(&self, one: &HeaderMap, other: &HeaderMap) -> bool {
        self.digest("", one) == self.digest("", other)
    }

    pub fn accepted(&self, group: &str, headers: &HeaderMap) {
        let (digest, mut digests) = (self.digest(group, headers), self.digests.lock());
        if digests.len() >= MAX_LOGINS {
            digests.clear();
        }
        digests.insert(digest);
    }
}

pub(super) enum Login {
    Accepted,
    Refused(Box<Posted>),
    Unverified,
}

impl Dispatcher {
    /// Sends the group an empty statement, which an engine refuses once it has checked the credentials.
    pub(super) async fn verify(
        &self,
        origin: &Origin,
        headers: &HeaderMap,
        clusters: &impl Clusters,
    ) -> Login {
        let group = &*origin.account.group;
        let family = ClientHeaders::new(headers).family;
        let mut members =
            self.fleet.snapshot().group(group).map(|group| group.members.clone()).unwrap_or_default();
        members.retain(|member| {
            !(member.health.is_down()
                || member.is_streaming()
                || origin.need.has_login && member.ignores_passwords())
        });
        fastrand::shuffle(&mut members);
        if members.iter().any(|member| member.engine == family) {
            members.retain(|member| member.engine == family);
        }
        let empty = Ticket {
            set_by_router: Vec::new(),
            method: Method::POST,
            target: "/v1/statement".into(),
            headers: headers.clone(),
            sql: Bytes::new(),
        };
        for member in members.iter().take(BACKENDS_TO_ASK) {
            match tokio::time::timeout(WAIT_FOR_ANSWER, clusters.post(member, &empty)).await {
                Ok(Ok(posted)) if posted.refuses_login() => {
                    self.logins.digests.lock().remove(&self.logins.digest(group, headers));
                    return Login::Refused(Box::new(posted));
                }
                Ok(Ok(posted)) if posted.status == StatusCode::OK || posted.says_statement_is_empty() => {
                    self.logins.accepted(group, headers);
                    return Login::Accepted;
                }
                // The statement itself would get the same, as for a header that is too large.
                Ok(Ok(posted)) => return Login::Refused(Box::new(posted)),
                _ => {}
            }
        }
        let is_known = self.logins.digests.lock().contains(&self.logins.digest(group, headers));
        if is_known { Login::Accepted } else { Login::Unverified }
    }
}

impl Posted {
    /// The server refuses a malformed request with the same status, and before it checks any login.
    fn says_statement_is_empty(&self) -> bool {
        self.status == StatusCode::BAD_REQUEST
            && memchr::memmem::find(&self.body, b"statement is empty").is_some()
    }
}
