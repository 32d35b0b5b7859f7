use std::collections::VecDeque;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;
use crate::upstream::statement::Column;

pub const COMPARER: Comparer =
    Comparer { tolerance: Tolerance { relative: 1e-9, absolute: 0.0 }, shows_values: false };

/// Its columns are named c0, c1 and so on.
pub fn answer(types: &[&str], rows: &Value) -> Answer {
    let mut answer = Answer::default();
    answer.add(&serde_json::from_str::<Vec<_>>(&rows.to_string()).unwrap());
    let column =
        |(at, r#type): (usize, &&str)| Column { name: format!("c{at}"), r#type: (*r#type).to_owned() };
    answer.columns = types.iter().enumerate().map(column).collect();
    answer
}

/// Gives these answers in turn, and then the first of all again.
struct Scripted<'a> {
    types: &'a [&'a str],
    first: &'a Value,
    later: Mutex<VecDeque<&'a Value>>,
}

impl Control for Scripted<'_> {
    async fn answer(&self, text: &str) -> Option<Answer> {
        let rows = self.later.lock().pop_front().unwrap_or(self.first);
        let types = [self.types, &vec!["bigint"; text.matches("segue_key").count()]].concat();
        (!rows.is_null()).then(|| answer(&types, rows))
    }
}

/// `control` has the rows of each of its runs.
pub async fn rule(sql: &str, types: &[&str], control: &[Value], test: Value) -> Ruling {
    let rerun = Scripted { types, first: &control[0], later: Mutex::new(control[1..].iter().collect()) };
    let (control, test) = (&answer(types, &control[0]), &answer(types, &test));
    Comparison { comparer: COMPARER, text: Some(sql), rerun: &rerun, control, test }.rule().await
}

fn column(values: impl IntoIterator<Item = impl Into<Value>>) -> Value {
    values.into_iter().map(|value| json!([value.into()])).collect()
}

async fn verdict(sql: &str, r#type: &str, control: &[Value], test: Value) -> Verdict {
    rule(sql, &r#type.split(' ').collect::<Vec<_>>(), control, test).await.verdict
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_excuses_only_another_choice_of_the_controls_rows() {
    let counted = "SELECT count(*) FROM t LIMIT 1000";
    assert_eq!(verdict(counted, "bigint", &[column([1000])], column([7])).await, Verdict::ValueMismatch);
    let one = "SELECT count(*) FROM t LIMIT 1";
    assert_eq!(verdict(one, "bigint", &[column([1000])], column([7])).await, Verdict::ValueMismatch);
    let inner = "SELECT count(*) FROM t WHERE EXISTS (SELECT 1 FROM u LIMIT 1)";
    assert_eq!(verdict(inner, "bigint", &[column([1000])], column([7])).await, Verdict::Inconclusive);

    let (sql, runs) = ("SELECT c0 FROM t LIMIT 2", [column([1, 2]), column(1..10)]);
    assert_eq!(verdict(sql, "bigint", &runs, column([9, 4])).await, Verdict::NonDeterministic);
    assert_eq!(verdict(sql, "bigint", &runs, column([9, 44])).await, Verdict::ValueMismatch);
    assert_eq!(verdict(sql, "bigint", &runs, column([9, 9])).await, Verdict::ValueMismatch);
    assert_eq!(verdict(sql, "bigint", &runs[..1], column([1])).await, Verdict::RowCountMismatch);
    assert_eq!(
        verdict(sql, "bigint", &[column([1, 2]), Value::Null], column([9, 4])).await,
        Verdict::Inconclusive
    );

    let sql = "SELECT c0, c1 FROM t ORDER BY c0 LIMIT 2";
    let runs = [json!([[1, 1], [2, 2]]), json!([[1, 1], [2, 2], [2, 3], [3, 4]])];
    assert_eq!(
        verdict(sql, "bigint bigint", &runs, json!([[1, 1], [2, 3]])).await,
        Verdict::NonDeterministic
    );
    assert_eq!(verdict(sql, "bigint bigint", &runs, json!([[1, 1], [3, 4]])).await, Verdict::ValueMismatch);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_what_the_control_varies_in_is_excused() {
    let sql = "SELECT * FROM t WHERE ts < now()";
    assert_eq!(verdict(sql, "bigint", &[column(0..1000)], json!([])).await, Verdict::RowCountMismatch);
    let growing = [column(0..1000), column(0..1002), column(0..1003)];
    assert_eq!(verdict(sql, "bigint", &growing, column(0..1001)).await, Verdict::NonDeterministic);
    assert_eq!(verdict(sql, "bigint", &growing, json!([])).await, Verdict::RowCountMismatch);
    assert_eq!(verdict(sql, "bigint", &growing, column(5000..6000)).await, Verdict::ValueMismatch);

    let one_wrong = column((1..1001).chain([5000]));
    assert_eq!(verdict(sql, "bigint", &growing, one_wrong).await, Verdict::Inconclusive);
    let samples = [column([1, 2, 3]), column([4, 5]), column([2, 6, 7])];
    assert_eq!(verdict(sql, "bigint", &samples, column([91, 92, 93])).await, Verdict::Inconclusive);
    assert_eq!(
        verdict("SELECT random(2)", "bigint", &[column([0])], column([1])).await,
        Verdict::Inconclusive
    );

    let counts = [column([1000]), column([1002]), column([1003])];
    assert_eq!(verdict(sql, "bigint", &counts, column([1001])).await, Verdict::NonDeterministic);
    assert_eq!(verdict(sql, "bigint", &counts, column([7])).await, Verdict::ValueMismatch);

    let (types, sql) = (["bigint", "double"], "SELECT c0, random() FROM t ORDER BY c0");
    let runs = [json!([[1, 0.1], [2, 0.9]]), json!([[1, 0.5], [2, 0.2]]), json!([[1, 0.7], [2, 0.6]])];
    let ruling = rule(sql, &types, &runs, json!([[1, 0.3], [2, 0.4]])).await;
    assert_eq!(ruling.detail.unwrap(), "the control's own runs differ in their values in c1");
    let ruling = rule(sql, &types, &runs, json!([[1, 0.3], [3, 0.4]])).await;
    assert_eq!(ruling.detail.unwrap(), "row 2 of the control and row 2 of the test differ in c0");
    assert_eq!(rule(sql, &types, &runs, json!([[2, 0.3], [1, 0.4]])).await.verdict, Verdict::OrderMismatch);
    assert_eq!(rule(sql, &types, &runs, json!([[1, null], [2, null]])).await.verdict, Verdict::ValueMismatch);

    let (sql, runs) =
        ("SELECT c0, row_number() OVER () FROM t", [json!([[7, 1], [8, 2]]), json!([[8, 1], [7, 2]])]);
    assert_eq!(verdict(sql, "bigint bigint", &runs, runs[1].clone()).await, Verdict::NonDeterministic);
    assert_eq!(verdict(sql, "bigint bigint", &runs, json!([[9, 1], [7, 2]])).await, Verdict::Inconclusive);
}

#[tokio::test(flavor = "multi_thread")]
async fn floats_are_compared_one_by_one() {
    let with_largest = |value: f64| column([f64::MAX].into_iter().chain([value; 1000]));
    for (one, other, expected) in [
        (with_largest(5.0), with_largest(-999.0), Verdict::ValueMismatch),
        (column([5e-30]), column([3e-13]), Verdict::ValueMismatch),
        (column([1e-17]), column([0.0]), Verdict::ValueMismatch),
        (column([f64::MAX]), column([f64::MIN]), Verdict::ValueMismatch),
        (column([1.0, 3.0]), column([2.0, 2.0]), Verdict::ValueMismatch),
        (column([0.1 + 0.2, -0.0, 1.0]), column([1.0, 0.0, 0.3]), Verdict::Match),
        (column([1.0; 5000]), column([1.0 + 1e-10; 5000]), Verdict::Match),
    ] {
        assert_eq!(verdict("SELECT * FROM t", "double", &[one], other).await, expected);
    }
    let lenient = Comparer { tolerance: Tolerance { relative: 1e-9, absolute: 1e-12 }, shows_values: true };
    let [one, other] =
        [[5.0, 1e-17, 7.0], [-1e-16, 5.0, 8.0]].map(|values| answer(&["double"], &column(values)));
    let difference = lenient.difference(&one, &other, &[0]).unwrap().unwrap();
    assert_eq!(
        difference.to_string(),
        "row 3 of the control and row 3 of the test differ in c0 (7.0 and 8.0)"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn order_by_is_checked_and_ties_may_come_in_any_order() {
    let sql = "SELECT c0 FROM t ORDER BY c0";
    assert_eq!(verdict(sql, "bigint", &[column([1, 2, 3])], column([3, 1, 2])).await, Verdict::OrderMismatch);
    assert_eq!(
        verdict("SELECT c0 FROM t", "bigint", &[column([1, 2, 3])], column([3, 1, 2])).await,
        Verdict::Match
    );
    let (tied, swapped) = ([json!([[1, 5], [1, 6], [2, 7]])], json!([[1, 6], [1, 5], [2, 7]]));
    assert_eq!(
        verdict("SELECT * FROM t ORDER BY 1", "bigint bigint", &tied, swapped.clone()).await,
        Verdict::Match
    );
    assert_eq!(
        verdict("SELECT * FROM t ORDER BY 1, 2", "bigint bigint", &tied, swapped).await,
        Verdict::OrderMismatch
    );

    let (sql, sums) = ("SELECT sum(x), c1 FROM t GROUP BY 2 ORDER BY 1, 2", [json!([[0.3, 1], [0.3, 2]])]);
    assert_eq!(verdict(sql, "double bigint", &sums, json!([[0.3, 2], [0.1 + 0.2, 1]])).await, Verdict::Match);
    assert_eq!(
        verdict(sql, "double bigint", &sums, json!([[0.3, 2], [0.3, 1]])).await,
        Verdict::OrderMismatch
    );

    let (sql, runs) =
        ("SELECT c0 FROM t ORDER BY hidden", [column([7, 8, 9]), json!([[7, 1], [8, 1], [9, 2]])]);
    assert_eq!(verdict(sql, "bigint", &runs, column([8, 7, 9])).await, Verdict::Match);
    assert_eq!(verdict(sql, "bigint", &runs, column([7, 9, 8])).await, Verdict::OrderMismatch);
    assert_eq!(
        verdict(sql, "bigint", &[column([7, 8]), Value::Null], column([8, 7])).await,
        Verdict::Inconclusive
    );
    let at = |time: i64| json!([[7, time], [8, time]]);
    let timed = [at(10), at(11), at(12), json!([[7, 13, 1], [8, 13, 2]]), at(14), at(15)];
    let ruling =
        verdict("SELECT c0, now() FROM t ORDER BY hidden", "bigint bigint", &timed, json!([[8, 9], [7, 9]]));
    assert_eq!(ruling.await, Verdict::OrderMismatch);
    let shuffled = [column([7, 8, 9]), json!([[9, 1], [7, 2], [8, 3]])];
    assert_eq!(verdict(sql, "bigint", &shuffled, column([8, 9, 7])).await, Verdict::NonDeterministic);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_engines_spelling_is_ignored() {
    for (r#type, one, other, is_same) in [
        (
            "map(varchar,array(double))",
            json!("{\"b\": \"[ 1.0 ]\", \"a\": null}"),
            json!({"a": null, "b": [1.0]}),
            true,
        ),
        ("array(timestamp(6))", json!(["2026-01-01 00:00:00.000"]), json!(["2026-01-01 00:00:00"]), true),
        ("array(varchar)", json!(["[1, 2]"]), json!(["[1,2]"]), false),
        ("array(varchar)", json!([null]), json!(["null"]), false),
        ("row(\"real, (a\" double, time real)", json!([1.0, 1.0]), json!([1.0, 1.000_001]), true),
        ("row(real double, time real)", json!([1.0, 1.0]), json!([1.000_001, 1.0]), false),
        ("row(time with time zone)", json!(["01:02:03.10+01:00"]), json!(["01:02:03.1+01:00"]), true),
        ("varchar", json!("01:02:03.10"), json!("01:02:03.1"), false),
        ("bigint", json!(i64::MAX), json!(i64::MAX - 1), false),
    ] {
        let ruling = rule("TABLE t", &[r#type], &[json!([[one]])], json!([[other]])).await;
        assert_eq!(
            ruling.verdict,
            if is_same { Verdict::Match } else { Verdict::ValueMismatch },
            "{type}: {one}"
        );
    }
}
