//! The user that a certificate names.

use x509_parser::prelude::{AttributeTypeAndValue, X509Name};

use crate::config::{IdentitySettings, Name, SUBJECT_PARTS, UserMapping};

/// The error says why it names nobody.
pub fn user_of(certificate: &[u8], settings: &IdentitySettings) -> Result<String, String> {
    let (_, certificate) =
        x509_parser::parse_x509_certificate(certificate).map_err(|_| "it cannot be read")?;
    let name = match settings.user_from {
        None => as_java_prints(certificate.subject())?,
        Some(wanted) => {
            let parts = certificate.subject().iter_attributes().filter(|part| keyword(part) == wanted);
            match parts.collect::<Vec<_>>()[..] {
                [part] => text(part)?.to_owned(),
                _ => return Err(format!("its subject must have exactly one {wanted} (identity.user_from)")),
            }
        }
    };
    let user = mapped(name, &settings.user_mapping)?;
    // The engines read the user's header as Latin-1, so another name would reach them as somebody else's.
    let is_valid = encoding_rs::mem::is_str_latin1(&user) && Name::check(&user).is_ok();
    is_valid.then_some(user).ok_or_else(|| {
        "its user is not a name of 1 to 256 Latin-1 characters; map it to one with identity.user_mapping"
            .to_owned()
    })
}

fn keyword(part: &AttributeTypeAndValue) -> String {
    let id = part.attr_type().to_id_string();
    SUBJECT_PARTS
        .iter()
        .find(|(_, known)| *known == id)
        .map_or(format!("OID.{id}"), |(name, _)| (*name).to_owned())
}

fn text<'a>(part: &AttributeTypeAndValue<'a>) -> Result<&'a str, &'static str> {
    part.as_str().map_err(|_| "its subject has a part that is not UTF-8")
}

/// Trino maps the subject in this form, so a cluster's patterns carry over.
fn as_java_prints(subject: &X509Name) -> Result<String, &'static str> {
    let mut names = Vec::new();
    for name in subject.iter_rdn() {
        let parts = name.iter().map(|part| Ok(format!("{}={}", keyword(part), quoted(text(part)?))));
        names.push(parts.collect::<Result<Vec<_>, &str>>()?.join(" + "));
    }
    names.reverse();
    Ok(names.join(", "))
}

fn quoted(value: &str) -> String {
    let is_plain = !value.contains([',', '+', '=', '\n', '<', '>', '#', ';', '\\', '"'])
        && !value.contains("  ")
        && value.trim_matches(' ') == value;
    if is_plain {
        value.to_owned()
    } else {
        format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
    }
}

fn mapped(name: String, mappings: &[UserMapping]) -> Result<String, String> {
    if mappings.is_empty() {
        return Ok(name);
    }
    for mapping in mappings {
        // A pattern that gives up may be one that denies.
        let Some(groups) =
            mapping.pattern.captures(&name).map_err(|_| "identity.user_mapping cannot judge it")?
        else {
            continue;
        };
        if !mapping.allow {
            break;
        }
        let group = |number: &Option<usize>| {
            number.and_then(|number| groups.get(number)).map_or("", |group| group.as_str())
        };
        let user: String =
            mapping.user.iter().flat_map(|(text, number)| [text.as_str(), group(number)]).collect();
        return Ok((mapping.case)(user.trim()));
    }
    Err(format!("identity.user_mapping allows no user for {name}"))
}
