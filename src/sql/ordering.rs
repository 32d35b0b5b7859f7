//! The `ORDER BY` and `LIMIT` of a whole query, which say in what order its rows may come and which may be left out.

use std::ops::Range;

use super::lexer::{Class, Lexer, Token};

#[derive(Default)]
pub struct Ordering<'a> {
    text: &'a str,
    /// Of the first `SELECT` outside parentheses.
    items: Vec<Range<usize>>,
    keys: Vec<Range<usize>>,
    limit: Option<Range<usize>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Clause {
    Before,
    Items,
    Keys,
    Other,
}

/// Words that end the items of a `SELECT`. All are reserved.
const AFTER_ITEMS: [&str; 7] = ["FROM", "WHERE", "GROUP", "HAVING", "UNION", "INTERSECT", "EXCEPT"];

impl<'a> Ordering<'a> {
    pub fn of(text: &'a str) -> Self {
        let mut found = Self { text, ..Self::default() };
        let mut tokens = Lexer::new(text.as_bytes());
        let (mut depth, mut clause, mut starts_part) = (0_usize, Clause::Before, false);
        let mut previous: Option<Token> = None;
        while let Some(token) = tokens.next() {
            let (ahead, before) = (tokens.clone().next(), previous.replace(token));
            let comes = |word: &str| ahead.is_some_and(|next| next.is(word));
            let comes_count =
                comes("ALL") || ahead.is_some_and(|next| next.class == Class::Number || next.is_symbol(b'?'));
            match clause {
                _ if depth > 0 => {}
                Clause::Before if token.is("SELECT") => {
                    if comes("DISTINCT") || comes("ALL") {
                        tokens.next();
                    }
                    clause = Clause::Items;
                    starts_part = true;
                    continue;
                }
                _ if token.is("ORDER") && comes("BY") => {
                    tokens.next();
                    clause = Clause::Keys;
                    starts_part = true;
                    continue;
                }
                _ if token.is("LIMIT") && comes_count => {
                    clause = Clause::Other;
                    found.limit = ahead.map(|count| count.place());
                }
                _ if token.is("FETCH") && (comes("FIRST") || comes("NEXT")) => {
                    let is_only = tokens.clone().nth(3).is_some_and(|last| last.is("ONLY"));
                    clause = Clause::Other;
                    found.limit = tokens.clone().nth(1).filter(|_| is_only).map(|count| count.place());
                }
                _ if token.is("OFFSET") && comes_count => clause = Clause::Other,
                // `IS DISTINCT FROM` is part of an item.
                Clause::Items
                    if AFTER_ITEMS.iter().any(|word| token.is(word))
                        && !before.is_some_and(|before| before.is("DISTINCT")) =>
                {
                    clause = Clause::Other;
                }
                _ if token.is_symbol(b',') => {
                    starts_part = true;
                    continue;
                }
                Clause::Keys if token.is("NULLS") && (comes("FIRST") || comes("LAST")) => {
                    tokens.next();
                    continue;
                }
                Clause::Keys if !starts_part && (token.is("ASC") || token.is("DESC")) => continue,
                _ => {}
            }
            match token.class {
                Class::Symbol(b'(' | b'[') => depth += 1,
                Class::Symbol(b')' | b']') => depth = depth.saturating_sub(1),
                _ => {}
            }
            let parts = match clause {
                Clause::Items => &mut found.items,
                Clause::Keys => &mut found.keys,
                Clause::Before | Clause::Other => continue,
            };
            match parts.last_mut().filter(|_| !starts_part) {
                Some(part) => part.end = token.place().end,
                None => parts.push(token.place()),
            }
            starts_part = false;
        }
        found
    }

    /// The most rows that the query gives, if it says so with a number.
    pub fn limit(&self) -> Option<u64> {
        self.text.get(self.limit.clone()?)?.replace('_', "").parse().ok()
    }

    /// For each key of the `ORDER BY`, the column that shows it, among those with these names.
    pub fn key_columns(&self, names: &[&str]) -> Vec<Option<usize>> {
        let words = |part: &Range<usize>| -> Vec<String> {
            let word =
                |token: Token| token.name().unwrap_or_else(|| String::from_utf8_lossy(token.text).into());
            Lexer::new(&self.text.as_bytes()[part.clone()]).map(word).collect()
        };
        let names: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
        let mut items: Vec<_> = self.items.iter().map(words).collect();
        // After a `*`, an item's place is no longer that of its column.
        items.truncate(items.iter().take_while(|item| item.last().is_some_and(|last| last != "*")).count());
        let column = |key: Vec<String>| {
            let by_name = match &key[..] {
                [word] => match word.parse::<usize>() {
                    Ok(number) => number.checked_sub(1),
                    Err(_) => names.iter().position(|name| name == word),
                },
                _ => None,
            };
            let shows_key = |(item, name): (&Vec<String>, &String)| match item.strip_prefix(&key[..]) {
                Some([]) => true,
                Some([alias]) => alias == name,
                Some([word, alias]) => word == "as" && alias == name,
                _ => false,
            };
            by_name.or_else(|| items.iter().zip(&names).position(shows_key)).filter(|at| *at < names.len())
        };
        self.keys.iter().map(words).map(column).collect()
    }

    /// The query with another limit, and with a last column for each key that `key_columns` did not find.
    pub fn widened(&self, key_columns: &[Option<usize>], limit: Option<u64>) -> Option<String> {
        let mut text = self.text.to_owned();
        if let Some((place, limit)) = self.limit.clone().zip(limit) {
            text.replace_range(place, &limit.to_string());
        }
        let hidden = self.keys.iter().zip(key_columns).filter(|(_, column)| column.is_none());
        let added: String = hidden
            .enumerate()
            .map(|(number, (key, _))| format!(", {} AS segue_key_{number} ", &self.text[key.clone()]))
            .collect();
        if !added.is_empty() {
            let end = self.items.last()?.end;
            text.is_char_boundary(end).then(|| text.insert_str(end, &added))?;
        }
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_found_by_number_name_and_expression() {
        for (sql, names, expected) in [
            ("SELECT a, b FROM t ORDER BY 2 DESC, \"A\" NULLS FIRST", "a b", vec![Some(1), Some(0)]),
            ("SELECT t.a, count(*) n FROM t ORDER BY COUNT(*), t.a, c", "a n", vec![Some(1), Some(0), None]),
            ("SELECT DISTINCT f(a, b) AS x FROM t ORDER BY f(a, b) ASC LIMIT 3", "x", vec![Some(0)]),
            ("SELECT *, a + 1 FROM t ORDER BY a + 1, b", "a b _col2", vec![None, Some(1)]),
            ("SELECT a - b FROM t ORDER BY a", "_col0", vec![None]),
            (
                "WITH w AS (SELECT a FROM t ORDER BY a) SELECT rank() OVER (ORDER BY a) FROM w",
                "_col0",
                vec![],
            ),
            ("SELECT a FROM t UNION ALL SELECT b FROM u ORDER BY a OFFSET 2", "a", vec![Some(0)]),
            ("SELECT \"limit\" FROM t ORDER BY limit", "limit", vec![Some(0)]),
        ] {
            assert_eq!(
                Ordering::of(sql).key_columns(&names.split(' ').collect::<Vec<_>>()),
                expected,
                "{sql}"
            );
        }
    }

    #[test]
    fn only_the_limit_of_the_whole_query_counts() {
        for (sql, expected) in [
            ("SELECT * FROM t LIMIT 1_000", Some(1000)),
            ("SELECT * FROM t ORDER BY a FETCH FIRST 5 ROWS ONLY", Some(5)),
            ("SELECT * FROM t ORDER BY a FETCH FIRST 5 ROWS WITH TIES", None),
            ("SELECT EXISTS (SELECT 1 FROM t LIMIT 1)", None),
            ("SELECT * FROM t LIMIT ALL", None),
        ] {
            assert_eq!(Ordering::of(sql).limit(), expected, "{sql}");
        }
    }

    #[test]
    fn a_query_is_widened_by_its_hidden_keys() {
        let ordering =
            Ordering::of("SELECT a IS DISTINCT FROM b -- why\nFROM t ORDER BY c[1] DESC, 1 LIMIT 5");
        assert_eq!(
            ordering.widened(&ordering.key_columns(&["_col0"]), Some(100)).unwrap(),
            "SELECT a IS DISTINCT FROM b, c[1] AS segue_key_0  -- why\nFROM t ORDER BY c[1] DESC, 1 LIMIT 100"
        );
    }
}
