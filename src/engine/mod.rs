//! The client protocol of Presto and Trino: requests, URIs, pages, errors and probe replies. No I/O.

mod base_url;
pub mod error_page;
mod estimate;
mod fault;
pub(crate) mod headers;
mod mark;
pub mod opening;
pub mod page;
pub mod probe;
mod query_id;
pub mod request;
mod session;
mod tag;
pub mod tail;
pub mod transaction;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use base_url::BaseUrl;
pub use estimate::Estimate;
pub use fault::Fault;
pub use headers::{ClientHeaders, HeaderNames};
pub use mark::{Mark, Marked, Token, random, short_digest};
pub use query_id::{CoordinatorId, QueryId};
pub use session::{basic_login, jwt_claim};
pub use tag::Tag;

/// An engine, and so the family of headers that it and its clients use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Presto,
    Trino,
}

impl Engine {
    pub const ALL: [Self; 2] = [Self::Trino, Self::Presto];
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Presto => "presto",
            Self::Trino => "trino",
        })
    }
}

impl FromStr for Engine {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .into_iter()
            .find(|engine| text.eq_ignore_ascii_case(&engine.to_string()))
            .ok_or("expected presto or trino")
    }
}
