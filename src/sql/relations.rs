//! Finds the tables in the body of a statement, with a stack of brackets in place of recursion.

use std::collections::HashMap;

use super::completeness::{INCOMPLETE, cannot_be_operand, needs_operand};
use super::kinds::{Category, Kind};
use super::lexer::{Class, Token, Tokens, name_parts};
use super::{Context, Facts};

/// These bound memory. The engines give up long before.
const MAX_DEPTH: usize = 2000;
const MAX_NAMES: usize = 10_000;
const MAX_DEFAULT_NAME: usize = 256;
const NOT_A_QUERY: &str = "a query was expected, and something else was found";

/// What has been found so far.
pub struct Names {
    pub facts: Facts,
    pub may_be_read: bool,
    catalog: Option<String>,
    schema: Option<String>,
}

impl Names {
    pub fn new(context: &Context) -> Self {
        let default =
            |name: Option<&str>| name.filter(|name| name.len() <= MAX_DEFAULT_NAME).map(str::to_lowercase);
        Self {
            facts: Facts::default(),
            may_be_read: true,
            catalog: default(context.catalog),
            schema: default(context.schema),
        }
    }

    pub fn give_up(&mut self, problem: &'static str) {
        self.may_be_read = false;
        self.facts.problem.get_or_insert(problem);
    }

    pub fn add_table(&mut self, name: &[String]) {
        let Some(table) = self.add_routine(name) else { return };
        if self.facts.tables.len() < MAX_NAMES {
            self.facts.tables.insert(table);
        } else {
            self.give_up("it names more than 10,000 tables");
        }
    }

    /// Notes the schema of a name that has one, and completes the name.
    pub fn add_routine(&mut self, name: &[String]) -> Option<[String; 3]> {
        let (last, qualifier) = name.split_last()?;
        let [catalog, schema] = self.add_schema(qualifier)?;
        Some([catalog, schema, last.clone()])
    }

    pub fn add_catalog(&mut self, name: Option<&str>) {
        self.facts.catalogs.extend(name.or(self.catalog.as_deref()).map(str::to_owned));
    }

    pub fn add_schema(&mut self, name: &[String]) -> Option<[String; 2]> {
        let completed = match (name, &self.catalog, &self.schema) {
            ([catalog, schema], ..) | ([schema], Some(catalog), _) | ([], Some(catalog), Some(schema)) => {
                [catalog.clone(), schema.clone()]
            }
            _ => {
                self.facts
                    .problem
                    .get_or_insert("a name has too many parts, or needs a default catalog or schema");
                return None;
            }
        };
        if self.facts.schemas.len() < MAX_NAMES && !self.facts.schemas.contains(&completed) {
            self.facts.catalogs.insert(completed[0].clone());
            self.facts.schemas.insert(completed.clone());
        }
        Some(completed)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expect {
    #[default]
    Anything,
    Query,
    Relation,
    /// The bracket of `NEAREST (FROM …)`.
    Nearest,
}

/// How far a `WITH` list has come.
#[derive(Default)]
enum With {
    #[default]
    Outside,
    Named(String),
    InBody(String),
    AfterBody,
}

/// One level of brackets.
#[derive(Default)]
struct Frame {
    expect: Expect,
    /// Without a `SELECT` at this level, a `FROM` is that of `EXTRACT`, `TRIM` or `SUBSTRING`.
    selects: bool,
    in_from: bool,
    with: With,
    recursive: bool,
    /// The `WITH` names that end with this frame.
    defined: Vec<String>,
}

struct Walk<'w, 'a> {
    tokens: &'w mut Tokens<'a>,
    names: &'w mut Names,
    frame: Frame,
    outer: Vec<Frame>,
    /// How many frames define each `WITH` name.
    in_scope: HashMap<String, usize>,
    /// The latest tables as they were written. Long statements name the same few again and again.
    added: [&'a [u8]; 8],
    awaits_merge_source: bool,
    has_top_level_as: bool,
    awaits_operand: bool,
    kind: Kind,
}

/// Reads to the end. True if there was an `AS` outside all brackets.
pub fn walk(tokens: &mut Tokens, names: &mut Names, kind: Kind) -> bool {
    let frame = Frame {
        expect: if kind == Kind::QUERY { Expect::Query } else { Expect::Anything },
        ..Frame::default()
    };
    let awaits_merge_source = kind.category == Category::Merge;
    let mut walk = Walk {
        tokens,
        names,
        frame,
        outer: Vec::new(),
        in_scope: HashMap::new(),
        added: Default::default(),
        awaits_merge_source,
        has_top_level_as: false,
        awaits_operand: false,
        kind,
    };
    while walk.step().is_some() {}
    if !walk.outer.is_empty() {
        walk.names.give_up("a bracket is not closed");
    }
    if walk.frame.expect == Expect::Query {
        walk.names.give_up(NOT_A_QUERY);
    } else if walk.awaits_operand || walk.frame.expect != Expect::Anything {
        walk.names.facts.problem.get_or_insert(INCOMPLETE);
    }
    walk.has_top_level_as
}

impl Walk<'_, '_> {
    #[inline]
    fn step(&mut self) -> Option<()> {
        let token = self.tokens.peek()?;
        let mut expect = std::mem::take(&mut self.frame.expect);
        let after_with_body = matches!(self.frame.with, With::AfterBody);
        if after_with_body && !token.is_symbol(b',') {
            self.frame.with = With::Outside;
            expect = Expect::Query;
        }
        if expect == Expect::Query && !token.starts_query() {
            self.names.give_up(NOT_A_QUERY);
        }
        let awaited_operand = std::mem::replace(&mut self.awaits_operand, needs_operand(token));
        if (awaited_operand || expect == Expect::Relation) && cannot_be_operand(token) {
            self.names.facts.problem.get_or_insert(INCOMPLETE);
            expect = Expect::Anything;
        }
        if expect == Expect::Relation
            && matches!(token.class, Class::Word | Class::Quoted)
            && !token.starts_query()
        {
            self.take_relation();
            return Some(());
        }
        self.tokens.next();
        let is_field = |next: Token| next.class == Class::Word && !is_reserved_for_writes(next);
        match token.class {
            // The column list of CREATE TABLE can copy another table's.
            Class::Word if token.key == word::LIKE && self.may_copy_columns(token) => {
                self.frame.expect = Expect::Relation
            }
            Class::Word => self.keyword(token, expect),
            Class::Symbol(b'(' | b'[') => self.open(expect)?,
            Class::Symbol(b')' | b']') => self.close(),
            Class::Symbol(b',') if after_with_body => self.take_with_name(),
            Class::Symbol(b',') if self.frame.in_from => self.frame.expect = Expect::Relation,
            // A field may have any name.
            Class::Symbol(b'.') if self.tokens.peek().is_some_and(is_field) => _ = self.tokens.next(),
            // A function's body has statements of its own.
            Class::Symbol(b';') if self.tokens.peek().is_some() && self.kind.name != "CreateFunction" => {
                self.names.facts.may_hold_secrets = true;
                self.names.give_up("it holds more than one statement")
            }
            // The end of a row pattern.
            Class::Symbol(b'$')
                if self.tokens.peek().is_some_and(|next| next.is_symbol(b')') || next.is_symbol(b'|')) => {}
            Class::Symbol(b'`' | b'$' | b'\\' | b'#') => {
                self.names.give_up("it holds a character that Segue does not expect in SQL")
            }
            Class::Unclosed => self.names.give_up("a quote or a comment is not closed"),
            _ => {}
        }
        Some(())
    }

    fn may_copy_columns(&self, like: Token) -> bool {
        self.kind.name == "CreateTable" && self.outer.len() == 1 && self.tokens.follows_one_of(like, b"(,")
    }

    fn keyword(&mut self, token: Token, expect: Expect) {
        // A key holds eight letters, and only this keyword has more.
        if token.text.len() >= 8 && !token.is("INTERSECT") {
            return;
        }
        self.names.facts.has_order_by |= token.key == word::ORDER;
        let frame = &mut self.frame;
        match token.key {
            word::SELECT => (frame.selects, frame.in_from) = (true, false),
            word::FROM if frame.selects => (frame.in_from, frame.expect) = (true, Expect::Relation),
            word::JOIN => frame.expect = Expect::Relation,
            word::IS => {
                _ = self.tokens.take_words("DISTINCT FROM") || self.tokens.take_words("NOT DISTINCT FROM")
            }
            word::WHERE
            | word::GROUP
            | word::HAVING
            | word::ORDER
            | word::VALUES
            | word::UNION
            | word::INTERSECT
            | word::EXCEPT => frame.in_from = false,
            // Not reserved, so it may also be a column or an alias.
            word::WINDOW if self.tokens.peek_second().is_some_and(|second| second.is("AS")) => {
                frame.in_from = false
            }
            word::AS => {
                self.has_top_level_as |= self.outer.is_empty();
                if let With::Named(name) = std::mem::take(&mut frame.with) {
                    frame.with = With::InBody(name);
                }
            }
            word::WITH if expect != Expect::Anything || !(frame.selects || frame.in_from) => {
                self.take_with(expect)
            }
            word::TABLE if self.tokens.at_symbol(b'(') => self.take_table_function(),
            word::TABLE => frame.expect = Expect::Relation,
            word::USING if self.outer.is_empty() && std::mem::take(&mut self.awaits_merge_source) => {
                frame.expect = Expect::Relation
            }
            _ if is_reserved_for_writes(token) => self.names.may_be_read = false,
            _ => {}
        }
    }

    fn take_relation(&mut self) {
        self.names.may_be_read &= !self.tokens.peek().is_some_and(is_reserved_for_writes);
        let written = self.tokens.take_written_name();
        // A call is such as UNNEST, LATERAL or JSON_TABLE.
        if self.tokens.at_symbol(b'(') {
            if written.eq_ignore_ascii_case(b"NEAREST") {
                self.frame.expect = Expect::Nearest;
            }
            return;
        }
        if self.added.contains(&written) {
            return;
        }
        let name = name_parts(written);
        if !matches!(name.as_slice(), [bare] if self.in_scope.contains_key(bare)) {
            self.names.add_table(&name);
            self.added.rotate_right(1);
            self.added[0] = written;
        }
    }

    /// A table function can do anything, such as pass a write to the database behind a connector.
    fn take_table_function(&mut self) {
        self.names.may_be_read = false;
        let mut inside = self.tokens.clone();
        inside.next();
        if inside.peek().is_none_or(|first| first.starts_query()) {
            return;
        }
        match (inside.take_name(), inside.at_symbol(b'(')) {
            // The SQL path says where a function with a bare name is.
            (name, true) if name.len() == 1 => {}
            (name, _) => self.names.add_table(&name),
        }
    }

    fn take_with(&mut self, expect: Expect) {
        self.frame.recursive = self.tokens.take_words("RECURSIVE");
        let is_name =
            self.tokens.peek().is_some_and(|name| matches!(name.class, Class::Word | Class::Quoted));
        if is_name
            && self.tokens.peek_second().is_some_and(|second| second.is("AS") || second.is_symbol(b'('))
        {
            self.frame.in_from = false;
            self.take_with_name();
        } else if self.tokens.at("SESSION") || self.tokens.at("FUNCTION") {
            self.skip_to_query();
        } else if expect != Expect::Anything {
            self.names.may_be_read = false;
        }
    }

    /// Passes over session properties or functions. They last for one query, and can hold no other.
    fn skip_to_query(&mut self) {
        self.frame.expect = Expect::Query;
        while let Some(token) = self.tokens.peek().filter(|_| !self.is_at_query()) {
            // These three are not reserved, but nothing here needs them.
            let may_write = is_reserved_for_writes(token)
                || ["UPDATE", "MERGE", "CALL"].iter().any(|word| token.is(word));
            if may_write || token.class == Class::Unclosed {
                self.names.facts.may_hold_secrets = true;
                self.names.give_up(NOT_A_QUERY);
            }
            self.tokens.next();
        }
    }

    fn is_at_query(&self) -> bool {
        let mut ahead = self.tokens.clone();
        let starts_body = |token: Token| token.starts_query() && token.class == Class::Word;
        match (ahead.next(), ahead.next(), ahead.next()) {
            (Some(first), Some(second), _) if first.is_symbol(b'(') => starts_body(second),
            // Not WITH TIME ZONE, nor a function's properties.
            (Some(first), Some(second), Some(third)) if first.is("WITH") => {
                second.is("FUNCTION")
                    || second.is("RECURSIVE")
                    || (second.name().is_some() && (third.is("AS") || third.is_symbol(b'(')))
            }
            (first, ..) => first.is_some_and(starts_body),
        }
    }

    fn take_with_name(&mut self) {
        let Some(name) = self.tokens.next().and_then(|name| name.name()) else {
            return self.names.give_up("a name was expected after WITH");
        };
        if self.frame.recursive {
            self.define(name.clone());
        }
        self.frame.with = With::Named(name);
    }

    fn define(&mut self, name: String) {
        if self.in_scope.len() >= MAX_NAMES || self.frame.defined.len() >= MAX_NAMES {
            return self.names.give_up("it has more than 10,000 WITH names");
        }
        *self.in_scope.entry(name.clone()).or_default() += 1;
        self.frame.defined.push(name);
    }

    fn open(&mut self, expect: Expect) -> Option<()> {
        if self.outer.len() >= MAX_DEPTH {
            self.names.give_up("its brackets are more than 2,000 deep");
            return None;
        }
        let expect = if matches!(self.frame.with, With::InBody(_)) { Expect::Query } else { expect };
        let inner = match expect {
            Expect::Nearest => Frame { selects: true, ..Frame::default() },
            _ => Frame { expect, in_from: expect == Expect::Relation, ..Frame::default() },
        };
        self.outer.push(std::mem::replace(&mut self.frame, inner));
        Some(())
    }

    fn close(&mut self) {
        let Some(outer) = self.outer.pop() else {
            return self.names.give_up("a bracket is closed that was not open");
        };
        for name in std::mem::replace(&mut self.frame, outer).defined {
            match self.in_scope.get_mut(&name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = self.in_scope.remove(&name),
            }
        }
        // Only now: inside its own body, the name is still that of a table.
        if let With::InBody(name) = &mut self.frame.with {
            let name = std::mem::take(name);
            self.frame.with = With::AfterBody;
            self.define(name);
        }
    }
}

/// No query can hold one of these as a bare word.
fn is_reserved_for_writes(token: Token) -> bool {
    use word::{ALTER, CREATE, DELETE, DROP, EXECUTE, INSERT, INTO};
    matches!(token.key, INSERT | INTO | DELETE | CREATE | DROP | ALTER | EXECUTE)
}

mod word {
    macro_rules! keys {
        ($($word:ident)*) => { $(pub const $word: u64 = crate::sql::lexer::key(stringify!($word).as_bytes());)* };
    }
    keys!(SELECT FROM JOIN IS WHERE GROUP HAVING ORDER VALUES UNION INTERSECT EXCEPT WINDOW AS WITH TABLE USING LIKE);
    keys!(INSERT INTO DELETE CREATE DROP ALTER EXECUTE);
}
