//! Reads JSON bodies as the replaced gateways do: under any Content-Type, with the last of a repeated
//! key, and with numbers and booleans quoted or not. Every error names its field.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use serde_json::{Map, Value};

use super::{ApiError, Reply};

pub struct Fields {
    /// Such as `update.`, for a nested object.
    prefix: String,
    unread: Map<String, Value>,
}

impl Fields {
    /// `read` takes out the fields that it knows. Any that is left over is an error.
    pub fn parse<T>(body: &[u8], read: impl FnOnce(&mut Self) -> Reply<T>) -> Reply<T> {
        let value = serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
            .map_err(|error| {
                ApiError::new(StatusCode::BAD_REQUEST, format!("the body is not valid JSON: {error}"))
            })?;
        let Value::Object(unread) = value else {
            return Err(ApiError::new(StatusCode::BAD_REQUEST, "the body must be a JSON object"));
        };
        Self { prefix: String::new(), unread }.read_all(read)
    }

    fn read_all<T>(mut self, read: impl FnOnce(&mut Self) -> Reply<T>) -> Reply<T> {
        let value = read(&mut self)?;
        self.unread.keys().next().map_or(Ok(value), |name| Err(self.error(name, "there is no such field")))
    }

    pub fn object<T>(&mut self, name: &str, read: impl FnOnce(&mut Self) -> Reply<T>) -> Reply<T> {
        match self.unread.remove(name) {
            Some(Value::Object(unread)) => Self { prefix: format!("{name}."), unread }.read_all(read),
            _ => Err(self.error(name, "expected an object")),
        }
    }

    /// An object of strings, which may be absent.
    pub fn map<T, C: FromIterator<T>>(
        &mut self,
        name: &str,
        parse: impl Fn(&str, &str) -> Result<T, &'static str>,
    ) -> Reply<C> {
        let pairs: Option<BTreeMap<String, String>> =
            serde_json::from_value(self.unread.remove(name).unwrap_or_default())
                .map_err(|_| self.error(name, "expected an object of strings"))?;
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
        let text = match self.unread.remove(name) {
            None | Some(Value::Null) => return Ok(None),
            Some(Value::String(text)) => text,
            Some(Value::Array(_) | Value::Object(_)) => {
                return Err(self.error(name, "expected a string or a number, not a list or an object"));
            }
            Some(scalar) => scalar.to_string(),
        };
        parse(&text).map(Some).map_err(|problem| self.error(name, problem))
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
