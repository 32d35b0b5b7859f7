//! Calls to clusters, on Pingora's connector and HTTP/1 session.

mod addresses;
mod endpoint;
mod probe;
pub mod statement;
mod transport;

pub use endpoint::Endpoint;
pub use probe::Prober;
pub use statement::Runner;
pub use transport::{CallError, Connection, Forwarding, Reply, Role, Transport};

/// For services that are not clusters. It follows no redirect, and ignores the environment's proxies.
pub fn web_client() -> reqwest::Result<reqwest::Client> {
    pingora::tls::install_default_crypto_provider();
    reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()
}
