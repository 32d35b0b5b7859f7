//! What the engines' health and load endpoints answer.

use serde::{Deserialize, Serialize};

use super::{CoordinatorId, Engine};

pub const INFO_PATH: &str = "/v1/info";
pub const STATE_PATH: &str = "/v1/info/state";
pub const PRESTO_LOAD_PATH: &str = "/v1/cluster";
/// It takes a form, up to Trino 482.
pub const TRINO_FORM_LOGIN_PATH: &str = "/ui/login";
pub const TRINO_JSON_LOGIN_PATH: &str = "/ui/auth/login";
pub const TRINO_UI_LOAD_PATH: &str = "/ui/api/stats";
pub const TRINO_METRICS_PATH: &str = "/metrics\
    ?name%5B%5D=trino_execution_name_QueryManager_RunningQueries\
    &name%5B%5D=trino_execution_name_QueryManager_QueuedQueries\
    &name%5B%5D=trino_metadata_name_DiscoveryNodeManager_ActiveNodeCount\
    &name%5B%5D=trino_node_name_CoordinatorNodeManager_ActiveNodeCount";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info {
    pub version: Option<String>,
    /// `node.environment`, which selects its resource groups.
    pub environment: Option<String>,
    pub starting: bool,
    pub shutting_down: bool,
    /// It says that it takes no queries: an operator told it so, or it lacks something that it needs.
    pub is_inactive: bool,
    /// It wants a login even for this, and did not accept Segue's. So nothing else is known.
    pub refuses_probes: bool,
    pub is_worker: bool,
    pub coordinator: Option<CoordinatorId>,
    pub streaming: Option<Engine>,
}

impl Info {
    pub fn parse(info: &[u8], state: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Reply {
            node_version: Version,
            #[serde(default)]
            starting: bool,
            environment: Option<String>,
            coordinator: Option<bool>,
            coordinator_id: Option<String>,
            state: Option<String>,
        }
        #[derive(Deserialize)]
        struct Version {
            version: String,
        }

        let reply: Reply = serde_json::from_slice(info).ok()?;
        let state: String = serde_json::from_slice(state).ok().or(reply.state).unwrap_or_default();
        Some(Self {
            version: Some(reply.node_version.version),
            environment: reply.environment,
            starting: reply.starting,
            shutting_down: matches!(state.as_str(), "SHUTTING_DOWN" | "DRAINING" | "DRAINED"),
            is_inactive: matches!(state.as_str(), "INACTIVE" | "INVALID" | "GONE"),
            refuses_probes: false,
            is_worker: reply.coordinator == Some(false),
            coordinator: reply.coordinator_id.and_then(|id| id.parse().ok()),
            streaming: None,
        })
    }

    /// Presto's versions are `0.x`. Trino's are whole numbers, and it took its own headers in 351.
    pub fn engine(&self) -> Option<Engine> {
        let Some(version) = &self.version else { return self.streaming };
        Some(if major_version(version)? >= 351 { Engine::Trino } else { Engine::Presto })
    }
}

pub fn major_version(version: &str) -> Option<u32> {
    version.split(['.', '-']).next()?.parse().ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    #[serde(rename = "runningQueries")]
    pub running: u32,
    #[serde(rename = "queuedQueries")]
    pub queued: u32,
    #[serde(rename = "activeWorkers")]
    pub workers: Option<u32>,
}

impl Load {
    /// Reads Presto's `/v1/cluster` or Trino's `/ui/api/stats`.
    pub fn from_json(body: &[u8]) -> Option<Self> {
        let counts: serde_json::Value = serde_json::from_slice(body).ok()?;
        let load = Self::deserialize(&counts).ok()?;
        // The engines leave out of `runningQueries` those that are waiting on something, such as their client.
        let blocked = u32::deserialize(&counts["blockedQueries"]).unwrap_or(0);
        Some(Self { running: load.running.saturating_add(blocked), ..load })
    }

    /// Trino counts its coordinator as a node whether or not it does any work, so a count of one
    /// leaves the number of workers unknown.
    pub fn from_trino_metrics(body: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(body).ok()?;
        let gauge = |suffix: &str| {
            let mut samples = text.lines().filter_map(|line| line.split_once([' ', '{']));
            let (_, rest) = samples.find(|(name, _)| name.ends_with(suffix))?;
            // Labels may come before the value, and a time after it.
            let value = rest.rsplit('}').next()?.split_whitespace().next()?;
            value.parse::<f64>().ok().map(|value| value as u32)
        };
        Some(Self {
            running: gauge("QueryManager_RunningQueries")?,
            queued: gauge("QueryManager_QueuedQueries")?,
            workers: gauge("NodeManager_ActiveNodeCount")
                .filter(|nodes| *nodes != 1)
                .map(|nodes| nodes.saturating_sub(1)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_gives_the_engine() {
        for (version, engine) in [
            ("0.284-8a1b2c3", Some(Engine::Presto)),
            ("350", Some(Engine::Presto)),
            ("434-dirty", Some(Engine::Trino)),
            ("429-e.1", Some(Engine::Trino)),
            ("testversion", None),
        ] {
            assert_eq!(Info { version: Some(version.into()), ..Info::default() }.engine(), engine);
        }
    }

    #[test]
    fn a_lone_trino_node_says_nothing_of_workers() {
        let load = |nodes: &str| {
            let body = format!(
                "# TYPE trino_execution_name_QueryManager_RunningQueries gauge\n\
                 trino_execution_name_QueryManager_RunningQueries 3.0\n\
                 trino_execution_name_QueryManager_QueuedQueries{{zone=\"a 7}} 9\"}} 1.2E1 1700000000\n\
                 trino_node_name_CoordinatorNodeManager_ActiveNodeCount {nodes}\n# EOF\n"
            );
            Load::from_trino_metrics(body.as_bytes()).unwrap()
        };
        assert_eq!(load("5.0"), Load { running: 3, queued: 12, workers: Some(4) });
        assert_eq!(load("1.0").workers, None);
    }
}
