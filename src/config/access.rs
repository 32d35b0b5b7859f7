//! The admin listener, and who may use it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use serde::Deserialize;
use serde_saphyr::Spanned;
use subtle::ConstantTimeEq;

use super::checker::{Checker, Value};
use super::roles::{Grant, Role};
use super::sign_in::{LdapSection, LdapSettings, OidcSection, OidcSettings, check_ldap, check_oidc};
use super::tls::{KeyPair, ListenerTlsSection, check_listener};
use super::values::{self, Name, Secret};

#[derive(Debug)]
pub struct AdminSettings {
    pub listen: SocketAddr,
    pub tls: Option<KeyPair>,
    pub tokens: Vec<(Secret, Grant)>,
    /// Each with the hash of the password.
    pub users: Vec<(Secret, Grant)>,
    pub networks: Vec<(IpNet, Grant)>,
    pub oidc: Option<Arc<OidcSettings>>,
    pub ldap: Option<Arc<LdapSettings>>,
}

impl AdminSettings {
    pub fn is_local_only(&self) -> bool {
        self.tokens.is_empty()
            && self.users.is_empty()
            && self.networks.is_empty()
            && self.oidc.is_none()
            && self.ldap.is_none()
    }

    /// The entry of the token in this `Authorization` value.
    pub fn token_in(&self, authorization: &[u8]) -> Option<&(Secret, Grant)> {
        let (_, sent) = authorization
            .split_at_checked(7)
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "))?;
        self.tokens.iter().find(|(token, _)| token.0.as_bytes().ct_eq(sent.trim_ascii()).into())
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AdminSection {
    listen: Value,
    tls: Option<Spanned<ListenerTlsSection>>,
    tokens: Option<Vec<Spanned<TokenSection>>>,
    users: Option<Vec<Spanned<UserSection>>>,
    allow_networks: Option<Vec<Spanned<NetworkSection>>>,
    oidc: Option<Spanned<OidcSection>>,
    ldap: Option<Spanned<LdapSection>>,
}

macro_rules! grant_section {
    ($section:ident { $($field:ident),* }) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct $section {
            $($field: Value,)*
            role: Value,
            see_sql: Value,
        }
    };
}

grant_section!(TokenSection { name, token });
grant_section!(UserSection { name, password_hash });
grant_section!(NetworkSection { network });

impl AdminSection {
    pub fn check(self, default_address: IpAddr, checker: &mut Checker) -> AdminSettings {
        let listen = checker.get("admin.listen", &self.listen, values::address);
        let listen = listen.unwrap_or((default_address, 8090).into());
        let tls = check_listener("admin.tls", self.tls.as_ref(), checker);
        if let Some(section) =
            self.tls.as_ref().filter(|tls| tls.value.client_ca.is_some() || tls.value.client_crl.is_some())
        {
            checker.report(
                "admin.tls",
                section,
                "takes no client certificates; only the query port's tls does",
            );
        }
        let oidc = self.oidc.and_then(|section| check_oidc(&section, checker)).map(Arc::new);
        let ldap = self.ldap.and_then(|section| check_ldap(&section, checker)).map(Arc::new);
        let mut admin =
            AdminSettings { listen, tls, oidc, ldap, tokens: vec![], users: vec![], networks: vec![] };
        for (index, section) in self.tokens.iter().flatten().enumerate() {
            let (key, TokenSection { name, token, role, see_sql }) =
                (format!("admin.tokens[{index}]"), &section.value);
            let name = checker.require(section, &format!("{key}.name"), name, Name::check);
            let token = checker.require(section, &format!("{key}.token"), token, |text| {
                if text.len() < 16 || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
                    Err("expected at least 16 ASCII characters with no space, as from `openssl rand -hex 16`")
                } else if admin.tokens.iter().any(|(other, _)| other.0 == text) {
                    Err("expected a token that no other entry has")
                } else {
                    values::secret(text)
                }
            });
            admin.tokens.extend(token.zip(grant(checker, &key, name, role, see_sql)));
        }
        for (index, section) in self.users.iter().flatten().enumerate() {
            let (key, UserSection { name, password_hash, role, see_sql }) =
                (format!("admin.users[{index}]"), &section.value);
            let name = checker.require(section, &format!("{key}.name"), name, |text| {
                match text.contains(':') || admin.users.iter().any(|(_, other)| other.name == text) {
                    true => Err("expected a name with no colon that no other user has"),
                    false => Name::check(text),
                }
            });
            let hash = checker.require(section, &format!("{key}.password_hash"), password_hash, |text| {
                let parsed = argon2::PasswordHash::new(text).ok();
                match parsed.filter(|parsed| text.starts_with("$argon2") && parsed.hash.is_some()) {
                    Some(_) => values::secret(text),
                    None => Err("expected the output of `segue hash-password`, in quotes"),
                }
            });
            admin.users.extend(hash.zip(grant(checker, &key, name, role, see_sql)));
        }
        for (index, section) in self.allow_networks.iter().flatten().enumerate() {
            let (key, NetworkSection { network, role, see_sql }) =
                (format!("admin.allow_networks[{index}]"), &section.value);
            let network = checker.require(section, &format!("{key}.network"), network, values::network);
            let name = network.map(|network| network.to_string());
            let grant = grant(checker, &key, name, role, see_sql);
            if grant.as_ref().is_some_and(|grant| grant.role == Role::User) {
                checker.report(
                    &format!("{key}.role"),
                    section,
                    "expected admin or viewer, since a network names no user",
                );
            }
            admin.networks.extend(network.zip(grant));
        }
        admin
    }
}

fn grant(
    checker: &mut Checker,
    key: &str,
    name: Option<String>,
    role: &Value,
    see_sql: &Value,
) -> Option<Grant> {
    let roles = values::choice(&[("admin", Role::Admin), ("viewer", Role::Viewer), ("user", Role::User)]);
    let role = checker.get(&format!("{key}.role"), role, roles).unwrap_or(Role::Viewer);
    let see_sql =
        checker.get(&format!("{key}.see_sql"), see_sql, values::flag).unwrap_or(role != Role::Viewer);
    Some(Grant { name: name?, role, see_sql })
}
