//! The methods of Java's strings, collections, maps and Optional.

use super::value::{NULL, Type, Value, WRONG_TYPE};
use super::{Scope, Thrown};

pub const MAX_ARGUMENTS: usize = 2;

/// What can go wrong with a call whose receiver and arguments are sound.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Risk {
    Safe,
    GivesNull,
    Throws,
}

pub struct Method {
    /// `Null` for a static method, whose name begins with its class.
    pub on: Type,
    pub name: &'static str,
    pub takes: &'static [Type],
    pub gives: Type,
    pub risk: Risk,
    pub call: for<'a> fn(&Scope<'a>, &Value<'a>, &[Value<'a>; MAX_ARGUMENTS]) -> Result<Value<'a>, Thrown>,
}

/// Each entry is a signature, its risk and its body. The names in `|…|` are the scope and the receiver.
macro_rules! methods {
    (|$scope:ident, $this:ident| $($on:ident $name:literal ($($argument:ident: $takes:ident),*) -> $gives:ident $risk:ident $body:expr;)*) => {
        &[$(Method {
            on: Type::$on,
            name: $name,
            takes: &[$(Type::$takes),*],
            gives: Type::$gives,
            risk: Risk::$risk,
            call: |$scope, $this, [$($argument,)* ..]| {
                let _ = ($scope, $this);
                Ok(Value::from($body))
            },
        }),*]
    };
}
pub(super) use methods;

pub static METHODS: &[Method] = methods! { |scope, this|
    Any "equals"(other: Any) -> Boolean Safe this == other;
    Any "toString"() -> Text Safe this.to_string();

    Text "contains"(part: Text) -> Boolean Safe this.text()?.contains(part.text()?);
    Text "startsWith"(part: Text) -> Boolean Safe this.text()?.starts_with(part.text()?);
    Text "endsWith"(part: Text) -> Boolean Safe this.text()?.ends_with(part.text()?);
    Text "equalsIgnoreCase"(other: Any) -> Boolean Safe Ok(this.text()?.to_lowercase()) == other.text().map(str::to_lowercase);
    Text "isEmpty"() -> Boolean Safe this.text()?.is_empty();
    Text "isBlank"() -> Boolean Safe this.text()?.trim().is_empty();
    Text "length"() -> Number Safe length(this.text()?);
    Text "toLowerCase"() -> Text Safe this.text()?.to_lowercase();
    Text "toUpperCase"() -> Text Safe this.text()?.to_uppercase();
    Text "trim"() -> Text Safe this.text()?.trim_matches(|letter| letter <= ' ').to_owned();
    Text "strip"() -> Text Safe this.text()?.trim().to_owned();
    Text "concat"(other: Text) -> Text Safe [this.text()?, other.text()?].concat();
    Text "replace"(old: Text, new: Text) -> Text Safe this.text()?.replace(old.text()?, new.text()?);
    Text "indexOf"(part: Text) -> Number Safe index(this.text()?, this.text()?.find(part.text()?));
    Text "lastIndexOf"(part: Text) -> Number Safe index(this.text()?, this.text()?.rfind(part.text()?));
    Text "substring"(from: Number) -> Text Throws substring(this.text()?, from.number()?, length(this.text()?))?;
    Text "substring"(from: Number, to: Number) -> Text Throws substring(this.text()?, from.number()?, to.number()?)?;
    Text "hashCode"() -> Number Safe
        i64::from(this.text()?.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into())));

    Collection "contains"(item: Any) -> Boolean Safe this.items()?.items.borrow().contains(item);
    Collection "containsAll"(other: Collection) -> Boolean Safe other.items()?.items.borrow().iter().all(|item| this.has(item));
    Collection "isEmpty"() -> Boolean Safe this.items()?.items.borrow().is_empty();
    Collection "size"() -> Number Safe this.items()?.items.borrow().len();
    Collection "length"() -> Number Safe this.items()?.items.borrow().len();
    Collection "get"(at: Number) -> Any Throws this.items()?.items.borrow().get(at.number()? as usize).ok_or(OUT_OF_RANGE)?.clone();
    Collection "hasMoreElements"() -> Boolean Safe !this.items()?.items.borrow().is_empty();
    Collection "nextElement"() -> Any Throws {
        let mut items = this.items()?.items.borrow_mut();
        (!items.is_empty()).then(|| items.remove(0)).ok_or(OUT_OF_RANGE)?
    };
    Collection "add"(item: Any) -> Boolean Safe add(this, item)?;
    Collection "remove"(item: Text) -> Boolean Safe {
        let mut items = this.items()?.items.borrow_mut();
        items.iter().position(|known| known == item).map(|at| items.remove(at)).is_some()
    };

    Map "get"(key: Any) -> Any GivesNull this.get(key)?;
    Map "getOrDefault"(key: Any, other: Any) -> Any GivesNull if this.has(key) { this.get(key)? } else { other.clone() };
    Map "containsKey"(key: Any) -> Boolean Safe this.has(key);
    Map "isEmpty"() -> Boolean Safe this.entries()?.borrow().is_empty();
    Map "size"() -> Number Safe this.entries()?.borrow().len();
    Map "put"(key: Any, value: Any) -> Any GivesNull put(this, key, Some(value))?;
    Map "putIfAbsent"(key: Any, value: Any) -> Any GivesNull match this.get(key)? {
        Value::Null => put(this, key, Some(value))?,
        present => present,
    };
    Map "remove"(key: Any) -> Any GivesNull put(this, key, None)?;

    Optional "isPresent"() -> Boolean Safe *this.inside()? != Value::Null;
    Optional "isEmpty"() -> Boolean Safe *this.inside()? == Value::Null;
    Optional "get"() -> Any Throws present(this.inside()?)?;
    Optional "orElseThrow"() -> Any Throws present(this.inside()?)?;
    Optional "orElse"(other: Any) -> Any GivesNull present(this.inside()?).unwrap_or_else(|_| other.clone());

    Null "Optional.of"(value: Text) -> Optional Safe Value::optional(present(value)?.plain()?);
    Null "Optional.ofNullable"(value: Any) -> Optional Safe Value::optional(value.plain()?);
    Null "Optional.empty"() -> Optional Safe Value::optional(Value::Null);
    Null "Objects.equals"(one: Any, other: Any) -> Boolean Safe one == other;
    Null "String.valueOf"(value: Any) -> Text Safe value.to_string();
    Null "Integer.parseInt"(text: Text) -> Number Throws i64::from(i32::try_from(text.number()?).map_err(|_| OUT_OF_RANGE)?);
    Null "Long.parseLong"(text: Text) -> Number Throws text.number()?;
    Null "Boolean.parseBoolean"(text: Any) -> Boolean Safe text.to_string().eq_ignore_ascii_case("true");
    Null "Double.parseDouble"(text: Text) -> Number Throws text.decimal()?;
    Null "Math.abs"(number: Number) -> Number Safe number.combine(number, |it, _| Value::from(it.wrapping_abs()), |it, _| it.abs().into())?;
    Null "Math.max"(one: Number, other: Number) -> Number Safe one.combine(other, |a, b| Value::from(a.max(b)), |a, b| a.max(b).into())?;
    Null "Math.min"(one: Number, other: Number) -> Number Safe one.combine(other, |a, b| Value::from(a.min(b)), |a, b| a.min(b).into())?;
    Null "Math.random"() -> Number Safe fastrand::f64();
    Null "Math.floor"(number: Number) -> Number Safe number.decimal()?.floor();
    Null "Math.ceil"(number: Number) -> Number Safe number.decimal()?.ceil();
    Null "Math.round"(number: Number) -> Number Safe (number.decimal()? + 0.5).floor() as i64;
    Null "Math.sqrt"(number: Number) -> Number Safe number.decimal()?.sqrt();
    Null "Math.pow"(base: Number, power: Number) -> Number Safe base.decimal()?.powf(power.decimal()?);
    Null "Math.floorMod"(one: Number, other: Number) -> Number Throws {
        let (one, other) = (one.number()?, other.number()?);
        let rest = one.checked_rem(other).ok_or(DIVISION_BY_ZERO)?;
        if rest != 0 && (rest < 0) != (other < 0) { rest + other } else { rest }
    };
    Null "Collections.list"(items: Collection) -> Collection Safe Value::collection(false, items.items()?.items.take());
    Null "new HashSet"() -> Collection Safe Value::collection(true, None::<Value>);
    Null "new ArrayList"() -> Collection Safe Value::collection(false, None::<Value>);
    Null "new HashMap"() -> Map Safe Value::Map(Default::default());
    Null "FileBasedRoutingGroupSelector.RESULTS_ROUTING_GROUP_KEY"() -> Text Safe "routingGroup";
};

pub const DIVISION_BY_ZERO: Thrown = "a division by zero";
const OUT_OF_RANGE: Thrown = "an index or number is out of range";
/// Sets and maps are searched in order, and a loop over a client's text could fill one.
const MAX_ITEMS: usize = 2000;
const TOO_MANY: Thrown = "a collection has more than 2,000 items";

/// In UTF-16 units, as Java counts.
fn length(text: &str) -> i64 {
    text.encode_utf16().count() as i64
}

fn index(text: &str, at: Option<usize>) -> i64 {
    at.map_or(-1, |at| length(&text[..at]))
}

fn substring(text: &str, from: i64, to: i64) -> Result<String, Thrown> {
    let units: Vec<_> = text.encode_utf16().collect();
    units.get(from as usize..to as usize).map(String::from_utf16_lossy).ok_or(OUT_OF_RANGE)
}

fn present<'a>(value: &Value<'a>) -> Result<Value<'a>, Thrown> {
    if *value == Value::Null { Err(NULL) } else { Ok(value.clone()) }
}

pub fn add<'a>(collection: &Value<'a>, item: &Value<'a>) -> Result<bool, Thrown> {
    let is_new = !(collection.items()?.is_set && collection.has(item));
    let mut items = collection.items()?.items.borrow_mut();
    items.extend(is_new.then_some(item.plain()?));
    if items.len() > MAX_ITEMS { Err(TOO_MANY) } else { Ok(is_new) }
}

/// Gives the value before.
fn put<'a>(map: &Value<'a>, key: &Value<'a>, value: Option<&Value<'a>>) -> Result<Value<'a>, Thrown> {
    if matches!(value, Some(Value::Map(_))) {
        return Err(WRONG_TYPE);
    }
    let (key, mut entries) = (key.plain()?, map.entries()?.borrow_mut());
    let before = entries.iter().position(|(known, _)| *known == key).map(|at| entries.remove(at).1);
    entries.extend(value.map(|value| (key, value.clone())));
    if entries.len() > MAX_ITEMS { Err(TOO_MANY) } else { Ok(before.unwrap_or_default()) }
}
