//! The text of a native query, for rules and history.

use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

/// The query without spaces between its tokens, and without its context, which may hold anything.
pub fn text(query: &[u8]) -> String {
    serde_json::Deserializer::from_slice(query).deserialize_map(WithoutContext).unwrap_or_default()
}

struct WithoutContext;

impl<'de> Visitor<'de> for WithoutContext {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<String, A::Error> {
        let mut text = String::from("{");
        while let Some((name, value)) = fields.next_entry::<String, &RawValue>()? {
            if name != "context" {
                let separator = if text.len() > 1 { "," } else { "" };
                text.extend([separator, &serde_json::Value::String(name).to_string(), ":"]);
                push_compact(&mut text, value.get());
            }
        }
        Ok(text + "}")
    }
}

fn push_compact(text: &mut String, json: &str) {
    let (mut in_string, mut is_escaped) = (false, false);
    for letter in json.chars() {
        if in_string || !letter.is_ascii_whitespace() {
            text.push(letter);
        }
        in_string ^= letter == '"' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn spaces_and_the_context_are_left_out() {
        let query = br#"{"a": [1, {"b": "x \" \\"}, 2], "context": {"key": "k"}, "c": null}"#;
        assert_eq!(super::text(query), r#"{"a":[1,{"b":"x \" \\"},2],"c":null}"#);
    }
}
