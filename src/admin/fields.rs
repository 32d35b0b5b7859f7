//! Reads JSON bodies as the replaced gateways do: under any Content-Type, with the last of a repeated
//! key, and with numbers and booleans quoted or not. Every error names its field.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{ApiError, Reply};

pub struct Fields {
    /// Such as `update.`, for a nested object.
    prefix: String,
    /// As text, so that nothing is parsed that is not wanted.
    unread: BTreeMap<String, Box<RawValue>>,
}

impl Fields {
    /// `read` takes out the fields that it knows. Any that is left over is an error.
    pub fn parse<T>(body: &[u8], read: impl FnOnce(&mut Self) -> Reply<T>) -> Reply<T> {
        let unread = serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
            .map_err(|error| {
                let message = if error.is_data() {
                    "the body must be a JSON object".to_owned()
                } else {
                    format!("the body is not valid JSON: {error}")
                };
                ApiError::new(StatusCode::BAD_REQUEST, message)
            })?;
        Self { prefix: String::new(), unread }.read_all(read)
    }

    /// The same for a body that may be left out.
    pub fn parse_optional<T>(body: &[u8], read: impl FnOnce(&mut Self) -> Reply<T>) -> Reply<T> {
        Self::parse(if body.trim_ascii().is_empty() { b"{}" } else { body }, read)
    }

    fn read_all<T>(mut self, read: impl FnOnce(&mut Self) -> Reply<T>) -> Reply<T> {
        let value = read(&mut self)?;
        self.unread.keys().next().map_or(Ok(value), |name| Err(self.error(name, "there is no such field")))
    }

    pub fn object<T>(&mut self, name: &str, read: impl FnOnce(&mut Self) -> Reply<T>) -> Reply<T> {
        self.optional_object(name, read)?.ok_or_else(|| self.error(name, "expected an object"))
    }

    pub fn optional_object<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Self) -> Reply<T>,
    ) -> Reply<Option<T>> {
        let unread = self.take(name, "expected an object")?;
        unread.map(|unread| Self { prefix: format!("{name}."), unread }.read_all(read)).transpose()
    }

    /// `None` if the field is absent or null.
    fn take<T: serde::de::DeserializeOwned>(&mut self, name: &str, expected: &str) -> Reply<Option<T>> {
        let Some(text) = self.unread.remove(name) else { return Ok(None) };
        serde_json::from_str(text.get()).map_err(|_| self.error(name, expected))
    }

    /// The names of the fields that have not been taken.
    pub fn names(&self) -> Vec<String> {
        self.unread.keys().cloned().collect()
    }

    /// An object of strings, which may be absent.
    pub fn map<T, C: FromIterator<T>>(
        &mut self,
        name: &str,
        parse: impl Fn(&str, &str) -> Result<T, &'static str>,
    ) -> Reply<C> {
        let pairs: Option<BTreeMap<String, String>> = self.take(name, "expected an object of strings")?;
        pairs
            .iter()
            .flatten()
            .map(|(key, value)| {
                parse(key, value).map_err(|problem| self.error(&format!("{name}.{key}"), problem))
            })
            .collect()
    }

    pub fn error(&self, name: &str, problem: impl std::fmt::Display) -> ApiError {
        ApiError::bad_field(&format!("{}{name}", self.prefix), problem)
    }

    pub fn ignore(&mut self, names: &[&str]) {
        self.unread.retain(|name, _| !names.contains(&name.as_str()));
    }

    /// `None` if the field is absent or null.
    pub fn get<T, E: std::fmt::Display>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Reply<Option<T>> {
        if self.unread.get(name).is_some_and(|text| text.get().starts_with(['[', '{'])) {
            return Err(self.error(name, "expected a string or a number, not a list or an object"));
        }
        let text = match self.take(name, "expected a string or a number")? {
            None => return Ok(None),
            Some(Value::String(text)) => text,
            Some(scalar) => scalar.to_string(),
        };
        parse(&text).map(Some).map_err(|problem| self.error(name, problem))
    }

    /// For a field of an edit. `None` if it is absent, and `Some(None)` if it is null or blank.
    pub fn change<T, E: std::fmt::Display>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Reply<Option<Option<T>>> {
        let (is_there, parse) = (self.has(name), |text: &str| {
            Some(text.trim()).filter(|text| !text.is_empty()).map(parse).transpose()
        });
        Ok(self.get(name, parse)?.or(is_there.then_some(None)))
    }

    /// True if the field is there, even as null, and has not been read.
    pub fn has(&self, name: &str) -> bool {
        self.unread.contains_key(name)
    }

    pub fn require<T, E: std::fmt::Display>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Reply<T> {
        self.get(name, parse)?.ok_or_else(|| self.error(name, "is required"))
    }
}

/// Text that fits a column of `length` characters.
pub fn text(length: usize) -> impl Fn(&str) -> Result<String, String> {
    move |text| match text.chars().count() <= length && !text.contains('\0') {
        true => Ok(text.to_owned()),
        false => Err(format!("expected at most {length} characters, none of them NUL")),
    }
}

pub fn integer<T: std::str::FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("expected a whole number of at most {} bits", size_of::<T>() * 8))
}

pub fn flag(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err("expected true or false"),
    }
}

pub fn fingerprint(text: &str) -> Result<u64, &'static str> {
    let digits = Some(text.trim()).filter(|digits| digits.len() == 16);
    digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()).ok_or("expected 16 hexadecimal digits")
}
