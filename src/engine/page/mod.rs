//! Pages of results: reading the engines', and writing Segue's own.

mod conversion;
mod head;
mod opening;
mod own;
mod rows;
mod scanner;
mod stats;
mod tail;

pub use conversion::Conversion;
pub use head::{Head, HeadError, MAX_HEAD, UriField};
pub use opening::Opening;
pub use own::{
    Closing, cached_last_page, failed_page, finished_page, head_with_link, queued_page, rest_of_cached_page,
};
pub use rows::{Data, each_row};
pub use stats::add_wait;
pub use tail::Tail;
