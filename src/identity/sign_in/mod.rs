//! Signing in to the console and the admin API.

mod attempts;
mod ldap;
mod oidc;
mod passwords;
mod provider;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use parking_lot::Mutex;
use ring::hmac;

pub use oidc::{Callback, Flow};
pub use passwords::hash_password;

use crate::config::{AdminSettings, Grant, LdapSettings, Name, OidcSettings, Person, Roles, Secret};
use crate::digest::short_digest;
use provider::Provider;

/// A script sends its password with every call. So does somebody who has just left the directory, for this long.
const TRUST_DIRECTORY_FOR: Duration = Duration::from_secs(60);
/// A login that is forgotten only pays for another check.
const MAX_ACCEPTED: u64 = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum NotSignedIn {
    #[error("The name or the password is wrong.")]
    WrongPassword,
    #[error("The token is refused: {0}.")]
    BadToken(String),
    #[error("{0} has no role in Segue.")]
    NoRole(String),
    #[error("Too many passwords from this address wait to be checked. Try again.")]
    TooMany,
    #[error("{0}.")]
    Unavailable(String),
}

#[derive(Clone)]
pub struct Login {
    pub grant: Grant,
    /// A digest of the settings that it rests on. A session ends when they change.
    pub basis: u64,
}

impl Login {
    fn local((secret, grant): &(Secret, Grant)) -> Self {
        Self { grant: grant.clone(), basis: short_digest(format!("{}\n{}", grant.name, secret.0).as_bytes()) }
    }

    fn of(person: Person, roles: &Roles, basis: u64) -> Result<Self, NotSignedIn> {
        Name::check(&person.name)
            .map_err(|problem| NotSignedIn::BadToken(format!("for its user, Segue {problem}")))?;
        match roles.grant(&person) {
            Some(grant) => Ok(Self { grant, basis }),
            None => {
                tracing::info!(user = person.name, groups = ?person.groups, "somebody with no role tried to sign in");
                Err(NotSignedIn::NoRole(person.name))
            }
        }
    }

    /// Those of all the logins that these settings allow.
    pub fn bases(settings: &AdminSettings) -> impl Iterator<Item = u64> {
        let local = settings.users.iter().chain(&settings.tokens).map(|entry| Self::local(entry).basis);
        local.chain(settings.oidc.as_deref().map(oidc_basis)).chain(settings.ldap.as_deref().map(ldap_basis))
    }

    /// What it grants under today's settings.
    pub fn still_grants(self, settings: &AdminSettings) -> Option<Grant> {
        let bases = [settings.oidc.as_deref().map(oidc_basis), settings.ldap.as_deref().map(ldap_basis)];
        if bases.contains(&Some(self.basis)) {
            return Some(self.grant);
        }
        let local =
            settings.users.iter().chain(&settings.tokens).filter(|(_, grant)| grant.name == self.grant.name);
        local.map(Self::local).find(|login| login.basis == self.basis).map(|login| login.grant)
    }
}

fn oidc_basis(OidcSettings { issuer, client_id, user_claim, groups_claim, roles, .. }: &OidcSettings) -> u64 {
    short_digest(format!("{:?}", (issuer, client_id, user_claim, groups_claim, roles.digest)).as_bytes())
}

fn ldap_basis(LdapSettings { base_dn, user_filter, user_dn, roles, .. }: &LdapSettings) -> u64 {
    short_digest(format!("{:?}", (base_dn, user_filter, user_dn, roles.digest)).as_bytes())
}

pub struct SignIn {
    attempts: attempts::Attempts,
    key: hmac::Key,
    /// By a keyed digest of the basis, the name and the password.
    accepted: Cache<Vec<u8>, Login>,
    provider: Mutex<Option<Arc<Provider>>>,
}

impl Default for SignIn {
    fn default() -> Self {
        Self {
            attempts: attempts::Attempts::default(),
            key: hmac::Key::new(hmac::HMAC_SHA256, &crate::link::random::<32>()),
            accepted: Cache::builder().max_capacity(MAX_ACCEPTED).time_to_live(TRUST_DIRECTORY_FOR).build(),
            provider: Mutex::default(),
        }
    }
}

impl SignIn {
    /// One of `admin.tokens`.
    pub fn by_own_token(settings: &AdminSettings, token: &str) -> Option<Login> {
        settings.token_in(format!("Bearer {token}").as_bytes()).map(Login::local)
    }

    /// One of `admin.tokens`, or the OIDC provider's.
    pub async fn by_token(&self, settings: &AdminSettings, token: &str) -> Result<Login, NotSignedIn> {
        match (Self::by_own_token(settings, token), &settings.oidc) {
            (Some(login), _) => Ok(login),
            (None, Some(oidc)) if token.contains('.') => Login::of(
                oidc::bearer(self.provider(oidc)?.as_ref(), token).await?,
                &oidc.roles,
                oidc_basis(oidc),
            ),
            _ => Err(NotSignedIn::BadToken("it is not one of admin.tokens".to_owned())),
        }
    }

    /// A name in `admin.users` is never looked up in the directory, so it works while that is down.
    pub async fn by_password(
        &self,
        settings: &AdminSettings,
        caller: IpAddr,
        (name, password): (String, String),
    ) -> Result<Login, NotSignedIn> {
        let local = settings.users.iter().find(|(_, grant)| grant.name == name);
        let directory = settings.ldap.as_deref().filter(|_| local.is_none());
        let basis = local.map(|user| Login::local(user).basis).or(directory.map(ldap_basis));
        let key =
            hmac::sign(&self.key, format!("{:?}", (basis, &name, &password)).as_bytes()).as_ref().to_vec();
        let check = async {
            let login = match directory {
                Some(ldap) => {
                    Login::of(ldap::person(ldap, &name, &password).await?, &ldap.roles, ldap_basis(ldap))?
                }
                // An unknown name takes as long as a known one.
                None => {
                    let (hash, _) = local.or(settings.users.first()).ok_or(NotSignedIn::WrongPassword)?;
                    let matches = passwords::matches(hash.clone(), password.clone()).await;
                    Login::local(local.filter(|_| matches).ok_or(NotSignedIn::WrongPassword)?)
                }
            };
            self.accepted.insert(key.clone(), login.clone());
            Ok(login)
        };
        let known = || self.accepted.get(&key);
        let login = self.attempts.make((caller, &name), directory.is_some(), known, check).await;
        if let Err(NotSignedIn::WrongPassword) = login {
            tracing::info!(client = %caller, user = ?name.chars().take(64).collect::<String>(), "a wrong name or password");
        }
        let login = login?;
        // A reload may have changed the role.
        Ok(local.map_or(login, Login::local))
    }

    /// Where to send a browser, to sign in at the provider.
    pub async fn begin_oidc(
        &self,
        settings: &Arc<OidcSettings>,
        flow: &Flow,
    ) -> Result<url::Url, NotSignedIn> {
        oidc::authorization_url(self.provider(settings)?.as_ref(), flow).await
    }

    pub async fn finish_oidc(
        &self,
        settings: &Arc<OidcSettings>,
        flow: &Flow,
        callback: Callback,
    ) -> Result<Login, NotSignedIn> {
        let person = oidc::redeem(self.provider(settings)?.as_ref(), flow, callback).await?;
        Login::of(person, &settings.roles, oidc_basis(settings))
    }

    fn provider(&self, settings: &Arc<OidcSettings>) -> Result<Arc<Provider>, NotSignedIn> {
        let mut known = self.provider.lock();
        match known.as_ref().filter(|provider| Arc::ptr_eq(&provider.settings, settings)) {
            Some(provider) => Ok(provider.clone()),
            None => Ok(known.insert(Arc::new(Provider::new(settings.clone())?)).clone()),
        }
    }
}
