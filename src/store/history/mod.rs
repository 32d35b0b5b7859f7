//! Query history: Segue's own table, beside which another gateway's may stand.

mod evidence;
mod filters;
mod masking;
mod messages;
mod old_history;
mod recent;
mod record;
mod row;
mod search;
mod walk;
mod write;
mod writer;

pub use filters::Search;
pub(super) use filters::{contains, is_exactly};
pub(super) use masking::label_without_secrets;
pub use old_history::OldHistory;
pub use record::{Cursor, QueryRecord};
pub(super) use row::parsed;
pub use search::QueryPage;
pub use writer::HistoryWriter;
