//! Reads a page up to its first row, to learn whether it has any, and its columns.

use std::ops::Range;

use serde::Deserialize;

use crate::digest::short_digest;

/// Any other field after `columns` may be rows in a form that Segue does not know.
const NOT_ROWS: [&str; 9] = [
    "id",
    "infoUri",
    "partialCancelUri",
    "nextUri",
    "stats",
    "error",
    "warnings",
    "updateType",
    "updateCount",
];

#[derive(Default)]
pub struct Opening {
    scanned: usize,
    depth: u32,
    in_string: bool,
    escaped: bool,
    /// Where the latest field of the page itself begins.
    field: usize,
    columns_start: Option<usize>,
    may_be_rows: bool,
    has_rows: bool,
    columns: Option<Range<usize>>,
}

impl Opening {
    /// Takes all of the page so far. True once its rows have begun.
    pub fn finds_rows(&mut self, page: &[u8]) -> bool {
        while !self.has_rows && self.scanned < page.len() {
            if self.in_string && !self.escaped {
                let rest = &page[self.scanned..];
                self.scanned += memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len() - 1);
            }
            self.step(page, self.scanned);
            self.scanned += 1;
        }
        self.has_rows
    }

    fn step(&mut self, page: &[u8], at: usize) {
        let byte = page[at];
        if self.in_string {
            self.in_string = byte != b'"' || self.escaped;
            self.escaped = byte == b'\\' && !self.escaped;
            return;
        }
        match (byte, self.depth) {
            (b':', 1) => {
                let key = page[self.field..at].trim_ascii();
                let is = |name: &str| key.get(1..key.len().saturating_sub(1)) == Some(name.as_bytes());
                self.may_be_rows = is("data")
                    || is("binaryData")
                    || (self.columns.is_some() && !NOT_ROWS.into_iter().any(is));
                (self.field, self.columns_start) = (at + 1, is("columns").then_some(at + 1));
            }
            (b',' | b'}', 1) => {
                if let Some(value) = self.columns_start.take() {
                    self.columns =
                        Some(value..at).filter(|range| page[range.clone()].trim_ascii() != b"null");
                }
                (self.field, self.may_be_rows) = (at + 1, false);
            }
            (b'{', 0) => (self.field, self.depth) = (at + 1, 1),
            // Null and an empty list hold no rows.
            (b'n' | b'u' | b'l', 1) => {}
            (b'[', 1) => self.depth = 2,
            (b'}' | b']', depth) => self.depth = depth.saturating_sub(1),
            _ if byte.is_ascii_whitespace() => {}
            _ if self.may_be_rows => self.has_rows = true,
            (b'"', _) => self.in_string = true,
            (b'{' | b'[', depth) => self.depth = depth.saturating_add(1),
            _ => {}
        }
    }

    /// A digest of their names and types, which does not depend on the engine's version.
    pub fn columns(&self, page: &[u8]) -> Option<u64> {
        #[derive(Deserialize)]
        struct Column {
            name: String,
            r#type: String,
        }
        let text = &page[self.columns.clone()?];
        Some(match serde_json::from_slice::<Vec<Column>>(text) {
            Ok(columns) => {
                let described: String =
                    columns.iter().flat_map(|column| [&column.name, "\0", &column.r#type, "\0"]).collect();
                short_digest(described.as_bytes())
            }
            Err(_) => short_digest(text),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::page::head::tests::captured_pages;

    fn read(page: &str) -> (bool, Option<u64>) {
        let (mut opening, page) = (Opening::default(), page.as_bytes());
        let has_rows = (0..=page.len()).any(|end| opening.finds_rows(&page[..end]));
        (has_rows, opening.columns(page))
    }

    #[test]
    fn real_pages_have_rows_just_when_they_have_data() {
        for page in captured_pages() {
            let parsed: serde_json::Value = serde_json::from_str(&page).unwrap();
            let (has_rows, columns) = read(&page);
            assert_eq!(
                (has_rows, columns.is_some()),
                (parsed["data"].is_array(), parsed["columns"].is_array())
            );
        }
    }

    #[test]
    fn what_is_not_known_counts_as_rows() {
        let page = |rest: &str| {
            read(&format!(r#"{{"id":"a","columns":[{{"name":"\"data\":[[","type":"x"}}]{rest}}}"#))
        };
        for rest in
            [r#","data":[[1]]"#, r#","data":{"segments":[]}"#, r#","new":"AAEC""#, r#","data":[null]"#]
        {
            assert!(page(rest).0, "{rest}");
        }
        for rest in ["", r#", "data" : [ ] "#, r#","data":null"#, r#","stats":{"data":[[1]]},"warnings":[1]"#]
        {
            assert_eq!(page(rest), (false, page("").1), "{rest}");
        }
    }

    #[test]
    fn brackets_that_do_not_match_show_no_rows() {
        assert_eq!(read(r#"{"stats":1]{,"#), (false, None));
    }

    #[test]
    fn columns_differ_by_name_and_type_alone() {
        let columns = |column: &str| read(&format!(r#"{{"columns":[{{{column}}}]}}"#)).1.unwrap();
        let plain = columns(r#""name":"a","type":"bigint""#);
        assert_eq!(plain, columns(r#""name":"a","type":"bigint","typeSignature":{}"#));
        assert_ne!(plain, columns(r#""name":"a","type":"double""#));
        assert_ne!(plain, columns(r#""name":"b","type":"bigint""#));
    }
}
