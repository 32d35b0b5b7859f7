//! The simulator's statement protocol, after the replies in tests/captures.
//!
//! Any statement gives rows of `[simulator's name, row number, padding]`. Words such as `pages=3` in it
//! shape the result: `pages`, `rows` on each, `width` of the padding, and `wait` pages before the first row.
//! With `shared=1`, every simulator gives the same rows. Each page adds `cpu` to its CPU time. With `fails=1` it fails,
//! with a message that quotes it.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::{Response, StatusCode};
use axum::response::IntoResponse;

use super::sim::{Coordinator, SLUG_MARK, Seen, State};
use super::{Engine, json};

const COLUMNS: &str = r#""columns":[{"name":"backend","type":"varchar"},{"name":"n","type":"bigint"},{"name":"pad","type":"varchar"}]"#;

pub struct SimQuery {
    sql: String,
    transaction: String,
    started: bool,
    ended: bool,
    error: Option<String>,
    /// `None` until the first page is asked for.
    latest_token: Option<usize>,
    /// How each of its pages starts.
    head: String,
    is_spooled: bool,
}

impl SimQuery {
    pub fn is_running(&self) -> bool {
        self.started && !self.ended
    }

    fn state(&self) -> &'static str {
        match self.error {
            Some(_) => "FAILED",
            None if self.ended => "FINISHED",
            None => "RUNNING",
        }
    }

    fn setting(&self, name: &str, default: usize) -> usize {
        let value = self
            .sql
            .split_whitespace()
            .take(50)
            .find_map(|word| word.strip_prefix(name)?.strip_prefix('=')?.parse().ok());
        value.unwrap_or(default)
    }

    fn cpu_millis(&self) -> usize {
        self.setting("cpu", 0) * self.latest_token.map_or(0, |token| token + 1)
    }

    /// A page from its `stats` on.
    fn tail(&self, state: &str) -> String {
        let message = if self.setting("fails", 0) == 1 {
            format!("line 1:8: Cannot read {}", self.sql)
        } else {
            "simulated".to_owned()
        };
        let at = json!({"lineNumber": 1, "columnNumber": 8});
        let error = self.error.as_ref().filter(|_| state == "FAILED").map(|name| {
            json!({"message": message, "errorCode": 1, "errorName": name, "errorType": "USER_ERROR", "errorLocation": at})
        });
        let (error, cpu) =
            (error.map_or_else(String::new, |error| format!(r#","error":{error}"#)), self.cpu_millis());
        let times = r#""queuedTimeMillis":0,"elapsedTimeMillis":0"#;
        let cost = format!(
            r#""cpuTimeMillis":{cpu},"processedRows":25,"processedBytes":300,"peakMemoryBytes":4000"#
        );
        format!(r#""stats":{{"state":"{state}",{times},{cost}}}{error},"warnings":[]}}"#)
    }

    fn fail(&mut self, name: &str) {
        if !self.ended {
            (self.ended, self.error) = (true, Some(name.to_owned()));
        }
    }
}

impl Coordinator {
    pub(super) fn answer_about_query(&self, state: &mut State, seen: &Seen, path: &str) -> Response<Body> {
        let origin = state.advertises.clone().unwrap_or_else(|| format!("http://{}", seen.header("host")));
        let segments: Vec<_> = path.split('/').skip(2).collect();
        let id = segments
            .iter()
            .find(|segment| segment.starts_with("2026"))
            .map_or("", |id| id.split('.').next().unwrap());
        let mut query = state.queries.get_mut(id);
        if let (Some(name), Some(query), "GET") = (state.fails_with, &mut query, &*seen.method) {
            query.fail(name);
        }
        match (seen.method.as_str(), segments.as_slice(), query) {
            ("GET", ["spooled", verb, segment], _) => match (*verb, state.segments.get(*segment)) {
                (_, None) => StatusCode::NOT_FOUND.into_response(),
                ("download", Some(rows)) => rows.clone().into_response(),
                _ => StatusCode::OK.into_response(),
            },
            ("POST", ["statement"], _) => self.accept(state, seen, &origin),
            ("GET", ["query", _], Some(query)) if query.started => {
                let mut status = json!({"queryId": id, "on": self.name, "state": query.state()});
                status["queryStats"] = json!({"totalCpuTime": format!("{}.00ms", query.cpu_millis())});
                if let Some(name) = &query.error {
                    status["errorCode"] = json!({"name": name});
                }
                axum::Json(status).into_response()
            }
            ("GET", ["query", _], _) => StatusCode::GONE.into_response(),
            ("DELETE", ["query", _], Some(query)) if !query.started => StatusCode::NO_CONTENT.into_response(),
            ("DELETE", ["query", _], None)
            | ("DELETE", ["stage", _] | ["statement", _, "partialCancel", ..], Some(_)) => {
                StatusCode::NO_CONTENT.into_response()
            }
            ("PUT", ["query", _, "killed"], Some(query)) => {
                query.fail("ADMINISTRATIVELY_KILLED");
                StatusCode::ACCEPTED.into_response()
            }
            (_, ["statement", ..], _) if !seen.target.contains(&slug(id)) => {
                (StatusCode::NOT_FOUND, "Query not found").into_response()
            }
            ("DELETE", _, Some(query)) => {
                query.fail("USER_CANCELED");
                StatusCode::NO_CONTENT.into_response()
            }
            // A heartbeat takes no page.
            ("HEAD", ["statement", phase, ..], Some(query)) if self.is_483 => {
                let is_known = *phase == "executing" && query.latest_token.is_some();
                if is_known { StatusCode::OK } else { StatusCode::NOT_FOUND }.into_response()
            }
            ("GET" | "HEAD", ["statement", "queued", ..], Some(_)) => self.dispatch(state, id, &origin),
            ("GET" | "HEAD", ["statement", "executing", .., token], Some(_)) => {
                self.page(state, id, token.parse().unwrap(), &origin)
            }
            _ => (StatusCode::NOT_FOUND, "Query not found").into_response(),
        }
    }

    fn accept(&self, state: &mut State, seen: &Seen, origin: &str) -> Response<Body> {
        let header = |suffix| seen.header(&format!("x-{}-{suffix}", self.engine));
        let transaction = header("transaction-id").replace("NONE", "");
        if header("user").is_empty() || ![0, 36].contains(&transaction.len()) {
            return (StatusCode::BAD_REQUEST, "User must be set, and a transaction id must be a UUID")
                .into_response();
        }
        if seen.body.is_empty() {
            return (StatusCode::BAD_REQUEST, "SQL statement is empty").into_response();
        }
        let id = format!("20261231_100953_{:05}_{}", state.queries.len(), state.suffix);
        let sql = String::from_utf8_lossy(&seen.body).into_owned();
        let info = match state.info_url {
            Some(url) => format!("{url}{id}"),
            None if self.is_483 => format!("{origin}/ui#/queries/{id}"),
            None => format!("{origin}/ui/query.html?{id}"),
        };
        let query = SimQuery {
            sql,
            transaction,
            started: false,
            ended: false,
            error: None,
            latest_token: None,
            head: format!(r#"{{"id":"{id}","infoUri":"{info}""#),
            is_spooled: state.spools && !header("query-data-encoding").is_empty(),
        };
        let page =
            format!("{}{},{}", query.head, self.next_uri(&id, "queued", 1, origin), query.tail("QUEUED"));
        state.queries.insert(id, query);
        json_reply(page)
    }

    fn dispatch(&self, state: &mut State, id: &str, origin: &str) -> Response<Body> {
        let query = state.queries.get_mut(id).unwrap();
        if !query.transaction.is_empty() && !state.transactions.contains(&query.transaction) {
            query.fail("UNKNOWN_TRANSACTION");
        }
        if query.error.is_some() {
            return json_reply(format!("{},{}", query.head, query.tail("FAILED")));
        }
        if query.sql == "SHOW CATALOGS" {
            let rows: Vec<_> = state.catalogs.iter().map(|name| [name]).collect();
            state.started.push(query.sql.clone());
            return json_reply(json!({"id": id, "data": rows}).to_string());
        }
        if !std::mem::replace(&mut query.started, true) {
            state.started.push(query.sql.clone());
            match query.sql.as_str() {
                "START TRANSACTION" => {
                    query.transaction = format!("{:08x}-6d1c-4b5e-9a57-3f1f6f6f8a11", fastrand::u32(..));
                    state.transactions.insert(query.transaction.clone());
                }
                "COMMIT" | "ROLLBACK" => drop(state.transactions.remove(&query.transaction)),
                _ => {}
            }
        }
        json_reply(format!(
            "{}{},{}",
            query.head,
            self.next_uri(id, "executing", 0, origin),
            query.tail("QUEUED")
        ))
    }

    fn page(&self, state: &mut State, id: &str, token: usize, origin: &str) -> Response<Body> {
        let (query, reverses_rows) = (state.queries.get_mut(id).unwrap(), state.reverses_rows);
        let columns =
            if state.has_other_columns { COLUMNS.replace("bigint", "double") } else { COLUMNS.to_owned() };
        if Some(token) < query.latest_token {
            return StatusCode::GONE.into_response();
        }
        query.latest_token = Some(token);
        let (wait, pages, rows) =
            (query.setting("wait", 0), query.setting("pages", 1), query.setting("rows", 2));
        if query.setting("fails", 0) == 1 {
            query.fail("SYNTAX_ERROR");
        }
        let running = query.tail("RUNNING");
        if query.error.is_some() || token >= wait + pages {
            query.ended = true;
            return json_reply(format!("{},{columns},{}", query.head, query.tail(query.state())));
        }
        // As the engines, it has finished once it has given its last rows, with a page still to come.
        query.ended = token + 1 == wait + pages;
        let partial_cancel = match self.engine {
            Engine::Trino => {
                format!("{origin}/v1/statement/executing/partialCancel/{id}/1/{}/{token}", slug(id))
            }
            _ => format!("http://node.invalid:8080/v1/stage/{id}.1"),
        };
        let next = self.next_uri(id, "executing", token + 1, origin);
        let start = format!(r#"{},"partialCancelUri":"{partial_cancel}"{next},{columns},"#, query.head);
        let name = if query.setting("shared", 0) == 1 { "all".to_owned() } else { self.name.clone() };
        let padding = "x".repeat(query.setting("width", 0));
        let first = token.saturating_sub(wait) * rows;
        let numbers = if token < wait { 0..0 } else { first..first + rows };
        let data = numbers.map(move |n| {
            let (before, after) =
                (if n == first { r#""data":["# } else { "" }, if n + 1 == first + rows { "]," } else { "," });
            let n = if reverses_rows { pages * rows - 1 - n } else { n };
            format!(r#"{before}["{name}",{n},"{padding}"]{after}"#)
        });
        if query.is_spooled && token >= wait {
            let segment = format!("{}{id}_{token}=", state.suffix).replace("2026", "");
            let list =
                data.collect::<String>().trim_start_matches(r#""data":"#).trim_end_matches(',').to_owned();
            let uri = |verb| format!("{origin}/v1/spooled/{verb}/{segment}");
            let metadata = json!({"rowOffset": first, "rowsCount": rows, "segmentSize": list.len()});
            let spooled = json!({"type": "spooled", "uri": uri("download"), "ackUri": uri("ack"), "metadata": metadata});
            let data = format!(r#"{{"encoding":"json","segments":[{spooled}]}}"#);
            state.segments.insert(segment, list);
            let page = json_reply(format!(r#"{start}"data":{data},{running}"#));
            return ([("x-trino-query-data-encoding", "json")], page).into_response();
        }
        let pieces = [start].into_iter().chain(data).chain([running]);
        // The engines send large pages in chunks, and small ones with their length.
        let mut reply = match query.setting("width", 0) {
            0 => json_reply(pieces.collect::<String>()),
            _ => json_reply(Body::from_stream(futures::stream::iter(pieces.map(Ok::<_, Infallible>)))),
        };
        let effect = match query.sql.split_once(' ').unwrap_or((&query.sql, "")) {
            ("START", _) => Some(("started-transaction-id", query.transaction.clone())),
            ("COMMIT" | "ROLLBACK", _) => Some(("clear-transaction-id", "true".to_owned())),
            ("PREPARE", prepared) => Some(("added-prepare", prepared.replace(" FROM ", "="))),
            _ => None,
        };
        if let Some((suffix, value)) = effect {
            let name: axum::http::HeaderName = format!("x-{}-{suffix}", self.engine).parse().unwrap();
            reply.headers_mut().insert(name, value.parse().unwrap());
        }
        reply
    }

    fn next_uri(&self, id: &str, phase: &str, token: usize, origin: &str) -> String {
        match self.engine {
            Engine::Trino => {
                format!(r#","nextUri":"{origin}/v1/statement/{phase}/{id}/{}/{token}""#, slug(id))
            }
            _ => {
                format!(r#","nextUri":"{origin}/v1/statement/{phase}/{id}/{token}?slug={}""#, slug(id))
            }
        }
    }
}

fn slug(id: &str) -> String {
    format!(
        "y{SLUG_MARK}{}",
        id.chars().rev().filter(char::is_ascii_alphanumeric).take(10).collect::<String>()
    )
}

fn json_reply(body: impl Into<Body>) -> Response<Body> {
    Response::builder().header("content-type", "application/json").body(body.into()).unwrap()
}
