//! Query history: Segue's own table, and the `query_history` of a gateway that it replaces.

mod activity;
mod old_table;
mod row;
mod search;
mod write;
mod writer;

pub use activity::Stretch;
pub use row::{Cursor, QueryRecord};
pub use search::Search;
pub use writer::HistoryWriter;
