//! Checked settings, and how the file becomes them. docs/configuration.md describes every key.

mod access;
mod cache;
mod checker;
mod client_certificates;
mod database;
mod engines;
mod fleet;
mod group_keys;
mod groups;
mod hooks;
mod host;
mod java_regex;
mod notifications;
mod preflight;
mod reload;
mod roles;
mod routing;
mod scaling;
mod server;
mod sign_in;
mod signing_key;
mod telemetry;
mod text_file;
mod tls;
mod values;
pub mod yaml;
mod yaml_shape;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde::Deserialize;
use serde_saphyr::Spanned;

pub use access::AdminSettings;
pub use cache::CacheSettings;
pub use checker::{Problem, Problems};
pub use client_certificates::{IdentitySettings, SUBJECT_PARTS, UserMapping};
pub use database::{DatabaseKind, DatabaseUrl, TlsOptions, chooses_host};
pub use fleet::{BackendDefaults, BackendSettings, Credentials, ProbeSettings};
pub use group_keys::GroupKeys;
pub use groups::{Balancer, GroupSettings, Pause, ShadowSettings};
pub use hooks::{Hook, OnDemand};
pub use host::MEMORY_LIMIT;
pub use java_regex::JavaPattern;
pub use notifications::{MailSecurity, MailSettings, NoticeSettings};
pub use preflight::{CostSettings, PlanCheckerSettings};
pub use roles::{Grant, Person, Role, Roles};
pub use routing::{Dialect, ExternalSettings, RoutingSettings, RuleSettings, SelectorSettings};
pub use scaling::ScalingSettings;
pub use server::{HistorySettings, KeptSql, Limits, Timeouts};
pub use sign_in::{DN_MARK, LdapSettings, OidcSettings, USER_MARK, provider_url};
pub use telemetry::{LogSettings, TraceSettings};
pub use text_file::{read_properties, read_text};
pub use tls::{BackendTls, KeyPair, roots, tls_provider};
pub use values::{MAX_WEIGHT, Name, Secret, address, choice, duration, number, or_none};

use crate::engine::BaseUrl;
use checker::{Checker, Value};

#[derive(Debug)]
pub struct Config {
    pub listen: SocketAddr,
    pub tls: Option<KeyPair>,
    /// Set if the query port asks for client certificates.
    pub identity: Option<IdentitySettings>,
    pub public_url: Option<BaseUrl>,
    pub trusted_proxies: Vec<IpNet>,
    pub threads: usize,
    pub database: DatabaseUrl,
    pub state_dir: PathBuf,
    pub compression: bool,
    pub admin: AdminSettings,
    pub backends: Vec<BackendSettings>,
    pub backend_defaults: BackendDefaults,
    pub routing: RoutingSettings,
    pub probes: ProbeSettings,
    pub timeouts: Timeouts,
    pub limits: Limits,
    pub history: HistorySettings,
    pub notices: NoticeSettings,
    pub log: LogSettings,
    pub traces: Option<TraceSettings>,
    /// Empty if there is none.
    pub file: PathBuf,
    /// Of what the file says, less what is usually a host's own.
    pub digest: u64,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map of settings")]
struct File {
    listen: Value,
    tls: Option<Spanned<tls::ListenerTlsSection>>,
    identity: Option<Spanned<client_certificates::IdentitySection>>,
    public_url: Value,
    trusted_proxies: Option<Vec<Value>>,
    threads: Value,
    database: Value,
    state_dir: Value,
    compression: Value,
    admin: Option<access::AdminSection>,
    backends: Option<Vec<Spanned<fleet::BackendSection>>>,
    backend_defaults: Option<fleet::DefaultsSection>,
    groups: Option<groups::GroupSections>,
    routing: Option<routing::RoutingSection>,
    engines: Option<std::collections::BTreeMap<String, Spanned<engines::EngineSection>>>,
    probes: Option<fleet::ProbesSection>,
    timeouts: Option<server::TimeoutsSection>,
    limits: Option<server::LimitsSection>,
    history: Option<server::HistorySection>,
    notices: Option<notifications::NoticesSection>,
    log: Option<telemetry::LogSection>,
    traces: Option<Spanned<telemetry::TracesSection>>,
}

impl Config {
    /// With no file, every setting has its default.
    pub fn load(path: Option<&Path>) -> Result<Self, Problems> {
        let Some(path) = path else { return Self::parse("", Path::new(""), &environment) };
        let text = read_text(path)?;
        // A failed command leaves such a file, and taking it would drop every backend.
        if text.trim().is_empty() {
            let message = "is empty; for the default settings, leave a comment in it".to_owned();
            return Err(Problems::one(path, Problem { line: None, key: String::new(), message }));
        }
        Self::parse(&text, path, &environment)
    }

    pub fn parse(
        text: &str,
        path: &Path,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, Problems> {
        let file: File = yaml::parse::<Option<File>>(text, path)?.unwrap_or_default();
        let mut checker = Checker::new(path, environment);
        let config = file.check(&mut checker);
        checker.finish(Config { digest: digest_of(text, path), ..config })
    }
}

impl File {
    fn check(self, checker: &mut Checker) -> Config {
        // systemd sets this, and usually makes the folder of the file read-only.
        let default_state_dir =
            checker.variable("STATE_DIRECTORY").map_or_else(|| checker.folder(), PathBuf::from);
        let state_dir = checker.get("state_dir", &self.state_dir, values::text);
        let state_dir = state_dir.map_or(default_state_dir, |dir| checker.folder().join(dir));
        let folder = checker.folder();
        let address = host::default_address(checker);
        let listen = checker.get("listen", &self.listen, values::address).unwrap_or((address, 8080).into());
        let mut routing = self.routing.unwrap_or_default().check(self.groups.unwrap_or_default(), checker);
        routing.engines = engines::check_engines(self.engines.unwrap_or_default(), checker);
        let probes = self.probes.unwrap_or_default().check(checker);
        Config {
            listen,
            tls: tls::check_listener("tls", self.tls.as_ref(), checker),
            identity: client_certificates::check_identity(self.tls.as_ref(), self.identity.as_ref(), checker),
            public_url: checker.get("public_url", &self.public_url, str::parse),
            trusted_proxies: checker.list("trusted_proxies", &self.trusted_proxies, values::network),
            threads: checker
                .get("threads", &self.threads, values::number(1..=1024))
                .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)),
            database: checker
                .get("database", &self.database, |text| DatabaseUrl::parse(text, &folder))
                .unwrap_or_else(|| DatabaseUrl::sqlite(&state_dir.join("segue.db"))),
            state_dir,
            compression: checker.get("compression", &self.compression, values::flag).unwrap_or(true),
            admin: self.admin.unwrap_or_default().check(address, checker),
            backends: fleet::check_backends(self.backends.unwrap_or_default(), &routing, &probes, checker),
            backend_defaults: self.backend_defaults.unwrap_or_default().check(checker),
            routing,
            probes,
            timeouts: self.timeouts.unwrap_or_default().check(checker),
            history: self.history.unwrap_or_default().check(checker),
            notices: self.notices.unwrap_or_default().check(checker),
            log: self.log.unwrap_or_default().check(checker),
            traces: self.traces.and_then(|section| telemetry::check_traces(&section, checker)),
            limits: self.limits.unwrap_or_default().check(checker),
            file: checker.file().to_owned(),
            digest: 0,
        }
    }
}

fn digest_of(text: &str, path: &Path) -> u64 {
    let mut said =
        yaml::parse_as_typed(text, path).ok().and_then(|all| all.as_object().cloned()).unwrap_or_default();
    said.get_mut("admin").and_then(|admin| admin.as_object_mut()?.remove("listen"));
    said.retain(|key, value| {
        !["listen", "state_dir", "threads"].contains(&&**key) && *value != serde_json::json!({})
    });
    crate::digest::short_digest(serde_json::json!(said).to_string().as_bytes())
}

fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

#[cfg(test)]
mod manual_tests;
#[cfg(test)]
pub(crate) mod tests;
