//! Rewrites the inside of a page as it streams past, for a translated or a spooled query. It holds one row at a time.

use serde_json::Value;

use super::scanner::{Scanner, Token};
use crate::engine::Engine;
use crate::engine::translation::{self, Shape, convert_row};

/// Of `columns`, of one row, or of a spooled `data`.
const MAX_HELD: usize = 64 << 20;
/// Longer than any key that matters.
const MAX_KEY: usize = 16;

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
    scanner: Scanner,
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
        let mut rest = piece;
        // All before this offset has been copied, to `out` or to `held`.
        let mut copied = 0;
        while let Some(token) = self.scanner.next(&mut rest) {
            let (end, depth) = (piece.len() - rest.len(), self.scanner.depth());
            match (token, self.holding) {
                (Token::String(text), None) if depth == 1 => text.keep_start(&mut self.key, MAX_KEY),
                (Token::Open(bracket), None) => {
                    if let Some(part) = self.part_opened_by(bracket) {
                        out.extend_from_slice(&piece[copied..end - 1]);
                        copied = end - 1;
                        self.holding = Some((part, depth - 1));
                    }
                }
                (Token::Close(_), Some((part, last_depth))) if depth == last_depth => {
                    self.hold(&piece[copied..end])?;
                    copied = end;
                    self.convert(part, relink, &mut out)?;
                    self.held.clear();
                    self.holding = None;
                }
                _ => {}
            }
        }
        match self.holding {
            Some(_) => self.hold(&piece[copied..])?,
            None => out.extend_from_slice(&piece[copied..]),
        }
        Ok(out)
    }

    fn part_opened_by(&self, bracket: u8) -> Option<Part> {
        match (self.scanner.depth(), bracket, &self.key[..]) {
            (2, b'[', b"columns") if self.client.is_some() => Some(Part::Columns),
            (3, b'[', b"data") if self.shapes.iter().any(|shape| *shape != Shape::Scalar) => Some(Part::Row),
            (2, b'{', b"data") => Some(Part::Segments),
            _ => None,
        }
    }

    fn hold(&mut self, bytes: &[u8]) -> Result<(), Unconvertible> {
        if self.held.len() + bytes.len() > MAX_HELD {
            return Err(Unconvertible);
        }
        self.held.extend_from_slice(bytes);
        Ok(())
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
                out.extend_from_slice(text.as_bytes());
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
    fn a_part_is_held_up_to_its_limit_and_no_further() {
        let mut conversion = Conversion::new(None);
        let mut feed = |piece: &[u8]| conversion.feed(piece, &mut |_, _| None);
        assert_eq!(feed(br#"{"data":{""#).unwrap(), br#"{"data":"#);
        assert_eq!(feed(&vec![b'a'; MAX_HELD - 2]), Ok(Vec::new()));
        assert_eq!(feed(b"a"), Err(Unconvertible));
    }

    #[test]
    fn a_nested_value_that_is_not_json_cannot_add_a_row() {
        assert_eq!(
            converted(&[COLUMNS, r#"[["a","{}],[2,{}"]]}"#].concat(), Engine::Trino, 9),
            Err(Unconvertible)
        );
    }
}
