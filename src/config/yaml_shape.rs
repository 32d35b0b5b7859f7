//! Reads YAML of unknown form without letting the parser guess what its scalars are.
//!
//! The parser gives a scalar's own text only when it is asked for a string. So a first pass finds where the scalars are.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

pub(super) enum Shape {
    Null,
    Scalar,
    List(Vec<Shape>),
    /// Its values, in order.
    Map(Vec<Shape>),
}

struct FindShape;

macro_rules! scalars {
    ($($visit:ident: $kind:ty,)*) => {$(
        fn $visit<E>(self, _: $kind) -> Result<Shape, E> {
            Ok(Shape::Scalar)
        }
    )*};
}

impl<'de> Visitor<'de> for FindShape {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    scalars! { visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64, visit_str: &str, }

    fn visit_unit<E>(self) -> Result<Shape, E> {
        Ok(Shape::Null)
    }

    fn visit_none<E>(self) -> Result<Shape, E> {
        Ok(Shape::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Shape, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Shape, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry::<String, Shape>().transpose());
        entries.map(|entry| Ok(entry?.1)).collect::<Result<_, _>>().map(Shape::Map)
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FindShape)
    }
}

impl<'de> DeserializeSeed<'de> for &Shape {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match self {
            Shape::Null => IgnoredAny::deserialize(deserializer).map(|_| Value::Null),
            Shape::Scalar => String::deserialize(deserializer).map(Value::String),
            Shape::List(items) => deserializer.deserialize_seq(Follow(items)),
            Shape::Map(values) => deserializer.deserialize_map(Follow(values)),
        }
    }
}

struct Follow<'a>(&'a [Shape]);

impl<'de> Visitor<'de> for Follow<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("what the first pass found")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        // One more is asked for, so that the parser reaches the end of the list.
        let shapes = self.0.iter().chain([&Shape::Null]);
        shapes.filter_map(|shape| list.next_element_seed(shape).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let (mut shapes, mut fields) = (self.0.iter(), serde_json::Map::new());
        while let Some(key) = map.next_key::<String>()? {
            let shape = shapes.next().ok_or_else(|| de::Error::custom("the two passes differ"))?;
            fields.insert(key, map.next_value_seed(shape)?);
        }
        Ok(fields.into())
    }
}
