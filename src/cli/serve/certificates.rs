//! The listeners' certificates, which follow their files.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use pingora::listeners::tls::TlsSettings;
use pingora::utils::tls::parse_x509;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::client_certificates::KeepCertificates;
use crate::config::{Config, KeyPair};
use crate::telemetry::METRICS;

#[derive(Clone)]
pub struct Certificates {
    pub queries: Option<Arc<Certificate>>,
    pub admin: Option<Arc<Certificate>>,
}

#[derive(Debug)]
pub struct Certificate {
    listener: &'static str,
    current: ArcSwap<CertifiedKey>,
    problem: Mutex<Option<String>>,
}

impl Certificates {
    pub fn load(config: &Config) -> anyhow::Result<Self> {
        let load = |listener, files: &Option<KeyPair>| {
            let key = files.as_ref().map(KeyPair::load).transpose().map_err(anyhow::Error::msg)?;
            anyhow::Ok(key.map(|key| {
                Arc::new(Certificate { listener, current: ArcSwap::from_pointee(key), problem: None.into() })
            }))
        };
        Ok(Self { queries: load("queries", &config.tls)?, admin: load("admin", &config.admin.tls)? })
    }

    /// Blocks on the files.
    pub fn refresh(&self, config: &Config) {
        for (certificate, files) in [(&self.queries, &config.tls), (&self.admin, &config.admin.tls)] {
            if let (Some(certificate), Some(files)) = (certificate, files) {
                certificate.refresh(files);
            }
        }
    }
}

impl Certificate {
    pub fn settings(self: &Arc<Self>) -> TlsSettings {
        let mut settings =
            TlsSettings::with_callbacks(Box::new(KeepCertificates)).expect("with rustls, it reads nothing");
        settings.set_cert_resolver(self.clone());
        settings
    }

    /// A renewal writes two files, and between them the pair does not match.
    fn refresh(&self, files: &KeyPair) {
        let (listener, loaded) = (self.listener, files.load());
        let known_problem = std::mem::replace(&mut *self.problem.lock(), loaded.as_ref().err().cloned());
        match loaded {
            Ok(new) if new.cert != self.current.load().cert => {
                self.current.store(Arc::new(new));
                tracing::info!(listener, "a new certificate is in use");
            }
            Err(problem) if known_problem.as_ref() != Some(&problem) => {
                tracing::warn!(listener, "the old certificate stays in use: {problem}");
            }
            _ => {}
        }
        if let Some(leaf) = self.current.load().cert.first() {
            METRICS
                .certificate_expiry
                .with_label_values(&[listener])
                .set(parse_x509(leaf).validity.not_after.timestamp());
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.current.load_full())
    }
}
