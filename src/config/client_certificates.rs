//! Users who sign in by certificate: whose certificates count, which user each names, and the keys of their tokens.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::checker::{Checker, Value};
use super::signing_key::SigningKey;
use super::tls::{ListenerTlsSection, certificates, roots, tls_provider};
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
    /// Each text is followed by a group of the pattern, if it has one.
    pub user: Vec<(String, Option<usize>)>,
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
    let issuers = checker
        .require(tls, "tls.client_ca", &tls.value.client_ca, |file| certificates(&folder.join(file)))?;
    let verifier = |revoked| {
        let builder = WebPkiClientVerifier::builder_with_provider(roots(&issuers).into(), tls_provider());
        builder.with_crls(revoked).allow_unknown_revocation_status().allow_unauthenticated().build().ok()
    };
    let with_revocations = checker.get("tls.client_crl", &tls.value.client_crl, |file| {
        let problem =
            "expected lists of version 2, each with a next update; for `openssl ca -gencrl`, set crlnumber";
        verifier(revocations(&folder.join(file), &issuers)?).ok_or(problem.to_owned())
    });
    let verifier = with_revocations.or_else(|| verifier(Vec::new()));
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
            .get("identity.user_claim", &identity.user_claim, |text| {
                match ["exp", "iat", "nbf", "iss", "aud"].contains(&text) {
                    true => Err("expected a claim that has no meaning of its own"),
                    false => values::text(text),
                }
            })
            .unwrap_or("sub".to_owned()),
        verifier: verifier?,
    })
}

fn revocations(
    file: &Path,
    issuers: &[CertificateDer],
) -> Result<Vec<CertificateRevocationListDer<'static>>, String> {
    let not_pem = || format!("{}: expected revocation lists in PEM form", file.display());
    let text = std::fs::read(file).map_err(|error| format!("{}: {error}", file.display()))?;
    let lists: Result<Vec<_>, _> = CertificateRevocationListDer::pem_slice_iter(&text).collect();
    let lists = lists.ok().filter(|lists| !lists.is_empty()).ok_or_else(not_pem)?;
    let known = issuers.iter().filter_map(|issuer| {
        Some(x509_parser::parse_x509_certificate(issuer).ok()?.1.subject().as_raw().to_vec())
    });
    let (known, mut seen) = (Vec::from_iter(known), Vec::new());
    for list in &lists {
        let (_, list) = x509_parser::parse_x509_crl(list).map_err(|_| not_pem())?;
        let (name, raw) = (list.issuer(), list.issuer().as_raw().to_vec());
        if !known.contains(&raw) {
            return Err(format!("it has a list from {name}, which is not in tls.client_ca"));
        } else if seen.contains(&raw) {
            // Only the first would count.
            return Err(format!("it has two lists from {name}; keep only the latest"));
        }
        seen.push(raw);
    }
    Ok(lists)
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
    let pieces = if allow { pieces(&user, &pattern) } else { Some(Vec::new()) };
    if pieces.is_none() {
        checker.report(
            &key("user"),
            section,
            "expected $1 or $${name} only for a group that the pattern has; the default is $1",
        );
    }
    Some(UserMapping { pattern, user: pieces?, allow, case })
}

fn pieces(mut user: &str, pattern: &fancy_regex::Regex) -> Option<Vec<(String, Option<usize>)>> {
    let mut pieces = Vec::new();
    while let Some((text, rest)) = user.split_once('$') {
        let group;
        (group, user) = match rest.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
            Some((name, rest)) => (pattern.capture_names().position(|own| own == Some(name))?, rest),
            None => {
                (rest.get(..1)?.parse().ok().filter(|group| *group < pattern.captures_len())?, &rest[1..])
            }
        };
        pieces.push((text.to_owned(), Some(group)));
    }
    pieces.push((user.to_owned(), None));
    Some(pieces)
}
