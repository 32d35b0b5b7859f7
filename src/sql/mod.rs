//! What a statement is and what it names, from one pass over its tokens.
//!
//! This is no parser. It takes linear time, never recurses, and tolerates syntax that it has never seen;
//! what it cannot follow, it does not call a read.

mod changes;
mod choices;
mod completeness;
mod kinds;
mod lexer;
mod line_breaks;
mod ordering;
mod relations;
mod reuse;
mod secret_text;
mod secrets;
mod statement;

use std::collections::BTreeSet;

pub use changes::{Changes, Slot};
pub use choices::{chance, choice};
pub use kinds::{Category, Kind};
pub use line_breaks::restore_line_breaks;
pub use ordering::Ordering;
pub use reuse::{Reusable, is_metadata, is_volatile_function, may_keep};
pub use secrets::{mask_literals, property_without_secrets, start_of, without_literals, without_secrets};
pub use statement::{Executed, JsonBody, analyze};

/// What the statement's headers add to its text.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub catalog: Option<&'a str>,
    pub schema: Option<&'a str>,
    /// The text of the prepared statement of this name.
    pub prepared: &'a dyn Fn(&str) -> Option<String>,
}

impl Context<'_> {
    pub const NONE: Context<'static> = Context { catalog: None, schema: None, prepared: &|_| None };
}

/// Names are in lower case, as the engines hold them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// For `EXECUTE`, the kind of what it executes.
    pub kind: Kind,
    /// What an `EXECUTE` executes, or the statement of a JSON body.
    pub inner_text: Option<String>,
    /// True only if running it twice surely changes nothing.
    pub only_reads: bool,
    /// It has an `ORDER BY` anywhere, even in a subquery or a window.
    pub has_order_by: bool,
    /// Any of its literals may be a password, as in catalog DDL, a `CALL` or a statement that is not understood.
    pub may_hold_secrets: bool,
    /// Catalog, schema and name. Views are not expanded.
    pub tables: BTreeSet<[String; 3]>,
    /// The table that a write changes, under each of its names. Empty if that is not known, or is not all.
    pub targets: Vec<[String; 3]>,
    pub schemas: BTreeSet<[String; 2]>,
    pub catalogs: BTreeSet<String>,
    /// The same for statements that differ only in literals, comments, spacing and letter case.
    pub fingerprint: u64,
    /// The id that a `kill_query` names.
    pub kills: Option<String>,
    /// Why the names may be incomplete.
    pub problem: Option<&'static str>,
}

impl Facts {
    /// True only if its rows may surely come in any order. The engines sort what `SHOW` gives.
    pub fn is_unordered(&self) -> bool {
        self.kind == Kind::QUERY && !self.has_order_by && self.only_reads
    }

    pub fn table_names(&self) -> Vec<String> {
        self.tables.iter().map(|parts| parts.join(".")).collect()
    }

    /// Without their catalogs.
    pub fn schema_names(&self) -> BTreeSet<&str> {
        self.schemas.iter().map(|[_, schema]| schema.as_str()).collect()
    }
}

/// True if the text is one dotted name, and nothing more.
pub fn is_one_name(text: &[u8]) -> bool {
    let mut tokens = lexer::Tokens::new(text, lexer::Fingerprint::EMPTY);
    !tokens.take_name().is_empty() && tokens.peek().is_none()
}

#[cfg(test)]
mod statement_tests;
#[cfg(test)]
mod tests;
