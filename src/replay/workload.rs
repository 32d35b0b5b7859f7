//! The queries to replay. Their text waits in a temporary file, so memory does not grow with it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::transactions::{Membership, Step, Transactions};
use crate::clock::Millis;
use crate::sql::{self, Executed, Facts};

/// An empty field is one that was not recorded.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Recorded {
    /// Its id, or where it is in the file.
    pub name: String,
    pub at: Millis,
    pub sql: String,
    pub user: String,
    pub source: String,
    pub catalog: String,
    pub schema: String,
    pub time_zone: String,
    pub client_tags: Vec<String>,
    pub session: BTreeMap<String, String>,
    pub prepared: BTreeMap<String, String>,
    /// It is known not to have finished.
    #[serde(skip)]
    pub is_unfinished: bool,
    #[serde(skip)]
    pub transaction: Membership,
}

impl Recorded {
    /// `state` is as the engines name it, or empty if it was not recorded.
    pub fn is_unfinished_state(state: &str) -> bool {
        !state.is_empty() && !state.eq_ignore_ascii_case("finished")
    }

    pub fn facts(&self) -> Facts {
        let prepared = |name: &str| self.prepared.get(name).cloned();
        sql::analyze(self.sql.as_bytes(), &sql::Context { prepared: &prepared, ..sql::Context::NONE })
    }

    /// The statement, or the one that it executes.
    pub fn text(&self) -> String {
        match Executed::by(&self.sql) {
            Some(Executed::Named(name)) => self.prepared.get(&name).cloned().unwrap_or_default(),
            Some(Executed::Immediate(text, _)) => text,
            None => self.sql.clone(),
        }
    }

    /// The same query, with this in place of its `text`.
    pub fn with_text(&self, text: &str) -> Self {
        let mut query = self.clone();
        match Executed::by(&self.sql) {
            Some(Executed::Named(name)) => _ = query.prepared.insert(name, text.to_owned()),
            Some(Executed::Immediate(_, place)) => {
                query.sql.replace_range(place, &format!("'{}'", text.replace('\'', "''")));
            }
            None => text.clone_into(&mut query.sql),
        }
        query
    }
}

#[derive(Default)]
pub struct Filter {
    pub writes: bool,
    pub from: Option<Millis>,
    pub to: Option<Millis>,
    pub users: Vec<String>,
    pub catalogs: Vec<String>,
    pub include: Option<Regex>,
    pub exclude: Option<Regex>,
}

impl Filter {
    fn reason_to_skip(&self, query: &Recorded, facts: &Facts) -> Option<&'static str> {
        let is_listed = |list: &[String], name: &str| list.is_empty() || list.iter().any(|one| one == name);
        let is_of_session = matches!(
            facts.kind.name,
            "StartTransaction" | "Commit" | "Rollback" | "Use" | "Prepare" | "Deallocate"
        ) || ["SetSession", "ResetSession", "SetRole", "SetPath", "SetTimeZone"]
            .iter()
            .any(|name| facts.kind.name.starts_with(name));
        let reasons = [
            (
                self.from.is_some_and(|from| query.at < from) || self.to.is_some_and(|to| query.at >= to),
                "outside the time range",
            ),
            (!is_listed(&self.users, &query.user), "another user"),
            (!is_listed(&self.catalogs, &query.catalog), "another catalog"),
            (
                self.include.as_ref().is_some_and(|include| !include.is_match(&query.sql)),
                "not matched by --include",
            ),
            (
                self.exclude.as_ref().is_some_and(|exclude| exclude.is_match(&query.sql)),
                "matched by --exclude",
            ),
            (is_of_session, "a session or transaction statement"),
            (!facts.only_reads && !self.writes, "it may write (see --writes)"),
            (!facts.only_reads && query.is_unfinished, "a write that did not finish"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }
}

pub struct Workload {
    filter: Filter,
    spool: BufWriter<File>,
    size: u64,
    /// The time, offset and length of each query.
    index: Vec<(Millis, u64, u32)>,
    transactions: Transactions,
    pub skipped: BTreeMap<&'static str, u64>,
}

impl Workload {
    pub fn new(filter: Filter) -> Result<Self> {
        let spool = BufWriter::new(tempfile::tempfile().context("cannot create a temporary file")?);
        Ok(Self {
            filter,
            spool,
            size: 0,
            index: Vec::new(),
            transactions: Transactions::default(),
            skipped: BTreeMap::new(),
        })
    }

    pub fn add(&mut self, mut query: Recorded) -> Result<()> {
        // The engines refuse a semicolon that tools and people add.
        query.sql =
            query.sql.trim().trim_end_matches(|end: char| end == ';' || end.is_whitespace()).to_owned();
        ensure!(!query.sql.is_empty(), "the query is empty");
        for (name, text) in [
            ("user", &query.user),
            ("catalog", &query.catalog),
            ("schema", &query.schema),
            ("source", &query.source),
        ] {
            ensure!(!text.contains(char::is_control), "the {name} has a line break or a control character");
        }
        let facts = query.facts();
        let reason_to_skip = self.filter.reason_to_skip(&query, &facts);
        let step = match facts.kind.name {
            _ if !self.filter.writes => None,
            "StartTransaction" => (!query.is_unfinished).then_some(Step::Begin),
            "Commit" if !query.is_unfinished => Some(Step::Commit),
            "Commit" | "Rollback" => Some(Step::Rollback),
            _ => (!facts.only_reads && reason_to_skip.is_none()).then_some(Step::Write(self.size)),
        };
        if let Some(step) = step {
            self.transactions.note(&query.user, std::mem::take(&mut query.transaction), query.at, step);
        }
        match reason_to_skip {
            Some(reason) => self.skip(reason),
            None => {
                let text = serde_json::to_vec(&query)?;
                self.spool.write_all(&text).context("cannot write a temporary file")?;
                self.index.push((query.at, self.size, text.len().try_into()?));
                self.size += text.len() as u64;
            }
        }
        Ok(())
    }

    pub fn skip(&mut self, reason: &'static str) {
        *self.skipped.entry(reason).or_default() += 1;
    }

    /// Call once all are added.
    pub fn finish(&mut self, by_time: bool) -> Result<()> {
        let uncommitted = std::mem::take(&mut self.transactions).uncommitted();
        self.index.retain(|(_, offset, _)| !uncommitted.contains(offset));
        for _ in &uncommitted {
            self.skip("a write whose transaction is not seen to commit");
        }
        if by_time {
            self.index.sort_unstable();
        }
        self.spool.flush().context("cannot write a temporary file")
    }

    pub fn times(&self) -> impl ExactSizeIterator<Item = Millis> {
        self.index.iter().map(|(at, ..)| *at)
    }

    pub fn get(&self, number: usize) -> Result<Recorded> {
        let (_, offset, length) = self.index[number];
        let mut text = vec![0; length as usize];
        self.spool.get_ref().read_exact_at(&mut text, offset)?;
        Ok(serde_json::from_slice(&text)?)
    }
}
