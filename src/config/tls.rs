//! Certificates, for the listeners and for backends.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pingora::utils::tls::{CertKey, WrappedX509, parse_x509};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::checker::{Checker, Value};
use super::values;

/// PEM files. One file may hold both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPair {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

pub(super) fn read(file: &Path) -> Result<String, String> {
    super::read_text(file).map_err(|problems| problems.to_string())
}

/// Each is checked here, since Pingora panics on one that it cannot parse.
pub(super) fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(read(file)?.as_bytes()).map(Result::ok).collect();
    let is_valid = |one: &CertificateDer<'static>| rustls::RootCertStore::empty().add(one.clone()).is_ok();
    let found = found.filter(|all| !all.is_empty() && all.iter().all(is_valid));
    found.ok_or_else(|| format!("{}: expected certificates in PEM form", file.display()))
}

pub fn tls_provider() -> Arc<rustls::crypto::CryptoProvider> {
    pingora::tls::install_default_crypto_provider();
    rustls::crypto::CryptoProvider::get_default().expect("it has just been installed").clone()
}

pub fn roots(certificates: &[CertificateDer<'static>]) -> rustls::RootCertStore {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    roots
}

impl KeyPair {
    pub fn load(&self) -> Result<CertifiedKey, String> {
        self.read().map(|(certified, _)| certified)
    }

    fn read(&self) -> Result<(CertifiedKey, PrivateKeyDer<'static>), String> {
        let (chain, name) = (certificates(&self.certificate)?, self.key.display());
        let key = PrivateKeyDer::from_pem_slice(read(&self.key)?.as_bytes())
            .map_err(|_| format!("{name}: expected a private key in PEM form, with no passphrase"))?;
        let certified = CertifiedKey::from_der(chain, key.clone_key(), &tls_provider());
        Ok((
            certified
                .map_err(|error| format!("{name}: expected the key of the first certificate ({error})"))?,
            key,
        ))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ListenerTlsSection {
    certificate: Value,
    key: Value,
    pub client_ca: Value,
    pub client_crl: Value,
}

pub(super) fn check_listener(
    key: &str,
    section: Option<&Spanned<ListenerTlsSection>>,
    checker: &mut Checker,
) -> Option<KeyPair> {
    let section = section?;
    let pair = key_pair(key, section, &section.value.certificate, &section.value.key, checker)?;
    pair.load().map_err(|problem| checker.report(key, section, problem)).ok().map(|_| pair)
}

fn key_pair<S>(
    name: &str,
    section: &Spanned<S>,
    certificate: &Value,
    key: &Value,
    checker: &mut Checker,
) -> Option<KeyPair> {
    let certificate = checker.require(section, &format!("{name}.certificate"), certificate, values::text)?;
    let key = checker.get(&format!("{name}.key"), key, values::text).unwrap_or_else(|| certificate.clone());
    Some(KeyPair { certificate: checker.folder().join(certificate), key: checker.folder().join(key) })
}

#[derive(Debug, Default)]
pub struct BackendTls {
    /// In place of the system's.
    pub ca: Option<Arc<[WrappedX509]>>,
    pub identity: Option<Arc<CertKey>>,
    /// Trino takes the certificate as a login, and so would run every client's query as Segue.
    pub identity_on_queries: bool,
    /// Connections made under other settings are not reused.
    pub digest: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BackendTlsSection {
    ca: Value,
    certificate: Value,
    key: Value,
    certificate_on_queries: Value,
}

pub(super) fn check_backend(
    name: &str,
    section: &Spanned<BackendTlsSection>,
    checker: &mut Checker,
) -> Arc<BackendTls> {
    let (BackendTlsSection { ca, certificate, key, certificate_on_queries }, folder) =
        (&section.value, checker.folder());
    let ca = checker.get(&format!("{name}.ca"), ca, |file| certificates(&folder.join(file)));
    let on_queries = checker
        .get(&format!("{name}.certificate_on_queries"), certificate_on_queries, values::flag)
        .unwrap_or(false);
    let is_wanted = certificate.is_some() || key.is_some() || on_queries;
    let pair = is_wanted.then(|| key_pair(name, section, certificate, key, checker)).flatten();
    let identity =
        pair.and_then(|pair| pair.read().map_err(|problem| checker.report(name, section, problem)).ok());
    let described =
        format!("{ca:?} {:?} {on_queries}", identity.as_ref().map(|(certified, _)| &certified.cert));
    Arc::new(BackendTls {
        digest: crate::digest::short_digest(described.as_bytes()),
        ca: ca.map(|all| all.iter().map(|one| WrappedX509::new(one.to_vec(), parse_x509)).collect()),
        identity: identity.map(|(certified, key)| {
            Arc::new(CertKey::new(
                certified.cert.iter().map(|one| one.to_vec()).collect(),
                key.secret_der().to_vec(),
            ))
        }),
        identity_on_queries: on_queries,
    })
}
