//! What a coordinator says of one query, at `/v1/query/{id}`.

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QueryStatus {
    /// It is queued, running or finishing.
    Active,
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
}

#[derive(Deserialize)]
struct ErrorCode {
    name: String,
}

impl QueryStatus {
    pub fn parse(body: &[u8]) -> Option<Self> {
        let info: Info = serde_json::from_slice(body).ok()?;
        Some(match info.state.as_str() {
            "FINISHED" => Self::Ended(None),
            "FAILED" => Self::Ended(Some(info.error_code.map_or("UNKNOWN".to_owned(), |code| code.name))),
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
        assert_eq!(status(r#""state":"FINISHING""#), Some(QueryStatus::Active));
        assert_eq!(status(r#""state":"FINISHED""#), Some(QueryStatus::Ended(None)));
        assert_eq!(
            status(r#""state":"FAILED","errorCode":{"code":3,"name":"USER_CANCELED"}"#),
            Some(QueryStatus::Ended(Some("USER_CANCELED".to_owned())))
        );
        assert_eq!(status(r#""other":1"#), None);
    }
}
