//! Query history: Segue's own table, beside which another gateway's may stand.

mod activity;
mod masking;
mod old_history;
mod record;
mod row;
mod search;
mod write;
mod writer;

pub use activity::Stretch;
pub use old_history::OldHistory;
pub use record::{Cursor, QueryRecord};
pub use search::{QueryPage, Search};
pub use writer::HistoryWriter;
