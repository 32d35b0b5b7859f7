//! Pages of results: reading the engines', and writing Segue's own.

mod conversion;
mod head;
mod opening;
mod own;
mod scanner;
mod tail;

pub use conversion::Conversion;
pub use head::{Head, HeadError, MAX_HEAD, UriField};
pub use opening::Opening;
pub use own::{failed_page, finished_page, queued_page};
pub use tail::Tail;
