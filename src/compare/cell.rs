//! One value of a result, without what the engines spell differently.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::value::RawValue;

/// A `real` has seven digits.
const REAL_TOLERANCE: f64 = 1e-5;
/// Values nested more deeply must be the same text.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

impl Tolerance {
    pub const DEFAULT: Self = Self { relative: 1e-9, absolute: 0.0 };
}

#[derive(Clone, Copy, Debug)]
pub struct Float {
    pub value: f64,
    pub is_real: bool,
}

impl Tolerance {
    pub fn relative_for(self, float: Float) -> f64 {
        if float.is_real { self.relative.max(REAL_TOLERANCE) } else { self.relative }
    }

    pub fn allows(self, some: &[Float], others: &[Float]) -> bool {
        let is_close = |(one, other): (&Float, &Float)| {
            let size = one.value.abs().max(other.value.abs());
            (one.value - other.value).abs() <= self.absolute.max(self.relative_for(*one) * size)
        };
        some.len() == others.len() && some.iter().zip(others).all(is_close)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Cell {
    /// A hash of all but its floats.
    pub exact: u64,
    pub floats: Vec<Float>,
}

impl Cell {
    pub fn agrees(&self, other: &Self, tolerance: Tolerance) -> bool {
        self.exact == other.exact && tolerance.allows(&self.floats, &other.floats)
    }

    /// A hash of all of it, to the last bit of each float.
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(self.exact);
        for float in &self.floats {
            hasher.write_u64(float.value.to_bits());
        }
        hasher.finish()
    }

    /// A whole row as one cell.
    pub fn joined(cells: Vec<Self>) -> Self {
        let (mut hasher, mut floats) = (DefaultHasher::new(), Vec::new());
        for cell in cells {
            hasher.write_u64(cell.exact);
            floats.extend(cell.floats);
        }
        Self { exact: hasher.finish(), floats }
    }
}

/// What a type means for comparing its values.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Exact,
    /// An integer or a decimal.
    Number,
    Time,
    Float {
        is_real: bool,
    },
    Array(Box<Shape>),
    Map(Box<[Shape; 2]>),
    Row(Vec<Shape>),
}

impl Shape {
    pub fn of(r#type: &str) -> Self {
        Self::at_depth(r#type, 0)
    }

    fn at_depth(r#type: &str, depth: usize) -> Self {
        let r#type = r#type.trim();
        let (name, rest) = r#type.split_at(r#type.find(['(', ' ']).unwrap_or(r#type.len()));
        let inner = |r#type: &str| Self::at_depth(r#type, depth + 1);
        match (name, &arguments(rest)[..]) {
            _ if depth > MAX_DEPTH => Self::Exact,
            ("double" | "real", _) => Self::Float { is_real: name == "real" },
            ("tinyint" | "smallint" | "integer" | "bigint" | "decimal", _) => Self::Number,
            ("time" | "timestamp", _) => Self::Time,
            ("array", [item]) => Self::Array(Box::new(inner(item))),
            ("map", [key, value]) => Self::Map(Box::new([inner(key), inner(value)])),
            ("row", fields) => Self::Row(fields.iter().map(|field| inner(without_name(field))).collect()),
            _ => Self::Exact,
        }
    }

    pub fn has_floats(&self) -> bool {
        match self {
            Self::Exact | Self::Number | Self::Time => false,
            Self::Float { .. } => true,
            Self::Array(item) => item.has_floats(),
            Self::Map(parts) => parts[1].has_floats(),
            Self::Row(fields) => fields.iter().any(Self::has_floats),
        }
    }

    /// `json` is one value.
    pub fn cell(&self, json: &str) -> Cell {
        let (mut hasher, mut floats) = (DefaultHasher::new(), Vec::new());
        self.read(json, &mut hasher, &mut floats);
        Cell { exact: hasher.finish(), floats }
    }

    fn read(&self, json: &str, hasher: &mut DefaultHasher, floats: &mut Vec<Float>) {
        let text = unquoted(json);
        // Presto sends a nested value as a string of JSON.
        let nested = text.as_deref().unwrap_or(json);
        let items = || serde_json::from_str::<Vec<&RawValue>>(nested).ok();
        match self {
            // NaN and the infinities arrive as strings, and so must match exactly.
            Self::Float { is_real } if let Ok(value) = serde_json::from_str(json) => {
                'f'.hash(hasher);
                floats.push(Float { value, is_real: *is_real });
            }
            Self::Array(shape) if let Some(items) = items() => {
                ('[', items.len()).hash(hasher);
                for item in &items {
                    shape.read(item.get(), hasher, floats);
                }
            }
            Self::Row(shapes) if let Some(items) = items().filter(|items| items.len() == shapes.len()) => {
                '('.hash(hasher);
                shapes.iter().zip(items).for_each(|(shape, item)| shape.read(item.get(), hasher, floats));
            }
            Self::Map(shapes)
                if let Ok(entries) = serde_json::from_str::<BTreeMap<String, &RawValue>>(nested) =>
            {
                ('{', entries.len()).hash(hasher);
                for (key, value) in entries {
                    shapes[0].plain_text(&key).hash(hasher);
                    shapes[1].read(value.get(), hasher, floats);
                }
            }
            _ => match &text {
                Some(text) => ('"', self.plain_text(text)).hash(hasher),
                None => ('=', json).hash(hasher),
            },
        }
    }

    /// The engines differ in how many zeros end a time.
    fn plain_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Some((seconds, rest)) = text.split_once('.').filter(|_| *self == Self::Time) else {
            return text.into();
        };
        let (digits, zone) =
            rest.split_at(rest.find(|next: char| !next.is_ascii_digit()).unwrap_or(rest.len()));
        let digits = digits.trim_end_matches('0');
        [seconds, if digits.is_empty() { "" } else { "." }, digits, zone].concat().into()
    }
}

/// `None` if it is not a string.
fn unquoted(json: &str) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') { serde_json::from_str(json).ok().map(Cow::Owned) } else { Some(inner.into()) }
}

/// What stands between the commas of `(a, b)`.
fn arguments(list: &str) -> Vec<&str> {
    let (mut found, mut start, mut depth, mut is_quoted) = (Vec::new(), 1, 0, false);
    for (at, byte) in list.bytes().enumerate().take_while(|_| list.starts_with('(')) {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'(' if !is_quoted => depth += 1,
            b',' | b')' if !is_quoted && depth == 1 => {
                found.push(&list[start..at]);
                start = at + 1;
            }
            _ => {}
        }
        depth -= i32::from(byte == b')' && !is_quoted);
    }
    found
}

/// The type of a row's field, which may have a name before it.
fn without_name(field: &str) -> &str {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^\s*(?:(?:"[^"]*")+|[^\s("]+)\s+"#).expect("it is valid"));
    let rest = NAME.find(field).map(|name| &field[name.end()..]);
    rest.filter(|rest| !rest.starts_with("with ")).unwrap_or(field)
}

/// Leaves out what the engines spell differently for the same values.
pub fn plain_type(name: &str) -> String {
    static LENGTH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(varchar|timestamp|time)\(\d+\)|[\s"]"#).expect("it is valid"));
    LENGTH.replace_all(&name.to_lowercase(), "$1").into_owned()
}
