//! Parses YAML, with errors that give the file, line and key.

use std::path::Path;

use serde::de::{DeserializeOwned, DeserializeSeed, IgnoredAny};
use serde_json::Value;

use super::yaml_shape::Shape;
use super::{Problem, Problems};

pub fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T, Problems> {
    let mut key = String::new();
    serde_saphyr::with_deserializer_from_str_with_options(text, options(), |deserializer| {
        serde_path_to_error::deserialize(deserializer).map_err(|error| {
            key = error.path().to_string().trim_matches(['.', '?']).replace(".value", "");
            error.into_inner()
        })
    })
    .map_err(|error| problem(path, text, key, &error))
}

/// The documents of a stream, without the empty ones. If all are lists, their items.
pub fn parse_items<T: DeserializeOwned>(text: &str, path: &Path) -> Result<Vec<T>, Problems> {
    if parse_stream::<Vec<IgnoredAny>>(text, path).is_err() {
        return parse_stream(text, path);
    }
    Ok(parse_stream::<Vec<T>>(text, path)?.into_iter().flatten().collect())
}

fn parse_stream<T: DeserializeOwned>(text: &str, path: &Path) -> Result<Vec<T>, Problems> {
    serde_saphyr::from_multiple_with_options(text, options())
        .map_err(|error| problem(path, text, String::new(), &error))
}

/// Every scalar but null is the text that was typed, so `007` and `yes` stay as they are.
pub fn parse_as_typed(text: &str, path: &Path) -> Result<Value, Problems> {
    // YAML would take the value for part of the key, or the line for text.
    if let Some(index) = text.lines().position(|line| line.contains(":\u{a0}")) {
        let message = "there is a no-break space after the colon".to_owned();
        return Err(Problems::one(
            path,
            Problem { line: Some(index as u64 + 1), key: String::new(), message },
        ));
    }
    let shape: Shape = parse(text, path)?;
    serde_saphyr::with_deserializer_from_str_with_options(text, options(), |deserializer| {
        shape.deserialize(deserializer)
    })
    .map_err(|error| problem(path, text, String::new(), &error))
}

fn options() -> serde_saphyr::Options {
    // A snippet could show a password from a nearby line.
    // The parser's own limit on documents would stop a rule file before its stated one.
    serde_saphyr::options! { with_snippet: false, budget: serde_saphyr::budget! { max_documents: 100_000 } }
}

fn problem(path: &Path, text: &str, key: String, error: &serde_saphyr::Error) -> Problems {
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let message =
        message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message).to_owned();
    // It looks like a space, comes with text copied from a page, and is not a space to YAML.
    let message = match text.lines().position(|line| line.contains('\u{a0}')) {
        Some(index) => format!("{message} (line {} has a no-break space)", index + 1),
        None => message,
    };
    Problems::one(path, Problem { line: error.location().map(|at| at.line()), key, message })
}
