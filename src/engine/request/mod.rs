//! The list of what Segue passes to clusters. Anything else, such as `PUT /v1/info/state`, stops here.

pub(crate) mod headers;
mod hop;
pub(super) mod session;
pub(super) mod statement;

pub use hop::end_to_end;
use http::Method;

use crate::engine::QueryId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class<'a> {
    /// A new statement.
    Submit,
    /// A request to a URI that one of the query's pages gave out.
    FollowUp(QueryId, FollowUp),
    /// The first poll of a statement that Segue refused, with the encoded error.
    Refused(QueryId, &'a str),
    /// A poll, heartbeat or cancel of a query in Segue's queue.
    Waiting(QueryId),
    /// A request that names a query by its bare id.
    About {
        id: QueryId,
        ends_it: bool,
    },
    /// A download or an acknowledgement of a spooled segment, with the segment's id.
    Segment {
        id: &'a str,
        is_ack: bool,
    },
    /// A driver's poll for the end of an OAuth 2 login.
    Login,
    /// A request that any coordinator can answer.
    Cluster,
    NotProxied,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FollowUp {
    Poll,
    Heartbeat,
    Cancel,
    CancelStage,
}

/// Goes before the path of a poll while a read is being resumed. No engine or earlier release serves such a path.
pub const RESUMING: &str = "/v1/statement/resuming";

pub fn waiting_path(id: QueryId) -> String {
    format!("/v1/statement/waiting/{id}")
}

pub fn classify<'a>(method: &Method, path: &'a str, query: Option<&str>) -> Class<'a> {
    let Some(own_path) = path.strip_prefix(RESUMING) else { return classify_own(method, path, query) };
    match classify_own(method, own_path, query) {
        class @ (Class::FollowUp(..) | Class::Waiting(_)) => class,
        _ => Class::NotProxied,
    }
}

fn classify_own<'a>(method: &Method, path: &'a str, query: Option<&str>) -> Class<'a> {
    let mut buffer = [""; 8];
    let Some(segments) = segments(path, &mut buffer) else { return Class::NotProxied };
    let with_id =
        |id: &str, class: &dyn Fn(QueryId) -> Class<'a>| id.parse().map_or(Class::NotProxied, class);
    let follow_up = |id, kind| with_id(id, &|id| Class::FollowUp(id, kind));
    let about = |id, ends_it| with_id(id, &|id| Class::About { id, ends_it });

    match (method.as_str(), segments) {
        ("POST", ["v1", "statement"]) => Class::Submit,
        ("PUT", ["v1", "statement", id]) => with_id(id, &|_| Class::Submit),
        ("GET" | "HEAD" | "DELETE", ["v1", "statement", "refused", id, error]) => {
            with_id(id, &|id| Class::Refused(id, error))
        }
        ("GET" | "HEAD" | "DELETE", ["v1", "statement", "waiting", id]) => with_id(id, &Class::Waiting),
        ("DELETE", ["v1", "statement", "executing", "partialCancel", id, ..]) => {
            follow_up(id, FollowUp::CancelStage)
        }
        ("DELETE", ["v1", "stage", stage]) => follow_up(query_of(stage), FollowUp::CancelStage),
        (
            verb,
            ["v1", "statement", "queued", "retry", id]
            | ["v1", "statement", "queued" | "executing", id, _, ..]
            | ["v1", "statement", id, _],
        ) => match verb {
            "GET" => follow_up(id, FollowUp::Poll),
            "HEAD" => follow_up(id, FollowUp::Heartbeat),
            "DELETE" => follow_up(id, FollowUp::Cancel),
            _ => Class::NotProxied,
        },
        ("GET" | "HEAD", ["v1", "query" | "queryState", id] | ["ui", "api", "query", id, ..]) => about(id, false),
        ("GET", ["v1", "taskInfo", task] | ["ui", "api", "worker", _, "task", task]) => about(query_of(task), false),
        ("DELETE", ["v1", "query", id])
        | (
            "PUT",
            ["v1", "query", id, "killed" | "preempted"] | ["ui", "api", "query", id, "killed" | "preempted"],
        ) => about(id, true),
        ("GET", ["v1", "spooled", verb @ ("download" | "ack"), id]) => {
            Class::Segment { id, is_ack: *verb == "ack" }
        }
        ("GET", ["oauth2", "token", _]) => Class::Login,
        ("GET" | "HEAD", ["ui", ..]) => match query.and_then(id_in_query_string) {
            Some(id) => Class::About { id, ends_it: false },
            None => Class::Cluster,
        },
        // JDBC checks a connection so. It makes no query.
        ("HEAD", ["v1", "statement"])
        | (
            "GET" | "HEAD",
            []
            | ["v1", "info" | "cluster" | "query" | "queryState"]
            | ["v1", "info", "state" | "coordinator"]
            | ["v1", "worker", _, "status" | "thread"]
            | ["v1", "resourceGroupState", ..]
            | ["tableau", _]
            | ["logout"],
        )
        // No other POST under /ui is listed, since one of them may submit a statement.
        | ("POST", ["ui", "login"] | ["ui", "auth" | "legacy", "login"] | ["ui", "preview", "auth", "login"])
        | ("GET" | "DELETE", ["oauth2", ..]) => Class::Cluster,
        _ => Class::NotProxied,
    }
}

/// `None` for a path that the cluster could decode or normalise into another one.
fn segments<'a, 'b>(path: &'a str, buffer: &'b mut [&'a str; 8]) -> Option<&'b [&'a str]> {
    let path = path.strip_prefix('/')?;
    if path.is_empty() {
        return Some(&[]);
    }
    let path = path.strip_suffix('/').unwrap_or(path);
    // With no early exit, the compiler checks many bytes at once.
    let is_plain =
        |byte: u8| byte.is_ascii_alphanumeric() | matches!(byte, b'-' | b'.' | b'/' | b'=' | b'@' | b'_');
    if !path.bytes().fold(true, |all, byte| all & is_plain(byte)) {
        return None;
    }
    let (mut count, mut start) = (0, 0);
    for end in memchr::memchr_iter(b'/', path.as_bytes()).chain([path.len()]) {
        let segment = &path[start..end];
        if matches!(segment, "" | "." | "..") {
            return None;
        }
        *buffer.get_mut(count)? = segment;
        count += 1;
        start = end + 1;
    }
    Some(&buffer[..count])
}

/// The ids of stages and tasks begin with their query's.
fn query_of(stage_or_task: &str) -> &str {
    stage_or_task.split_once('.').map_or(stage_or_task, |(query, _)| query)
}

fn id_in_query_string(query: &str) -> Option<QueryId> {
    query
        .split(['&', '=', '?', '.'])
        .filter_map(|part| part.parse::<QueryId>().ok())
        .find(|id| id.coordinator().is_some())
}

/// The query that this target starts under a new id, as Presto's retries do.
pub fn retried_query(target: &str) -> Option<QueryId> {
    target.strip_prefix("/v1/statement/queued/retry/")?.split('?').next()?.parse().ok()
}

/// True for the URI whose `GET` starts a query. Both engines number a queued query's pages from 1.
pub fn starts_query(path: &str) -> bool {
    path.starts_with("/v1/statement/queued/") && path.ends_with("/1")
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "20260304_091500_00042_k7x2p";

    fn check(request: &str, expected: Class) {
        let request = request.replace('Q', ID);
        let (method, target) = request.split_once(' ').unwrap();
        let (path, query) =
            target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        assert_eq!(classify(&method.parse().unwrap(), path, query), expected, "{request}");
    }

    #[test]
    fn the_query_is_found_wherever_the_engines_put_its_id() {
        let id = ID.parse().unwrap();
        for (request, kind) in [
            ("GET /v1/statement/queued/Q/yb4d/1", FollowUp::Poll),
            ("GET /v1/statement/executing/Q/1?slug=x3d", FollowUp::Poll),
            ("GET /v1/statement/resuming/v1/statement/executing/Q/y6e/2", FollowUp::Poll),
            ("GET /v1/statement/queued/retry/Q", FollowUp::Poll),
            ("HEAD /v1/statement/executing/Q/y6e/2", FollowUp::Heartbeat),
            ("DELETE /v1/statement/executing/Q/y6e/2", FollowUp::Cancel),
            ("DELETE /v1/statement/executing/partialCancel/Q/1/y6e/2", FollowUp::CancelStage),
            ("DELETE /v1/stage/Q.1", FollowUp::CancelStage),
        ] {
            check(request, Class::FollowUp(id, kind));
        }
        for request in [
            "GET /v1/query/Q",
            "GET /v1/queryState/Q",
            "GET /ui/query.html?Q",
            "GET /ui/?Q",
            "GET /ui/legacy/plan.html?Q",
            "GET /ui/api/query?query_id=Q",
            "GET /ui/api/query/Q/plan",
            "GET /ui/api/worker/node-1/task/Q.1.0.0?pretty",
        ] {
            check(request, Class::About { id, ends_it: false });
        }
        for request in ["DELETE /v1/query/Q", "PUT /v1/query/Q/killed", "PUT /ui/api/query/Q/preempted"] {
            check(request, Class::About { id, ends_it: true });
        }
    }

    #[test]
    fn what_clients_and_the_engines_pages_ask_of_any_cluster_is_listed() {
        for request in [
            "HEAD /v1/statement",
            "GET /",
            "GET /v1/info/coordinator",
            "GET /v1/queryState?includeAllQueries=true",
            "GET /v1/worker/node-1/thread",
            "GET /v1/resourceGroupState/",
            "GET /v1/resourceGroupState/global/etl",
            "GET /tableau/presto-connector.html",
            "GET /ui/auth/info",
            "POST /ui/auth/login",
            "POST /ui/preview/auth/login",
            "POST /ui/legacy/login",
        ] {
            check(request, Class::Cluster);
        }
    }

    #[test]
    fn no_spelling_reaches_a_path_that_is_not_listed() {
        for request in [
            "PUT /v1/info/state",
            "GET /v1/jmx/mbean",
            "POST /v1/task/Q.1.0.0",
            "GET /ui/../v1/jmx",
            "GET /ui/%2e%2e/v1/jmx",
            "GET /ui/..;/v1/jmx",
            "DELETE /v1/statement/executing/Q/../../../task/Q",
            "GET //v1/info",
            "GET //",
            "POST /ui/api/statement",
            "PUT /v1/resourceGroupState/global",
            "GET /v1/statement/resuming/v1/info",
            "POST /v1/statement/executing/Q/y/1",
        ] {
            check(request, Class::NotProxied);
        }
    }
}
