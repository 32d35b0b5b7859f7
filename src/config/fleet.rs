//! Settings of backends and probes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::HeaderValue;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::RoutingSettings;
use super::checker::{Checker, Value};
use super::hooks::{OnDemandSection, check_on_demand};
use super::tls::{BackendTls, BackendTlsSection, check_backend};
use super::values::{self, MAX_WEIGHT, Name, Secret};
use crate::engine::{BaseUrl, Engine};

#[derive(Clone, Debug)]
pub struct BackendSettings {
    pub name: String,
    pub url: BaseUrl,
    pub external_url: Option<BaseUrl>,
    pub group: String,
    pub weight: u32,
    pub engine: Option<Engine>,
    /// Ask the backend for gzip, because the network to it is slower than its compression.
    pub gzip: bool,
    pub credentials: Option<Credentials>,
    /// In lower case. `None` if they are to be learnt.
    pub catalogs: Option<Arc<BTreeSet<String>>>,
    /// `None` takes the default, like the next.
    pub tls: Option<Arc<BackendTls>>,
    pub unchecked_passwords: Option<bool>,
    pub on_demand: Option<Arc<super::OnDemand>>,
    /// It stands for one backend at each address of its URL's host.
    pub discover: bool,
    /// The file or flag that declares it, for whoever tries to edit it through the API.
    pub declared_in: String,
}

impl BackendSettings {
    pub fn new(name: String, url: BaseUrl, group: String, declared_in: String) -> Self {
        let (external_url, engine, credentials) = (None, None, None);
        Self {
            name,
            url,
            external_url,
            group,
            weight: 1,
            engine,
            gzip: false,
            credentials,
            catalogs: None,
            tls: None,
            unchecked_passwords: None,
            on_demand: None,
            discover: false,
            declared_in,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BackendSection {
    name: Value,
    url: Value,
    external_url: Value,
    group: Value,
    weight: Value,
    engine: Value,
    gzip: Value,
    tls: Option<Spanned<BackendTlsSection>>,
    unchecked_passwords: Value,
    catalogs: Option<Vec<Value>>,
    on_demand: Option<Spanned<OnDemandSection>>,
    discover: Value,
    credentials: Option<Spanned<CredentialsSection>>,
}

pub(super) fn check_backends(
    sections: Vec<Spanned<BackendSection>>,
    routing: &RoutingSettings,
    probes: &ProbeSettings,
    checker: &mut Checker,
) -> Vec<BackendSettings> {
    let (mut backends, mut names) = (Vec::new(), BTreeSet::new());
    for (index, section) in sections.iter().enumerate() {
        let key = |field| format!("backends[{index}].{field}");
        let fields = &section.value;
        let name = checker.require(section, &key("name"), &fields.name, |name| {
            let taken = !names.insert(name.to_owned());
            if taken { Err("expected a name that no other backend has") } else { Name::check(name) }
        });
        let url = checker.require(section, &key("url"), &fields.url, str::parse);
        let external_url = checker.get(&key("external_url"), &fields.external_url, str::parse);
        let group = checker.get(&key("group"), &fields.group, Name::check);
        let weight = checker.get(&key("weight"), &fields.weight, values::number(0..=MAX_WEIGHT));
        let engine = checker.get(&key("engine"), &fields.engine, str::parse);
        let gzip = checker.get(&key("gzip"), &fields.gzip, values::flag);
        let credentials = check_credentials(&key("credentials"), fields.credentials.as_ref(), checker);
        let catalogs =
            checker.list(&key("catalogs"), &fields.catalogs, |name| Name::check(&name.to_lowercase()));
        // Every cluster has that one.
        let catalogs = fields
            .catalogs
            .as_ref()
            .map(|_| Arc::new(catalogs.into_iter().chain(["system".into()]).collect()));
        let tls = fields.tls.as_ref().map(|section| check_backend(&key("tls"), section, checker));
        let unchecked_passwords =
            checker.get(&key("unchecked_passwords"), &fields.unchecked_passwords, values::flag);
        if let Some(section) =
            fields.tls.as_ref().filter(|_| url.as_ref().is_some_and(|url: &BaseUrl| !url.tls))
        {
            checker.report(&key("tls"), section, "expected a url that starts with https://");
        }
        let on_demand = fields.on_demand.as_ref().map(|section| {
            if !probes.enabled {
                checker.report(&key("on_demand"), section, "needs probes, which show when the cluster is up");
            }
            Arc::new(check_on_demand(&key("on_demand"), section, checker))
        });
        let discover = checker.get(&key("discover"), &fields.discover, |text| match values::flag(text)? {
            true if on_demand.is_some() => Err("expected discover or on_demand, not both"),
            true if url.as_ref().is_some_and(|url| url.host.parse::<std::net::IpAddr>().is_ok()) => {
                Err("needs a url with a host's name, not an address")
            }
            discover => Ok(discover),
        });
        let (Some(name), Some(url)) = (name, url) else { continue };
        backends.push(BackendSettings {
            name,
            url,
            external_url,
            group: group.unwrap_or_else(|| routing.default_group.clone()),
            weight: weight.unwrap_or(1),
            engine,
            gzip: gzip.unwrap_or(false),
            credentials,
            catalogs,
            tls,
            unchecked_passwords,
            on_demand,
            discover: discover.unwrap_or(false),
            declared_in: checker.file().display().to_string(),
        });
    }
    backends
}

/// For backends that don't say, such as those in the database.
#[derive(Clone, Debug)]
pub struct BackendDefaults {
    pub tls: Arc<BackendTls>,
    pub unchecked_passwords: bool,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DefaultsSection {
    tls: Option<Spanned<BackendTlsSection>>,
    unchecked_passwords: Value,
}

impl DefaultsSection {
    pub fn check(self, checker: &mut Checker) -> BackendDefaults {
        BackendDefaults {
            tls: self
                .tls
                .map(|section| check_backend("backend_defaults.tls", &section, checker))
                .unwrap_or_default(),
            unchecked_passwords: checker
                .get("backend_defaults.unchecked_passwords", &self.unchecked_passwords, values::flag)
                .unwrap_or(false),
        }
    }
}

/// Who Segue is when it calls a cluster on its own account.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub user: String,
    pub password: Option<Secret>,
    pub authorization: Option<HeaderValue>,
}

impl Credentials {
    pub fn without_login() -> Self {
        Self { user: "segue".to_owned(), password: None, authorization: None }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CredentialsSection {
    user: Value,
    password: Value,
    token: Value,
}

fn check_credentials(
    key: &str,
    section: Option<&Spanned<CredentialsSection>>,
    checker: &mut Checker,
) -> Option<Credentials> {
    let section = section?;
    let fields = &section.value;
    let user = checker.require(section, &format!("{key}.user"), &fields.user, Name::check)?;
    let password = checker.get(&format!("{key}.password"), &fields.password, values::secret);
    let token = checker.get(&format!("{key}.token"), &fields.token, |token| match password {
        Some(_) => Err("expected a password or a token, not both"),
        None => format!("Bearer {token}").parse().map_err(|_| "expected a token on one line"),
    });
    let basic = password.as_ref().and_then(|Secret(password)| {
        format!(
            "Basic {}",
            BASE64_STANDARD.encode(crate::engine::header_bytes(&format!("{user}:{password}")))
        )
        .parse()
        .ok()
    });
    let mut authorization: Option<HeaderValue> = token.or(basic);
    if let Some(value) = &mut authorization {
        value.set_sensitive(true);
    }
    Some(Credentials { user, password, authorization })
}

#[derive(Clone, Debug)]
pub struct ProbeSettings {
    pub enabled: bool,
    pub interval: Duration,
    pub timeout: Duration,
    /// For backends that have none of their own.
    pub credentials: Credentials,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ProbesSection {
    enabled: Value,
    interval: Value,
    timeout: Value,
    credentials: Option<Spanned<CredentialsSection>>,
}

impl ProbesSection {
    pub fn check(self, checker: &mut Checker) -> ProbeSettings {
        ProbeSettings {
            enabled: checker.get("probes.enabled", &self.enabled, values::flag).unwrap_or(true),
            interval: checker
                .get("probes.interval", &self.interval, values::duration)
                .unwrap_or(Duration::from_secs(1)),
            timeout: checker
                .get("probes.timeout", &self.timeout, values::duration)
                .unwrap_or(Duration::from_millis(1500)),
            credentials: check_credentials("probes.credentials", self.credentials.as_ref(), checker)
                .unwrap_or_else(Credentials::without_login),
        }
    }
}
