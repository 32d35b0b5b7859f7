//! Settings of the process itself: history, timeouts and limits.

use std::time::Duration;

use serde::Deserialize;

use super::checker::{Checker, Value};
use super::host::fitted;
use super::values;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HistorySettings {
    pub retention: Duration,
    /// For the rows that another gateway wrote. With `None` they are never deleted.
    pub old_gateway_retention: Option<Duration>,
    /// Bytes that may wait for the database.
    pub buffer: usize,
    pub sql: KeptSql,
    pub usage_retention: Duration,
}

/// How much history keeps of statements, and of the messages that may quote them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeptSql {
    /// All but their secrets.
    #[default]
    Full,
    /// All but their literals and comments.
    Masked,
    None,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HistorySection {
    retention: Value,
    old_gateway_retention: Value,
    buffer: Value,
    sql: Value,
    usage_retention: Value,
}

impl HistorySection {
    pub fn check(self, checker: &mut Checker) -> HistorySettings {
        const KEPT: &[(&str, KeptSql)] =
            &[("full", KeptSql::Full), ("masked", KeptSql::Masked), ("none", KeptSql::None)];
        let retention = checker.get("history.retention", &self.retention, values::duration);
        HistorySettings {
            retention: retention.unwrap_or(Duration::from_secs(30 * 86_400)),
            old_gateway_retention: checker.get(
                "history.old_gateway_retention",
                &self.old_gateway_retention,
                values::duration,
            ),
            buffer: checker.get("history.buffer", &self.buffer, values::size).unwrap_or(fitted(64 << 20)),
            sql: checker.get("history.sql", &self.sql, values::choice(KEPT)).unwrap_or_default(),
            usage_retention: checker
                .get("history.usage_retention", &self.usage_retention, values::duration)
                .unwrap_or(Duration::from_secs(730 * 86_400)),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    pub connect: Duration,
    pub backend: Duration,
    pub client: Duration,
    pub idle: Duration,
    pub abandoned_query: Duration,
    pub stop_delay: Duration,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TimeoutsSection {
    connect: Value,
    backend: Value,
    client: Value,
    idle: Value,
    abandoned_query: Value,
    stop_delay: Value,
}

impl TimeoutsSection {
    pub fn check(self, checker: &mut Checker) -> Timeouts {
        let mut get = |key, value, seconds| {
            checker
                .get(&format!("timeouts.{key}"), value, values::duration)
                .unwrap_or(Duration::from_secs(seconds))
        };
        Timeouts {
            connect: get("connect", &self.connect, 3),
            backend: get("backend", &self.backend, 120),
            client: get("client", &self.client, 60),
            idle: get("idle", &self.idle, 600),
            abandoned_query: get("abandoned_query", &self.abandoned_query, 600),
            stop_delay: get("stop_delay", &self.stop_delay, 0),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub statement_size: usize,
    pub statement_memory: usize,
    pub kept_statements: usize,
    pub header_memory: usize,
    pub result_memory: usize,
    pub result_disk: usize,
    pub cache_memory: usize,
    pub connections: usize,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LimitsSection {
    statement_size: Value,
    statement_memory: Value,
    kept_statements: Value,
    header_memory: Value,
    result_memory: Value,
    result_disk: Value,
    cache_memory: Value,
    connections: Value,
}

impl LimitsSection {
    pub fn check(self, checker: &mut Checker) -> Limits {
        let statement_size =
            checker.get("limits.statement_size", &self.statement_size, values::size).unwrap_or(16 << 20);
        let statement_memory = checker.get("limits.statement_memory", &self.statement_memory, |text| {
            let size = values::size(text)?;
            if size < statement_size {
                Err("expected a size of at least limits.statement_size")
            } else {
                Ok(size)
            }
        });
        Limits {
            statement_size,
            statement_memory: statement_memory.unwrap_or(statement_size.max(fitted(256 << 20))),
            kept_statements: checker
                .get("limits.kept_statements", &self.kept_statements, values::size)
                .unwrap_or(fitted(256 << 20)),
            header_memory: checker
                .get("limits.header_memory", &self.header_memory, values::size)
                .unwrap_or(fitted(64 << 20)),
            result_memory: checker
                .get("limits.result_memory", &self.result_memory, values::budget)
                .unwrap_or(fitted(512 << 20)),
            cache_memory: checker
                .get("limits.cache_memory", &self.cache_memory, values::budget)
                .unwrap_or(fitted(256 << 20)),
            result_disk: checker
                .get("limits.result_disk", &self.result_disk, values::budget)
                .unwrap_or(8 << 30),
            connections: checker
                .get("limits.connections", &self.connections, values::number(1..=10_000_000))
                .unwrap_or(fitted(50_000)),
        }
    }
}
