//! Whether two answers differ, and in which row and column.

use anyhow::{Context, Result};
use serde::Serialize;

use super::answer::Answer;
use super::cell::{Cell, Tolerance, plain_type};
use super::pairing::{self, Unpaired};

const MAX_VALUE: usize = 60;

/// The first row of the control that the test lacks, and the test's row that is most like it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    /// From 1, in the order that each side sent its rows.
    pub control_row: u64,
    pub test_row: u64,
    pub columns: Vec<String>,
    /// Both sides' values in each of those columns, as JSON. They may be private, so a user has to ask for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<[String; 2]>,
    /// How many of the control's rows the test lacks.
    pub rows: u64,
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "row {} of the control and row {} of the test differ in ",
            self.control_row, self.test_row
        )?;
        for (at, name) in self.columns.iter().enumerate() {
            write!(f, "{}{name}", if at == 0 { "" } else { ", " })?;
            self.values.get(at).iter().try_for_each(|[one, other]| write!(f, " ({one} and {other})"))?;
        }
        if self.rows > 1 { write!(f, "; {} rows differ in all", self.rows) } else { Ok(()) }
    }
}

#[derive(Clone, Copy)]
pub struct Comparer {
    pub tolerance: Tolerance,
    pub shows_values: bool,
}

pub fn schema_difference(control: &Answer, test: &Answer) -> Option<String> {
    let sides = |at: usize| [control, test].map(|answer| answer.columns.get(at));
    let differs = |at: &usize| {
        let [one, other] =
            sides(*at).map(|column| column.map(|column| (&column.name, plain_type(&column.r#type))));
        one != other
    };
    let at = (0..control.columns.len().max(test.columns.len())).find(differs)?;
    let [one, other] = sides(at)
        .map(|column| column.map_or("missing".to_owned(), |it| format!("{} {}", it.name, it.r#type)));
    Some(format!("column {} is {one} and {other}", at + 1))
}

fn joined<'a>(answer: &'a Answer, columns: &'a [usize]) -> Result<impl Iterator<Item = Result<Cell>>> {
    Ok(answer.cells(columns)?.map(|row| row.map(Cell::joined)))
}

impl Comparer {
    /// Whether each row agrees, in these columns, with the one in the same place.
    pub fn agree_in_place(self, one: &Answer, other: &Answer, columns: &[usize]) -> Result<bool> {
        for (row, other_row) in joined(one, columns)?.zip(joined(other, columns)?) {
            if !row?.agrees(&other_row?, self.tolerance) {
                return Ok(false);
            }
        }
        Ok(one.rows == other.rows)
    }

    /// The rows of each that the other lacks, whatever their order. Only these columns count.
    pub fn unpaired(self, one: &Answer, other: &Answer, columns: &[usize]) -> Result<[Unpaired; 2]> {
        if self.agree_in_place(one, other, columns)? {
            return Ok(Default::default());
        }
        pairing::unpaired(joined(one, columns)?, joined(other, columns)?, self.tolerance)
    }

    /// Both have as many rows. `None` if they are the same in these columns, whatever their order.
    pub fn difference(
        self,
        control: &Answer,
        test: &Answer,
        columns: &[usize],
    ) -> Result<Option<Difference>> {
        let [missing, extra] = self.unpaired(control, test, columns)?;
        let Some(&number) = missing.first.first() else { return Ok(None) };
        let line =
            |answer: &Answer, number: u64| answer.lines()?.nth(number as usize).context("a row is lost");
        let (shapes, control_line) = (control.shapes(), line(control, number)??);
        let values = control.values(&control_line)?;
        let wanted: Vec<_> = columns.iter().map(|at| (*at, shapes[*at].cell(values[*at].get()))).collect();
        let mut nearest: Option<((bool, usize, u64), _, _, _)> = None;
        for (candidate, line) in (0_u64..).zip(test.lines()?).filter(|(number, _)| extra.may_include(*number))
        {
            let line = line?;
            let values = test.values(&line)?;
            let differs = |(at, cell): &&(usize, Cell)| {
                !shapes[*at].cell(values[*at].get()).agrees(cell, self.tolerance)
            };
            let differing: Vec<_> = wanted.iter().filter(differs).map(|(at, _)| *at).collect();
            let distance = (differing.is_empty(), differing.len(), candidate.abs_diff(number));
            if nearest.as_ref().is_none_or(|(least, ..)| distance < *least) {
                nearest = Some((distance, candidate, differing, line));
            }
        }
        let (_, candidate, differing, test_line) = nearest.context("a row is lost")?;
        let sides = [values, test.values(&test_line)?];
        let shown =
            |at: &usize| sides.each_ref().map(|side| side[*at].get().chars().take(MAX_VALUE).collect());
        Ok(Some(Difference {
            control_row: number + 1,
            test_row: candidate + 1,
            columns: differing.iter().map(|at| control.columns[*at].name.clone()).collect(),
            values: differing.iter().filter(|_| self.shows_values).map(shown).collect(),
            rows: missing.count,
        }))
    }

    /// The first row of `answer`, from 1, that `sorted` does not allow in its place. `sorted` has the same query's
    /// rows in a right order, and may have more rows and more columns. `keys` are its columns that decide the order.
    ///
    /// Each row is given the keys that belong to its place. It then finds a partner only among the rows that tie there.
    pub fn misplaced(
        self,
        answer: &Answer,
        sorted: &Answer,
        columns: &[usize],
        keys: &[usize],
    ) -> Result<Option<u64>> {
        if answer.rows > sorted.rows {
            return Ok(Some(sorted.rows + 1));
        }
        let with_keys = [columns, keys].concat();
        let placed = answer.cells(columns)?.zip(sorted.cells(keys)?).map(|(row, keys)| {
            let mut row = row?;
            row.extend(keys?);
            Ok(Cell::joined(row))
        });
        let [misplaced, _] = pairing::unpaired(placed, joined(sorted, &with_keys)?, self.tolerance)?;
        Ok(misplaced.first.first().map(|number| number + 1))
    }

    /// The keys that must agree. Noise in a float decides between rows that would tie, whatever the later keys are.
    pub fn deciding_keys(
        self,
        control: &Answer,
        test: &Answer,
        sorted: &Answer,
        keys: &[usize],
    ) -> Result<Vec<usize>> {
        let (shapes, mut deciding) = (sorted.shapes(), Vec::new());
        for key in keys {
            deciding.push(*key);
            if shapes[*key].has_floats() && (*key >= control.columns.len() || !are_identical(control, test)?)
            {
                break;
            }
        }
        Ok(deciding)
    }

    /// Whether the last row of `sorted` has other keys than the row at `place`, from 0.
    pub fn passes_ties(self, sorted: &Answer, place: u64, keys: &[usize]) -> Result<bool> {
        let mut rest = joined(sorted, keys)?.skip(place as usize);
        Ok(match rest.next().zip(rest.last()) {
            Some((first, last)) => !first?.agrees(&last?, self.tolerance),
            None => false,
        })
    }
}

/// To the last bit of each float, in any order.
fn are_identical(one: &Answer, other: &Answer) -> Result<bool> {
    let columns: Vec<_> = (0..one.columns.len()).collect();
    let digest = |answer| {
        joined(answer, &columns)?.try_fold(0_u64, |sum, row| anyhow::Ok(sum.wrapping_add(row?.digest())))
    };
    Ok(digest(one)? == digest(other)?)
}
