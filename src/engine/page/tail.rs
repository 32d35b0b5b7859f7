//! Follows a page's brackets as it streams past, to learn whether it is whole and what error it carries.
//! It keeps nothing of the rows.

use super::scanner::{Scanner, Token};

const MAX_STRING: usize = 128;

#[derive(Default)]
pub struct Tail {
    scanner: Scanner,
    closed: bool,
    /// The start of the latest string at a depth of interest.
    string: Vec<u8>,
    in_error: bool,
    at_error_name: bool,
    error_name: Option<String>,
}

impl Tail {
    pub fn feed(&mut self, mut bytes: &[u8]) {
        while let Some(token) = self.scanner.next(&mut bytes) {
            match (token, self.scanner.depth()) {
                (Token::String(text), ..=2) => {
                    text.keep_start(&mut self.string, MAX_STRING);
                    if text.is_last && self.at_error_name {
                        self.error_name = Some(String::from_utf8_lossy(&self.string).into_owned());
                    }
                }
                (Token::Colon, 1) => self.in_error = self.string == b"error",
                (Token::Colon, 2) => self.at_error_name = self.in_error && self.string == b"errorName",
                (Token::Comma, _) => self.at_error_name = false,
                (Token::Open(_), 2) if self.in_error => self.error_name = Some("UNKNOWN".to_owned()),
                (Token::Close(_), depth) => self.closed = depth == 0,
                _ => {}
            }
        }
    }

    pub fn is_whole(&self) -> bool {
        self.closed
    }

    pub fn error_name(&self) -> Option<&str> {
        self.error_name.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::page::head::tests::captured_pages;

    fn fed_bytewise(page: &str) -> Tail {
        let mut tail = Tail::default();
        for byte in page.bytes() {
            assert!(!tail.is_whole());
            tail.feed(&[byte]);
        }
        assert!(tail.is_whole());
        tail
    }

    #[test]
    fn real_pages_give_their_error_name() {
        for page in captured_pages() {
            let parsed: serde_json::Value = serde_json::from_str(&page).unwrap();
            assert_eq!(fed_bytewise(&page).error_name(), parsed["error"]["errorName"].as_str());
        }
    }

    #[test]
    fn rows_cannot_pose_as_an_error() {
        let page =
            r#"{"id":"a","data":[[{"error":{"errorName":"X"}},"\\","\"}],\"error\":{"]],"error":null}"#;
        assert_eq!(fed_bytewise(page).error_name(), None);
    }
}
