//! Reads a page up to its first row, to learn whether it has any, and its columns.

use std::ops::Range;

use serde::Deserialize;

use super::scanner::{Scanner, Token};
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
    scanner: Scanner,
    /// Where the latest field of the page itself begins.
    field: usize,
    columns_start: Option<usize>,
    may_be_rows: bool,
    has_rows: bool,
    /// Where the field `data` begins, and the first byte of its value with the offset after that.
    data_field: Option<usize>,
    data_opening: Option<(u8, usize)>,
    columns: Option<Range<usize>>,
}

impl Opening {
    /// Takes all of the page so far. True once its rows have begun.
    pub fn finds_rows(&mut self, page: &[u8]) -> bool {
        let mut rest = page.get(self.scanned..).unwrap_or_default();
        while !self.has_rows
            && let Some(token) = self.scanner.next(&mut rest)
        {
            self.scanned = page.len() - rest.len();
            self.step(page, token);
        }
        self.has_rows
    }

    fn step(&mut self, page: &[u8], token: Token) {
        let (at, after) = (self.scanned - 1, self.scanned);
        if let (Token::Open(bracket), 2, Some(_), None) =
            (token, self.scanner.depth(), self.data_field, self.data_opening)
        {
            self.data_opening = Some((bracket, after));
        }
        match (token, self.scanner.depth()) {
            (Token::Colon, 1) => {
                let key = page[self.field..at].trim_ascii();
                let is = |name: &str| key.get(1..key.len().saturating_sub(1)) == Some(name.as_bytes());
                self.may_be_rows = is("data")
                    || is("binaryData")
                    || (self.columns.is_some() && !NOT_ROWS.into_iter().any(is));
                self.data_field = is("data").then_some(self.field);
                self.data_opening = None;
                self.columns_start = is("columns").then_some(after);
                self.field = after;
            }
            (Token::Comma, 1) | (Token::Close(b'}'), 0) => {
                if let Some(value) = self.columns_start.take() {
                    let is_null = page[value..at].trim_ascii() == b"null";
                    self.columns = if is_null { None } else { Some(value..at) };
                }
                self.may_be_rows = false;
                self.field = after;
            }
            (Token::Open(b'{'), 1) => self.field = after,
            // Null and an empty list hold no rows.
            (Token::Bare(b'n' | b'u' | b'l'), 1) | (Token::Open(b'['), 2) | (Token::Close(_), _) => {}
            _ => self.has_rows = self.may_be_rows,
        }
    }

    /// True if `data` lists segments, and not rows.
    pub fn is_spooled(&self) -> bool {
        matches!(self.data_opening, Some((b'{', _)))
    }

    /// Once `finds_rows` is true: where the field that lists them begins, and where they do. `None` if they are in
    /// another form.
    pub(super) fn listed_rows(&self) -> Option<(usize, usize)> {
        let (bracket, start) = self.data_opening?;
        (bracket == b'[').then_some((self.data_field?, start))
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
