//! Turns another gateway's configuration into Segue's. Every key is either carried over or explained.

mod gateway;
mod left_out;
mod operation;
mod plan_checker;
mod presto_router;
mod sign_in;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde_json::{Value, json};

use crate::config::{Config, Problem, Problems, read_properties, read_text, yaml};

pub struct Converted {
    /// Segue's configuration, as YAML.
    pub text: String,
    /// YAML comments on what was not carried over, or needs a look.
    pub notes: String,
    pub has_secret: bool,
}

#[derive(Default)]
struct Import {
    /// What has not been taken yet.
    theirs: Value,
    ours: Value,
    notes: Vec<String>,
    file: PathBuf,
    last_taken: String,
    /// For each of Segue's keys, the file and the key that it came from.
    sources: BTreeMap<String, String>,
}

pub fn convert(files: &[PathBuf]) -> anyhow::Result<Converted> {
    let mut import = Import { ours: json!({}), ..Import::default() };
    for file in files {
        import.file(file).with_context(|| format!("cannot import {}", file.display()))?;
    }
    import.defer_to_plan_checker();
    let notes = import.notes.iter().map(|note| format!("# {}\n", note.replace(char::is_control, " ")));
    let notes: String = notes.collect();
    let text = serde_saphyr::to_string(&import.ours)?;
    // A variable that is set only where Segue runs cannot be checked here. Nor can `identity`, which awaits its CA.
    if !text.replace("$${", "").contains("${") {
        let mut checked = import.ours.clone();
        checked.as_object_mut().and_then(|all| all.remove("identity"));
        Config::parse(&serde_saphyr::to_string(&checked)?, Path::new(""), &|_| None)
            .map_err(|problems| import.in_their_words(&problems))?;
    }
    let has_secret = text.contains("password")
        || text.contains("client_secret")
        || import.ours["database"].as_str().is_some_and(|url| url.contains('@'));
    Ok(Converted { text, notes, has_secret })
}

impl Import {
    fn file(&mut self, file: &Path) -> anyhow::Result<()> {
        let is_properties =
            read_text(file)?.lines().any(|line| line.trim_start().starts_with("router-scheduler.name"))
                || file.extension().is_some_and(|extension| extension == "properties");
        self.theirs = if is_properties {
            json!(read_properties(file)?)
        } else {
            yaml::parse_as_typed(&read_text(file)?, file)?
        };
        self.file = file.to_owned();
        self.unwrap_helm_values()?;
        if is_properties && self.theirs.get("router.config-file").is_some() {
            self.presto_router_server();
        } else if is_properties {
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
            self.notes.push(format!("Not carried over: {key}. {}", left_out::why(&key)))
        });
        Ok(())
    }

    /// Trino Gateway's Helm chart has the gateway's own file under `config`, as a map or as text.
    fn unwrap_helm_values(&mut self) -> anyhow::Result<()> {
        let config = match self.take_value("/config") {
            Value::Null => return Ok(()),
            Value::String(text) => yaml::parse_as_typed(&text, &self.file)?,
            config => config,
        };
        let rest = std::mem::replace(&mut self.theirs, config);
        let others = rest.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        for (key, _) in others {
            self.note(format!(
                "Not carried over: {key}. It is a value of the Helm chart, and only `config` is read."
            ));
        }
        Ok(())
    }

    /// Names the user's own files and keys, where Segue would refuse what they hold.
    fn in_their_words(&self, problems: &Problems) -> anyhow::Error {
        let describe = |problem: &Problem| {
            let mut sources = self.sources.iter().rev();
            let source =
                sources.find(|(key, _)| problem.key.starts_with(*key)).map(|(_, source)| source.as_str());
            format!("{} cannot become {}: {}", source.unwrap_or("a value"), problem.key, problem.message)
        };
        anyhow::anyhow!(problems.list.iter().map(describe).collect::<Vec<_>>().join("\n"))
    }

    fn note_source(&mut self, key: String) {
        let theirs = self.last_taken.trim_start_matches('/').replace('/', ".");
        self.sources.insert(key, format!("{}: {theirs}", self.file.display()));
    }

    /// By JSON pointer.
    fn take_value(&mut self, pointer: &str) -> Value {
        self.theirs.pointer_mut(pointer).map(Value::take).unwrap_or_default()
    }

    fn take(&mut self, pointer: &str) -> Option<String> {
        let taken = text(self.theirs.pointer(pointer)?)?;
        self.take_value(pointer);
        pointer.clone_into(&mut self.last_taken);
        Some(taken)
    }

    fn take_flag(&mut self, pointer: &str) -> bool {
        self.take_switch(pointer).unwrap_or(false)
    }

    fn take_switch(&mut self, pointer: &str) -> Option<bool> {
        self.take(pointer).map(|text| ["true", "yes", "on"].contains(&text.to_lowercase().as_str()))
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
            self.note_source(key.to_owned());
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
        let index = self.place(key).as_array().map_or(0, Vec::len);
        self.note_source(format!("{key}[{index}]"));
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
    Some(value.as_str()?.replace("${", "$${").replace("$${ENV:", "${"))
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
