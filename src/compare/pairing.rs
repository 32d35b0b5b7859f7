//! Gives each row of one side a partner on the other that agrees with it, in bounded memory.
//!
//! Both sides are sorted on disk, first by their exact values and then by one number made from all their floats.
//! Rows that agree then lie close together. Every pair is checked value by value, so no wrong row finds a partner.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::fs::File;

use anyhow::{Context, Result};
use grenad::{MergeFunction, MergerIter, SortAlgorithm, Sorter};

use super::cell::{Cell, Float, Tolerance};

const SORT_MEMORY: usize = 16 << 20;
/// Rows of one side that may wait for a partner at once.
const WINDOW: usize = 1024;
const MOST_LISTED: usize = 10_000;
const FLOAT_SIZE: usize = 9;

/// The rows of one side that have no partner.
#[derive(Default)]
pub struct Unpaired {
    pub count: u64,
    /// The lowest of their numbers, from 0.
    pub first: BTreeSet<u64>,
}

impl Unpaired {
    fn add(&mut self, number: u64) {
        self.count += 1;
        self.first.insert(number);
        if self.first.len() > MOST_LISTED {
            self.first.pop_last();
        }
    }

    pub fn may_include(&self, number: u64) -> bool {
        self.count > self.first.len() as u64 || self.first.contains(&number)
    }
}

struct Entry {
    row: Cell,
    number: u64,
    position: f64,
}

impl Entry {
    /// Each float moves the position by about its weight, at most, when it changes within the tolerance. The
    /// weights are irrational, so that rows with different floats seldom share a position.
    fn new(row: Cell, number: u64, tolerance: Tolerance) -> Self {
        let share = |(at, float): (usize, &Float)| {
            let relative = tolerance.relative_for(*float).clamp(1e-11, 0.999);
            let floor = (tolerance.absolute / relative).clamp(f64::MIN_POSITIVE, 1e290);
            let size = (float.value.abs() + floor).ln() - floor.ln();
            let weight = 0.5 + (at as f64 * std::f64::consts::E).fract() / 2.0;
            weight * size.copysign(float.value) / -(-relative).ln_1p()
        };
        // Adding zero turns -0 into 0.
        let position = row.floats.iter().enumerate().map(share).sum::<f64>() + 0.0;
        Self { row, number, position }
    }

    fn is_before(&self, other: &Self) -> bool {
        (self.row.exact, self.position) <= (other.row.exact, other.position)
    }

    /// True if no row from `later` on can agree with this one.
    fn is_left_behind_by(&self, later: &Self) -> bool {
        self.row.exact != later.row.exact
            || later.position - self.position > 2.0 * self.row.floats.len() as f64
    }

    /// Bytes that sort as the entries do.
    fn key(&self) -> [u8; 24] {
        let bits = self.position.to_bits();
        let position = if bits >> 63 == 1 { !bits } else { bits | 1 << 63 };
        let parts = [self.row.exact, position, self.number].map(u64::to_be_bytes);
        std::array::from_fn(|at| parts[at / 8][at % 8])
    }

    fn read(key: &[u8], floats: &[u8]) -> Option<Self> {
        let [exact, position, number] =
            <[[u8; 8]; 3]>::try_from(key.as_chunks().0).ok()?.map(u64::from_be_bytes);
        let position = f64::from_bits(if position >> 63 == 1 { position & !(1 << 63) } else { !position });
        let float = |[value @ .., is_real]: &[u8; FLOAT_SIZE]| Float {
            value: f64::from_le_bytes(*value),
            is_real: *is_real == 1,
        };
        Some(Self {
            row: Cell { exact, floats: floats.as_chunks().0.iter().map(float).collect() },
            number,
            position,
        })
    }
}

/// Every key has its row's number, so there is never anything to merge.
struct Unique;

impl MergeFunction for Unique {
    type Error = Infallible;

    fn merge<'a>(&self, _: &[u8], values: &[Cow<'a, [u8]>]) -> Result<Cow<'a, [u8]>, Infallible> {
        Ok(values.first().cloned().unwrap_or_default())
    }
}

struct Side {
    sorted: MergerIter<File, Unique>,
    next: Option<Entry>,
    /// Rows that a later one of the other side may yet agree with.
    waiting: VecDeque<Entry>,
    unpaired: Unpaired,
}

impl Side {
    fn sort(rows: impl Iterator<Item = Result<Cell>>, tolerance: Tolerance) -> Result<Self> {
        const NO_ROOM: &str = "the rows could not be sorted in a temporary file under TMPDIR";
        let mut builder = Sorter::builder(Unique);
        builder.dump_threshold(SORT_MEMORY).max_nb_chunks(256).sort_algorithm(SortAlgorithm::Unstable);
        let (mut sorter, mut floats) = (builder.build(), Vec::new());
        for (number, row) in (0..).zip(rows) {
            let entry = Entry::new(row?, number, tolerance);
            floats.clear();
            for float in &entry.row.floats {
                floats.extend(float.value.to_le_bytes().into_iter().chain([float.is_real.into()]));
            }
            sorter.insert(entry.key(), &floats).context(NO_ROOM)?;
        }
        let sorted = sorter.into_stream_merger_iter().context(NO_ROOM)?;
        let mut side = Self { sorted, next: None, waiting: VecDeque::new(), unpaired: Unpaired::default() };
        side.advance()?;
        Ok(side)
    }

    fn advance(&mut self) -> Result<Option<Entry>> {
        let next = self.sorted.next()?.and_then(|(key, floats)| Entry::read(key, floats));
        Ok(std::mem::replace(&mut self.next, next))
    }

    fn give_up(&mut self, is_hopeless: impl Fn(&Entry) -> bool) {
        while let is_full = self.waiting.len() > WINDOW
            && let Some(oldest) = self.waiting.pop_front_if(|oldest| is_full || is_hopeless(oldest))
        {
            self.unpaired.add(oldest.number);
        }
    }
}

pub fn unpaired(
    some: impl Iterator<Item = Result<Cell>>,
    others: impl Iterator<Item = Result<Cell>>,
    tolerance: Tolerance,
) -> Result<[Unpaired; 2]> {
    let mut sides = [Side::sort(some, tolerance)?, Side::sort(others, tolerance)?];
    loop {
        let [one, other] = &mut sides;
        let (early, late) = match (&one.next, &other.next) {
            (None, None) => break,
            (Some(this), Some(that)) if !this.is_before(that) => (other, one),
            (None, _) => (other, one),
            _ => (one, other),
        };
        let Some(entry) = early.advance()? else { break };
        early.give_up(|old| old.is_left_behind_by(&entry));
        late.give_up(|old| old.is_left_behind_by(&entry));
        let agrees = |other: &Entry| other.row.agrees(&entry.row, tolerance);
        if let Some(at) = late.waiting.iter().position(agrees) {
            late.waiting.remove(at);
        } else if late.next.as_ref().is_some_and(agrees) {
            late.advance()?;
        } else {
            early.waiting.push_back(entry);
        }
    }
    Ok(sides.map(|mut side| {
        side.give_up(|_| true);
        side.unpaired
    }))
}
