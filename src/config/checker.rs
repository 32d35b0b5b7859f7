//! Turns the file's scalars into values, and collects every problem with its line and key.

use std::fmt;
use std::path::{Path, PathBuf};

use serde_saphyr::Spanned;

/// Every scalar is read as text first, so that `${NAME}` can stand in any of them.
pub type Value = Option<Spanned<String>>;

#[derive(Clone, Debug)]
pub struct Problem {
    pub line: Option<u64>,
    pub key: String,
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct Problems {
    pub file: PathBuf,
    pub list: Vec<Problem>,
}

impl Problems {
    pub fn one(file: &Path, problem: Problem) -> Self {
        Self { file: file.to_owned(), list: vec![problem] }
    }
}

impl std::error::Error for Problems {}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, problem) in self.list.iter().enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "\n" }, self.file.display())?;
            if let Some(line) = problem.line {
                write!(f, ":{line}")?;
            }
            if !problem.key.is_empty() {
                write!(f, ": {}", problem.key)?;
            }
            write!(f, ": {}", problem.message)?;
        }
        Ok(())
    }
}

pub struct Checker<'a> {
    environment: &'a dyn Fn(&str) -> Option<String>,
    problems: Problems,
}

impl<'a> Checker<'a> {
    pub fn new(file: &Path, environment: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self { environment, problems: Problems { file: file.to_owned(), list: Vec::new() } }
    }

    pub fn file(&self) -> &Path {
        &self.problems.file
    }

    /// Where relative paths start.
    pub fn folder(&self) -> PathBuf {
        self.file().parent().unwrap_or(Path::new("")).to_owned()
    }

    pub fn add(&mut self, problem: Problem) {
        self.problems.list.push(problem);
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        (self.environment)(name)
    }

    /// `None` if the value is absent or bad. Messages never repeat it, since it may be a secret.
    pub fn get<T, E: ToString>(
        &mut self,
        key: &str,
        value: &Value,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let value = value.as_ref()?;
        let parsed =
            self.expand(&value.value).and_then(|text| parse(&text).map_err(|error| error.to_string()));
        parsed.map_err(|message| self.report(key, value, message)).ok()
    }

    /// Like `get`, for a key that `section` must have.
    pub fn require<S, T, E: ToString>(
        &mut self,
        section: &Spanned<S>,
        key: &str,
        value: &Value,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        if value.is_none() {
            self.report(key, section, "is missing");
        }
        self.get(key, value, parse)
    }

    pub fn list<T, E: ToString>(
        &mut self,
        key: &str,
        values: &Option<Vec<Value>>,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Vec<T> {
        let values = values.iter().flatten().enumerate();
        values.filter_map(|(index, value)| self.get(&format!("{key}[{index}]"), value, &parse)).collect()
    }

    pub fn report<T>(&mut self, key: &str, at: &Spanned<T>, message: impl Into<String>) {
        let line = Some(at.referenced.line());
        self.problems.list.push(Problem { line, key: key.to_owned(), message: message.into() });
    }

    pub fn finish<T>(mut self, checked: T) -> Result<T, Problems> {
        self.problems.list.sort_by_key(|problem| problem.line);
        if self.problems.list.is_empty() { Ok(checked) } else { Err(self.problems) }
    }

    /// serde-saphyr can do this too, but not inside quotes, which YAML needs around `${…}` in `{…}`.
    fn expand(&self, text: &str) -> Result<String, String> {
        let mut out = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                out.extend([before, "${"]);
                rest = after;
                continue;
            }
            let (name, after) =
                after.split_once('}').ok_or("expected a } to close ${; write $${ for the text ${")?;
            let value = self.variable(name).ok_or(format!("the environment variable {name} is not set"))?;
            out.extend([before, &value]);
            rest = after;
        }
        Ok(out + rest)
    }
}
