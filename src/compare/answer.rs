//! The rows that one side gave, as it sent them. All but the last few wait in a temporary file.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use serde_json::value::RawValue;

use super::cell::{Cell, Shape};
use crate::upstream::statement::Column;

/// Thousands of queries may be in flight, and each holds this much.
const IN_MEMORY: usize = 32 << 10;

#[derive(Default)]
pub struct Answer {
    pub columns: Vec<Column>,
    pub rows: u64,
    /// A row of JSON on each line.
    file: Option<File>,
    latest: Vec<u8>,
    digest: DefaultHasher,
    /// Why some rows could not be kept.
    failure: Option<io::Error>,
}

impl Answer {
    pub fn add(&mut self, rows: &[Box<RawValue>]) {
        for row in rows {
            self.digest.write(row.get().as_bytes());
            // In JSON, a line break can only be spacing.
            self.latest.extend(row.get().bytes().map(|byte| if byte == b'\n' { b' ' } else { byte }));
            self.latest.push(b'\n');
        }
        self.rows += rows.len() as u64;
        if self.latest.len() > IN_MEMORY {
            let full = std::mem::take(&mut self.latest);
            if self.failure.is_none() {
                self.failure = tokio::task::block_in_place(|| self.spill(&full)).err();
            }
        }
    }

    fn spill(&mut self, rows: &[u8]) -> io::Result<()> {
        let mut file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        file.write_all(rows)?;
        self.file = Some(file);
        Ok(())
    }

    /// Byte for byte, and in the same order.
    pub fn is_same(&self, other: &Self) -> bool {
        self.rows == other.rows && self.digest.finish() == other.digest.finish()
    }

    pub fn lines(&self) -> Result<impl Iterator<Item = io::Result<String>>> {
        if let Some(failure) = &self.failure {
            anyhow::bail!("the rows could not be kept in a temporary file under TMPDIR: {failure}");
        }
        Ok(BufReader::new(FromStart { file: self.file.as_ref(), at: 0 }).chain(&self.latest[..]).lines())
    }

    pub fn shapes(&self) -> Vec<Shape> {
        self.columns.iter().map(|column| Shape::of(&column.r#type)).collect()
    }

    /// Each row's cells in these columns.
    pub fn cells<'a>(&'a self, columns: &'a [usize]) -> Result<impl Iterator<Item = Result<Vec<Cell>>>> {
        let shapes = self.shapes();
        Ok(self.lines()?.map(move |line| {
            let line = line?;
            let values = self.values(&line)?;
            Ok(columns.iter().map(|at| shapes[*at].cell(values[*at].get())).collect())
        }))
    }

    pub fn values<'a>(&self, line: &'a str) -> Result<Vec<&'a RawValue>> {
        let values: Vec<_> = serde_json::from_str(line).context("a row is not a list of values")?;
        let (found, expected) = (values.len(), self.columns.len());
        ensure!(found == expected, "a row has {found} values for {expected} columns");
        Ok(values)
    }
}

/// Has a place of its own in the file, so that one answer can be read twice at once.
struct FromStart<'a> {
    file: Option<&'a File>,
    at: u64,
}

impl Read for FromStart<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.file.map_or(Ok(0), |file| file.read_at(buffer, self.at))?;
        self.at += size as u64;
        Ok(size)
    }
}
