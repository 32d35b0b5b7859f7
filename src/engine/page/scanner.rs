//! The one walk over a page's JSON: it knows strings, escapes and depth, and validates nothing.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// `{` or `[`.
    Open(u8),
    /// `}` or `]`.
    Close(u8),
    Colon,
    Comma,
    String(Text<'a>),
    /// One byte of a number, `true`, `false` or `null`, or of something that is not JSON.
    Bare(u8),
}

/// As much of a string as lies in one piece, without its quotes and with its escapes left as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text<'a> {
    pub bytes: &'a [u8],
    pub is_first: bool,
    pub is_last: bool,
}

impl Text<'_> {
    /// Makes `start` hold the first `limit` bytes of the string, given each of its parts in turn.
    pub fn keep_start(&self, start: &mut Vec<u8>, limit: usize) {
        if self.is_first {
            start.clear();
        }
        let room = limit.saturating_sub(start.len());
        start.extend_from_slice(&self.bytes[..self.bytes.len().min(room)]);
    }
}

/// Carries its state from one piece of a page to the next, so a page may be split anywhere.
#[derive(Default)]
pub struct Scanner {
    depth: u32,
    in_string: bool,
    /// The last piece ended with a backslash, which escapes the first byte of the next.
    is_escaped: bool,
}

impl Scanner {
    /// How many brackets are open after the latest token.
    pub fn depth(&self) -> u32 {
        self.depth
    }

    /// Takes the next token off the front of `rest`. `None` means that `rest` is used up.
    // Inlining merges the caller's match on the token with the match on the byte.
    #[inline(always)]
    pub fn next<'a>(&mut self, rest: &mut &'a [u8]) -> Option<Token<'a>> {
        if self.in_string && !rest.is_empty() {
            return Some(Token::String(self.text(rest, false)));
        }
        loop {
            let byte = *rest.split_off_first()?;
            let token = match byte {
                b'"' => Token::String(self.text(rest, true)),
                b'{' | b'[' => {
                    self.depth = self.depth.saturating_add(1);
                    Token::Open(byte)
                }
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    Token::Close(byte)
                }
                b':' => Token::Colon,
                b',' => Token::Comma,
                _ if byte.is_ascii_whitespace() => continue,
                _ => Token::Bare(byte),
            };
            return Some(token);
        }
    }

    #[inline(always)]
    fn text<'a>(&mut self, rest: &mut &'a [u8], is_first: bool) -> Text<'a> {
        let piece = *rest;
        let mut at = usize::from(std::mem::take(&mut self.is_escaped));
        while let Some(found) = piece.get(at..).and_then(|unread| memchr::memchr2(b'"', b'\\', unread)) {
            at += found;
            if piece[at] == b'"' {
                self.in_string = false;
                *rest = &piece[at + 1..];
                return Text { bytes: &piece[..at], is_first, is_last: true };
            }
            at += 2;
        }
        self.in_string = true;
        self.is_escaped = at > piece.len();
        *rest = &[];
        Text { bytes: piece, is_first, is_last: false }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    /// Each token as it is written, with the depth after it. Strings are whole.
    type Tokens = Vec<(Vec<u8>, u32)>;

    fn scanned(json: &[u8], size: usize) -> Tokens {
        let (mut scanner, mut tokens, mut string) = (Scanner::default(), Tokens::new(), Vec::new());
        // An empty piece must change nothing, even after a backslash.
        for mut piece in json.chunks(size).flat_map(|piece| [piece, &[]]) {
            while let Some(token) = scanner.next(&mut piece) {
                let written = match token {
                    Token::Open(byte) | Token::Close(byte) | Token::Bare(byte) => vec![byte],
                    Token::Colon => vec![b':'],
                    Token::Comma => vec![b','],
                    Token::String(text) => {
                        text.keep_start(&mut string, usize::MAX);
                        if !text.is_last {
                            continue;
                        }
                        [b"\"", &string[..], b"\""].concat()
                    }
                };
                tokens.push((written, scanner.depth()));
            }
        }
        tokens
    }

    fn expected(value: &Value, depth: u32) -> Tokens {
        let (brackets, members): (_, Vec<Tokens>) = match value {
            Value::String(_) => return vec![(value.to_string().into(), depth)],
            Value::Array(items) => (b"[]", items.iter().map(|item| expected(item, depth + 1)).collect()),
            Value::Object(fields) => {
                let field = |(key, value): (&String, &Value)| {
                    let key = expected(&key.as_str().into(), depth + 1);
                    [key, vec![(vec![b':'], depth + 1)], expected(value, depth + 1)].concat()
                };
                (b"{}", fields.iter().map(field).collect())
            }
            _ => return value.to_string().bytes().map(|byte| (vec![byte], depth)).collect(),
        };
        let inside = members.join(&(vec![b','], depth + 1));
        [vec![(vec![brackets[0]], depth + 1)], inside, vec![(vec![brackets[1]], depth)]].concat()
    }

    fn any_json() -> impl Strategy<Value = Value> {
        const TEXT: &str = r#"["\\{}\[\]:, \n\x01aé]{0,12}"#;
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            TEXT.prop_map(Value::from),
        ];
        leaf.prop_recursive(4, 24, 4, |inner| {
            prop_oneof![
                vec(inner.clone(), 0..4).prop_map(Value::from),
                btree_map(TEXT, inner, 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded_properties())]

        #[test]
        fn it_finds_what_serde_json_wrote_however_that_is_split(value in any_json(), size in 1..40_usize) {
            for json in [format!("{value}"), format!("{value:#}")] {
                prop_assert_eq!(scanned(json.as_bytes(), size), expected(&value, 0));
            }
        }

        #[test]
        fn splitting_changes_nothing_in_what_is_not_json(text in r#"["\\{}\[\]:, a]{0,30}"#, size in 1..8_usize) {
            prop_assert_eq!(scanned(text.as_bytes(), size), scanned(text.as_bytes(), usize::MAX));
        }
    }

    #[test]
    fn only_the_start_of_a_long_string_is_kept() {
        let mut start = b"old".to_vec();
        for (bytes, is_first) in [(b"abc", true), (b"def", false), (b"ghi", false)] {
            Text { bytes, is_first, is_last: false }.keep_start(&mut start, 4);
        }
        assert_eq!(start, b"abcd");
    }
}
