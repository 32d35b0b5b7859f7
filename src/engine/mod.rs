//! The engines' client protocols: requests, URIs, pages, errors and probe replies. No I/O.

mod base_url;
mod druid;
mod error;
mod estimate;
#[cfg(test)]
mod example;
mod fault;
mod outline;
pub mod page;
pub mod probe;
mod query_id;
mod report;
pub mod request;
mod sources;
mod status;
pub mod streaming;
pub mod translation;
pub mod ui;
pub mod units;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use base_url::BaseUrl;
pub use error::{ErrorKind, QueryError};
pub use estimate::Estimate;
pub use fault::Fault;
pub use query_id::{CoordinatorId, QueryId};
pub use report::{Cost, Report, RunError};
pub use request::headers::{ClientHeaders, HeaderNames, header_bytes, header_text, header_value};
pub use request::session::{basic_login, jwt_claim};
pub use request::statement::Statement;
pub use sources::Sources;
pub use status::QueryStatus;

/// An engine, and so the family of headers that it and its clients use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Engine {
    Presto,
    Trino,
    /// An index into the registered engines.
    Streaming(u8),
}

impl Engine {
    /// Those whose queries are polled.
    pub const ALL: [Self; 2] = [Self::Trino, Self::Presto];
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Presto => "presto",
            Self::Trino => "trino",
            Self::Streaming(_) => self.streaming().map_or("", |engine| engine.name()),
        })
    }
}

impl FromStr for Engine {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let all = || Self::ALL.into_iter().chain(Self::all_streaming().map(|(engine, _)| engine));
        let found = all().find(|engine| text.eq_ignore_ascii_case(&engine.to_string()));
        found.ok_or_else(|| {
            format!("expected one of {}", all().map(String::from).collect::<Vec<_>>().join(", "))
        })
    }
}

impl TryFrom<String> for Engine {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Engine> for String {
    fn from(engine: Engine) -> Self {
        engine.to_string()
    }
}
