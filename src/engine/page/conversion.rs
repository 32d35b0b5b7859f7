//! Rewrites the inside of a page as it streams past, for a crossed or a spooled query. It holds one row at a time.

use serde_json::Value;

use crate::engine::Engine;
use crate::engine::translation::{self, Shape, convert_row};

/// Of `columns`, of one row, or of a spooled `data`.
const MAX_HELD: usize = 64 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct Unconvertible;

impl From<serde_json::Error> for Unconvertible {
    fn from(_: serde_json::Error) -> Self {
        Self
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Columns,
    Row,
    Segments,
}

#[derive(Default)]
pub struct Conversion {
    /// The client's engine, if it is not the backend's.
    client: Option<Engine>,
    depth: u32,
    in_string: bool,
    escaped: bool,
    /// The start of the latest string among the page's own fields: before a bracket, that is a key.
    key: Vec<u8>,
    /// With the depth at which it ends.
    holding: Option<(Part, u32)>,
    held: Vec<u8>,
    shapes: Vec<Shape>,
}

impl Conversion {
    pub fn new(client: Option<Engine>) -> Self {
        Self { client, ..Self::default() }
    }

    /// `relink` is given each URI of a spooled segment, with whether it is the one that acknowledges.
    pub fn feed(
        &mut self,
        piece: &[u8],
        relink: &mut impl FnMut(&str, bool) -> Option<String>,
    ) -> Result<Vec<u8>, Unconvertible> {
        let mut out = Vec::with_capacity(piece.len() + piece.len() / 4);
        for &byte in piece {
            self.follow(byte);
            match self.holding {
                None => out.push(byte),
                Some(_) if self.held.len() >= MAX_HELD => return Err(Unconvertible),
                Some((part, depth)) => {
                    self.held.push(byte);
                    if self.depth == depth {
                        self.convert(part, relink, &mut out)?;
                        self.held.clear();
                        self.holding = None;
                    }
                }
            }
        }
        Ok(out)
    }

    fn follow(&mut self, byte: u8) {
        if self.in_string {
            (self.in_string, self.escaped) = (byte != b'"' || self.escaped, byte == b'\\' && !self.escaped);
            if self.depth == 1 && self.in_string && self.key.len() < 16 {
                self.key.push(byte);
            }
            return;
        }
        match byte {
            b'"' => {
                self.in_string = true;
                self.key.truncate(if self.depth == 1 { 0 } else { 16 });
            }
            b'[' | b'{' => {
                let part = match (&self.key[..], self.depth, byte) {
                    (b"columns", 1, b'[') if self.client.is_some() => Some(Part::Columns),
                    (b"data", 2, b'[') if self.shapes.iter().any(|shape| *shape != Shape::Scalar) => {
                        Some(Part::Row)
                    }
                    (b"data", 1, b'{') => Some(Part::Segments),
                    _ => None,
                };
                self.holding = self.holding.or(part.map(|part| (part, self.depth)));
                self.depth = self.depth.saturating_add(1);
            }
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    fn convert(
        &mut self,
        part: Part,
        relink: &mut impl FnMut(&str, bool) -> Option<String>,
        out: &mut Vec<u8>,
    ) -> Result<(), Unconvertible> {
        match (part, self.client) {
            (Part::Row, Some(client)) => convert_row(&self.held, &self.shapes, client, out)?,
            (Part::Columns, Some(client)) => {
                let mut columns = serde_json::from_slice(&self.held)?;
                self.shapes = translation::convert_columns(&mut columns, client);
                serde_json::to_writer(out, &columns)?;
            }
            _ => {
                // Only the URIs change, since clients read the fields in the engine's order.
                let mut text =
                    String::from_utf8(std::mem::take(&mut self.held)).map_err(|_| Unconvertible)?;
                let data: Value = serde_json::from_str(&text)?;
                for segment in data["segments"].as_array().into_iter().flatten() {
                    for (old, is_ack) in [(&segment["uri"], false), (&segment["ackUri"], true)] {
                        if let Some(new) = old.as_str().and_then(|uri| relink(uri, is_ack)) {
                            text = text.replacen(&old.to_string(), &Value::from(new).to_string(), 1);
                        }
                    }
                }
                out.extend(text.bytes());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const COLUMNS: &str = r#"{"id":"data","columns":[{"name":"a"},{"typeSignature":{"rawType":"map","arguments":[
        {"kind":"TYPE","value":{"rawType":"varchar"}},{"kind":"TYPE","value":{"rawType":"array","arguments":[{"kind":"TYPE","value":{"rawType":"x"}}]}}]}}],"data":"#;
    const TRINO: &str = r#"[["[\"]",{"z,\"":[1.10E308,9223372036854775807,"[1]"],"l":[]}],["é",null]],"stats":{"data":[[1]]}}"#;
    const PRESTO: &str = r#"[["[\"]","{\n  \"z,\\\"\" : \"[ 1.10E308, 9223372036854775807, \\\"[1]\\\" ]\",\n  \"l\" : \"[ ]\"\n}"],["é",null]],"stats":{"data":[[1]]}}"#;

    fn converted(page: &str, client: Engine, size: usize) -> Result<String, Unconvertible> {
        let mut conversion = Conversion::new(Some(client));
        let pieces: Result<Vec<_>, _> =
            page.as_bytes().chunks(size).map(|piece| conversion.feed(piece, &mut |_, _| None)).collect();
        Ok(String::from_utf8_lossy(&pieces?.concat()).split_once(r#"],"data":"#).unwrap().1.to_owned())
    }

    proptest! {
        #![proptest_config(crate::seeded_properties())]

        #[test]
        fn nested_values_cross_both_ways_with_every_digit_however_the_page_is_split(size in 1..200_usize) {
            let [trino, presto] = [TRINO, PRESTO].map(|data| [COLUMNS, data].concat());
            prop_assert_eq!(&converted(&trino, Engine::Presto, size).unwrap(), PRESTO);
            prop_assert_eq!(converted(&presto, Engine::Trino, size).unwrap().replace([' ', '\n'], ""), TRINO);
        }
    }

    #[test]
    fn a_nested_value_that_is_not_json_cannot_add_a_row() {
        assert_eq!(
            converted(&[COLUMNS, r#"[["a","{}],[2,{}"]]}"#].concat(), Engine::Trino, 9),
            Err(Unconvertible)
        );
    }
}
