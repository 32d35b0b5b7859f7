//! A statement's outer layers (`EXPLAIN`, `EXECUTE`, `PREPARE`) and its opening words.

use super::kinds::{self, Category, Kind, Target};
use super::lexer::{Class, Fingerprint, Tokens};
use super::relations::{self, Names};
use super::{Context, Facts};

/// The engines allow one `EXECUTE` inside another only by way of `EXPLAIN`.
const MAX_INDIRECTIONS: usize = 3;

pub fn analyze(sql: &[u8], context: &Context) -> Facts {
    let mut names = Names::new(context);
    let mut outer = None;
    let mut inner_text: Option<String> = None;
    let mut fingerprint = Fingerprint::EMPTY;
    for _ in 0..=MAX_INDIRECTIONS {
        let mut tokens = Tokens::new(inner_text.as_ref().map_or(sql, |text| text.as_bytes()), fingerprint);
        while let Some(wrapper) = take_wrapper(&mut tokens) {
            outer = outer.or(Some(wrapper));
        }
        if !tokens.at("EXECUTE") {
            return wrapped(read_statement(&mut tokens, names), outer);
        }
        // Without the prepared statement's name, which clients make up.
        fingerprint = tokens.fingerprint;
        let Some(text) = take_executed(&mut tokens, context) else { break };
        // The parameters are expressions, and the statement has to hold nothing else.
        relations::walk(&mut tokens, &mut names, Kind::UNKNOWN);
        inner_text = Some(text);
    }
    names.give_up("it executes a statement that its headers do not hold");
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
    let name = take_target(tokens, kind, target);
    kind = kinds::take_alteration(kind, tokens);
    match target {
        Target::Nothing => {}
        Target::Table => names.add_table(&name),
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
    if kind.name.starts_with("Rename") && target == Target::Table && kind.name != "RenameColumn" {
        // A bare new name stays in the old one's schema.
        let new_name = tokens.take_name();
        names.add_table(&[&name[..name.len().saturating_sub(new_name.len())], &new_name].concat());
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

fn take_target(tokens: &mut Tokens, kind: Kind, target: Target) -> Vec<String> {
    let is_optional = matches!(kind.name, "ShowTables" | "ShowSchemas");
    let is_introduced =
        kind.category == Category::Describe && (tokens.take_words("FROM") || tokens.take_words("IN"));
    if target == Target::Nothing || (is_optional && !is_introduced) { Vec::new() } else { tokens.take_name() }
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
