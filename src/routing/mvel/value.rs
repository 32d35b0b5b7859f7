//! Values, with Java's equality and spelling.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use super::Thrown;

pub const WRONG_TYPE: Thrown = "a value has the wrong type";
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
    Query,
}

pub type Entries<'a> = Rc<RefCell<Vec<(Value<'a>, Value<'a>)>>>;

#[derive(Clone, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Boolean(bool),
    Number(i64),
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
            Self::Number(_) => Type::Number,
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
            Self::Text(text) => text.parse().map_err(|_| "a text is not a number"),
            _ => Err(self.mismatch()),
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
