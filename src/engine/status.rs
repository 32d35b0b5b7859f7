//! What a coordinator says of one query, at `/v1/query/{id}`.

use serde::Deserialize;

use super::report::MAX_ERROR_MESSAGE;
use super::{Cost, Fault, Report, RunError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QueryStatus {
    /// It is queued or running.
    Active,
    /// Its work is done. A write commits now, and Trino then waits for its client to take the result.
    Finishing,
    /// It was cancelled, killed or abandoned while it was finishing. A write may have committed all the same.
    CutShort(String),
    /// With the name of its error, if it failed.
    Ended(Option<String>),
    /// The coordinator has not started it, or has restarted since.
    Unknown,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    state: String,
    error_code: Option<ErrorCode>,
    failure_info: Option<FailureInfo>,
    query_stats: Option<Stats>,
}

/// Times are such as `0.00ns` or `12.01s`, and sizes such as `1.50kB`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stats {
    finishing_time: Option<String>,
    queued_time: Option<String>,
    elapsed_time: Option<String>,
    total_cpu_time: Option<String>,
    raw_input_positions: Option<u64>,
    raw_input_data_size: Option<String>,
    /// Later releases of Trino have only these two.
    processed_input_positions: Option<u64>,
    processed_input_data_size: Option<String>,
    peak_user_memory_reservation: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct FailureInfo {
    message: Option<String>,
    error_location: Option<Location>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Location {
    line_number: u64,
    column_number: u64,
}

#[derive(Deserialize)]
struct ErrorCode {
    name: String,
}

impl QueryStatus {
    pub fn parse(body: &[u8]) -> Option<(Self, Report)> {
        let info: Info = serde_json::from_slice(body).ok()?;
        let stats = info.query_stats.unwrap_or_default();
        let was_finishing =
            stats.finishing_time.iter().any(|time| time.contains(|letter| matches!(letter, '1'..='9')));
        let name = info.error_code.map_or("UNKNOWN".to_owned(), |code| code.name);
        let status = match info.state.as_str() {
            "FINISHED" => Self::Ended(None),
            "FAILED" if was_finishing && Fault::is_deliberate(&name) => Self::CutShort(name.clone()),
            "FAILED" => Self::Ended(Some(name.clone())),
            "FINISHING" => Self::Finishing,
            _ => Self::Active,
        };
        let error = (info.state == "FAILED").then(|| info.failure_info.unwrap_or_default().named(name));
        Some((status, Report { cost: stats.cost(), error }))
    }
}

impl FailureInfo {
    fn named(self, name: String) -> RunError {
        let (mut message, at) = (self.message.unwrap_or_default(), self.error_location);
        message.truncate(message.floor_char_boundary(MAX_ERROR_MESSAGE));
        RunError { name, message, line: at.map(|at| at.line_number), column: at.map(|at| at.column_number) }
    }
}

impl Stats {
    fn cost(self) -> Cost {
        let millis = |time: Option<String>| Some((super::units::seconds(&time?)? * 1000.0).round() as u64);
        let bytes = |size: Option<String>| Some(super::units::bytes(&size?)? as u64);
        Cost {
            queued_millis: millis(self.queued_time),
            elapsed_millis: millis(self.elapsed_time),
            cpu_millis: millis(self.total_cpu_time),
            processed_rows: self.raw_input_positions.or(self.processed_input_positions),
            processed_bytes: bytes(self.raw_input_data_size.or(self.processed_input_data_size)),
            peak_memory_bytes: bytes(self.peak_user_memory_reservation),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_querys_own_state_counts_however_deep_its_plan() {
        let stages = format!("{}{{}}{}", r#"{"state":"FAILED","sub":["#.repeat(500), "]}".repeat(500));
        let status = |rest: &str| {
            QueryStatus::parse(format!(r#"{{"outputStage":{stages},{rest}}}"#).as_bytes()).map(|both| both.0)
        };
        assert_eq!(status(r#""state":"RUNNING""#), Some(QueryStatus::Active));
        assert_eq!(
            status(
                r#""state":"FAILED","errorCode":{"name":"USER_CANCELED"},"queryStats":{"finishingTime":"0.01s"}"#
            ),
            Some(QueryStatus::CutShort("USER_CANCELED".to_owned()))
        );
        assert_eq!(status(r#""state":"FINISHED""#), Some(QueryStatus::Ended(None)));
        assert_eq!(
            status(
                r#""state":"FAILED","errorCode":{"code":3,"name":"USER_CANCELED"},"queryStats":{"finishingTime":"0.00ns"}"#
            ),
            Some(QueryStatus::Ended(Some("USER_CANCELED".to_owned())))
        );
        assert_eq!(status(r#""other":1"#), None);
    }

    #[test]
    fn its_figures_are_read_in_the_engines_units() {
        let stats = r#"{"state":"RUNNING","queryStats":{"totalCpuTime":"1.50m","queuedTime":"812.00us","rawInputDataSize":"1.50kB"}}"#;
        let cost = Cost {
            cpu_millis: Some(90_000),
            queued_millis: Some(1),
            processed_bytes: Some(1536),
            ..Cost::default()
        };
        assert_eq!(QueryStatus::parse(stats.as_bytes()).unwrap().1, Report { cost, error: None });
    }
}
