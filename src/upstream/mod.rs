//! Calls to clusters, on Pingora's connector and HTTP/1 session.

mod addresses;
mod endpoint;
mod probe;
pub mod statement;
mod transport;

pub use addresses::{Addresses, RESOLVE_EVERY};
pub use endpoint::Endpoint;
pub use probe::Prober;
pub use statement::Runner;
pub use transport::{CallError, Connection, Forwarding, Reply, Role, Transport};

/// For services that are not clusters. It follows no redirect, and ignores the environment's proxies.
pub fn web_client() -> reqwest::Result<reqwest::Client> {
    web_client_builder().build()
}

pub fn web_client_builder() -> reqwest::ClientBuilder {
    pingora::tls::install_default_crypto_provider();
    reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none())
}

/// With `ca`, it trusts no other.
pub fn web_client_trusting(ca: Option<&[rustls::pki_types::CertificateDer]>) -> reqwest::ClientBuilder {
    match ca {
        Some(ca) => web_client_builder()
            .tls_certs_only(ca.iter().filter_map(|one| reqwest::Certificate::from_der(one).ok())),
        None => web_client_builder(),
    }
}

/// The body of a successful answer from such a service.
pub async fn web_answer(mut reply: reqwest::Response, limit: usize) -> anyhow::Result<Vec<u8>> {
    anyhow::ensure!(reply.status().is_success(), "it answered {}", reply.status());
    let mut body = Vec::new();
    while let Some(piece) = reply.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&piece);
        anyhow::ensure!(
            body.len() <= limit,
            "its answer is larger than {}",
            bytesize::ByteSize(limit as u64)
        );
    }
    Ok(body)
}
