//! What a coordinator says of one query, at `/v1/query/{id}`.

use serde::Deserialize;

use super::Fault;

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
    query_stats: Option<Stats>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stats {
    /// Such as `0.00ns` or `12.01s`.
    finishing_time: Option<String>,
}

#[derive(Deserialize)]
struct ErrorCode {
    name: String,
}

impl QueryStatus {
    pub fn parse(body: &[u8]) -> Option<Self> {
        let info: Info = serde_json::from_slice(body).ok()?;
        let finishing_time = info.query_stats.and_then(|stats| stats.finishing_time).unwrap_or_default();
        let was_finishing = finishing_time.contains(|letter| matches!(letter, '1'..='9'));
        let error = info.error_code.map_or("UNKNOWN".to_owned(), |code| code.name);
        Some(match info.state.as_str() {
            "FINISHED" => Self::Ended(None),
            "FAILED" if was_finishing && Fault::is_deliberate(&error) => Self::CutShort(error),
            "FAILED" => Self::Ended(Some(error)),
            "FINISHING" => Self::Finishing,
            _ => Self::Active,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_querys_own_state_counts_however_deep_its_plan() {
        let stages = format!("{}{{}}{}", r#"{"state":"FAILED","sub":["#.repeat(500), "]}".repeat(500));
        let status =
            |rest: &str| QueryStatus::parse(format!(r#"{{"outputStage":{stages},{rest}}}"#).as_bytes());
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
}
