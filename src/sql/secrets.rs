//! Takes passwords and keys out of a statement before it is stored or shown.

use std::borrow::Cow;
use std::ops::Range;

use super::lexer::{Class, Lexer, Token};
use super::secret_text::{has_hint, is_secret_name, secrets_in_text};
use super::{Category, Context, Facts, analyze};

/// The engines allow no `EXECUTE IMMEDIATE` inside another.
const MAX_NESTING: usize = 2;
/// These end the value that follows a name.
const ENDS_OF_VALUE: [&str; 15] = [
    "AND", "OR", "AS", "FROM", "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "UNION", "JOIN", "WHEN", "THEN",
    "ELSE", "WITH",
];

/// Masks the value of any name that suggests a secret, and the login in any URL. A statement whose literals could
/// all be secrets, such as a `CALL`, loses them all.
pub fn without_secrets<'s>(sql: &'s [u8], context: &Context) -> Cow<'s, [u8]> {
    mask(sql, context, 0)
}

/// The same for the value of a session property.
pub fn property_without_secrets<'v>(name: &str, value: &'v str) -> Cow<'v, str> {
    if is_secret_name(name.as_bytes()) && !["true", "false", ""].contains(&value) {
        return "***".into();
    }
    let mut edits = Edits::new(value.as_bytes());
    edits.mask_text(0..value.len());
    edits.finish().map_or(value.into(), |masked| String::from_utf8_lossy(&masked).into_owned().into())
}

/// At most `size` bytes of a statement that is yet to be masked. It does not end inside a URL, since half of one
/// would not show that it holds a login.
pub fn start_of(sql: &[u8], size: usize) -> &[u8] {
    if sql.len() <= size {
        return sql;
    }
    let is_gap = |byte: &u8| byte.is_ascii_whitespace() || *byte == b'\'';
    let last_word = sql[..size].iter().rposition(is_gap).map_or(0, |gap| gap + 1);
    let end = memchr::memmem::find(&sql[last_word..size], b"://").map_or(size, |scheme| last_word + scheme);
    // A letter of several bytes is not split.
    &sql[..(0..=end).rev().take(4).find(|end| sql[*end] & 0xc0 != 0x80).unwrap_or(end)]
}

fn mask<'s>(sql: &'s [u8], context: &Context, nesting: usize) -> Cow<'s, [u8]> {
    let facts = analyze(sql, context);
    let masked = Masker::new(sql, &facts, context, nesting)
        .run()
        .edits
        .finish()
        .map_or(Cow::Borrowed(sql), Cow::Owned);
    if facts.may_hold_secrets { mask_literals(&masked).into() } else { masked }
}

/// For `'x' = password` and `'x' AS password`. `rest` follows the literal.
fn precedes_secret_name(mut rest: Lexer) -> bool {
    rest.next().is_some_and(|link| link.is_symbol(b'=') || link.is("AS"))
        && rest.next().and_then(|name| name.name()).is_some_and(|name| is_secret_name(name.as_bytes()))
}

/// Replacements in a text, made from left to right.
struct Edits<'s> {
    text: &'s [u8],
    edited: Vec<u8>,
    copied: usize,
}

impl<'s> Edits<'s> {
    fn new(text: &'s [u8]) -> Self {
        Self { text, edited: Vec::new(), copied: 0 }
    }

    fn replace(&mut self, range: Range<usize>, replacement: &[u8]) {
        self.edited.extend_from_slice(&self.text[self.copied..range.start]);
        self.edited.extend_from_slice(replacement);
        self.copied = range.end;
    }

    fn mask_text(&mut self, range: Range<usize>) {
        for secret in secrets_in_text(&self.text[range.clone()]) {
            self.replace(range.start + secret.start..range.start + secret.end, b"***");
        }
    }

    /// `None` if there were none.
    fn finish(mut self) -> Option<Vec<u8>> {
        (self.copied > 0).then(|| {
            self.edited.extend_from_slice(&self.text[self.copied..]);
            self.edited
        })
    }
}

/// One pass over a statement's tokens.
struct Masker<'s, 'c> {
    edits: Edits<'s>,
    facts: &'c Facts,
    context: &'c Context<'c>,
    nesting: usize,
    /// Of brackets and `CASE`.
    depth: usize,
    /// The secret name just before, if any.
    name: Option<Token<'s>>,
    /// The depth at which a secret name's value began.
    value_from: Option<usize>,
    /// Every literal after this keyword is masked, because it cannot be told which of them is the secret.
    masks_after: Option<&'static str>,
    masks_the_rest: bool,
    /// A `?` stands where a secret would.
    has_secret_parameter: bool,
}

impl<'s, 'c> Masker<'s, 'c> {
    fn new(sql: &'s [u8], facts: &'c Facts, context: &'c Context<'c>, nesting: usize) -> Self {
        Self {
            edits: Edits::new(sql),
            facts,
            context,
            nesting,
            depth: 0,
            name: None,
            value_from: None,
            masks_after: None,
            masks_the_rest: false,
            has_secret_parameter: false,
        }
    }

    fn run(mut self) -> Self {
        if !has_hint(self.edits.text) {
            return self;
        }
        let (mut lexer, mut previous) = (Lexer::new(self.edits.text), None::<Token>);
        while let Some(token) = lexer.next_with_comments() {
            let end = token.start + token.text.len();
            if token.class == Class::Comment {
                self.edits.mask_text(token.start + 2..if token.text[0] == b'/' { end - 2 } else { end });
                continue;
            }
            self.follow_structure(token);
            let is_qualifier = self.edits.text.get(end).is_some_and(|next| b".(".contains(next));
            let is_secret = self.value_from.is_some()
                || self.masks_the_rest
                || token.class == Class::String && precedes_secret_name(lexer.clone());
            let follows = |keyword| previous.is_some_and(|previous| previous.is(keyword));
            match token.class {
                Class::String | Class::Number | Class::Unclosed if is_secret => {
                    self.edits.replace(token.start..end, b"'***'")
                }
                Class::Quoted | Class::Word
                    if self.value_from.is_some() && !is_qualifier && self.may_be_a_value(token, previous) =>
                {
                    self.edits.replace(token.start..end, b"'***'")
                }
                Class::Symbol(b'?') => self.has_secret_parameter |= is_secret,
                Class::String if follows("IMMEDIATE") && self.nesting < MAX_NESTING => {
                    self.mask_immediate(token)
                }
                Class::Word | Class::Quoted if follows("EXECUTE") && !token.is("IMMEDIATE") => {
                    self.look_at_prepared(token)
                }
                Class::String | Class::Quoted => self.edits.mask_text(token.start + 1..end - 1),
                Class::Unclosed => self.edits.mask_text(token.start + 1..end),
                _ => {}
            }
            previous = Some(token);
        }
        self
    }

    /// Notes where a secret value begins and ends.
    fn follow_structure(&mut self, token: Token<'s>) {
        match token.class {
            Class::Symbol(b'(' | b'[') => self.depth += 1,
            Class::Symbol(b')' | b']') => self.depth = self.depth.saturating_sub(1),
            _ if token.is("CASE") => self.depth += 1,
            _ if token.is("END") => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        if let Some(from) = self.value_from {
            let is_separator = token.is_symbol(b',')
                || token.is_symbol(b';')
                || ENDS_OF_VALUE.iter().any(|word| token.is(word));
            if self.depth < from || (self.depth == from && is_separator) || token.is("SELECT") {
                self.value_from = None;
            }
        }
        self.masks_the_rest |= self.masks_after.is_some_and(|keyword| token.is(keyword));
        if let Some(name) = self.name.take() {
            self.follow_name(name, token);
        }
        let text = match token.class {
            Class::Word if token.is("AUTHORIZATION") => return,
            Class::Word => token.text,
            Class::Quoted | Class::String => &token.text[1..token.text.len() - 1],
            _ => return,
        };
        if self.value_from.is_none() && is_secret_name(text) {
            self.name = Some(token);
        }
    }

    /// `token` comes after a secret name.
    fn follow_name(&mut self, name: Token<'s>, token: Token) {
        let is_listed = matches!(token.class, Class::Symbol(b',' | b')' | b']'));
        if is_listed && !self.facts.only_reads {
            // The name is a key of a map, or a column of an INSERT.
            self.masks_the_rest |= name.class == Class::String;
            self.masks_after = self.masks_after.or(Some("VALUES"));
        }
        let has_bare_values = matches!(self.facts.kind.name, "CreateRole" | "Unknown");
        match token.class {
            Class::Symbol(b')' | b'!' | b'<') => self.name = Some(name),
            _ if token.is("NOT") || token.is("BY") => self.name = Some(name),
            Class::Symbol(b'=' | b':') | Class::String | Class::Unclosed => {
                self.value_from = Some(self.depth)
            }
            // The end of `<>`.
            Class::Symbol(b'>') if self.edits.text[..token.start].ends_with(b"<") => {
                self.value_from = Some(self.depth)
            }
            _ if ["LIKE", "IN", "VALUE"].iter().any(|word| token.is(word)) => {
                self.value_from = Some(self.depth)
            }
            Class::Word | Class::Quoted | Class::Number if has_bare_values => {
                self.value_from = Some(self.depth)
            }
            _ => {}
        }
    }

    /// People give a value in the wrong quotes, or in none. In a query, such a name is a column.
    fn may_be_a_value(&self, token: Token, previous: Option<Token>) -> bool {
        let has_no_query = matches!(
            self.facts.kind.category,
            Category::DataDefinition | Category::AlterTableExecute | Category::Unknown
        ) && !self.facts.kind.name.ends_with("View");
        let is_keyword =
            ["TRUE", "FALSE", "NULL", "DEFAULT", "ARRAY", "LIKE", "IN"].iter().any(|word| token.is(word));
        let is_field = previous.is_some_and(|previous| previous.is_symbol(b'.'));
        if token.class == Class::Quoted { has_no_query || !is_field } else { has_no_query && !is_keyword }
    }

    fn mask_immediate(&mut self, literal: Token) {
        let inner = literal.unquoted();
        self.look_for_parameters(&inner);
        let masked = mask(inner.as_bytes(), &Context::NONE, self.nesting + 1);
        if *masked != *inner.as_bytes() {
            let quoted = format!("'{}'", String::from_utf8_lossy(&masked).replace('\'', "''"));
            self.edits.replace(literal.start..literal.start + literal.text.len(), quoted.as_bytes());
        }
    }

    fn look_at_prepared(&mut self, name: Token) {
        // Only the first is looked up, since each can cost megabytes.
        if self.nesting < MAX_NESTING {
            let text = name.name().and_then(|name| (self.context.prepared)(&name));
            self.look_for_parameters(&text.unwrap_or_default());
            self.nesting = MAX_NESTING;
        }
    }

    fn look_for_parameters(&mut self, executed: &str) {
        if Masker::new(executed.as_bytes(), self.facts, self.context, MAX_NESTING).run().has_secret_parameter
        {
            self.masks_after = Some("USING");
        }
    }
}

/// The statement without anything that could be a password: its literals, its comments, and any value
/// that was given in the wrong quotes or in none.
pub fn mask_literals(sql: &[u8]) -> Vec<u8> {
    let mut masked = Vec::new();
    let mut lexer = Lexer::new(sql);
    let (mut copied, mut in_value) = (0, false);
    while let Some(token) = lexer.next_with_comments() {
        let replacement: &[u8] = match token.class {
            Class::Comment => b"",
            Class::String | Class::Number | Class::Unclosed => b"'***'",
            Class::Word | Class::Quoted if in_value => b"'***'",
            Class::Symbol(symbol @ (b'=' | b',' | b')')) => {
                in_value = symbol == b'=';
                continue;
            }
            _ => continue,
        };
        masked.extend_from_slice(&sql[copied..token.start]);
        masked.extend_from_slice(replacement);
        copied = token.start + token.text.len();
    }
    masked.extend_from_slice(&sql[copied..]);
    masked
}

/// The statement with its names and keywords, and without its literals and comments.
pub fn without_literals(sql: &[u8]) -> Cow<'_, [u8]> {
    let (mut edits, mut lexer) = (Edits::new(sql), Lexer::new(sql));
    while let Some(token) = lexer.next_with_comments() {
        match token.class {
            Class::Comment => edits.replace(token.place(), b" "),
            Class::String | Class::Number | Class::Unclosed => edits.replace(token.place(), b"'***'"),
            _ => {}
        }
    }
    edits.finish().map_or(Cow::Borrowed(sql), Cow::Owned)
}
