//! Decides whether the test's answer to a query is one that the control could have given.

mod answer;
mod cell;
mod difference;
mod pairing;
mod verdict;
mod volatility;

use std::sync::LazyLock;

use anyhow::Result;
use tokio::sync::Semaphore;

pub use answer::Answer;
pub use cell::Tolerance;
pub use difference::{Comparer, Difference};
pub use verdict::Verdict;

use crate::sql::{self, Ordering};
use difference::schema_difference;
use volatility::Volatility;

const RERUNS: usize = 2;
/// How many more rows the control is asked for, to see which ones a `LIMIT` could have chosen.
const ROWS_PAST_LIMIT: u64 = 100_000;

/// Runs the query on the control again.
pub trait Control {
    /// With this text in place of the query's own. `None` if it fails.
    fn answer(&self, text: &str) -> impl Future<Output = Option<Answer>> + Send;
}

#[derive(Debug)]
pub struct Ruling {
    pub verdict: Verdict,
    pub detail: Option<String>,
    pub difference: Option<Difference>,
}

impl Ruling {
    pub fn bare(verdict: Verdict) -> Self {
        Self { verdict, detail: None, difference: None }
    }

    fn new(verdict: Verdict, detail: String) -> Self {
        Self { verdict, detail: Some(detail), difference: None }
    }

    fn of(difference: Difference) -> Self {
        Self {
            verdict: Verdict::ValueMismatch,
            detail: Some(difference.to_string()),
            difference: Some(difference),
        }
    }

    fn misplaced(row: u64) -> Self {
        Self::new(Verdict::OrderMismatch, format!("row {row} of the test is not where ORDER BY puts it"))
    }

    fn doubted(self, why: &str) -> Self {
        let detail = Some(format!("{}; {why}", self.detail.unwrap_or_default()));
        Self { verdict: Verdict::Inconclusive, detail, ..self }
    }
}

/// Reads and sorts rows off the threads that keep the pace, and so few at once that their memory stays small.
async fn working<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static TURNS: LazyLock<Semaphore> = LazyLock::new(|| {
        Semaphore::new(std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4)))
    });
    let _turn = TURNS.acquire().await?;
    tokio::task::block_in_place(work)
}

/// One query's two answers.
pub struct Comparison<'a, C> {
    pub comparer: Comparer,
    /// `None` for a statement that may write, which never runs again.
    pub text: Option<&'a str>,
    pub rerun: &'a C,
    pub control: &'a Answer,
    pub test: &'a Answer,
}

/// What the control's rows past a `LIMIT` say of the test's.
#[derive(PartialEq)]
enum Sample {
    Valid,
    Invalid,
    Unknown,
}

impl<C: Control + Sync> Comparison<'_, C> {
    pub async fn rule(&self) -> Ruling {
        if let Some(detail) = schema_difference(self.control, self.test) {
            return Ruling::new(Verdict::SchemaMismatch, detail);
        }
        if self.control.is_same(self.test) {
            return Ruling::bare(Verdict::Match);
        }
        self.rule_on_rows()
            .await
            .unwrap_or_else(|error| Ruling::new(Verdict::Inconclusive, format!("{error:#}")))
    }

    fn columns(&self) -> Vec<usize> {
        (0..self.control.columns.len()).collect()
    }

    async fn rule_on_rows(&self) -> Result<Ruling> {
        let Self { comparer, control, test, .. } = *self;
        let ordering = Ordering::of(self.text.unwrap_or_default());
        let keys =
            ordering.key_columns(&control.columns.iter().map(|it| it.name.as_str()).collect::<Vec<_>>());
        let mismatch = if control.rows != test.rows {
            Ruling::new(Verdict::RowCountMismatch, format!("{} rows and {}", control.rows, test.rows))
        } else if let Some(difference) =
            working(|| comparer.difference(control, test, &self.columns())).await?
        {
            Ruling::of(difference)
        } else {
            let objection = self.check_order(&ordering, &keys, &self.columns()).await?;
            return Ok(objection.unwrap_or(Ruling::bare(Verdict::Match)));
        };
        let Some(text) = self.text else { return Ok(mismatch) };

        let is_cut = ordering.limit().is_some_and(|limit| control.rows == limit && test.rows == limit);
        let sample = if is_cut { self.check_sample(&ordering, &keys).await? } else { Sample::Invalid };
        if sample == Sample::Valid {
            let detail =
                "its LIMIT leaves a choice of rows, and the control has all those that the test chose";
            return Ok(Ruling::new(Verdict::NonDeterministic, detail.to_owned()));
        }
        let reruns = self.reruns(text).await;
        let runs: Vec<_> = [control].into_iter().chain(&reruns).collect();
        let is_sample = sample == Sample::Unknown && reruns.iter().all(|rerun| rerun.rows == control.rows);
        let mismatch = match working(|| comparer.volatility(&runs, test, is_sample)).await? {
            Volatility::None if let Some(chance) = sql::chance(text.as_bytes()) => {
                return Ok(mismatch.doubted(&format!("it uses {chance}")));
            }
            Volatility::None => mismatch,
            Volatility::MayExplain(why) => return Ok(mismatch.doubted(why)),
            Volatility::Exceeded(Some(difference)) => Ruling::of(difference),
            Volatility::Exceeded(None) => {
                let detail = mismatch.detail.map(|detail| detail + "; the control varies too, but far less");
                Ruling { detail, ..mismatch }
            }
            Volatility::Explains { what, steady } => {
                // The order by a key that varies cannot be checked, nor that by any later key.
                let varies = |key: &Option<usize>| key.is_some_and(|key| !steady.contains(&key));
                let keys = &keys[..keys.iter().position(varies).unwrap_or(keys.len())];
                let excused = Ruling::new(
                    Verdict::NonDeterministic,
                    format!("the control's own runs differ in their {what}"),
                );
                return Ok(self.check_order(&ordering, keys, &steady).await?.unwrap_or(excused));
            }
        };
        Ok(match sql::choice(text.as_bytes()) {
            _ if mismatch.verdict != Verdict::ValueMismatch => mismatch,
            Some(choice) => {
                mismatch.doubted(&format!("it uses {choice}, so each cluster may choose its own answer"))
            }
            None if sample == Sample::Unknown => {
                mismatch.doubted("its LIMIT leaves a choice of rows that could not be checked")
            }
            None => mismatch,
        })
    }

    async fn reruns(&self, text: &str) -> Vec<Answer> {
        let mut answers = Vec::new();
        for _ in 0..RERUNS {
            let answer = self.rerun.answer(text).await;
            answers.extend(answer.filter(|answer| schema_difference(self.control, answer).is_none()));
        }
        answers
    }

    async fn misplaced(
        &self,
        answer: &Answer,
        sorted: &Answer,
        columns: &[usize],
        keys: &[usize],
    ) -> Result<Option<u64>> {
        working(|| {
            let keys = self.comparer.deciding_keys(self.control, self.test, sorted, keys)?;
            self.comparer.misplaced(answer, sorted, columns, &keys)
        })
        .await
    }

    /// The control's answer with every key of the `ORDER BY` in a column, and those columns.
    async fn widened(
        &self,
        ordering: &Ordering<'_>,
        keys: &[Option<usize>],
        limit: Option<u64>,
    ) -> Option<(Answer, Vec<usize>)> {
        let answer = self.rerun.answer(&ordering.widened(keys, limit)?).await?;
        let mut added = self.control.columns.len()..;
        let keys = keys.iter().filter_map(|key| key.or_else(|| added.next())).collect();
        (answer.columns.len() == added.start).then_some((answer, keys))
    }

    /// Both sides have the same rows in these columns. `None` if the test's are in a right order.
    async fn check_order(
        &self,
        ordering: &Ordering<'_>,
        keys: &[Option<usize>],
        columns: &[usize],
    ) -> Result<Option<Ruling>> {
        let Self { comparer, control, test, .. } = *self;
        if keys.is_empty()
            || columns.is_empty()
            || working(|| comparer.agree_in_place(control, test, columns)).await?
        {
            return Ok(None);
        }
        let shown: Vec<_> = keys.iter().map_while(|key| *key).collect();
        if let Some(row) = self.misplaced(test, control, columns, &shown).await? {
            return Ok(Some(Ruling::misplaced(row)));
        } else if shown.len() == keys.len() {
            return Ok(None);
        }
        let Some((sorted, keys)) = self.widened(ordering, keys, None).await else {
            let detail =
                "the rows come in another order, and the control would not show the keys of ORDER BY";
            return Ok(Some(Ruling::new(Verdict::Inconclusive, detail.to_owned())));
        };
        let Some(row) = self.misplaced(test, &sorted, columns, &keys).await? else { return Ok(None) };
        let text = self.text.unwrap_or_default();
        for run in [control].into_iter().chain(&self.reruns(text).await) {
            if self.misplaced(run, &sorted, columns, &keys).await?.is_some() {
                let detail = "the control's own runs differ in their order";
                return Ok(Some(Ruling::new(Verdict::NonDeterministic, detail.to_owned())));
            }
        }
        Ok(Some(match sql::chance(text.as_bytes()) {
            Some(chance) => Ruling::misplaced(row).doubted(&format!("it uses {chance}")),
            None => Ruling::misplaced(row),
        }))
    }

    /// Both sides stopped at the query's `LIMIT`.
    async fn check_sample(&self, ordering: &Ordering<'_>, keys: &[Option<usize>]) -> Result<Sample> {
        let (limit, columns) = (self.control.rows + ROWS_PAST_LIMIT, self.columns());
        let Some((more, keys)) = self.widened(ordering, keys, Some(limit)).await else {
            return Ok(Sample::Unknown);
        };
        if self.misplaced(self.test, &more, &columns, &keys).await?.is_none() {
            return Ok(Sample::Valid);
        }
        let last = self.control.rows.saturating_sub(1);
        let had_no_choice = more.rows <= self.control.rows;
        let has_every_choice =
            more.rows < limit || working(|| self.comparer.passes_ties(&more, last, &keys)).await?;
        let is_steady =
            async || anyhow::Ok(self.misplaced(self.control, &more, &columns, &keys).await?.is_none());
        Ok(if had_no_choice || has_every_choice && is_steady().await? {
            Sample::Invalid
        } else {
            Sample::Unknown
        })
    }
}

#[cfg(test)]
mod mutation_tests;
#[cfg(test)]
mod tests;
