//! What the simulator says of itself: to probes, and in its web UI.

use axum::body::Body;
use axum::http::{Response, StatusCode};
use axum::response::IntoResponse;

use super::sim::{Coordinator, Seen, State};
use super::{Engine, json};

const COOKIE: &str = "Trino-UI-Token=t";

impl Coordinator {
    /// `None` if the request is about a query.
    pub(super) fn answer_about_cluster(
        &self,
        state: &State,
        seen: &Seen,
        path: &str,
    ) -> Option<Response<Body>> {
        let running =
            state.other_queries as usize + state.queries.values().filter(|query| query.is_running()).count();
        let workers = if state.no_workers { 0 } else { 2 };
        let is_trino = self.engine == Engine::Trino;
        let node_state = match () {
            () if state.shutting_down => "SHUTTING_DOWN",
            () if state.is_inactive => "INACTIVE",
            () => "ACTIVE",
        };
        let set_cookie = ("set-cookie", format!("{COOKIE}; Path=/ui"));
        Some(match path {
            "/v1/info" => {
                let version = match () {
                    () if self.is_483 => "483",
                    () if is_trino => "434",
                    () => "0.284",
                };
                let mut info = json!({"nodeVersion": {"version": version}, "environment": self.name, "coordinator": true, "starting": state.starting});
                if self.is_483 {
                    (info["state"], info["coordinatorId"]) = (json!(node_state), json!(state.suffix));
                }
                axum::Json(info).into_response()
            }
            "/v1/info/state" => axum::Json(node_state).into_response(),
            "/v1/info/coordinator" => StatusCode::OK.into_response(),
            "/v1/statement" if seen.method == "HEAD" => {
                if self.is_483 { StatusCode::OK } else { StatusCode::METHOD_NOT_ALLOWED }.into_response()
            }
            "/v1/cluster" | "/metrics" if state.refuses_statistics => StatusCode::FORBIDDEN.into_response(),
            "/ui/api/stats" if self.is_483 && !seen.header("cookie").contains(COOKIE) => {
                (StatusCode::UNAUTHORIZED, [("www-authenticate", "Trino-Form-Login")]).into_response()
            }
            "/v1/cluster" | "/ui/api/stats" if is_trino == path.starts_with("/ui") => axum::Json(
                json!({"runningQueries": running, "queuedQueries": state.queued, "activeWorkers": workers}),
            )
            .into_response(),
            "/metrics" if self.is_483 => format!(
                "trino_execution_name_QueryManager_RunningQueries{{zone=\"a b\"}} {running}.0\n\
                 trino_execution_name_QueryManager_QueuedQueries{{zone=\"a b\"}} 0.0\n\
                 trino_node_name_CoordinatorNodeManager_ActiveNodeCount{{zone=\"a b\"}} {}.0\n\
                 trino_node_name_CoordinatorNodeManager_ActiveWorkerCount{{zone=\"a b\"}} {workers}.0\n# EOF\n",
                workers + 1
            )
            .into_response(),
            "/metrics" if is_trino => format!(
                "trino_execution_name_QueryManager_RunningQueries {running}.0\n\
                 trino_execution_name_QueryManager_QueuedQueries 0.0\n\
                 trino_metadata_name_DiscoveryNodeManager_ActiveNodeCount {}.0\n",
                workers + 1
            )
            .into_response(),
            "/ui/login" | "/ui/query.html" if self.is_483 => StatusCode::NOT_FOUND.into_response(),
            "/ui/auth/login" if self.is_483 => match serde_json::from_slice::<serde_json::Value>(&seen.body) {
                Ok(login) if login["username"].is_string() => (StatusCode::NO_CONTENT, [set_cookie]).into_response(),
                _ => StatusCode::FORBIDDEN.into_response(),
            },
            "/ui/login" => {
                (StatusCode::SEE_OTHER, [("location", format!("{}/ui/", self.url)), set_cookie]).into_response()
            }
            "/" => (StatusCode::SEE_OTHER, [("location", format!("{}/ui/", self.url))]).into_response(),
            _ if path.starts_with("/ui/") || path.starts_with("/oauth2/") => self.name.clone().into_response(),
            _ => return None,
        })
    }
}
