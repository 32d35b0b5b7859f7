//! A statement's outer layers (`EXPLAIN`, `EXECUTE`, `PREPARE`) and its opening words.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::kinds::{self, Category, Kind, Target};
use super::lexer::{Class, Fingerprint, Lexer, Tokens, name_parts};
use super::relations::{self, Names};
use super::{Context, Facts};

/// The engines allow one `EXECUTE` inside another only by way of `EXPLAIN`.
const MAX_INDIRECTIONS: usize = 3;

pub fn analyze(sql: &[u8], context: &Context) -> Facts {
    let Some(body) = JsonBody::parse(sql) else { return analyze_text(sql, context) };
    let prepared = |name: &str| body.prepared_statements.get(name).cloned();
    let facts = analyze_text(body.query.as_bytes(), &Context { prepared: &prepared, ..*context });
    // The body may also hold a session, and so a transaction that Segue does not see.
    Facts { only_reads: false, inner_text: facts.inner_text.or(Some(body.query)), ..facts }
}

/// Version 2 of the client protocol, which some commercial releases of Trino speak.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JsonBody {
    pub query: String,
    #[serde(default)]
    prepared_statements: BTreeMap<String, String>,
}

impl JsonBody {
    pub fn parse(body: &[u8]) -> Option<Self> {
        body.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(body).ok())?
    }
}

fn analyze_text(sql: &[u8], context: &Context) -> Facts {
    let mut names = Names::new(context);
    let (mut outer, mut is_executed) = (None, false);
    let mut inner_text: Option<String> = None;
    let mut fingerprint = Fingerprint::EMPTY;
    for _ in 0..=MAX_INDIRECTIONS {
        let mut tokens = Tokens::new(inner_text.as_ref().map_or(sql, |text| text.as_bytes()), fingerprint);
        while let Some(wrapper) = take_wrapper(&mut tokens) {
            outer = outer.or(Some(wrapper));
        }
        if !tokens.at("EXECUTE") {
            let facts = wrapped(read_statement(&mut tokens, names), outer);
            return Facts { inner_text: inner_text.filter(|_| is_executed), ..facts };
        }
        is_executed |= outer.is_none();
        // Without the prepared statement's name, which clients make up.
        fingerprint = tokens.fingerprint;
        let Some(text) = take_executed(&mut tokens, context) else { break };
        // The parameters are expressions, and the statement has to hold nothing else.
        relations::walk(&mut tokens, &mut names, Kind::UNKNOWN);
        inner_text = Some(text);
    }
    names.give_up("it executes a statement that its headers do not hold, or that Segue cannot read");
    // Its parameters could be those of a CALL.
    Facts {
        kind: Kind { name: "Execute", ..Kind::UNKNOWN },
        may_hold_secrets: true,
        fingerprint: fingerprint.value,
        ..names.facts
    }
}

#[derive(Clone, Copy)]
enum Wrapper {
    Explain,
    ExplainAnalyze,
    Prepare,
}

fn take_wrapper(tokens: &mut Tokens) -> Option<Wrapper> {
    if tokens.take_words("PREPARE") {
        tokens.take_name();
        tokens.take_words("FROM");
        return Some(Wrapper::Prepare);
    }
    if !tokens.take_words("EXPLAIN") {
        return None;
    }
    let analyzes = tokens.take_words("ANALYZE");
    tokens.take_words("VERBOSE");
    if tokens.at_symbol(b'(')
        && tokens.peek_second().is_some_and(|option| option.is("TYPE") || option.is("FORMAT"))
    {
        tokens.find(|token| token.is_symbol(b')'));
    }
    Some(if analyzes { Wrapper::ExplainAnalyze } else { Wrapper::Explain })
}

/// Even a plain `EXPLAIN` of a write is no read: on some connectors it creates the table.
fn wrapped(facts: Facts, wrapper: Option<Wrapper>) -> Facts {
    let (name, category, only_reads) = match wrapper {
        None => return facts,
        Some(Wrapper::Explain) => ("Explain", Category::Explain, facts.only_reads),
        Some(Wrapper::ExplainAnalyze) => ("ExplainAnalyze", facts.kind.category, facts.only_reads),
        Some(Wrapper::Prepare) => ("Prepare", Category::DataDefinition, false),
    };
    Facts { kind: Kind { name, category }, only_reads, kills: None, ..facts }
}

/// What an `EXECUTE` runs.
pub enum Executed {
    /// A prepared statement's name.
    Named(String),
    /// A statement, and the place of the literal that holds it.
    Immediate(String, std::ops::Range<usize>),
}

impl Executed {
    pub fn by(sql: &str) -> Option<Self> {
        let mut tokens = Tokens::new(sql.as_bytes(), Fingerprint::EMPTY);
        tokens.at("EXECUTE").then(|| Self::take(&mut tokens))?
    }

    fn take(tokens: &mut Tokens) -> Option<Self> {
        tokens.next();
        let first = tokens.next()?;
        if first.is("IMMEDIATE") && tokens.peek().is_some_and(|next| next.class == Class::String) {
            return tokens.next().map(|literal| Self::Immediate(literal.unquoted(), literal.place()));
        }
        // The engines look the name up as it is written.
        match first.class {
            Class::Word => Some(Self::Named(String::from_utf8_lossy(first.text).into_owned())),
            Class::Quoted => Some(Self::Named(first.unquoted())),
            _ => None,
        }
    }
}

fn take_executed(tokens: &mut Tokens, context: &Context) -> Option<String> {
    match Executed::take(tokens)? {
        Executed::Named(name) => (context.prepared)(&name),
        Executed::Immediate(text, _) => Some(text),
    }
}

fn read_statement(tokens: &mut Tokens, mut names: Names) -> Facts {
    let (mut kind, target) = kinds::take_opening(tokens);
    if kind == Kind::UNKNOWN {
        names.give_up("it is not a kind of statement that Segue knows");
    }
    let _ = tokens.take_words("IF EXISTS") || tokens.take_words("IF NOT EXISTS");
    // A view keeps its owner's privileges, so a change of those is not confined to one table.
    let has_table = matches!(target, Target::Table | Target::Branch | Target::Column);
    let (target, name) = take_target(tokens, &mut kind, target);
    kind = kinds::take_alteration(kind, tokens);
    match target {
        Target::Nothing | Target::Privileges => {}
        Target::Table | Target::Branch | Target::Indexed => names.add_table(&name),
        Target::Column => names.add_table(&name[..name.len().saturating_sub(1)]),
        Target::Schema => _ = names.add_schema(&name),
        Target::Catalog => names.add_catalog(name.first().map(String::as_str)),
        Target::Procedure => {
            if names
                .add_routine(&name)
                .is_some_and(|procedure| procedure == ["system", "runtime", "kill_query"])
            {
                names.facts.kills = query_id_argument(tokens.clone());
            }
        }
    }
    if kind.name.starts_with("Rename") && kind.name != "RenameColumn" {
        // The new name takes any part that it lacks from the old one.
        let new_name = tokens.take_name();
        let new_name = [&name[..name.len().saturating_sub(new_name.len())], &new_name].concat();
        if target == Target::Schema {
            names.add_schema(&new_name);
        } else {
            names.add_table(&new_name);
        }
    }
    if has_table && kind.category != Category::Describe && names.facts.problem.is_none() {
        names.facts.targets = names.facts.tables.iter().cloned().collect();
    }

    if relations::walk(tokens, &mut names, kind) && kind.name == "CreateTable" {
        kind = Kind { name: "CreateTableAsSelect", category: Category::Insert };
    }
    Facts {
        kind,
        only_reads: names.may_be_read && matches!(kind.category, Category::Select | Category::Describe),
        // A mistyped CREATE CATALOG holds its password all the same.
        may_hold_secrets: names.facts.may_hold_secrets
            || kind == Kind::UNKNOWN
            || matches!(kind.name, "Call" | "CreateCatalog" | "AlterCatalog"),
        fingerprint: tokens.fingerprint.value,
        ..names.facts
    }
}

/// Returns the name that the statement acts on, and what that is.
fn take_target(tokens: &mut Tokens, kind: &mut Kind, target: Target) -> (Target, Vec<String>) {
    let is_optional = matches!(kind.name, "ShowTables" | "ShowSchemas");
    let is_introduced =
        kind.category == Category::Describe && (tokens.take_words("FROM") || tokens.take_words("IN"));
    let name = match target {
        Target::Nothing => Vec::new(),
        _ if is_optional && !is_introduced => Vec::new(),
        Target::Privileges => return take_object_of_privileges(tokens, kind),
        Target::Indexed => {
            tokens.find(|token| token.is("ON"));
            tokens.take_name()
        }
        Target::Branch => {
            let written = tokens.take_written_name();
            // Presto lets a name hold `@`, so the lexer does too.
            let branch = Lexer::new(written)
                .filter(|token| token.class == Class::Word)
                .find_map(|word| Some(word.start + memchr::memchr(b'@', word.text)?));
            name_parts(&written[..branch.unwrap_or(written.len())])
        }
        _ => tokens.take_name(),
    };
    (target, name)
}

fn take_object_of_privileges(tokens: &mut Tokens, kind: &mut Kind) -> (Target, Vec<String>) {
    if !tokens.any(|token| token.is("ON")) {
        kind.name = match kind.name {
            "Grant" => "GrantRoles",
            "Revoke" => "RevokeRoles",
            other => other,
        };
        return (Target::Nothing, Vec::new());
    }
    let mut after_branch = tokens.clone();
    if after_branch.take_words("BRANCH") && after_branch.next().is_some() && after_branch.take_words("IN") {
        *tokens = after_branch;
    }
    let is_schema = tokens.at("SCHEMA") && !tokens.peek_second().is_some_and(|next| next.is_symbol(b'.'));
    if is_schema || tokens.at("TABLE") {
        tokens.next();
    }
    (if is_schema { Target::Schema } else { Target::Table }, tokens.take_name())
}

/// The strings in the argument named `query_id`, or else in the first, joined as `||` would.
fn query_id_argument(mut tokens: Tokens) -> Option<String> {
    let mut id = String::new();
    let (mut depth, mut wanted) = (0, true);
    while let Some(token) = tokens.next() {
        match token.class {
            Class::Symbol(b'(') => depth += 1,
            Class::Symbol(b')') => depth -= 1,
            Class::Symbol(b',') if depth == 1 => wanted = false,
            Class::Word | Class::Quoted if tokens.at_symbol(b'=') => wanted = token.name()? == "query_id",
            Class::String if wanted => id += &token.unquoted(),
            _ => {}
        }
    }
    Some(id).filter(|id| !id.is_empty())
}
