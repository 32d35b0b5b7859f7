//! The providers through which people sign in to the console and the API.

use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde_saphyr::Spanned;
use url::{Host, Url};

use super::checker::{Checker, Value};
use super::roles::{Roles, RolesSection};
use super::tls::certificates;
use super::values::{self, Secret};

pub const USER_MARK: &str = "{user}";
pub const DN_MARK: &str = "{dn}";

#[derive(Debug)]
pub struct OidcSettings {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    pub redirect_url: Option<Url>,
    pub scopes: Vec<String>,
    /// Those that a script's token may have.
    pub audiences: Vec<String>,
    pub user_claim: String,
    pub groups_claim: String,
    /// These three stand in for what discovery says.
    pub authorization_url: Option<Url>,
    pub token_url: Option<Url>,
    pub keys_url: Option<Url>,
    /// In place of the system's.
    pub ca: Option<Vec<CertificateDer<'static>>>,
    pub roles: Roles,
}

#[derive(Debug)]
pub struct LdapSettings {
    pub url: Url,
    pub start_tls: bool,
    pub ca: Option<Vec<CertificateDer<'static>>>,
    /// The account that searches, with its password.
    pub bind: Option<(String, Secret)>,
    pub base_dn: Option<String>,
    pub user_filter: String,
    /// With it, a user binds with no search.
    pub user_dn: Option<String>,
    /// The first that an entry has is its user's name.
    pub name_attributes: Vec<String>,
    pub groups_attribute: String,
    pub group_filter: Option<String>,
    pub roles: Roles,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OidcSection {
    issuer: Value,
    client_id: Value,
    client_secret: Value,
    redirect_url: Value,
    scopes: Option<Vec<Value>>,
    audiences: Option<Vec<Value>>,
    user_claim: Value,
    groups_claim: Value,
    authorization_url: Value,
    token_url: Value,
    keys_url: Value,
    ca: Value,
    #[serde(default)]
    roles: RolesSection,
}

/// Over plain HTTP, anybody on the way could swap the provider's keys.
pub fn provider_url(text: &str) -> Result<Url, &'static str> {
    let is_local = |url: &Url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let is_safe = |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_local(url));
    Url::parse(text)
        .ok()
        .filter(is_safe)
        .ok_or("expected a URL that starts with https://, unless it is on this host")
}

pub(super) fn check_oidc(section: &Spanned<OidcSection>, checker: &mut Checker) -> Option<OidcSettings> {
    let (oidc, folder, key) = (&section.value, checker.folder(), |name| format!("admin.oidc.{name}"));
    let [authorization_url, token_url, keys_url] = [
        ("authorization_url", &oidc.authorization_url),
        ("token_url", &oidc.token_url),
        ("keys_url", &oidc.keys_url),
    ]
    .map(|(name, value)| checker.get(&key(name), value, provider_url));
    let needs_discovery =
        [&oidc.authorization_url, &oidc.token_url, &oidc.keys_url].iter().any(|it| it.is_none());
    let issuer = checker.require(section, &key("issuer"), &oidc.issuer, |text| match needs_discovery {
        true if text.contains("/.well-known/") => {
            Err("expected the issuer, without /.well-known/ and what follows")
        }
        true => provider_url(text).map(|_| text.to_owned()),
        false => values::text(text),
    });
    let client_id = checker.require(section, &key("client_id"), &oidc.client_id, values::text);
    let mut scopes = checker.list(&key("scopes"), &oidc.scopes, values::text);
    if oidc.scopes.is_none() {
        scopes.extend(["profile", "email"].map(String::from));
    }
    if !scopes.iter().any(|scope| scope == "openid") {
        scopes.insert(0, "openid".to_owned());
    }
    let mut audiences = checker.list(&key("audiences"), &oidc.audiences, values::text);
    audiences.extend(client_id.clone());
    Some(OidcSettings {
        client_secret: checker.get(&key("client_secret"), &oidc.client_secret, values::secret),
        redirect_url: checker.get(&key("redirect_url"), &oidc.redirect_url, |text| {
            let url = Url::parse(text).ok().filter(|url| url.path() == "/oidc/callback" && url.has_host());
            url.ok_or("expected the console's address, followed by /oidc/callback")
        }),
        user_claim: checker
            .get(&key("user_claim"), &oidc.user_claim, values::text)
            .unwrap_or("sub".to_owned()),
        groups_claim: checker
            .get(&key("groups_claim"), &oidc.groups_claim, values::text)
            .unwrap_or("groups".to_owned()),
        ca: checker.get(&key("ca"), &oidc.ca, |file| certificates(&folder.join(file))),
        roles: oidc.roles.check((&key("roles"), section), str::to_owned, false, checker),
        scopes,
        audiences,
        authorization_url,
        token_url,
        keys_url,
        issuer: issuer?,
        client_id: client_id?,
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LdapSection {
    url: Value,
    start_tls: Value,
    ca: Value,
    bind_dn: Value,
    bind_password: Value,
    base_dn: Value,
    user_filter: Value,
    user_dn: Value,
    name_attribute: Value,
    groups_attribute: Value,
    group_filter: Value,
    #[serde(default)]
    roles: RolesSection,
}

pub(super) fn check_ldap(section: &Spanned<LdapSection>, checker: &mut Checker) -> Option<LdapSettings> {
    let (ldap, folder, key) = (&section.value, checker.folder(), |name| format!("admin.ldap.{name}"));
    let url = checker.require(section, &key("url"), &ldap.url, |text| {
        let is_bare = |url: &Url| url.has_host() && url.username().is_empty() && url.path().len() <= 1;
        let url =
            Url::parse(text).ok().filter(|url| matches!(url.scheme(), "ldap" | "ldaps") && is_bare(url));
        url.ok_or("expected ldaps://HOST or ldap://HOST, with or without a port")
    });
    let bind = (ldap.bind_dn.is_some() || ldap.bind_password.is_some()).then(|| {
        let name = checker.require(section, &key("bind_dn"), &ldap.bind_dn, values::text);
        name.zip(checker.require(section, &key("bind_password"), &ldap.bind_password, values::secret))
    });
    let start_tls = checker.get(&key("start_tls"), &ldap.start_tls, values::flag).unwrap_or(true);
    let name_attribute = checker.get(&key("name_attribute"), &ldap.name_attribute, values::text);
    Some(LdapSettings {
        ca: checker.get(&key("ca"), &ldap.ca, |file| certificates(&folder.join(file))),
        bind: bind.flatten(),
        base_dn: checker.get(&key("base_dn"), &ldap.base_dn, values::text),
        user_filter: checker
            .get(&key("user_filter"), &ldap.user_filter, filter(&[USER_MARK]))
            .unwrap_or("(|(uid={user})(sAMAccountName={user}))".to_owned()),
        user_dn: checker.get(&key("user_dn"), &ldap.user_dn, |text| {
            text.contains(USER_MARK).then(|| text.to_owned()).ok_or("expected a name with {user} in it")
        }),
        name_attributes: name_attribute
            .map_or(vec!["sAMAccountName".to_owned(), "uid".to_owned()], |name| vec![name]),
        groups_attribute: checker
            .get(&key("groups_attribute"), &ldap.groups_attribute, values::text)
            .unwrap_or("memberOf".to_owned()),
        group_filter: checker.get(&key("group_filter"), &ldap.group_filter, filter(&[USER_MARK, DN_MARK])),
        roles: ldap.roles.check(
            (&key("roles"), section),
            normal_dn,
            ldap.groups_attribute.is_none(),
            checker,
        ),
        start_tls: start_tls && url.as_ref()?.scheme() == "ldap",
        url: url?,
    })
}

fn filter(marks: &[&str]) -> impl Fn(&str) -> Result<String, String> {
    move |text| {
        let is_valid = marks.iter().any(|mark| text.contains(mark)) && ldap3::parse_filter(text).is_ok();
        is_valid.then(|| text.to_owned()).ok_or(format!(
            "expected a valid LDAP filter, with matching brackets and {} in it",
            marks.join(" or ")
        ))
    }
}

/// A directory ignores letter case, and the spaces after a comma that is not escaped.
fn normal_dn(dn: &str) -> String {
    let (mut normal, mut is_escaped, mut is_between) = (String::new(), false, false);
    for letter in dn.to_lowercase().chars() {
        if !(is_between && letter == ' ') {
            normal.push(letter);
            is_between = letter == ',' && !is_escaped;
            is_escaped = letter == '\\' && !is_escaped;
        }
    }
    normal
}
