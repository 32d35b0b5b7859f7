//! What Segue adds to the URIs and transaction ids that it hands out: the backend's id, the query's secret, and
//! its state.

mod backend_id;
mod position;
mod token;
pub mod transaction;
mod url_state;

pub use backend_id::{BackendId, SENT_TO};
pub use position::Position;
pub use token::{Token, random};
pub use url_state::{CacheRole, Link, Resuming, UrlState};
