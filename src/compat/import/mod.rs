//! Turns another gateway's configuration into Segue's. Every key is either carried over or listed.

mod gateway;
mod plan_checker;
mod presto_router;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde_json::{Value, json};

use crate::config::{Config, read_properties, read_text, yaml};

pub struct Converted {
    /// Segue's configuration, as YAML.
    pub text: String,
    /// YAML comments on what was not carried over, or needs a look.
    pub notes: String,
    pub has_secret: bool,
}

struct Import {
    /// What has not been taken yet.
    theirs: Value,
    ours: Value,
    notes: Vec<String>,
    folder: PathBuf,
}

pub fn convert(files: &[PathBuf]) -> anyhow::Result<Converted> {
    let mut import =
        Import { theirs: Value::Null, ours: json!({}), notes: Vec::new(), folder: PathBuf::new() };
    for file in files {
        import.file(file).with_context(|| format!("cannot import {}", file.display()))?;
    }
    import.defer_to_plan_checker();
    let notes = import.notes.iter().map(|note| format!("# {}\n", note.replace(char::is_control, " ")));
    let notes: String = notes.collect();
    let text = serde_saphyr::to_string(&import.ours)?;
    // A variable that is set only where Segue runs cannot be checked here.
    if !text.replace("$${", "").contains("${") {
        Config::parse(&text, Path::new("the result"), &|_| None)?;
    }
    let has_secret =
        text.contains("password") || import.ours["database"].as_str().is_some_and(|url| url.contains('@'));
    Ok(Converted { text, notes, has_secret })
}

impl Import {
    fn file(&mut self, file: &Path) -> anyhow::Result<()> {
        let is_properties =
            read_text(file)?.lines().any(|line| line.trim_start().starts_with("router-scheduler.name"))
                || file.extension().is_some_and(|extension| extension == "properties");
        self.theirs =
            if is_properties { json!(read_properties(file)?) } else { yaml::parse(&read_text(file)?, file)? };
        self.folder = std::path::absolute(file)?.with_file_name("");
        if is_properties {
            self.plan_checker()?;
        } else if self.theirs["groups"].is_array() {
            self.presto_router()?;
        } else if ["requestRouter", "serverConfig", "dataStore"]
            .iter()
            .any(|key| self.theirs.get(key).is_some())
        {
            self.gateway()?;
        } else {
            bail!("it has none of requestRouter, serverConfig, dataStore or a list of groups");
        }
        list_keys(&self.theirs, String::new(), &mut |key| {
            self.notes.push(format!("Not carried over: {key}"))
        });
        Ok(())
    }

    /// By JSON pointer.
    fn take_value(&mut self, pointer: &str) -> Value {
        self.theirs.pointer_mut(pointer).map(Value::take).unwrap_or_default()
    }

    fn take(&mut self, pointer: &str) -> Option<String> {
        text(self.theirs.pointer(pointer)?).inspect(|_| drop(self.take_value(pointer)))
    }

    fn take_flag(&mut self, pointer: &str) -> bool {
        self.take(pointer).is_some_and(|text| ["true", "yes", "on"].contains(&text.to_lowercase().as_str()))
    }

    fn take_list(&mut self, pointer: &str) -> Vec<String> {
        (0..self.count(pointer)).filter_map(|index| self.take(&format!("{pointer}/{index}"))).collect()
    }

    fn count(&self, pointer: &str) -> usize {
        self.theirs.pointer(pointer).and_then(Value::as_array).map_or(0, Vec::len)
    }

    fn place(&mut self, key: &str) -> &mut Value {
        key.split('.').fold(&mut self.ours, |section, name| &mut section[name])
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() {
            let earlier = std::mem::replace(self.place(key), value.clone());
            self.notes.extend(
                (!earlier.is_null() && earlier != value)
                    .then(|| format!("The files disagree on {key}; the last one wins.")),
            );
        }
    }

    fn carry(&mut self, pointer: &str, key: &str) {
        let value = self.take(pointer);
        self.set(key, value);
    }

    fn push(&mut self, key: &str, mut item: Value) {
        if let Value::Object(fields) = &mut item {
            fields.retain(|_, value| !value.is_null());
        }
        match self.place(key) {
            Value::Array(items) => items.push(item),
            empty => *empty = json!([item]),
        }
    }

    fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }
}

/// A scalar as Segue's file spells it. Only Trino Gateway's `${ENV:NAME}` is a variable.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.replace("${", "$${").replace("$${ENV:", "${")),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Keys only: a value may be a password.
fn list_keys(value: &Value, key: String, found: &mut impl FnMut(String)) {
    match value {
        Value::Null => {}
        Value::Object(fields) => fields.iter().for_each(|(name, value)| {
            list_keys(value, if key.is_empty() { name.clone() } else { format!("{key}.{name}") }, found)
        }),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, value)| list_keys(value, format!("{key}[{index}]"), found)),
        _ => found(key),
    }
}
