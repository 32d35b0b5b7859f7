//! What is kept of a result to compare it with another, whatever the order of their rows.
//!
//! Exact values are hashed and the hashes added, since XOR would cancel duplicates. Floats are summed, each
//! weighted by the exact values of its row, so that two which change places are noticed.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::target::Column;

/// One wrong float is weighed against those in its bucket, and not against the whole column.
const BUCKETS: usize = 64;
const NEAR_ZERO: f64 = 1e-12;
/// A `real` has seven digits.
const REAL_TOLERANCE: f64 = 1e-5;

#[derive(Default)]
pub struct Digest {
    rows: u64,
    columns: Vec<ColumnDigest>,
}

#[derive(Clone, Default)]
struct ColumnDigest {
    exact: u64,
    /// For each bucket, the sums of the values, of their sizes, and of the roots of their sizes.
    floats: Vec<[f64; 3]>,
}

impl Digest {
    pub fn add(&mut self, columns: &[Column], rows: Vec<Vec<Value>>) {
        self.columns.resize(columns.len(), ColumnDigest::default());
        let mut floats = Vec::new();
        for row in rows {
            let mut whole = DefaultHasher::new();
            for (number, (value, column)) in row.into_iter().zip(columns).enumerate() {
                let (mut hasher, mut position) = (DefaultHasher::new(), 0);
                hash(&normal(value, &column.r#type), &mut hasher, &mut |float| {
                    position += 1;
                    floats.push((number, position, float));
                });
                self.columns[number].exact = self.columns[number].exact.wrapping_add(hasher.finish());
                whole.write_u64(hasher.finish());
            }
            self.rows = self.rows.wrapping_add(whole.finish());
            for (number, position, float) in floats.drain(..) {
                let mut place = whole.clone();
                place.write_u64(position);
                // Scaled down, so that no sum of finite values overflows.
                let value = float * 1e-30 * (1.0 + (place.finish() >> 32) as f64 / f64::from(u32::MAX));
                let buckets = &mut self.columns[number].floats;
                buckets.resize(BUCKETS, [0.0; 3]);
                let bucket = &mut buckets[place.finish() as usize % BUCKETS];
                bucket
                    .iter_mut()
                    .zip([value, value.abs(), value.abs().sqrt()])
                    .for_each(|(sum, part)| *sum += part);
            }
        }
    }

    /// `None` if they agree. Both have these columns.
    pub fn difference(&self, other: &Self, columns: &[Column], tolerance: f64) -> Option<String> {
        let all = || columns.iter().zip(self.columns.iter().zip(&other.columns));
        let mut differing: Vec<_> = all().filter(|(_, (one, other))| one.exact != other.exact).collect();
        if differing.is_empty() && self.rows != other.rows {
            return Some("the same values are in other rows".to_owned());
        } else if differing.is_empty() {
            differing.extend(all().filter(|(column, (one, other))| {
                let tolerance =
                    if column.r#type.contains("real") { tolerance.max(REAL_TOLERANCE) } else { tolerance };
                one.floats.iter().zip(&other.floats).any(|(one, other)| {
                    let is_near_zero = one[1].max(other[1]) < NEAR_ZERO * 1e-30;
                    let differ = |sum: usize, size: usize| {
                        (one[sum] - other[sum]).abs() > tolerance * one[size].max(other[size])
                    };
                    !is_near_zero && (differ(0, 1) || differ(2, 2))
                })
            }));
        }
        let names: Vec<_> = differing.iter().map(|(column, _)| column.name.as_str()).collect();
        (!names.is_empty()).then(|| format!("values differ in {}", names.join(", ")))
    }
}

/// Presto sends nested values as text, and the engines differ in the digits of a time.
fn normal(value: Value, r#type: &str) -> Value {
    match value {
        value if ["array", "map", "row"].iter().any(|nested| r#type.starts_with(nested)) => unquoted(value),
        Value::String(text) if r#type.starts_with("time") => match text.split_once('.') {
            Some((seconds, rest)) => {
                let (digits, zone) =
                    rest.split_at(rest.find(|next: char| !next.is_ascii_digit()).unwrap_or(rest.len()));
                let digits = digits.trim_end_matches('0');
                [seconds, if digits.is_empty() { "" } else { "." }, digits, zone].concat().into()
            }
            None => text.into(),
        },
        value => value,
    }
}

/// At every level.
fn unquoted(value: Value) -> Value {
    match value {
        Value::String(text) if text.starts_with(['[', '{']) => {
            serde_json::from_str(&text).map_or(Value::String(text), unquoted)
        }
        Value::Array(items) => items.into_iter().map(unquoted).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, value)| (key, unquoted(value))).collect(),
        scalar => scalar,
    }
}

/// NaN and the infinities arrive as text, and so must match exactly.
fn hash(value: &Value, hasher: &mut DefaultHasher, float: &mut impl FnMut(f64)) {
    std::mem::discriminant(value).hash(hasher);
    match value {
        Value::Number(number) if number.is_f64() => number.as_f64().into_iter().for_each(float),
        Value::Array(items) => {
            items.len().hash(hasher);
            items.iter().for_each(|item| hash(item, hasher, float));
        }
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(key, _)| *key);
            fields.len().hash(hasher);
            for (key, value) in fields {
                key.hash(hasher);
                hash(value, hasher, float);
            }
        }
        exact => exact.hash(hasher),
    }
}

/// Leaves out what the engines spell differently for the same values.
pub fn plain_type(name: &str) -> String {
    static LENGTH: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        regex::Regex::new(r#"(varchar|timestamp|time)\(\d+\)|[\s"]"#).expect("it is valid")
    });
    LENGTH.replace_all(name, "$1").into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn difference(types: [&str; 2], one: Value, other: Value) -> Option<String> {
        let columns = [0, 1].map(|at| Column { name: format!("c{at}"), r#type: types[at].to_owned() });
        let [one, other] = [one, other].map(|rows| {
            let mut digest = Digest::default();
            digest.add(&columns, serde_json::from_value(rows).unwrap());
            digest
        });
        one.difference(&other, &columns, 1e-9)
    }

    #[test]
    fn noise_is_excused_and_nothing_else() {
        let floats = ["bigint", "double"];
        assert_eq!(
            difference(floats, json!([[1, 0.1 + 0.2], [2, 1e-17]]), json!([[2, 0.0], [1, 0.3]])),
            None
        );
        let engines = ["map(varchar,double)", "timestamp"];
        assert_eq!(
            difference(
                engines,
                json!([["{\"b\": 1.0, \"a\": 2.0}", "2026-01-01 00:00:00.000"]]),
                json!([[{"a": 2.0, "b": 1.0}, "2026-01-01 00:00:00"]])
            ),
            None
        );
        for (one, other, expected) in [
            (json!([[1, 1.0], [2, 2.0]]), json!([[1, 2.0], [2, 1.0]]), "values differ in c1"),
            (json!([[1, 1.0], [1, 3.0]]), json!([[1, 2.0], [1, 2.0]]), "values differ in c1"),
            (json!([[1, 1.7e308], [1, 1.7e308]]), json!([[1, 1.7e308], [1, 1.6e308]]), "values differ in c1"),
            (json!([[1, null], [1, null]]), json!([[2, null], [2, null]]), "values differ in c0"),
            (
                json!([[1, "NaN"], [2, null]]),
                json!([[2, "NaN"], [1, null]]),
                "the same values are in other rows",
            ),
            (json!([[i64::MAX, null]]), json!([[i64::MAX - 1, null]]), "values differ in c0"),
        ] {
            assert_eq!(difference(floats, one, other).as_deref(), Some(expected));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_properties())]

        #[test]
        fn order_never_matters_and_one_changed_value_does(mut rows in prop::collection::vec((0..5_i64, -1e3..1e3_f64), 1..30)) {
            let original = json!(rows);
            rows.reverse();
            prop_assert_eq!(difference(["bigint", "double"], original.clone(), json!(rows)), None);
            rows[0].1 += 0.01;
            prop_assert!(difference(["bigint", "double"], original, json!(rows)).is_some());
        }
    }
}
