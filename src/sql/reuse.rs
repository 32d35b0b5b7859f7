//! Whether a statement's result can stand for that of its next run.

use super::lexer::{Class, Lexer};
use super::{Category, Executed, Facts, Kind};

/// It is read on a thread that serves queries.
const MAX_SIZE: usize = 256 << 10;
const VOLATILE_WORDS: [&str; 8] = [
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
    "current_user",
    "current_role",
    "tablesample",
];
const VOLATILE_FUNCTIONS: [&str; 8] =
    ["now", "rand", "random", "secure_rand", "secure_random", "shuffle", "uuid", "current_groups"];
/// Writes change the first two, and the others describe a statement that is in a header.
const NOT_METADATA: [&str; 4] = ["ShowStats", "ShowBranches", "DescribeInput", "DescribeOutput"];

pub struct Reusable {
    /// The statement that runs and its arguments, with one space wherever it has spaces or comments.
    pub text: Vec<u8>,
    /// It reads the definitions of tables.
    pub is_metadata: bool,
}

pub fn is_volatile_function(name: &str) -> bool {
    VOLATILE_FUNCTIONS.contains(&name) || VOLATILE_WORDS.contains(&name) || name.starts_with("ai_")
}

/// For a table that describes other tables.
pub fn is_metadata([catalog, schema, name]: &[String; 3]) -> bool {
    let is_in_system =
        schema == "jdbc" || (schema == "metadata" && ["table_comments", "catalogs"].contains(&&**name));
    schema == "information_schema" || (catalog == "system" && is_in_system)
}

/// True if a result that reads the table may be kept.
pub fn may_keep(table: &[String; 3], is_listed: impl Fn(&str) -> bool) -> bool {
    if table[0] == "system" { is_metadata(table) } else { is_listed(&table[0]) }
}

impl Reusable {
    /// `None` unless it surely reads, only from listed catalogs, and has nothing volatile in it.
    pub fn of(sql: &[u8], facts: &Facts, is_listed: impl Fn(&str) -> bool) -> Option<Self> {
        let describes = facts.kind.category == Category::Describe && !NOT_METADATA.contains(&facts.kind.name);
        let reads_listed = match describes {
            true => facts.catalogs.iter().all(|catalog| is_listed(catalog)),
            // A query of no table is usually a health check.
            false => {
                facts.kind == Kind::QUERY
                    && !facts.tables.is_empty()
                    && facts.tables.iter().all(|it| may_keep(it, &is_listed))
            }
        };
        let size = sql.len() + facts.inner_text.as_ref().map_or(0, String::len);
        if !facts.only_reads || facts.problem.is_some() || !reads_listed || size > MAX_SIZE {
            return None;
        }
        let mut text = Vec::with_capacity(size);
        match &facts.inner_text {
            None => append(sql, 0, &mut text)?,
            Some(inner) => {
                let opening = match Executed::by(str::from_utf8(sql).ok()?)? {
                    Executed::Named(_) => 2,
                    // With another layer between, its arguments would be left out.
                    Executed::Immediate(written, _) => (written == *inner).then_some(3)?,
                };
                append(inner.as_bytes(), 0, &mut text)?;
                text.splice(..0, format!("\0{}:", text.len()).into_bytes());
                append(sql, opening, &mut text)?;
            }
        }
        Some(Self { text, is_metadata: describes || facts.tables.iter().any(is_metadata) })
    }
}

/// `None` if any token after the first `skipped` is volatile.
fn append(sql: &[u8], skipped: usize, out: &mut Vec<u8>) -> Option<()> {
    let (mut tokens, mut end, mut follows_dot) = (Lexer::new(sql).skip(skipped).peekable(), None, false);
    while let Some(token) = tokens.next() {
        let is_called = tokens.peek().is_some_and(|next| next.is_symbol(b'('));
        // A function with a schema is somebody's own, and may do anything.
        let is_volatile = match is_called {
            true => token.name().is_some_and(|name| follows_dot || is_volatile_function(&name)),
            false => VOLATILE_WORDS.iter().any(|word| token.is(word)),
        };
        // The body of an inline function may be in any language.
        let defines_function = token.is("WITH") && tokens.peek().is_some_and(|next| next.is("FUNCTION"));
        if is_volatile || defines_function || token.class == Class::Unclosed {
            return None;
        }
        if end.is_some_and(|end| end < token.start) {
            out.push(b' ');
        }
        out.extend_from_slice(token.text);
        end = Some(token.place().end);
        follows_dot = token.is_symbol(b'.');
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::{Context, analyze};

    fn reusable(sql: &str) -> Option<Reusable> {
        let prepared =
            |name: &str| Some(format!("SELECT {} FROM t", if name == "clock" { "now()" } else { "?" }));
        let context = Context { catalog: Some("c"), schema: Some("s"), prepared: &prepared };
        Reusable::of(sql.as_bytes(), &analyze(sql.as_bytes(), &context), |catalog| catalog == "c")
    }

    #[test]
    fn only_a_steady_read_of_listed_catalogs_is_reusable() {
        for sql in [
            "SELECT 1",
            "SELECT * FROM kafka.s.t",
            "SELECT * FROM t, system.runtime.queries",
            "SELECT * FROM t WHERE d = CURRENT_DATE",
            "SELECT current_user FROM t",
            "SELECT current_timestamp(3) FROM t",
            "SELECT \"NOW\" /**/ () FROM t",
            "SELECT c.s.mine(a) FROM t",
            "SELECT * FROM t TABLESAMPLE BERNOULLI (5)",
            "WITH FUNCTION f() RETURNS int RETURN 1 SELECT f() FROM t",
            "EXECUTE clock",
            "EXECUTE p USING rand()",
            "EXECUTE IMMEDIATE 'EXECUTE p USING 1'",
            "EXPLAIN SELECT * FROM t",
            "SHOW STATS FOR t",
            "SHOW TABLES FROM kafka.s",
            "DESCRIBE OUTPUT p",
            "INSERT INTO t VALUES 1",
        ] {
            assert!(reusable(sql).is_none(), "{sql}");
        }
        for (sql, is_metadata) in [
            ("SELECT now, function, 'rand()' FROM t -- now()", false),
            ("SHOW CATALOGS", true),
            ("DESCRIBE t", true),
            ("SELECT * FROM information_schema.columns", true),
            ("SELECT * FROM system.jdbc.tables", true),
        ] {
            assert_eq!(reusable(sql).map(|it| it.is_metadata), Some(is_metadata), "{sql}");
        }
    }

    #[test]
    fn comments_and_the_name_of_a_prepared_statement_do_not_count() {
        let text = |sql| reusable(sql).unwrap().text;
        assert_eq!(text("/* run 7 */ SELECT a\r\n  FROM t -- x"), text("SELECT a FROM/**/t"));
        assert_eq!(text("EXECUTE st_1 USING 1"), text("EXECUTE IMMEDIATE 'SELECT ? FROM t' USING 1"));
        assert_ne!(text("EXECUTE p USING 1"), text("EXECUTE p USING 2"));
    }
}
