//! Calls to clusters, on Pingora's connector and HTTP/1 session.

mod endpoint;
mod probe;
mod transport;

pub use endpoint::Endpoint;
pub use probe::Prober;
pub use transport::{CallError, Forwarding, Reply, Transport};
