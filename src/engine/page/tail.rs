//! Follows a page's brackets as it streams past, to learn whether it is whole and what error it carries.
//! It keeps nothing of the rows.

const MAX_STRING: usize = 128;

#[derive(Default)]
pub struct Tail {
    depth: u32,
    closed: bool,
    in_string: bool,
    escaped: bool,
    /// The start of the latest string at a depth of interest.
    string: Vec<u8>,
    in_error: bool,
    at_error_name: bool,
    error_name: Option<String>,
}

impl Tail {
    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.in_string {
                self.string_byte(byte);
                continue;
            }
            match byte {
                b'"' => {
                    self.in_string = true;
                    self.string.clear();
                }
                b':' if self.depth == 1 => self.in_error = self.string == b"error",
                b':' if self.depth == 2 => self.at_error_name = self.in_error && self.string == b"errorName",
                b',' => self.at_error_name = false,
                b'{' | b'[' => {
                    self.depth = self.depth.saturating_add(1);
                    if self.depth == 2 && self.in_error {
                        self.error_name = Some("UNKNOWN".to_owned());
                    }
                }
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    self.closed = self.depth == 0;
                }
                _ => {}
            }
        }
    }

    fn string_byte(&mut self, byte: u8) {
        if byte == b'"' && !self.escaped {
            self.in_string = false;
            if self.at_error_name {
                self.error_name = Some(String::from_utf8_lossy(&self.string).into_owned());
            }
            return;
        }
        self.escaped = byte == b'\\' && !self.escaped;
        if self.depth <= 2 && self.string.len() < MAX_STRING {
            self.string.push(byte);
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
