//! Whether a backend can be stopped with nothing lost.

use serde::{Deserialize, Serialize};

use super::sharing::SILENT_AFTER;
use super::{Dispatcher, Report, Stage};
use crate::clock::{self, Millis};
use crate::fleet::Member;

/// Instances' clocks may differ by this much, and a client may repeat its last poll.
const MARGIN: Millis = 1000;

#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    /// True once the coordinator can be stopped with nothing lost.
    pub drained: bool,
    pub active: bool,
    /// Queries whose clients have not had their last page, on all instances.
    pub queries: u32,
    /// Those of them that have not been polled, which the coordinator does not count.
    pub not_yet_polled: u32,
    /// With Druid's JDBC connections.
    pub transactions: u32,
    /// Spooled, and not yet acknowledged.
    pub segments: u32,
    /// Running or queued, as the coordinator reports; null if it does not.
    pub on_cluster: Option<u32>,
    /// What stands in the way, for people.
    pub waiting_for: Vec<String>,
}

impl Dispatcher {
    /// `on_cluster` is the coordinator's own count, or why there is none.
    pub async fn drain(&self, member: &Member, on_cluster: Result<u32, String>) -> Drain {
        let is_shared = self.sharing.round().await;
        // Before the table, which then holds at least what these vouch for.
        let reports = self.sharing.reports();
        let inactive_since = member.backend.outliers.lock().inactive_since;
        let mut drain = Drain {
            active: inactive_since.is_none(),
            on_cluster: on_cluster.clone().ok(),
            ..Drain::default()
        };
        self.live.for_each(|_, entry| match entry.stage {
            _ if !entry.is_open() || entry.backend != Some(member.backend.id) => {}
            Stage::Transaction => drain.transactions += 1,
            Stage::Segment => drain.segments += 1,
            _ => {
                drain.queries += 1;
                drain.not_yet_polled += u32::from(!entry.polled);
            }
        });
        let mut waiting_for = Vec::new();
        for (count, what) in [
            (drain.queries, "queries whose clients have not finished"),
            (drain.transactions, "open transactions"),
            (drain.segments, "spooled segments not yet fetched"),
            (drain.on_cluster.unwrap_or(0), "queries running or queued on the cluster"),
        ] {
            waiting_for.extend((count > 0).then(|| format!("{what}: {count}")));
        }
        waiting_for.extend(on_cluster.err());
        match inactive_since {
            None => waiting_for.push("it is active".to_owned()),
            Some(_) if !is_shared => {
                waiting_for.push("the database, to hear from other instances".to_owned())
            }
            Some(since) if waiting_for.is_empty() => {
                let now = clock::now();
                let quiet_since = since.max(self.live.line.last_end(member.backend.id)) + MARGIN;
                let is_unsure = |report: &&Report| {
                    report.as_of < quiet_since.max(now - SILENT_AFTER)
                        || report.sending.contains(&member.backend.id)
                };
                let unsure =
                    reports.iter().filter(|report| !is_gone(report, &reports, now)).filter(is_unsure);
                waiting_for
                    .extend(unsure.map(|report| format!("word from the instance at {}", report.address)));
            }
            Some(_) => {}
        }
        Drain { drained: waiting_for.is_empty(), waiting_for, ..drain }
    }
}

/// One that is only silent may be cut off from the database, and still be sending queries.
fn is_gone(report: &Report, all: &[Report], now: Millis) -> bool {
    let is_replaced = || {
        all.iter()
            .any(|other| other.address == report.address && other.renewed > report.renewed + SILENT_AFTER)
    };
    report.stopped || (now - report.renewed > SILENT_AFTER && is_replaced())
}
