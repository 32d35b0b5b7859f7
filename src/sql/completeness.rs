//! Notices a statement that lacks an operand, as one does that was cut short. It is far from a parser.

use super::lexer::{Class, Token, key};

pub const INCOMPLETE: &str = "an expression or a name is missing";

const NEEDS_OPERAND: [u64; 11] = [
    key(b"by"),
    key(b"select"),
    key(b"where"),
    key(b"having"),
    key(b"and"),
    key(b"or"),
    key(b"on"),
    key(b"not"),
    key(b"when"),
    key(b"then"),
    key(b"else"),
];
/// All are reserved, so none can be a name.
const ENDS_OPERAND: [u64; 8] = [
    key(b"from"),
    key(b"where"),
    key(b"group"),
    key(b"order"),
    key(b"having"),
    key(b"union"),
    key(b"and"),
    key(b"or"),
];

#[inline]
pub fn needs_operand(token: Token) -> bool {
    match token.class {
        // `>` can end a type, and `+` and `*` a row pattern.
        Class::Symbol(symbol) => matches!(symbol, b'=' | b'<' | b'/' | b'%' | b','),
        Class::Word => NEEDS_OPERAND.contains(&token.key),
        _ => false,
    }
}

#[inline]
pub fn cannot_be_operand(token: Token) -> bool {
    match token.class {
        Class::Symbol(symbol) => matches!(symbol, b')' | b']' | b',' | b';'),
        Class::Word => ENDS_OPERAND.contains(&token.key),
        _ => false,
    }
}
