//! What the control's own runs differ in. That, and nothing more, is excused in the test.

use std::collections::BTreeSet;

use anyhow::Result;

use super::answer::Answer;
use super::cell::Shape;
use super::difference::{Comparer, Difference};

/// Three runs show little of a range, so the test may be this many times their spread away from them.
const SLACK: f64 = 100.0;
const LACKS_SHARED: &str = "the control varies too, but the test lacks a row that all its runs have";

pub enum Volatility {
    /// The control repeats itself.
    None,
    /// It explains all that the test differs in. The columns that are listed stay the same.
    Explains { what: String, steady: Vec<usize> },
    /// It might explain what the test differs in, but nothing shows that it does.
    MayExplain(&'static str),
    /// The test differs in more. The difference is given if it lies in a steady column.
    Exceeded(Option<Difference>),
}

/// One column of one answer, whatever the order of its rows.
#[derive(Clone, Default)]
struct Profile {
    digest: u64,
    nulls: f64,
    sum: f64,
}

fn profiles(answer: &Answer) -> Result<Vec<Profile>> {
    let shapes = answer.shapes();
    let mut profiles = vec![Profile::default(); shapes.len()];
    for line in answer.lines()? {
        for ((profile, shape), value) in profiles.iter_mut().zip(&shapes).zip(answer.values(&line?)?) {
            profile.digest = profile.digest.wrapping_add(shape.cell(value.get()).digest());
            profile.nulls += f64::from(value.get() == "null");
            if matches!(shape, Shape::Number | Shape::Float { .. }) {
                let number = value.get().trim_matches('"').parse::<f64>().ok().filter(|it| it.is_finite());
                // Scaled down, so that no sum overflows.
                profile.sum += number.unwrap_or(0.0) * 1e-12;
            }
        }
    }
    Ok(profiles)
}

/// `slack` is given the spread of `seen` and its largest value.
fn is_near(value: f64, seen: impl Iterator<Item = f64>, slack: impl Fn(f64, f64) -> f64) -> bool {
    let (least, most) = seen.fold((f64::MAX, f64::MIN), |(least, most), one| (least.min(one), most.max(one)));
    let slack = slack(most - least, most);
    (least - slack..=most + slack).contains(&value)
}

/// A count that chance decides varies by about its root.
fn count_slack(spread: f64, most: f64) -> f64 {
    (SLACK * spread).min(3.0 * spread + 6.0 * most.sqrt())
}

impl Comparer {
    /// At least how many of the control's rows every rerun has too, and whether the test may lack one of those.
    fn shared_rows(self, control: &Answer, reruns: &[&Answer], test: &Answer) -> Result<(u64, bool)> {
        let all: Vec<_> = (0..control.columns.len()).collect();
        let (mut changing, mut unlisted) = (BTreeSet::new(), 0);
        for rerun in reruns {
            let [missing, _] = self.unpaired(control, rerun, &all)?;
            unlisted += missing.count - missing.first.len() as u64;
            changing.extend(missing.first);
        }
        let [missing, _] = self.unpaired(control, test, &all)?;
        let lacks = missing.count > missing.first.len() as u64 || !missing.first.is_subset(&changing);
        Ok((control.rows.saturating_sub(changing.len() as u64 + unlisted), lacks))
    }

    /// `runs` are the control's, and the first was made beside `test`. `is_sample` says that the query took some
    /// rows out of many, so that how far they lie apart means nothing.
    pub fn volatility(self, runs: &[&Answer], test: &Answer, is_sample: bool) -> Result<Volatility> {
        let Some((control, reruns)) = runs.split_first() else { return Ok(Volatility::None) };
        let all: Vec<_> = (0..control.columns.len()).collect();
        let differing = |other: &Answer, columns: &[usize]| {
            anyhow::Ok(self.unpaired(control, other, columns)?.iter().map(|side| side.count).sum::<u64>())
        };
        let most_differing = |columns: &[usize]| {
            reruns.iter().try_fold(0, |most, rerun| anyhow::Ok(differing(rerun, columns)?.max(most)))
        };
        let is_in_scale =
            |columns: &[usize], own: u64| anyhow::Ok(differing(test, columns)? <= 10 * own + 10);
        let own = most_differing(&all)?;
        if own == 0 {
            return Ok(Volatility::None);
        }
        let counts = || runs.iter().map(|run| run.rows);
        if !is_near(test.rows as f64, counts().map(|count| count as f64), count_slack) {
            return Ok(Volatility::Exceeded(None));
        }
        let (shared, lacks_shared) = self.shared_rows(control, reruns, test)?;
        let is_mostly_steady = shared * 2 >= control.rows;
        if counts().any(|count| count != control.rows) {
            let what = format!(
                "number of rows ({})",
                counts().map(|it| it.to_string()).collect::<Vec<_>>().join(", ")
            );
            return Ok(if !is_in_scale(&all, own)? {
                Volatility::Exceeded(None)
            } else if !is_mostly_steady {
                Volatility::MayExplain("the control's own runs have few rows in common")
            } else if lacks_shared {
                Volatility::MayExplain(LACKS_SHARED)
            } else {
                Volatility::Explains { what, steady: Vec::new() }
            });
        }

        let (seen, tested) =
            (runs.iter().map(|run| profiles(run)).collect::<Result<Vec<_>>>()?, profiles(test)?);
        let (shapes, mut steady, mut volatile) = (control.shapes(), Vec::new(), Vec::new());
        for at in all.iter().copied() {
            let is_identical = seen.iter().all(|run| run[at].digest == seen[0][at].digest);
            let is_steady = is_identical || shapes[at].has_floats() && most_differing(&[at])? == 0;
            if is_steady { &mut steady } else { &mut volatile }.push(at);
        }
        // Columns can each keep their values and still pair them differently, as `row_number() OVER ()` does.
        let are_paired = most_differing(&steady)? == 0;
        for columns in steady.chunks(if are_paired { steady.len().max(1) } else { 1 }) {
            if let Some(difference) = self.difference(control, test, columns)? {
                return Ok(Volatility::Exceeded(Some(difference)));
            }
        }
        for at in volatile.iter().copied().filter(|_| !is_sample) {
            let (sums, nulls) = (seen.iter().map(|run| run[at].sum), seen.iter().map(|run| run[at].nulls));
            let sum_slack = |spread: f64, most: f64| SLACK * spread + most.abs() * self.tolerance.relative;
            if !is_near(tested[at].sum, sums, sum_slack)
                || !is_near(tested[at].nulls, nulls, count_slack)
                || !is_in_scale(&[at], most_differing(&[at])?)?
            {
                return Ok(Volatility::Exceeded(self.difference(control, test, &[at])?));
            }
        }
        if is_mostly_steady && lacks_shared && !is_sample {
            return Ok(Volatility::MayExplain(LACKS_SHARED));
        }
        let names: Vec<_> = volatile.iter().map(|at| control.columns[*at].name.as_str()).collect();
        Ok(match are_paired {
            true => Volatility::Explains { what: format!("values in {}", names.join(", ")), steady },
            false => {
                Volatility::Explains { what: "pairing of values into rows".to_owned(), steady: Vec::new() }
            }
        })
    }
}
