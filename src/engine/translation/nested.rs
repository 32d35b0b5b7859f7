//! Arrays, maps and rows. Trino sends one as JSON, and Presto as a string of JSON, at every level.
//! No number is ever parsed.

use serde::Deserializer as _;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::engine::Engine;

/// Where a type has nested values. Only this tells one from text that looks like it.
#[derive(Clone, PartialEq, Eq)]
pub enum Shape {
    Scalar,
    Array(Box<Shape>),
    Map(Box<Shape>),
    Row(Vec<Shape>),
}

impl Shape {
    /// From a type signature in Trino's form.
    pub fn of(signature: &Value) -> Self {
        let argument = |at: usize| Box::new(Self::of(&signature["arguments"][at]["value"]));
        let fields = signature["arguments"].as_array().into_iter().flatten();
        match signature["rawType"].as_str() {
            Some("array") => Self::Array(argument(0)),
            Some("map") => Self::Map(argument(1)),
            Some("row") => {
                Self::Row(fields.map(|field| Self::of(&field["value"]["typeSignature"])).collect())
            }
            _ => Self::Scalar,
        }
    }

    fn of_item(&self, at: usize) -> &Self {
        match self {
            Self::Array(item) | Self::Map(item) => item,
            Self::Row(fields) => fields.get(at).unwrap_or(&Self::Scalar),
            Self::Scalar => self,
        }
    }

    /// Presto's Python clients hand the string to their caller, so even its spaces are as Presto writes them.
    fn convert(&self, value: &RawValue, client: Engine) -> serde_json::Result<String> {
        let text = value.get();
        if *self == Self::Scalar || text == "null" {
            return Ok(text.to_owned());
        }
        let unquoted = text.starts_with('"').then(|| serde_json::from_str::<String>(text)).transpose()?;
        let (text, mut items) = (unquoted.as_deref().unwrap_or(text), Vec::new());
        let brackets = if let Self::Map(item) = self {
            let mut reader = serde_json::Deserializer::from_str(text);
            for (key, value) in reader.deserialize_map(InOrder)? {
                items.push(format!("{} : {}", key.get(), item.convert(value, client)?));
            }
            reader.end()?;
            if items.is_empty() { ["{", " ", "}"] } else { ["{\n  ", ",\n  ", "\n}"] }
        } else {
            for (at, value) in serde_json::from_str::<Vec<&RawValue>>(text)?.into_iter().enumerate() {
                items.push(self.of_item(at).convert(value, client)?);
            }
            if items.is_empty() { ["[", " ", "]"] } else { ["[ ", ", ", " ]"] }
        };
        let [open, between, close] = brackets;
        let whole =
            [open, &if items.is_empty() { between.to_owned() } else { items.join(between) }, close].concat();
        if client == Engine::Presto { serde_json::to_string(&whole) } else { Ok(whole) }
    }
}

pub fn convert_row(
    row: &[u8],
    shapes: &[Shape],
    client: Engine,
    out: &mut Vec<u8>,
) -> serde_json::Result<()> {
    out.push(b'[');
    for (at, value) in serde_json::from_slice::<Vec<&RawValue>>(row)?.into_iter().enumerate() {
        out.extend_from_slice(if at == 0 { b"" } else { b"," });
        out.extend_from_slice(shapes.get(at).unwrap_or(&Shape::Scalar).convert(value, client)?.as_bytes());
    }
    out.push(b']');
    Ok(())
}

struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Vec<(&'de RawValue, &'de RawValue)>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
