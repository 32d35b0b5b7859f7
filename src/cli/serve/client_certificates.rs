//! Asks the query port's clients for a certificate, as the file in force says.

use std::any::Any;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use pingora::listeners::TlsAccept;
use pingora::protocols::tls::TlsRef;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use crate::config::Config;
use crate::identity::certificate::Presented;

#[derive(Debug)]
pub struct ClientCertificates {
    config: Arc<ArcSwap<Config>>,
    /// rustls borrows the names of the CAs, so they are leaked. That happens only when the operator changes a CA.
    names: Mutex<&'static [DistinguishedName]>,
}

impl ClientCertificates {
    pub fn new(config: Arc<ArcSwap<Config>>) -> Self {
        Self { config, names: Mutex::new(&[]) }
    }

    fn current(&self) -> Result<Arc<dyn ClientCertVerifier>, Error> {
        let verifier = self.config.load().identity.as_ref().map(|identity| identity.verifier.clone());
        verifier.ok_or_else(|| Error::General("tls.client_ca is not set".to_owned()))
    }
}

impl ClientCertVerifier for ClientCertificates {
    fn offer_client_auth(&self) -> bool {
        self.config.load().identity.is_some()
    }

    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        let mut names = self.names.lock();
        if let Ok(current) = self.current()
            && !current
                .root_hint_subjects()
                .iter()
                .map(AsRef::as_ref)
                .eq(names.iter().map(AsRef::<[u8]>::as_ref))
        {
            *names = current.root_hint_subjects().to_vec().leak();
        }
        *names
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer,
        issuers: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.current()?.verify_client_cert(own, issuers, now).inspect_err(|error| {
            let subject = x509_parser::parse_x509_certificate(own).map(|(_, own)| own.subject().to_string());
            let why = match error {
                Error::InvalidCertificate(rustls::CertificateError::Other(_)) => {
                    format!("it must be of version 3, and no CA's; issue it with basicConstraints=CA:FALSE ({error})")
                }
                _ => error.to_string(),
            };
            tracing::info!(subject = ?subject.unwrap_or_default(), "a client certificate is refused: {why}");
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.current()?.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.current()?.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.current().map(|current| current.supported_verify_schemes()).unwrap_or_default()
    }
}

/// Keeps a client's certificates with its connection.
pub struct KeepCertificates;

#[async_trait::async_trait]
impl TlsAccept for KeepCertificates {
    async fn handshake_complete_callback(&self, tls: &TlsRef) -> Option<Arc<dyn Any + Send + Sync>> {
        Some(Arc::new(Presented::new(tls.peer_cert_chain_der()?.to_vec())))
    }
}
