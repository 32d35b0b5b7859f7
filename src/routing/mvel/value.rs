//! Values, with Java's equality and spelling.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use super::Thrown;
use crate::identity::UserInfo;

pub const WRONG_TYPE: Thrown = "a value has the wrong type";
const NOT_A_NUMBER: Thrown = "a text is not a number";
pub const NULL: Thrown = "a value is null";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// Known only when it runs.
    Any,
    Null,
    Boolean,
    Number,
    Text,
    Collection,
    Map,
    Optional,
    Table,
    Request,
    User,
    UserInfo,
    Query,
}

pub type Entries<'a> = Rc<RefCell<Vec<(Value<'a>, Value<'a>)>>>;

#[derive(Clone, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Boolean(bool),
    Number(i64),
    Decimal(f64),
    /// MVEL's `empty`, which equals whatever is blank.
    Empty,
    UserInfo(&'a UserInfo),
    Text(Cow<'a, str>),
    Collection(Rc<Collection<'a>>),
    Map(Entries<'a>),
    Optional(Rc<Value<'a>>),
    Table(&'a [String; 3]),
    Object(Type),
}

pub struct Collection<'a> {
    pub is_set: bool,
    pub items: RefCell<Vec<Value<'a>>>,
}

impl PartialEq for Collection<'_> {
    fn eq(&self, other: &Self) -> bool {
        let (own, others) = (self.items.borrow(), other.items.borrow());
        match (self.is_set, other.is_set) {
            (true, true) => own.len() == others.len() && own.iter().all(|item| others.contains(item)),
            (own_kind, other_kind) => own_kind == other_kind && *own == *others,
        }
    }
}

impl<'a> Value<'a> {
    /// For a set, the items must differ.
    pub fn collection(is_set: bool, items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::Collection(Rc::new(Collection {
            is_set,
            items: RefCell::new(items.into_iter().map(Into::into).collect()),
        }))
    }

    pub fn optional(value: impl Into<Self>) -> Self {
        Self::Optional(Rc::new(value.into()))
    }

    pub fn kind(&self) -> Type {
        match self {
            Self::Null => Type::Null,
            Self::Boolean(_) => Type::Boolean,
            Self::Number(_) | Self::Decimal(_) => Type::Number,
            Self::Empty => Type::Any,
            Self::UserInfo(_) => Type::UserInfo,
            Self::Text(_) => Type::Text,
            Self::Collection(_) => Type::Collection,
            Self::Map(_) => Type::Map,
            Self::Optional(_) => Type::Optional,
            Self::Table(_) => Type::Table,
            Self::Object(kind) => *kind,
        }
    }

    fn mismatch(&self) -> Thrown {
        if *self == Self::Null { NULL } else { WRONG_TYPE }
    }

    pub fn boolean(&self) -> Result<bool, Thrown> {
        if let Self::Boolean(value) = self { Ok(*value) } else { Err(self.mismatch()) }
    }

    pub fn number(&self) -> Result<i64, Thrown> {
        match self {
            Self::Number(value) => Ok(*value),
            Self::Decimal(value) => Ok(*value as i64),
            Self::Text(text) => text.parse().map_err(|_| NOT_A_NUMBER),
            _ => Err(self.mismatch()),
        }
    }

    pub fn decimal(&self) -> Result<f64, Thrown> {
        match self {
            Self::Decimal(value) => Ok(*value),
            Self::Text(text) => text.parse().map_err(|_| NOT_A_NUMBER),
            whole => whole.number().map(|number| number as f64),
        }
    }

    /// Applies `whole` if both are whole numbers, and otherwise `decimal`.
    pub fn combine<T>(
        &self,
        other: &Self,
        whole: impl FnOnce(i64, i64) -> T,
        decimal: impl FnOnce(f64, f64) -> T,
    ) -> Result<T, Thrown> {
        let as_whole = |value: &Self| value.number().ok().filter(|_| !matches!(value, Self::Decimal(_)));
        match as_whole(self).zip(as_whole(other)) {
            Some((one, other)) => Ok(whole(one, other)),
            None => Ok(decimal(self.decimal()?, other.decimal()?)),
        }
    }

    /// What MVEL's `or` passes over. False and 0 are not among them.
    pub fn is_nothing(&self) -> bool {
        match self {
            Self::Null => true,
            Self::Text(text) => text.is_empty() || text == "null",
            Self::Collection(collection) => collection.items.borrow().is_empty(),
            Self::Map(entries) => entries.borrow().is_empty(),
            _ => false,
        }
    }

    fn is_blank(&self) -> bool {
        match self {
            Self::Text(text) => text.trim_matches(|letter| letter <= ' ').is_empty(),
            Self::Number(0) | Self::Boolean(false) => true,
            Self::Map(_) => false,
            other => other.is_nothing(),
        }
    }

    /// A claim as Java holds it. An object becomes its JSON.
    pub fn of_json(json: &'a serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Boolean(*value),
            Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Self::Number),
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => {
                Self::collection(false, items.iter().filter(|item| !item.is_array()).map(Self::of_json))
            }
            Json::Object(_) => json.to_string().into(),
        }
    }

    pub fn text(&self) -> Result<&str, Thrown> {
        if let Self::Text(text) = self { Ok(text) } else { Err(self.mismatch()) }
    }

    pub fn items(&self) -> Result<&Collection<'a>, Thrown> {
        if let Self::Collection(collection) = self { Ok(collection) } else { Err(self.mismatch()) }
    }

    pub fn entries(&self) -> Result<&Entries<'a>, Thrown> {
        if let Self::Map(entries) = self { Ok(entries) } else { Err(self.mismatch()) }
    }

    /// Null if it is empty.
    pub fn inside(&self) -> Result<&Self, Thrown> {
        if let Self::Optional(value) = self { Ok(value) } else { Err(self.mismatch()) }
    }

    /// Only a map holds containers, and never a map, so that nothing can come to hold itself.
    pub fn plain(&self) -> Result<Self, Thrown> {
        match self {
            Self::Collection(_) | Self::Map(_) | Self::Optional(_) => Err("Segue cannot nest containers"),
            _ => Ok(self.clone()),
        }
    }

    pub fn get(&self, key: &Self) -> Result<Self, Thrown> {
        let entries = self.entries()?.borrow();
        Ok(entries.iter().find(|(known, _)| known == key).map(|(_, value)| value.clone()).unwrap_or_default())
    }

    /// MVEL's `==`, which converts a text to compare it.
    pub fn loosely_equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Empty, value) | (value, Self::Empty) => value.is_blank(),
            (Self::Decimal(one), other) | (other, Self::Decimal(one)) => other.decimal() == Ok(*one),
            (Self::Text(text), other @ (Self::Number(_) | Self::Boolean(_)))
            | (other @ (Self::Number(_) | Self::Boolean(_)), Self::Text(text)) => *text == other.to_string(),
            _ => self == other,
        }
    }

    /// MVEL's `contains` operator.
    pub fn has(&self, part: &Self) -> bool {
        match (self, part) {
            (Self::Text(text), Self::Text(part)) => text.contains(&**part),
            (Self::Text(text), part) => text.contains(&part.to_string()),
            (Self::Collection(collection), _) => collection.items.borrow().contains(part),
            (Self::Map(entries), _) => entries.borrow().iter().any(|(key, _)| key == part),
            _ => false,
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Boolean(value) => value.fmt(f),
            Self::Number(value) => value.fmt(f),
            Self::Decimal(value) if value.is_infinite() => {
                f.write_str(if *value < 0.0 { "-Infinity" } else { "Infinity" })
            }
            Self::Decimal(value) if value.is_nan() || *value == 0.0 || (1e-3..1e7).contains(&value.abs()) => {
                write!(f, "{value:?}")
            }
            Self::Decimal(value) => {
                let text = format!("{value:E}");
                f.write_str(&if text.contains('.') { text } else { text.replace('E', ".0E") })
            }
            Self::Empty => Ok(()),
            Self::UserInfo(_) => f.write_str("UserInfo"),
            Self::Text(text) => f.write_str(text),
            Self::Collection(collection) => {
                write!(
                    f,
                    "[{}]",
                    collection.items.borrow().iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
                )
            }
            Self::Map(entries) => {
                let entries: Vec<_> =
                    entries.borrow().iter().map(|(key, value)| format!("{key}={value}")).collect();
                write!(f, "{{{}}}", entries.join(", "))
            }
            Self::Optional(value) if **value == Self::Null => f.write_str("Optional.empty"),
            Self::Optional(value) => write!(f, "Optional[{value}]"),
            Self::Table(parts) => f.write_str(&parts.join(".")),
            Self::Object(kind) => write!(f, "{kind:?}"),
        }
    }
}

macro_rules! conversions {
    ($($value:ident: $from:ty => $made:expr;)*) => {
        $(impl<'a> From<$from> for Value<'a> {
            fn from($value: $from) -> Self {
                $made
            }
        })*
    };
}

conversions! {
    value: bool => Self::Boolean(value);
    value: i64 => Self::Number(value);
    value: f64 => Self::Decimal(value);
    value: usize => Self::Number(value as i64);
    value: &'a str => Self::Text(value.into());
    value: String => Self::Text(value.into());
    value: Cow<'a, str> => Self::Text(value);
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map(Into::into).unwrap_or_default()
    }
}
