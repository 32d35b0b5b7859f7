//! A client of one engine on a backend of the other: headers and types. SQL is left alone.

mod nested;

use http::{HeaderMap, HeaderName};
use serde_json::{Value, json};

use crate::engine::{ClientHeaders, Engine};

pub(super) use nested::{Shape, convert_row};

/// Each kind of type argument, as Trino and as Presto name it.
const KINDS: [[&str; 2]; 3] =
    [["TYPE", "TYPE_SIGNATURE"], ["NAMED_TYPE", "NAMED_TYPE_SIGNATURE"], ["LONG", "LONG_LITERAL"]];

impl Engine {
    /// `None` for an engine that has no counterpart.
    pub fn counterpart(self) -> Option<Self> {
        match self {
            Self::Presto => Some(Self::Trino),
            Self::Trino => Some(Self::Presto),
            Self::Streaming(_) => None,
        }
    }
}

/// The client's engine, if that is the counterpart of its backend's.
pub fn translated_from(client: Option<Engine>, backend: Option<Engine>) -> Option<Engine> {
    client.filter(|client| client.counterpart() == backend && backend.is_some())
}

/// Renames the other family's headers to those of `engine`. Any that were in its family already are
/// dropped: Segue did not route by them.
pub fn translate(headers: &HeaderMap, engine: Engine) -> HeaderMap {
    let (from, to) = (engine.counterpart().unwrap_or(engine).header_prefix(), engine.header_prefix());
    let renamed =
        headers.iter().filter(|(name, _)| !name.as_str().starts_with(to)).filter_map(|(name, value)| {
            let renamed =
                name.as_str().strip_prefix(from).map(|suffix| HeaderName::try_from([to, suffix].concat()));
            Some((renamed.unwrap_or(Ok(name.clone())).ok()?, value.clone()))
        });
    renamed.collect()
}

/// A client's headers, as a backend of this engine must get them.
pub fn for_engine(headers: HeaderMap, backend: Option<Engine>) -> HeaderMap {
    let client = ClientHeaders::new(&headers);
    let Some(engine) = translated_from(client.family, backend).and(backend) else { return headers };
    let (mut translated, names) = (translate(&headers, engine), engine.headers());
    // Only Trino takes the user from the credentials, and spooled rows could not be converted.
    translated.extend(client.user().and_then(|user| Some((names.user.clone(), user.parse().ok()?))));
    translated.remove(&names.data_encoding);
    translated
}

/// Converts a page's `columns` for this client.
pub fn convert_columns(columns: &mut Value, client: Engine) -> Vec<Shape> {
    let convert = |column: &mut Value| {
        let Some(signature) = column.get_mut("typeSignature") else { return Shape::Scalar };
        if client == Engine::Trino {
            *signature = for_trino(signature);
            return Shape::of(signature);
        }
        let original = std::mem::replace(signature, for_presto(signature));
        let shape = Shape::of(&original);
        if shape != Shape::Scalar {
            column["type"] = presto_name(&original).into();
        }
        shape
    };
    columns.as_array_mut().into_iter().flatten().map(convert).collect()
}

/// Each with the index of its kind.
fn arguments(signature: &Value) -> impl Iterator<Item = (usize, &Value)> {
    let all = signature["arguments"].as_array().into_iter().flatten();
    all.map(|one| {
        (
            KINDS.iter().position(|names| names.iter().any(|name| one["kind"] == *name)).unwrap_or(2),
            &one["value"],
        )
    })
}

fn for_trino(signature: &Value) -> Value {
    let converted = arguments(signature).enumerate().map(|(at, (kind, value))| {
        let value = match kind {
            0 => for_trino(value),
            // Presto gives a field's type as text there, and as a signature in its older list.
            1 => {
                let mut field = json!({"typeSignature": for_trino(&signature["typeArguments"][at])});
                value["fieldName"]
                    .get("name")
                    .into_iter()
                    .for_each(|name| field["fieldName"] = json!({"name": name}));
                field
            }
            _ => value.clone(),
        };
        json!({"kind": KINDS[kind][0], "value": value})
    });
    json!({"rawType": signature["rawType"], "arguments": converted.collect::<Vec<_>>()})
}

fn for_presto(signature: &Value) -> Value {
    let converted = arguments(signature).map(|(kind, value)| {
        let value = match kind {
            0 => for_presto(value),
            1 => {
                let name =
                    value["fieldName"].get("name").map(|name| json!({"name": name, "delimited": false}));
                json!({"fieldName": name, "typeSignature": presto_name(&value["typeSignature"])})
            }
            _ => value.clone(),
        };
        json!({"kind": KINDS[kind][1], "value": value})
    });
    json!({"rawType": signature["rawType"], "typeArguments": [], "literalArguments": [], "arguments": converted.collect::<Vec<_>>()})
}

/// One of Trino's signatures, as Presto writes the type.
fn presto_name(signature: &Value) -> String {
    let name = signature["rawType"].as_str().unwrap_or_default();
    let parts = arguments(signature).filter(|(_, value)| **value != i32::MAX).map(|(kind, value)| {
        match (kind, value["fieldName"]["name"].as_str()) {
            (0, _) => presto_name(value),
            (1, None) => presto_name(&value["typeSignature"]),
            (1, Some(field)) => {
                format!("\"{}\" {}", field.replace('"', "\"\""), presto_name(&value["typeSignature"]))
            }
            _ => value.to_string(),
        }
    });
    let parts: Vec<_> = parts.collect();
    if parts.is_empty() { name.to_owned() } else { format!("{name}({})", parts.join(",")) }
}
