//! What starts and stops a backend. Only the file can say, since a hook runs with Segue's own rights.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use http::{HeaderMap, HeaderName, HeaderValue, Method};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::checker::{Checker, Value};
use super::values::{self, Secret};

/// With no hooks, something else follows what Segue wants.
#[derive(Debug)]
pub struct OnDemand {
    pub start: Option<Hook>,
    pub stop: Option<Hook>,
}

#[derive(Debug)]
pub enum Hook {
    Command {
        words: Vec<Secret>,
        folder: PathBuf,
    },
    Call {
        url: Secret,
        method: Method,
        headers: HeaderMap,
        body: Option<Secret>,
        ca: Option<Vec<CertificateDer<'static>>>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OnDemandSection {
    start: Option<HookSection>,
    stop: Option<HookSection>,
}

enum HookSection {
    Command(Vec<Value>),
    Call(Box<CallSection>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallSection {
    url: Value,
    method: Value,
    headers: Option<BTreeMap<String, Value>>,
    body: Value,
    ca: Value,
}

/// An untagged enum would lose the lines of its values.
impl<'de> Deserialize<'de> for HookSection {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = HookSection;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list such as [systemctl, start, trino], or a map with a url")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, words: A) -> Result<HookSection, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(words)).map(HookSection::Command)
            }

            fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<HookSection, A::Error> {
                Box::deserialize(MapAccessDeserializer::new(keys)).map(HookSection::Call)
            }
        }
        deserializer.deserialize_any(Either)
    }
}

pub(super) fn check_on_demand(
    key: &str,
    section: &Spanned<OnDemandSection>,
    checker: &mut Checker,
) -> OnDemand {
    let OnDemandSection { start, stop } = &section.value;
    if start.is_some() != stop.is_some() {
        checker.report(key, section, "expected both start and stop, or neither");
    }
    let mut check =
        |name, hook: &Option<HookSection>| hook.as_ref()?.check(&format!("{key}.{name}"), section, checker);
    OnDemand { start: check("start", start), stop: check("stop", stop) }
}

impl HookSection {
    fn check(&self, key: &str, at: &Spanned<OnDemandSection>, checker: &mut Checker) -> Option<Hook> {
        let (of, folder) = (|name: &str| format!("{key}.{name}"), checker.folder());
        let call = match self {
            Self::Command(words) => {
                if words.is_empty() || words.iter().any(Option::is_none) {
                    checker.report(
                        key,
                        at,
                        "expected a program and its arguments; put an empty or null one in quotes",
                    );
                }
                let word = |text: &str| Ok::<_, &str>(Secret(text.to_owned()));
                return Some(Hook::Command { words: checker.list(key, &Some(words.clone()), word), folder });
            }
            Self::Call(call) => call,
        };
        let mut headers = HeaderMap::new();
        for (name, value) in call.headers.iter().flatten() {
            headers.extend(checker.require(at, &of(&format!("headers.{name}")), value, |text| {
                let header = name.parse::<HeaderName>().ok().zip(text.parse::<HeaderValue>().ok());
                header.ok_or("expected a header's name, and a value on one line")
            }));
        }
        headers.values_mut().for_each(|value| value.set_sensitive(true));
        let method =
            |text: &str| text.to_ascii_uppercase().parse().map_err(|_| "expected a method, such as POST");
        Some(Hook::Call {
            method: checker.get(&of("method"), &call.method, method).unwrap_or(Method::POST),
            body: checker.get(&of("body"), &call.body, values::secret),
            ca: checker.get(&of("ca"), &call.ca, |file| super::tls::certificates(&folder.join(file))),
            url: checker.require(at, &of("url"), &call.url, values::web_url)?,
            headers,
        })
    }
}
