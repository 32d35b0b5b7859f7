//! Trino Gateway's ways to sign in, and its roles.

use std::path::Path;

use anyhow::Context;
use serde_json::{Value, json};

use super::Import;
use crate::config::{JavaPattern, read_text, yaml};
use crate::identity::sign_in::hash_password;

/// Their roles, highest first, and Segue's. USER sees only its own history there too.
const ROLES: [(&str, &str); 3] = [("admin", "admin"), ("api", "viewer"), ("user", "user")];

/// What gives each of Segue's roles.
#[derive(Default)]
struct Privileges {
    patterns: Vec<(&'static str, String)>,
    presets: Vec<(&'static str, String)>,
    /// Those of them that have no password of their own.
    in_directory: Vec<(&'static str, String)>,
}

impl Privileges {
    fn role_of(&self, privileges: &str) -> Option<&'static str> {
        let matches =
            |pattern: &str| JavaPattern::parse(pattern).ok()?.whole().ok()?.is_match(privileges).ok();
        self.patterns.iter().find(|(_, pattern)| matches(pattern) == Some(true)).map(|(role, _)| *role)
    }
}

impl Import {
    pub(super) fn sign_in(&mut self) -> anyhow::Result<()> {
        let mut privileges = Privileges::default();
        for (theirs, ours) in ROLES {
            privileges
                .patterns
                .extend(self.take(&format!("/authorization/{theirs}")).map(|pattern| (ours, pattern)));
        }
        if privileges.patterns.iter().any(|(role, _)| *role == "viewer") {
            self.note("Those with API but not ADMIN are now viewers: editing backends needs the role admin.");
        }
        self.preset_users(&mut privileges)?;
        self.oauth(&privileges);
        self.ldap(&privileges)?;
        if ["users", "oidc", "ldap"].iter().all(|method| self.ours["admin"][method].is_null()) {
            self.note("The admin API answers only on this host's admin listener. For scripts elsewhere, add admin.tokens or admin.allow_networks.");
        } else {
            self.note("The console is on the admin listener. For other hosts to reach it, set admin.listen and admin.tls.");
        }
        Ok(())
    }

    fn preset_users(&mut self, privileges: &mut Privileges) -> anyhow::Result<()> {
        let presets = self.theirs["presetUsers"].as_object().into_iter().flatten();
        for name in presets.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            let at = format!("/presetUsers/{}", name.replace('~', "~0").replace('/', "~1"));
            let field = |field| self.theirs.pointer(&format!("{at}/{field}")).and_then(super::text);
            let (Some(role), password) =
                (privileges.role_of(&field("privileges").unwrap_or_default()), field("password"))
            else {
                continue;
            };
            self.take_value(&at);
            privileges.presets.push((role, name.clone()));
            match password.filter(|password| !password.is_empty()) {
                Some(password) if password.replace("$${", "").contains("${") => self.note(format!(
                    "Not carried over: presetUsers.{name}. Its password is in a variable: add it to admin.users with segue hash-password."
                )),
                Some(password) => {
                    let hash = hash_password(&password.replace("$${", "${"))?;
                    self.push("admin.users", json!({"name": name, "password_hash": hash, "role": role}));
                }
                None => privileges.in_directory.push((role, name)),
            }
        }
        Ok(())
    }

    /// False, with a note, if nobody would have a role.
    fn roles(&mut self, provider: &str, patterns: &[(&str, String)], presets: &[(&str, String)]) -> bool {
        for (kind, entries) in [("privileges", patterns), ("user", presets)] {
            for (role, entry) in entries {
                self.push(&format!("admin.{provider}.roles.{role}"), format!("{kind}:{entry}").into());
            }
        }
        let has_any = !patterns.is_empty() || !presets.is_empty();
        if !has_any {
            self.note(format!("admin.{provider} is NOT set, since nothing here gives its users a role. Set it, with its roles."));
        }
        has_any
    }

    fn oauth(&mut self, privileges: &Privileges) {
        let at = |key| format!("/authentication/oauth/{key}");
        if self.theirs.pointer(&at("clientId")).is_none_or(Value::is_null) {
            return;
        }
        // Without a claim for them, privileges come from the preset users or from LDAP.
        let claim = self.take(&at("privilegesField"));
        let has_roles = match claim {
            Some(_) => self.roles("oidc", &privileges.patterns, &[]),
            None => self.roles("oidc", &[], &privileges.presets),
        };
        if claim.is_none() && self.theirs.pointer("/authorization/ldapConfigPath").is_some() {
            self.note("Segue does not look up an OAuth user's groups in LDAP. Have the provider send them in admin.oidc.groups_claim.");
        }
        if !has_roles {
            return;
        }
        self.set("admin.oidc.groups_claim", claim);
        for (theirs, ours) in [
            ("issuer", "issuer"),
            ("clientId", "client_id"),
            ("clientSecret", "client_secret"),
            ("authorizationEndpoint", "authorization_url"),
            ("tokenEndpoint", "token_url"),
            ("jwkEndpoint", "keys_url"),
            ("userIdField", "user_claim"),
        ] {
            self.carry(&at(theirs), &format!("admin.oidc.{ours}"));
        }
        for key in ["scopes", "audiences"] {
            let list = self.take_list(&at(key));
            self.set(&format!("admin.oidc.{key}"), Some(list).filter(|list| !list.is_empty()));
        }
        self.note("Segue checks each token's issuer and audience. Register the console's address, with /oidc/callback, at the provider.");
    }

    fn ldap(&mut self, privileges: &Privileges) -> anyhow::Result<()> {
        let Some(named) = self.take("/authentication/form/ldapConfigPath") else { return Ok(()) };
        let for_roles = self.take("/authorization/ldapConfigPath");
        let patterns = if for_roles.is_some() { &privileges.patterns[..] } else { &[] };
        let file = self.find_file(Path::new(&named));
        let Some(file) = file else {
            self.note(format!("admin.ldap is NOT set, since {named} is not on this host. Copy it beside this file, and import again."));
            return Ok(());
        };
        if !self.roles("ldap", patterns, &privileges.in_directory) {
            return Ok(());
        }
        if patterns.iter().any(|(_, pattern)| !pattern.contains("(?s)")) {
            self.note("A pattern in admin.ldap.roles must match all of a user's groups, one to a line. Start it with (?s), or list the group's DN instead.");
        }
        if let Some(other) = for_roles.filter(|other| *other != named) {
            self.note(format!("Segue reads groups from the directory that checks the password, and not from that of {other}."));
        }
        // There, its unused keys are listed with the others.
        self.theirs["ldap"] = yaml::parse_as_typed(&read_text(&file)?, &file)?;
        let at = |key| format!("/ldap/{key}");
        let (is_ldaps, starts_tls) = (self.take_flag(&at("useSsl")), self.take_flag(&at("useTls")));
        let port = self.take(&at("ldapPort")).map(|port| format!(":{port}")).unwrap_or_default();
        let host = self.take(&at("ldapHost")).with_context(|| format!("{named} has no ldapHost"))?;
        self.set("admin.ldap.url", format!("{}://{host}{port}", if is_ldaps { "ldaps" } else { "ldap" }));
        if !is_ldaps && !starts_tls {
            self.set("admin.ldap.start_tls", false);
            self.note("Passwords go to the LDAP directory without TLS, as they did. Remove admin.ldap.start_tls if it has StartTLS.");
        }
        for (theirs, ours) in [
            ("ldapAdminBindDn", "bind_dn"),
            ("ldapAdminPassword", "bind_password"),
            ("ldapUserBaseDn", "base_dn"),
            ("ldapUserSearch", "user_filter"),
            ("ldapUserDnPattern", "user_dn"),
            ("ldapGroupMemberAttribute", "groups_attribute"),
        ] {
            let value = self.take(&at(theirs)).filter(|value| !value.is_empty());
            self.set(&format!("admin.ldap.{ours}"), value.map(|value| value.replace("$${USER}", "{user}")));
        }
        Ok(())
    }

    pub(super) fn client_certificates(&mut self) -> anyhow::Result<()> {
        let at = |key| format!("/clientCertificateJwtAuthentication/{key}");
        let Some(key) = self.take(&at("jwtSigningKeyPair/privateKey")) else { return Ok(()) };
        self.take(&at("jwtSigningKeyPair/publicKey"));
        let found = self.find_file(Path::new(&key)).map(|file| file.display().to_string());
        self.set("identity.signing_key", found.unwrap_or(key));
        for (theirs, ours) in [
            ("jwtPrincipalClaim", "user_claim"),
            ("jwtIssuer", "issuer"),
            ("jwtKeyId", "key_id"),
            ("jwtAudiences/0", "audience"),
            ("clientCertificateRequired", "require_certificate"),
        ] {
            self.carry(&at(theirs), &format!("identity.{ours}"));
        }
        if !self.take_flag(&at("overrideTrinoUser")) {
            self.note("The holder of a certificate is now always its user, as with overrideTrinoUser.");
        }
        let at = |key| format!("/requestAnalyzerConfig/clientCertificate{key}");
        let field = self.take(&at("IdentityField"));
        self.set(
            "identity.user_from",
            field.map(|field| field.to_uppercase().replace("SUBJECT_DN", "subject")),
        );
        if let Some(pattern) = self.take(&at("UserMappingPattern")) {
            self.push("identity.user_mapping", json!({"pattern": pattern}));
        }
        if let Some(named) = self.take(&at("UserMappingFile")) {
            // Leaving it out would let in those whom it denies.
            let file = self
                .find_file(Path::new(&named))
                .with_context(|| format!("the user mapping {named} is not on this host"))?;
            for rule in
                yaml::parse_as_typed(&read_text(&file)?, &file)?["rules"].as_array().into_iter().flatten()
            {
                let fields =
                    ["pattern", "user", "allow", "case"].map(|name| (name, super::text(&rule[name])));
                self.push("identity.user_mapping", Value::from_iter(fields));
            }
        }
        let users_ca = self.take_pem("/serverConfig/http-server.https.truststore.path");
        if users_ca.is_none() || self.ours["tls"].is_null() {
            self.note("Segue will not start until you set tls, with your users' CA in tls.client_ca. Export the stores as PEM.");
        } else {
            self.set("tls.client_ca", users_ca);
        }
        Ok(())
    }
}
