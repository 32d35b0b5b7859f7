//! What replication needs of the database.

use std::collections::HashSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::clock::Millis;
use crate::link::BackendId;

/// An instance writes its report each second, so one that has not for this long is dead or cut off.
pub(super) const SILENT_AFTER: Millis = 5000;

/// What an instance says of itself. Every release reads it, so fields are only ever added.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub instance: i64,
    /// Its host's name and its query port. Operators know it by this.
    pub address: String,
    /// Where its query port accepts connections. Segue 0.1.0 gives neither this nor its version.
    pub endpoint: Option<String>,
    pub version: Option<String>,
    /// The number of its latest batch.
    pub sequence: i64,
    pub renewed: Millis,
    /// It knows every edit of the fleet before this time, and has shared all that it did before.
    pub as_of: Millis,
    /// The backends to which it is sending a statement.
    pub sending: Vec<BackendId>,
    pub stopped: bool,
    pub files: Files,
}

/// The configuration and the rule file that an instance has in force.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Files {
    /// Segue 0.1.0 gives none.
    pub digest: Option<String>,
    pub last_reload: Option<Reload>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reload {
    /// The number of the latest `segue reload` that the instance has obeyed, or 0.
    pub request: i64,
    pub is_applied: bool,
    pub message: String,
}

impl Report {
    pub(super) fn is_silent(&self, now: Millis) -> bool {
        now - self.renewed > SILENT_AFTER
    }

    /// It has stopped, or a new process has its address. One that is only silent may still be sending queries.
    pub(super) fn is_gone(&self, all: &[Self], now: Millis) -> bool {
        // Two instances on one host may have the same port, on different addresses.
        let listens_elsewhere =
            |other: &Self| matches!((&self.endpoint, &other.endpoint), (Some(own), Some(its)) if own != its);
        let replaces = |other: &Self| {
            other.address == self.address
                && !listens_elsewhere(other)
                && other.renewed > self.renewed + SILENT_AFTER
        };
        self.stopped || (self.is_silent(now) && all.iter().any(replaces))
    }
}

#[async_trait::async_trait]
pub trait Ledger: Send + Sync {
    /// All or nothing. A statement may be there already.
    async fn write(
        &self,
        report: &Report,
        batches: &[(i64, Vec<u8>)],
        statements: &[(u64, Vec<u8>)],
    ) -> Result<()>;

    async fn reports(&self) -> Result<Vec<Report>>;

    /// Some of an instance's batches after this number, in order.
    async fn batches(&self, instance: i64, after: i64) -> Result<Vec<(i64, Vec<u8>)>>;

    async fn statement(&self, proof: u64) -> Result<Option<Vec<u8>>>;

    /// Deletes the batches from before that time, the statements from before it that are not needed, and the
    /// reports of these instances.
    async fn purge(&self, before: Millis, needed: &HashSet<u64>, instances: &[i64]) -> Result<()>;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_instance_is_replaced_only_by_one_that_listens_where_it_did() {
        let at = |endpoint: Option<&str>, renewed| Report {
            address: "host:8080".to_owned(),
            endpoint: endpoint.map(str::to_owned),
            renewed,
            ..Report::default()
        };
        let all = [at(Some("10.0.0.1:8080"), 60_000)];
        assert!(at(Some("10.0.0.1:8080"), 0).is_gone(&all, 60_000));
        assert!(at(None, 0).is_gone(&all, 60_000));
        assert!(!at(Some("10.0.0.2:8080"), 0).is_gone(&all, 60_000));
    }
}
