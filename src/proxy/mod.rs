//! The query port. It translates between HTTP and the modules that decide.
//!
//! Statements and polls take a direct exchange, driven from `request_filter`: that is faster than
//! Pingora's stock flow, and the only way to see a whole statement before choosing its backend.
//! Other cluster traffic takes the stock flow.

mod access_log;
mod answer;
mod body_writer;
mod cached;
mod calls;
mod codec;
mod connection;
mod fetch;
mod follow_up;
mod headers;
mod hooks;
mod login;
mod passthrough;
mod read_ahead;
mod relay;
mod streaming;
mod submit;
mod whole_page;

pub use calls::Calls;
pub use connection::Connections;
pub use hooks::Gateway;
