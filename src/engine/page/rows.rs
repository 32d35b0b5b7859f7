//! Where the rows are in a whole page.

use std::ops::Range;

use super::Opening;
use super::scanner::{Scanner, Token};

/// Both engines write `stats` straight after `data`.
const AFTER_ROWS: &[u8] = br#"],"stats":{"#;

/// The field `data` of a page that lists rows.
#[derive(Debug, PartialEq, Eq)]
pub struct Data {
    /// From the comma before its name to its last bracket.
    pub field: Range<usize>,
    /// What is between its brackets.
    pub rows: Range<usize>,
}

impl Data {
    /// `opening` has found rows in the page. `None` if they are not a list, or if the page is not whole.
    pub fn find(page: &[u8], opening: &Opening) -> Option<Self> {
        let (field, start) = opening.listed_rows()?;
        let end = start + closing_bracket(&page[start..])?;
        closes_page(&page[end + 1..]).then(|| Self { field: field - 1..end + 1, rows: start..end })
    }

    /// The same without a walk over the rows, for a page that is known to be whole. If an engine put another list
    /// between `data` and `stats`, that would pass for rows here. So this is only for rows that go out unchanged.
    pub fn find_from_end(page: &[u8], opening: &Opening) -> Option<Self> {
        let (field, start) = opening.listed_rows()?;
        match memchr::memmem::rfind(&page[start..], AFTER_ROWS).map(|found| start + found) {
            Some(end) if closes_page(&page[end + 1..]) => {
                Some(Self { field: field - 1..end + 1, rows: start..end })
            }
            _ => Self::find(page, opening),
        }
    }
}

/// The offset of the first bracket that closes something that was opened before `text`.
fn closing_bracket(text: &[u8]) -> Option<usize> {
    let (mut scanner, mut rest) = (Scanner::default(), text);
    loop {
        let depth = scanner.depth();
        if let (Token::Close(_), 0) = (scanner.next(&mut rest)?, depth) {
            return Some(text.len() - rest.len() - 1);
        }
    }
}

pub(super) fn closes_page(rest: &[u8]) -> bool {
    closing_bracket(rest).is_some_and(|at| rest[at..].trim_ascii() == b"}")
}

/// Splits what is between the brackets of `data`.
pub fn each_row(mut rows: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (mut scanner, all) = (Scanner::default(), rows);
        while let Some(token) = scanner.next(&mut rows) {
            if token == Token::Comma && scanner.depth() == 0 {
                return Some(all[..all.len() - rows.len() - 1].trim_ascii());
            }
        }
        Some(all.trim_ascii()).filter(|last| !last.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::engine::page::head::tests::captured_pages;

    fn data_of(page: &str) -> Option<Data> {
        let (mut opening, page) = (Opening::default(), page.as_bytes());
        let data = opening.finds_rows(page).then(|| Data::find(page, &opening))?;
        assert_eq!(data, Data::find_from_end(page, &opening));
        data
    }

    #[test]
    fn the_rows_are_found_however_they_imitate_the_end_of_a_page() {
        let tricky = [
            r#"{"id":"a","data":[[{"x":[1],"stats":{}}],["],\"stats\":{"]],"stats":{"a":[1]},"warnings":[]}"#,
            r#"{"id":"a","data":[[{"x":[1],"stats":{}}]],"warnings":[]}"#,
            "{ \"id\" : \"a\" ,\n \"data\" : [ [ 1, \",\" ] ,\n [ ] ] , \"stats\" : { } }\n",
        ];
        for page in captured_pages().iter().map(String::as_str).chain(tricky) {
            let mut parsed: Value = serde_json::from_str(page).unwrap();
            let Some(expected) = parsed.as_object_mut().unwrap().remove("data") else {
                assert_eq!(data_of(page), None);
                continue;
            };
            let Data { field, rows } = data_of(page).unwrap();
            let rows =
                each_row(page[rows].as_bytes()).map(|row| serde_json::from_slice::<Value>(row).unwrap());
            assert_eq!(Value::from_iter(rows), expected);
            let without = [&page[..field.start], &page[field.end..]].concat();
            assert_eq!(serde_json::from_str::<Value>(&without).unwrap(), parsed);
        }
    }

    #[test]
    fn segments_and_pages_that_are_cut_short_list_no_rows() {
        for page in [
            r#"{"id":"a","data":{"segments":[]},"stats":{}}"#,
            r#"{"id":"a","columns":[],"data":null,"binaryData":["AA"],"stats":{}}"#,
            r#"{"id":"a","data":[[1]],"stats":{}"#,
            r#"{"id":"a","data":[[1],[2"#,
        ] {
            assert_eq!(data_of(page), None, "{page}");
        }
    }
}
