use super::lexer::{Class, Lexer};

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
