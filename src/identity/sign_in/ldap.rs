//! Checks a password against an LDAP directory, and reads its user's groups.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, Scope, SearchEntry, dn_escape, ldap_escape};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::NotSignedIn;
use crate::config::{DN_MARK, LdapSettings, Name, Person, USER_MARK, roots, tls_provider};

const TIMEOUT: Duration = Duration::from_secs(8);
static CONNECTIONS: Semaphore = Semaphore::const_new(16);
/// No such object, a name that is not valid, inappropriate authentication, invalid credentials, and a locked account.
const REFUSALS: [u32; 6] = [32, 34, 48, 49, 19, 53];

pub(super) async fn person(
    settings: &LdapSettings,
    name: &str,
    password: &str,
) -> Result<Person, NotSignedIn> {
    // A server takes a bind with no password for an anonymous one, and reports success.
    if password.is_empty() || password.starts_with('\0') || Name::check(name.trim()).is_err() {
        return Err(NotSignedIn::WrongPassword);
    }
    let asked = tokio::time::timeout(TIMEOUT, ask(settings, name.trim(), password)).await;
    match asked.unwrap_or_else(|_| Err(anyhow::anyhow!("it did not answer in time"))) {
        Ok(person) => person.ok_or(NotSignedIn::WrongPassword),
        Err(error) => {
            tracing::warn!("the directory at admin.ldap.url cannot check a password: {error:#}");
            Err(NotSignedIn::Unavailable(
                "The LDAP directory cannot check passwords now; Segue's log says why".to_owned(),
            ))
        }
    }
}

async fn ask(settings: &LdapSettings, name: &str, password: &str) -> anyhow::Result<Option<Person>> {
    let _turn = CONNECTIONS.acquire().await?;
    pingora::tls::install_default_crypto_provider();
    let mut options = LdapConnSettings::new().set_starttls(settings.start_tls);
    if let Some(ca) = &settings.ca {
        let tls = rustls::ClientConfig::builder_with_provider(tls_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots(ca))
            .with_no_client_auth();
        options = options.set_config(Arc::new(tls));
    }
    let (connection, ldap) = LdapConnAsync::from_url_with_settings(options, &settings.url).await?;
    let _driving = AbortOnDropHandle::new(tokio::spawn(connection.drive()));
    let mut directory = Directory { ldap, settings };
    let entry = match &settings.user_dn {
        Some(pattern) => {
            directory.bind_directly(&pattern.replace(USER_MARK, &dn_escape(name)), name, password).await?
        }
        None => directory.search_and_bind(name, password).await?,
    };
    let Some(entry) = entry else { return Ok(None) };
    // The directory's own spelling, since it takes ANN for ann and a cluster does not.
    let names = settings
        .name_attributes
        .iter()
        .map(|attribute| values(&entry, attribute))
        .find(|all| !all.is_empty());
    let names = names.unwrap_or_default();
    let own = names.iter().find(|own| own.to_lowercase() == name.to_lowercase()).or(names.first());
    let name = own.map_or_else(|| name.to_lowercase(), String::clone);
    let mut groups = values(&entry, &settings.groups_attribute).to_vec();
    let privileges =
        Vec::from_iter(groups.iter().map(|group| format!("{}: {group}", settings.groups_attribute)))
            .join("\n");
    if let Some(filter) = &settings.group_filter {
        let pieces = filter.split(DN_MARK).map(|piece| piece.replace(USER_MARK, &ldap_escape(&name)));
        let filter = Vec::from_iter(pieces).join(&ldap_escape(&entry.dn));
        let base = directory.base().await?;
        groups.extend(
            directory
                .search(&base, Scope::Subtree, &filter, vec!["1.1"])
                .await?
                .into_iter()
                .map(|group| group.dn),
        );
    }
    Ok(Some(Person { name, groups, privileges }))
}

fn values<'e>(entry: &'e SearchEntry, attribute: &str) -> &'e [String] {
    entry
        .attrs
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(attribute))
        .map_or(&[], |(_, values)| values)
}

struct Directory<'s> {
    ldap: Ldap,
    settings: &'s LdapSettings,
}

impl Directory<'_> {
    async fn search_and_bind(&mut self, name: &str, password: &str) -> anyhow::Result<Option<SearchEntry>> {
        self.bind_as_segue().await?;
        let Some(entry) = self.find_user(name).await? else { return Ok(None) };
        if !self.accepts(&entry.dn, password).await? {
            return Ok(None);
        }
        self.bind_as_segue().await?;
        Ok(Some(entry))
    }

    async fn bind_directly(
        &mut self,
        dn: &str,
        name: &str,
        password: &str,
    ) -> anyhow::Result<Option<SearchEntry>> {
        if !self.accepts(dn, password).await? {
            return Ok(None);
        }
        self.bind_as_segue().await?;
        // Active Directory also binds by `{user}@example.com`, which is not the name of an entry.
        let entry = match self.settings.user_dn.as_deref().is_some_and(|pattern| pattern.contains('=')) {
            true => self.search(dn, Scope::Base, "(objectClass=*)", self.attributes()).await?.pop(),
            false => self.find_user(name).await?,
        };
        entry.context("it accepts the password, but does not show the user's entry").map(Some)
    }

    async fn accepts(&mut self, dn: &str, password: &str) -> anyhow::Result<bool> {
        match self.ldap.simple_bind(dn, password).await? {
            result if REFUSALS.contains(&result.rc) => Ok(false),
            result => Ok(result.success().map(|_| true)?),
        }
    }

    /// Without `bind_dn`, searches are anonymous, or the user's own once they have bound.
    async fn bind_as_segue(&mut self) -> anyhow::Result<()> {
        if let Some((dn, password)) = &self.settings.bind {
            self.ldap
                .simple_bind(dn, &password.0)
                .await?
                .success()
                .context("it refuses admin.ldap.bind_dn")?;
        }
        Ok(())
    }

    /// `None` unless exactly one entry matches.
    async fn find_user(&mut self, name: &str) -> anyhow::Result<Option<SearchEntry>> {
        let (base, filter) =
            (self.base().await?, self.settings.user_filter.replace(USER_MARK, &ldap_escape(name)));
        let mut found = self.search(&base, Scope::Subtree, &filter, self.attributes()).await?;
        if found.len() > 1 {
            tracing::warn!(
                user = name,
                "admin.ldap.user_filter matches several entries, so none can sign in"
            );
        }
        Ok(found.pop().filter(|_| found.is_empty()))
    }

    fn attributes(&self) -> Vec<String> {
        self.settings.name_attributes.iter().chain([&self.settings.groups_attribute]).cloned().collect()
    }

    async fn base(&mut self) -> anyhow::Result<String> {
        const CONTEXTS: [&str; 2] = ["defaultNamingContext", "namingContexts"];
        if let Some(base) = &self.settings.base_dn {
            return Ok(base.clone());
        }
        let root = self.search("", Scope::Base, "(objectClass=*)", CONTEXTS.to_vec()).await?.pop();
        let base =
            root.and_then(|root| CONTEXTS.iter().find_map(|name| values(&root, name).first().cloned()));
        base.context("it names no base of its own; set admin.ldap.base_dn")
    }

    async fn search(
        &mut self,
        base: &str,
        scope: Scope,
        filter: &str,
        attributes: Vec<impl AsRef<str> + Send + Sync>,
    ) -> anyhow::Result<Vec<SearchEntry>> {
        let found = self.ldap.search(base, scope, filter, attributes).await?.success();
        let (entries, _) = found.with_context(|| format!("a search under '{base}' failed"))?;
        Ok(entries.into_iter().filter(|entry| !entry.is_ref()).map(SearchEntry::construct).collect())
    }
}
