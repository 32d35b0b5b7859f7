//! Reads the few fields that Segue needs from a client's JSON. A tree of all of it could take a hundred times
//! the size of its text.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// For each field at the top level. What follows so many values inside it is left out.
const MAX_VALUES: usize = 2000;

/// The document, with only the fields of these names at every level. `None` if it is not a JSON object.
pub fn outline(json: &[u8], names: &[&str]) -> Option<Value> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let outline = reader.deserialize_map(Outline { names, room: &mut { MAX_VALUES }, is_top: true }).ok()?;
    reader.end().ok().map(|()| outline)
}

struct Outline<'a> {
    names: &'a [&'a str],
    room: &'a mut usize,
    is_top: bool,
}

impl Outline<'_> {
    fn inner(&mut self) -> Outline<'_> {
        *self.room -= 1;
        Outline { names: self.names, room: self.room, is_top: false }
    }
}

impl<'de> DeserializeSeed<'de> for Outline<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        reader.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $kind:ty,)*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Outline<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars! { visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str, }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Value, A::Error> {
        let mut kept = Vec::new();
        while *self.room > 0 {
            match items.next_element_seed(self.inner())? {
                Some(item) => kept.push(item),
                None => return Ok(kept.into()),
            }
        }
        IgnoredAny.visit_seq(items)?;
        Ok(kept.into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(name) = fields.next_key::<String>()? {
            if self.is_top {
                *self.room = MAX_VALUES;
            }
            if *self.room > 0 && self.names.contains(&name.as_str()) {
                kept.insert(name, fields.next_value_seed(self.inner())?);
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(kept.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_named_fields_are_kept_and_only_so_much_of_each() {
        let text = json!({"a": {"b": [1, "x", null], "c": 2}, "c": [{"a": 1}]}).to_string();
        assert_eq!(outline(text.as_bytes(), &["a", "b"]), Some(json!({"a": {"b": [1, "x", null]}})));
        let text = json!({"a": vec![json!({"": 0}); 100_000], "b": true}).to_string();
        let found = outline(text.as_bytes(), &["a", "b"]).unwrap();
        assert_eq!((found["a"].as_array().unwrap().len(), &found["b"]), (MAX_VALUES - 1, &json!(true)));
        for text in ["[{}]", "{} x", "{\"a\":"] {
            assert_eq!(outline(text.as_bytes(), &["a"]), None, "{text}");
        }
    }
}
