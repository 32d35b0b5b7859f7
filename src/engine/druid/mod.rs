//! Apache Druid's brokers, as its Router sees them.

mod avatica;
mod native;
mod tiers;

use std::sync::LazyLock;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, StatusCode};
use regex::Regex;
use serde_json::{Value, json};

use super::outline::outline;
use super::streaming::{Reading, Request, StreamingEngine, Tiers};

static MAY_HOLD_KEYS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)\b(EXTERN|TABLE|SET)\b").expect("it is valid"));

/// All that is read of a request's JSON.
const FIELDS: &[&str] = &[
    "query",
    "queryType",
    "context",
    "brokerService",
    "priority",
    "intervals",
    "dataSource",
    "dataSources",
    "name",
    "left",
    "base",
    "request",
    "sql",
    "connectionId",
    "statementHandle",
];

pub struct Druid;

impl StreamingEngine for Druid {
    fn name(&self) -> &'static str {
        "druid"
    }

    fn readiness_path(&self) -> &'static str {
        "/druid/broker/v1/readiness"
    }

    fn classify<'p>(&self, method: &Method, path: &'p str) -> Option<Request<'p>> {
        // Grafana tests its data source so. `/status/properties` would show the broker's settings.
        if matches!(
            path.trim_end_matches('/'),
            "/status" | "/status/health" | "/status/selfDiscovered/status"
        ) {
            return (method == Method::GET).then_some(Request::Lookup);
        }
        if !path.starts_with("/druid/") && !path.starts_with("/proxy/") {
            return None;
        }
        // The server would resolve these, and so leave the paths that are listed here.
        let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        if decoded.split(['/', '\\']).any(|segment| segment.starts_with("..")) {
            return None;
        }
        let segments: Vec<_> = path.trim_end_matches('/').split('/').skip(1).collect();
        Some(match (method.as_str(), &segments[..]) {
            (_, ["druid", "coordinator", _, ..]) => Request::Management("coordinator", path),
            (_, ["druid", "indexer", _, ..]) => Request::Management("overlord", path),
            (_, ["proxy", service, _, ..]) => {
                let (service, _) = self.services().iter().find(|(name, _)| name == service)?;
                Request::Management(service, &path["/proxy/".len() + service.len()..])
            }
            (
                "POST",
                ["druid", "v2"]
                | ["druid", "v2", "sql"]
                | ["druid", "v2", "sql", "statements" | "task" | "dart" | "avatica" | "avatica-protobuf"],
            ) => Request::Query,
            (
                "DELETE",
                ["druid", "v2", _] | ["druid", "v2", "sql", _] | ["druid", "v2", "sql", "dart", _],
            ) => Request::Cancel,
            ("GET", ["druid", "v2", _, ..])
            | ("DELETE", ["druid", "v2", "sql", "statements", _])
            | ("POST", ["druid", "v2", "candidates"]) => Request::Lookup,
            _ => return None,
        })
    }

    fn read(
        &self,
        path: &str,
        headers: &HeaderMap,
        body: &[u8],
        tiers: &Tiers,
    ) -> Result<Reading, &'static str> {
        let is_typed = |start: &str| {
            headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(start.as_bytes()))
        };
        let text_only = |text| Reading { text: Some(text), ..Reading::default() };
        let mut reading = match (path.trim_end_matches('/').rsplit('/').next(), outline(body, FIELDS)) {
            (Some("avatica"), request) => avatica::read_json(&request.unwrap_or_default())?,
            (Some("avatica-protobuf"), _) => avatica::read_protobuf(body)?,
            (Some("v2"), Some(query)) => {
                Reading { tier: tiers::of_native(&query, tiers), ..text_only(native::text(body)) }
            }
            (_, Some(mut request)) if request["query"].is_string() => Reading {
                tier: tiers::of_sql(&request["context"], tiers),
                text: serde_json::from_value(request["query"].take()).ok(),
                connection: None,
            },
            _ if is_typed("text/plain") => text_only(String::from_utf8_lossy(body).into()),
            _ if is_typed("application/x-www-form-urlencoded") => {
                text_only(crate::engine::request::session::url_decoded(body))
            }
            // Such as Smile. The broker can read it, or say why not.
            _ => text_only(String::new()),
        };
        // An input source carries its keys in a literal, and SET can put them in the context.
        if let Some(text) =
            reading.text.as_mut().filter(|text| !text.starts_with('{') && MAY_HOLD_KEYS.is_match(text))
        {
            *text = String::from_utf8_lossy(&crate::sql::mask_literals(text.as_bytes())).into();
        }
        Ok(reading)
    }

    fn error(&self, status: StatusCode, message: &str) -> Value {
        let error = if status == StatusCode::TOO_MANY_REQUESTS {
            "Query capacity exceeded"
        } else {
            "Unknown exception"
        };
        json!({"error": error, "errorMessage": message, "errorClass": "segue.Refusal", "host": null})
    }

    fn services(&self) -> &'static [(&'static str, &'static str)] {
        &[("coordinator", "/druid/coordinator/v1/isLeader"), ("overlord", "/druid/indexer/v1/isLeader")]
    }

    fn reference(&self) -> Option<(&'static str, &'static str)> {
        Some(("coordinator", "/druid/coordinator/v1/rules"))
    }
}
