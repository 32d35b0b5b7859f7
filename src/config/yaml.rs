//! Reads the text files that users write, with errors that give the file, line and key.

use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::{Problem, Problems};

const MAX_FILE_SIZE: u64 = 8 << 20;

/// A Java properties file, with its values trimmed as the engines do.
pub fn read_properties(path: &Path) -> anyhow::Result<std::collections::BTreeMap<String, String>> {
    let (text, mut found) = (read_text(path)?, std::collections::BTreeMap::new());
    java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|key, value| drop(found.insert(key, value.trim().to_owned())))?;
    Ok(found)
}

/// A byte order mark selects UTF-16 or UTF-8 and is dropped.
pub fn read_text(path: &Path) -> Result<String, Problems> {
    let problem = |message| Problems::one(path, Problem { line: None, key: String::new(), message });
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| {
            let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
            decoder.strip_bom(true).build(file.take(MAX_FILE_SIZE + 1)).read_to_string(&mut text)
        })
        .map_err(|error| problem(format!("cannot be read: {error}")))?;
    if text.len() as u64 > MAX_FILE_SIZE {
        return Err(problem("is larger than the limit of 8 MiB".to_owned()));
    }
    Ok(text)
}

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

/// The documents of a stream, without the empty ones.
pub fn parse_stream<T: DeserializeOwned>(text: &str, path: &Path) -> Result<Vec<T>, Problems> {
    serde_saphyr::from_multiple_with_options(text, options())
        .map_err(|error| problem(path, text, String::new(), &error))
}

fn options() -> serde_saphyr::Options {
    // A snippet could show a password from a nearby line.
    serde_saphyr::options! { with_snippet: false }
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
