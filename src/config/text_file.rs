//! Reads the files that users write, however they were saved.

use std::io::Read;
use std::path::Path;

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
