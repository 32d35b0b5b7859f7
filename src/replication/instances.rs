//! The instances that share a database, and whether a silent one is really gone.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

use super::{Reload, Report};
use crate::clock::Millis;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    /// Its host's name and its query port.
    pub name: String,
    /// `alive`, or `silent` if it has not written to the database for 5 s. A drain waits for a silent one.
    pub state: String,
    /// When it last wrote, in milliseconds since 1970.
    pub last_seen: Millis,
    /// Null for Segue 0.1.0.
    pub version: Option<String>,
    /// It is the one that gives this answer.
    pub is_answering: bool,
    /// A digest of its configuration and its rule file. Comments, `listen`, `state_dir` and `threads` do not count.
    pub files: Option<String>,
    /// Its files are not those of most instances.
    pub files_differ: bool,
    pub last_reload: Option<Reload>,
}

#[derive(Debug, thiserror::Error)]
pub enum NotForgotten {
    #[error("there is no instance named '{0}'")]
    Unknown(String),
    #[error("instance {0} is alive; only a silent one can be forgotten")]
    Alive(String),
    #[error(
        "instance {0} still accepts connections at {1}. It may only be cut off from the database, and still send \
         queries to a drained backend. Stop it first, or force this if something else listens there"
    )]
    Listening(String, String),
    #[error("{0}")]
    Database(anyhow::Error),
}

/// Those that are not gone, in order of name.
pub(super) fn list<'a>(reports: &'a [Report], own: i64, now: Millis) -> Vec<Instance> {
    let mut present: Vec<_> = reports.iter().filter(|report| !report.is_gone(reports, now)).collect();
    present.sort_by_key(|report| (&report.address, report.renewed));
    let digests: Vec<_> = present.iter().filter_map(|report| report.files.digest.as_ref()).collect();
    let is_rare = |own| 2 * digests.iter().filter(|other| **other == own).count() <= digests.len();
    let describe = |report: &'a Report| Instance {
        files: report.files.digest.clone(),
        files_differ: report.files.digest.as_ref().is_some_and(is_rare),
        last_reload: report.files.last_reload.clone(),
        name: report.address.clone(),
        state: if report.is_silent(now) { "silent" } else { "alive" }.to_owned(),
        last_seen: report.renewed,
        version: report.version.clone(),
        is_answering: report.instance == own,
    };
    present.into_iter().map(describe).collect()
}

/// Whether a silent instance's query port accepts a connection. `None` if there is no way to try from here.
pub(super) async fn is_listening(silent: &Report, own: &Report, all: &[Report], now: Millis) -> Option<bool> {
    let endpoint = silent.endpoint.as_deref()?;
    let host = |report: &Report| report.address.rsplit_once(':').map(|(host, _)| host.to_owned());
    let is_loopback = endpoint.parse().is_ok_and(|address: SocketAddr| address.ip().is_loopback());
    if is_loopback && host(silent) != host(own) {
        return None;
    }
    // A new pod often gets the address of an old one.
    let has_taken_over = |other: &Report| {
        other.endpoint == silent.endpoint
            && !other.is_silent(now)
            && !other.stopped
            && (!is_loopback || host(other) == host(own))
    };
    if all.iter().any(has_taken_over) {
        return Some(false);
    }
    let Ok(Ok(addresses)) = tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::lookup_host(endpoint)).await
    else {
        return None;
    };
    let addresses: Vec<_> = addresses.collect();
    Some(matches!(tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&addresses[..])).await, Ok(Ok(_))))
}
