//! Users who sign in by certificate: whose certificates count, which user each names, and the keys of their tokens.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateRevocationListDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::checker::{Checker, Value};
use super::signing_key::SigningKey;
use super::tls::{ListenerTlsSection, certificates, read, roots, tls_provider};
use super::{JavaPattern, values};

/// The parts of a subject that Java knows by name.
pub const SUBJECT_PARTS: [(&str, &str); 18] = [
    ("CN", "2.5.4.3"),
    ("C", "2.5.4.6"),
    ("L", "2.5.4.7"),
    ("ST", "2.5.4.8"),
    ("O", "2.5.4.10"),
    ("OU", "2.5.4.11"),
    ("T", "2.5.4.12"),
    ("IP", "1.3.6.1.4.1.42.2.11.2.1"),
    ("STREET", "2.5.4.9"),
    ("DC", "0.9.2342.19200300.100.1.25"),
    ("DNQ", "2.5.4.46"),
    ("SURNAME", "2.5.4.4"),
    ("GIVENNAME", "2.5.4.42"),
    ("INITIALS", "2.5.4.43"),
    ("GENERATION", "2.5.4.44"),
    ("EMAILADDRESS", "1.2.840.113549.1.9.1"),
    ("UID", "0.9.2342.19200300.100.1.1"),
    ("SERIALNUMBER", "2.5.4.5"),
];

#[derive(Debug)]
pub struct IdentitySettings {
    pub verifier: Arc<dyn ClientCertVerifier>,
    pub require_certificate: bool,
    /// One of `SUBJECT_PARTS`, or `None` for the whole subject.
    pub user_from: Option<&'static str>,
    pub user_mapping: Vec<UserMapping>,
    pub signing_key: Option<SigningKey>,
    pub published_keys: Vec<SigningKey>,
    pub issuer: Option<String>,
    pub audience: Option<String>,
    pub user_claim: String,
}

#[derive(Debug)]
pub struct UserMapping {
    pub pattern: fancy_regex::Regex,
    /// With `$1` for the pattern's first group.
    pub user: String,
    pub allow: bool,
    pub case: fn(&str) -> String,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct IdentitySection {
    require_certificate: Value,
    user_from: Value,
    user_mapping: Option<Vec<Spanned<MappingSection>>>,
    signing_key: Value,
    key_id: Value,
    published_keys: Option<Vec<Value>>,
    issuer: Value,
    audience: Value,
    user_claim: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MappingSection {
    pattern: Value,
    user: Value,
    allow: Value,
    case: Value,
}

pub(super) fn check_identity(
    tls: Option<&Spanned<ListenerTlsSection>>,
    section: Option<&Spanned<IdentitySection>>,
    checker: &mut Checker,
) -> Option<IdentitySettings> {
    let Some(tls) = tls.filter(|tls| tls.value.client_ca.is_some() || tls.value.client_crl.is_some()) else {
        checker.report("identity", section?, "needs tls.client_ca, which says whose certificates count");
        return None;
    };
    let (folder, defaults) = (checker.folder(), IdentitySection::default());
    let identity = section.map_or(&defaults, |section| &section.value);
    let revoked =
        checker.get("tls.client_crl", &tls.value.client_crl, |file| revocations(&folder.join(file)));
    let verifier = checker.require(tls, "tls.client_ca", &tls.value.client_ca, |file| {
        let builder = WebPkiClientVerifier::builder_with_provider(
            roots(&certificates(&folder.join(file))?).into(),
            tls_provider(),
        );
        let builder = builder.with_crls(revoked.unwrap_or_default()).allow_unknown_revocation_status();
        builder
            .allow_unauthenticated()
            .build()
            .map_err(|error| format!("cannot use it with tls.client_crl: {error}"))
    });
    let key_id = checker.get("identity.key_id", &identity.key_id, values::Name::check);
    let key = |file: &str, id| SigningKey::load(&folder.join(file), id);
    let mappings = identity.user_mapping.iter().flatten().enumerate();
    Some(IdentitySettings {
        require_certificate: checker
            .get("identity.require_certificate", &identity.require_certificate, values::flag)
            .unwrap_or(false),
        user_from: checker.get("identity.user_from", &identity.user_from, subject_part).unwrap_or(Some("CN")),
        user_mapping: mappings
            .filter_map(|(index, section)| check_mapping(index, section, checker))
            .collect(),
        signing_key: checker.get("identity.signing_key", &identity.signing_key, |file| key(file, key_id)),
        published_keys: checker
            .list("identity.published_keys", &identity.published_keys, |file| key(file, None)),
        issuer: checker.get("identity.issuer", &identity.issuer, values::text),
        audience: checker.get("identity.audience", &identity.audience, values::text),
        user_claim: checker
            .get("identity.user_claim", &identity.user_claim, values::text)
            .unwrap_or("sub".to_owned()),
        verifier: verifier?,
    })
}

fn revocations(file: &Path) -> Result<Vec<CertificateRevocationListDer<'static>>, String> {
    let lists: Result<Vec<_>, _> =
        CertificateRevocationListDer::pem_slice_iter(read(file)?.as_bytes()).collect();
    let lists = lists.ok().filter(|lists| !lists.is_empty());
    lists.ok_or_else(|| format!("{}: expected revocation lists in PEM form", file.display()))
}

fn subject_part(text: &str) -> Result<Option<&'static str>, &'static str> {
    match SUBJECT_PARTS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
        Some((name, _)) => Ok(Some(name)),
        None if text.eq_ignore_ascii_case("subject") => Ok(None),
        None => Err("expected subject, or a part of it such as CN, UID or EMAILADDRESS"),
    }
}

fn check_mapping(
    index: usize,
    section: &Spanned<MappingSection>,
    checker: &mut Checker,
) -> Option<UserMapping> {
    type Case = fn(&str) -> String;
    const CASES: &[(&str, Case)] =
        &[("keep", str::to_owned), ("lower", str::to_lowercase), ("upper", str::to_uppercase)];
    let (mapping, key) = (&section.value, |name| format!("identity.user_mapping[{index}].{name}"));
    let pattern =
        checker.require(section, &key("pattern"), &mapping.pattern, |text| JavaPattern::parse(text)?.whole());
    let allow = checker.get(&key("allow"), &mapping.allow, values::flag).unwrap_or(true);
    let user = checker.get(&key("user"), &mapping.user, values::text).unwrap_or("$1".to_owned());
    let case = checker.get(&key("case"), &mapping.case, values::choice(CASES)).unwrap_or(str::to_owned);
    let pattern = pattern?;
    let groups = user.split('$').skip(1).map(|rest| rest.chars().next()?.to_digit(10));
    if allow
        && groups.into_iter().any(|group| group.is_none_or(|group| group as usize >= pattern.captures_len()))
    {
        checker.report(
            &key("user"),
            section,
            "expected $1 to $9 only for groups that the pattern has; the default is $1",
        );
    }
    Some(UserMapping { pattern, user, allow, case })
}
