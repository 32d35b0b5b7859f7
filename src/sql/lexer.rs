//! Tokens, by the rules of the engines' own lexers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Word,
    /// An identifier in double quotes.
    Quoted,
    String,
    Number,
    Comment,
    Symbol(u8),
    /// A quote or comment that is never closed, which takes up the rest of the text.
    Unclosed,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub class: Class,
    pub text: &'a [u8],
    pub start: usize,
    /// `key(text)`, so that a keyword is found by one comparison.
    pub key: u64,
}

/// The first eight bytes in lower case, as a number.
pub const fn key(text: &[u8]) -> u64 {
    let (mut bytes, mut index) = ([0; 8], 0);
    while index < text.len() && index < 8 {
        bytes[index] = text[index];
        index += 1;
    }
    lower_case(u64::from_le_bytes(bytes))
}

const fn lower_case(bytes: u64) -> u64 {
    const EACH: u64 = u64::MAX / 255;
    // Each sum sets a byte's top bit if the byte has reached that letter.
    let low = bytes & (0x7f * EACH);
    let (from_a, past_z) = (low + (128 - b'A' as u64) * EACH, low + (127 - b'Z' as u64) * EACH);
    bytes | (from_a & !past_z & !bytes & (0x80 * EACH)) >> 2
}

#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0 }
    }

    #[inline(always)]
    pub fn next_with_comments(&mut self) -> Option<Token<'a>> {
        self.skip(|byte| byte.is_ascii_whitespace());
        let start = self.at;
        let first = *self.text.get(start)?;
        self.at += 1;
        let class =
            match (first, self.text.get(self.at)) {
                _ if is_word_byte(first) && !first.is_ascii_digit() => {
                    self.skip(is_word_byte);
                    Class::Word
                }
                (b'\'', _) => self.quoted(first, Class::String),
                (b'"', _) => self.quoted(first, Class::Quoted),
                (b'-', Some(b'-')) => {
                    self.at = memchr::memchr2(b'\n', b'\r', self.rest())
                        .map_or(self.text.len(), |end| self.at + end);
                    Class::Comment
                }
                // These comments do not nest.
                (b'/', Some(b'*')) => self
                    .close(memchr::memmem::find(&self.rest()[1..], b"*/").map(|end| end + 3), Class::Comment),
                // The body of a function in another language.
                (b'$', Some(b'$')) => self
                    .close(memchr::memmem::find(&self.rest()[1..], b"$$").map(|end| end + 3), Class::String),
                (b'0'..=b'9', _) | (b'.', Some(b'0'..=b'9')) => self.number(first),
                _ => Class::Symbol(first),
            };
        let text = &self.text[start..self.at];
        let key = match self.text[start..].first_chunk() {
            Some(bytes) => lower_case(u64::from_le_bytes(*bytes) & u64::MAX >> (64 - 8 * text.len().min(8))),
            None => key(text),
        };
        Some(Token { class, text, start, key })
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    fn skip(&mut self, wanted: impl Fn(u8) -> bool) {
        self.at += self.rest().iter().take_while(|byte| wanted(**byte)).count();
    }

    fn close(&mut self, length: Option<usize>, class: Class) -> Class {
        self.at = length.map_or(self.text.len(), |length| self.at + length);
        if length.is_some() { class } else { Class::Unclosed }
    }

    fn quoted(&mut self, quote: u8, class: Class) -> Class {
        loop {
            let class = self.close(memchr::memchr(quote, self.rest()).map(|end| end + 1), class);
            if self.rest().first() != Some(&quote) {
                return class;
            }
            self.at += 1;
        }
    }

    fn number(&mut self, first: u8) -> Class {
        let is_digit = |byte: u8| byte.is_ascii_digit() || byte == b'_';
        self.skip(is_digit);
        let has_point = first == b'.' || self.rest().first() == Some(&b'.');
        if has_point && first != b'.' {
            self.at += 1;
            self.skip(is_digit);
        }
        match self.rest() {
            [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
                self.at += 2;
                self.skip(is_digit);
            }
            // 0xFF is one token, but 1.5FROM is two.
            _ if !has_point => self.skip(is_word_byte),
            _ => {}
        }
        Class::Number
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            let token = self.next_with_comments()?;
            if token.class != Class::Comment {
                return Some(token);
            }
        }
    }
}

fn is_word_byte(byte: u8) -> bool {
    static TABLE: [bool; 256] = {
        let (mut table, mut index) = ([true; 256], 0u8);
        while index < 128 {
            table[index as usize] = index.is_ascii_alphanumeric() || index == b'_' || index == b'@';
            index += 1;
        }
        table
    };
    TABLE[usize::from(byte)]
}

impl Token<'_> {
    pub fn is(&self, keyword: &str) -> bool {
        self.class == Class::Word && self.text.eq_ignore_ascii_case(keyword.as_bytes())
    }

    pub fn place(&self) -> std::ops::Range<usize> {
        self.start..self.start + self.text.len()
    }

    pub fn is_symbol(&self, symbol: u8) -> bool {
        self.class == Class::Symbol(symbol)
    }

    pub fn starts_query(&self) -> bool {
        self.is_symbol(b'(') || ["SELECT", "WITH", "VALUES", "TABLE"].iter().any(|word| self.is(word))
    }

    /// The name that an identifier stands for.
    pub fn name(&self) -> Option<String> {
        match self.class {
            Class::Word => Some(String::from_utf8_lossy(self.text).to_lowercase()),
            Class::Quoted => Some(self.unquoted().to_lowercase()),
            _ => None,
        }
    }

    /// The contents of a string or a quoted identifier.
    pub fn unquoted(&self) -> String {
        let inner = String::from_utf8_lossy(&self.text[1..self.text.len() - 1]);
        if self.class == Class::String { inner.replace("''", "'") } else { inner.replace("\"\"", "\"") }
    }
}

/// A lexer that fingerprints the tokens taken from it, and can look at the next one.
#[derive(Clone)]
pub struct Tokens<'a> {
    lexer: Lexer<'a>,
    ahead: Option<Token<'a>>,
    pub fingerprint: Fingerprint,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8], fingerprint: Fingerprint) -> Self {
        let mut lexer = Lexer::new(text);
        Self { ahead: lexer.next(), lexer, fingerprint }
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.ahead
    }

    pub fn peek_second(&self) -> Option<Token<'a>> {
        self.lexer.clone().next()
    }

    pub fn at(&self, keyword: &str) -> bool {
        self.ahead.is_some_and(|token| token.is(keyword))
    }

    /// True if only spaces lie between one of these bytes and the token.
    pub fn follows_one_of(&self, token: Token, bytes: &[u8]) -> bool {
        self.lexer.text[..token.start].trim_ascii_end().last().is_some_and(|last| bytes.contains(last))
    }

    pub fn at_symbol(&self, symbol: u8) -> bool {
        self.ahead.is_some_and(|token| token.is_symbol(symbol))
    }

    /// Takes these space-separated keywords if they all come next.
    pub fn take_words(&mut self, keywords: &str) -> bool {
        let mut keywords = keywords.split(' ');
        if !keywords.clone().next().is_some_and(|first| self.at(first)) {
            return false;
        }
        let mut attempt = self.clone();
        let matched = keywords.all(|keyword| attempt.next().is_some_and(|token| token.is(keyword)));
        if matched {
            *self = attempt;
        }
        matched
    }

    /// Takes a dotted name. It is empty if none comes next.
    pub fn take_name(&mut self) -> Vec<String> {
        name_parts(self.take_written_name())
    }

    /// The same as it is written, which costs no allocation.
    pub fn take_written_name(&mut self) -> &'a [u8] {
        let start = self.ahead.map_or(0, |first| first.start);
        let (mut end, mut parts) = (start, 0);
        while let Some(part) = self.ahead.filter(|token| matches!(token.class, Class::Word | Class::Quoted)) {
            end = part.start + part.text.len();
            parts += 1;
            self.next();
            // A column of a table has the most parts, four.
            if !self.at_symbol(b'.') || parts > 4 {
                break;
            }
            self.next();
        }
        &self.lexer.text[start..end]
    }
}

pub fn name_parts(written: &[u8]) -> Vec<String> {
    Lexer::new(written).filter_map(|token| token.name()).collect()
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Token<'a>> {
        let token = std::mem::replace(&mut self.ahead, self.lexer.next())?;
        self.fingerprint.add(&token);
        Some(token)
    }
}

/// A hash of the tokens. Rules may name one, so it must not change.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    pub value: u64,
    in_literals: bool,
}

impl Fingerprint {
    pub const EMPTY: Self = Self { value: 0xcbf2_9ce4_8422_2325, in_literals: false };

    #[inline]
    fn add(&mut self, token: &Token) {
        let is_literal = matches!(token.class, Class::String | Class::Number | Class::Symbol(b'?'));
        // A list of literals counts as one, whatever its length.
        if self.in_literals && (is_literal || token.is_symbol(b',')) {
            return;
        }
        self.in_literals = is_literal;
        let mix = |hash: u64, bytes: u64| (hash.rotate_left(26) ^ bytes).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.value = match token.text.get(8..) {
            _ if is_literal => mix(self.value, 1),
            None => mix(self.value, token.key),
            Some(rest) => rest.chunks(8).map(key).chain([2]).fold(mix(self.value, token.key), mix),
        };
    }
}
