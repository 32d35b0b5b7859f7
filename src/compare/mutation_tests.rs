//! Plants one change in a result of every type. Each must be found, and no equal pair may be flagged.

use fastrand::Rng;
use serde_json::{Value, json};

use super::tests::rule;
use crate::compare::Verdict;

/// Makes a type's value from a number. The next number gives the nearest value that has to count as different.
/// `noise` is a share of the tolerance, and `is_presto` chooses the spelling.
type Maker = fn(i64, f64, bool) -> Value;

fn double(number: i64, noise: f64) -> f64 {
    (1.0 + number as f64 * 3e-9) * (1.0 + noise * 1e-9)
}

fn nested(value: Value, is_presto: bool) -> Value {
    if is_presto { serde_json::to_string_pretty(&value).unwrap().into() } else { value }
}

const TYPES: [(&str, Maker); 22] = [
    ("boolean", |number, _, _| json!(number % 2 == 0)),
    ("tinyint", |number, _, _| json!(number % 100)),
    ("bigint", |number, _, _| json!(i64::MAX - number)),
    ("decimal(38,10)", |number, _, _| json!(format!("1234567890123456789012345678.{number:010}"))),
    ("double", |number, noise, _| json!(double(number, noise))),
    ("double", |number, noise, _| json!(-1e-300 * double(number, noise))),
    ("double", |number, noise, _| json!(10_f64.powi((number % 600) as i32 - 300) * (1.0 + noise * 1e-9))),
    ("double", |number, _, _| json!(["NaN", "Infinity", "-Infinity"][number as usize % 3])),
    ("real", |number, noise, _| json!(1.000_03_f64.powi(number as i32) * (1.0 + noise * 1e-5))),
    ("varchar", |number, _, _| json!(format!("é\"\n{}", " ".repeat(number as usize % 50)))),
    ("varbinary", |number, _, _| json!(format!("AAAA{number:08}"))),
    ("json", |number, _, _| json!(format!("{{\"a\":1.{number:020}}}"))),
    ("uuid", |number, _, _| json!(format!("12151fd2-7586-11e9-8f9e-{number:012}"))),
    ("ipaddress", |number, _, _| json!(format!("10.0.0.{}", number % 256))),
    ("date", |number, _, _| json!(format!("{}-01-01", 1000 + number))),
    ("interval day to second", |number, _, _| json!(format!("{number} 00:00:00.000"))),
    ("time(12)", |number, _, is_presto| {
        json!(format!("01:02:03.{number:09}{}", if is_presto { "" } else { "000" }))
    }),
    ("timestamp(9) with time zone", |number, _, _| json!(format!("2026-01-01 00:00:00.{number:09} UTC"))),
    ("array(bigint)", |number, _, is_presto| nested(json!(vec![0; number as usize % 5]), is_presto)),
    ("array(double)", |number, noise, is_presto| {
        nested(json!([2.0, null, double(number, noise)]), is_presto)
    }),
    ("map(varchar, real)", |number, noise, is_presto| {
        nested(json!({"a": 1.0 + noise * 1e-5, format!("k{number}"): 2.0}), is_presto)
    }),
    ("row(r real, inner map(bigint, array(double)))", |number, noise, is_presto| {
        let inner = json!({"1": nested(json!([double(number, noise)]), is_presto)});
        nested(json!([1.0 + noise * 1e-5, nested(inner, is_presto)]), is_presto)
    }),
];

/// A number for each cell, or `None` for a null.
type Table = Vec<Vec<Option<i64>>>;

fn written(table: &Table, makers: &[Maker], is_presto: bool, random: &mut Rng) -> Value {
    let mut cell = |(number, make): (&Option<i64>, &Maker)| {
        number.map_or(Value::Null, |number| make(number, (random.f64() - 0.5) * 0.9, is_presto))
    };
    table.iter().map(|row| row.iter().zip(makers).map(&mut cell).collect::<Value>()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_planted_change_is_found_and_no_equal_pair_is_flagged() {
    let seeds = std::env::var("SEGUE_TEST_MUTATIONS").map_or(440, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        // The change goes into the first of these, so every type has its turn.
        let others = (0..random.usize(..5)).map(|_| TYPES[random.usize(..TYPES.len())]).collect::<Vec<_>>();
        let (types, makers): (Vec<_>, Vec<_>) =
            [TYPES[seed as usize % TYPES.len()]].into_iter().chain(others).unzip();
        // With few distinct values, most rows have duplicates and near neighbours.
        let (rows, distinct) = ([1, 5, 60, 400][random.usize(..4)], [2, 10, 1000][random.usize(..3)]);
        let mut cell = || (random.u8(..10) > 0).then(|| random.i64(..distinct).rem_euclid(distinct));
        let table: Table = (0..rows).map(|_| types.iter().map(|_| cell()).collect()).collect();
        let control = [written(&table, &makers, false, &mut random)];

        let mut moved = table.clone();
        random.shuffle(&mut moved);
        let equal = rule("TABLE t", &types, &control, written(&moved, &makers, true, &mut random)).await;
        assert_eq!(equal.verdict, Verdict::Match, "seed {seed}: {equal:?}");

        let row = random.usize(..rows);
        let original = moved[row].clone();
        moved[row][0] = match original[0] {
            Some(number) => (random.u8(..5) > 0).then_some(number + 1),
            None => Some(0),
        };
        let changed = rule("TABLE t", &types, &control, written(&moved, &makers, true, &mut random)).await;
        assert_eq!(changed.verdict, Verdict::ValueMismatch, "seed {seed}: {changed:?}");
        let found = changed.difference.unwrap();
        assert_eq!((&found.columns[..], found.rows), (&["c0".to_owned()][..], 1), "seed {seed}");
        // Of several equal rows, any may be named.
        let plain =
            |row: &Vec<Option<i64>>| written(&vec![row.clone()], &makers, false, &mut Rng::with_seed(0));
        assert_eq!(plain(&table[found.control_row as usize - 1]), plain(&original), "seed {seed}");
        assert_eq!(plain(&moved[found.test_row as usize - 1]), plain(&moved[row]), "seed {seed}");
    }
}
