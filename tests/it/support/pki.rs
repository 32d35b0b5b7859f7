//! One certificate authority for the whole run.

use std::sync::{Arc, LazyLock};

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair as _};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

pub static CA: LazyLock<CertifiedIssuer<'static, KeyPair>> = LazyLock::new(|| {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "Segue's tests");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
});

/// A key and a certificate for this host, as PEM.
pub fn issue() -> String {
    issue_for(CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()]).unwrap())
}

pub fn issue_for(params: CertificateParams) -> String {
    let key = KeyPair::generate().unwrap();
    key.serialize_pem() + &params.signed_by(&key, &CA).unwrap().pem()
}

/// An identity provider's.
pub struct TokenKey(&'static str, EcdsaKeyPair);

impl TokenKey {
    pub fn new(id: &'static str) -> Self {
        let der = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der();
        Self(id, EcdsaKeyPair::from_pkcs8(&ES256, &der, &SystemRandom::new()).unwrap())
    }

    pub fn sign(&self, claims: &Value) -> String {
        let signed = [&json!({"alg": "ES256", "kid": self.0}), claims]
            .map(|part| BASE64.encode(part.to_string()))
            .join(".");
        format!("{signed}.{}", BASE64.encode(self.1.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()))
    }

    pub fn public(&self) -> Value {
        let (x, y) = self.1.public_key().as_ref()[1..].split_at(32);
        json!({"kty": "EC", "crv": "P-256", "kid": self.0, "x": BASE64.encode(x), "y": BASE64.encode(y)})
    }
}

pub fn der(pem: &str) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()
}

/// It asks clients for a certificate, and does not insist.
pub fn acceptor() -> TlsAcceptor {
    pingora::tls::install_default_crypto_provider();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap();
    let (pem, mut roots) = (issue(), rustls::RootCertStore::empty());
    roots.add(CA.der().clone()).unwrap();
    let verifier =
        rustls::server::WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone())
            .allow_unauthenticated()
            .build()
            .unwrap();
    let server = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier);
    Arc::new(
        server
            .with_single_cert(vec![der(&pem)], PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap())
            .unwrap(),
    )
    .into()
}
