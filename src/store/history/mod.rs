//! Query history: Segue's own table, and the `query_history` of a gateway that it replaces.

mod activity;
mod masking;
mod old_table;
mod record;
mod row;
mod search;
mod write;
mod writer;

pub use activity::Stretch;
pub use record::{Cursor, QueryRecord};
pub use search::{QueryPage, Search};
pub use writer::HistoryWriter;
