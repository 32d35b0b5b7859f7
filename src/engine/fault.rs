//! The errors with which a cluster fails a query for a reason of its own.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A coordinator or a worker was lost, and the query may be why.
    Crash,
    /// It passes in a moment.
    NotReady,
    Misconfigured,
    /// A resource group is full, which says nothing of the cluster's health.
    Full,
}

impl Fault {
    /// Somebody, or a limit on time, ended the query.
    pub fn is_deliberate(name: &str) -> bool {
        name.starts_with("ADMINISTRATIVELY_")
            || matches!(name, "USER_CANCELED" | "ABANDONED_QUERY" | "EXCEEDED_TIME_LIMIT")
    }

    pub fn of_error(name: &str) -> Option<Self> {
        Some(match name {
            "SERVER_STARTING_UP" | "SERVER_SHUTTING_DOWN" | "NO_NODES_AVAILABLE" => Self::NotReady,
            "REMOTE_HOST_GONE"
            | "REMOTE_TASK_ERROR"
            | "REMOTE_TASK_MISMATCH"
            | "TOO_MANY_REQUESTS_FAILED"
            | "PAGE_TRANSPORT_ERROR"
            | "PAGE_TRANSPORT_TIMEOUT" => Self::Crash,
            "CONFIGURATION_UNAVAILABLE" | "CONFIGURATION_INVALID" => Self::Misconfigured,
            "QUERY_QUEUE_FULL" => Self::Full,
            _ => return None,
        })
    }
}
