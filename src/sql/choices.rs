//! Where a query may have several right answers, although one cluster gives the same one each time.

use super::lexer::{Class, Fingerprint, Tokens};

/// Each depends on the order in which rows reach it, at least among those that tie.
const CHOOSING_FUNCTIONS: &str = "arbitrary any_value approx_distinct approx_percentile approx_most_frequent \
    array_agg listagg set_agg set_union map_agg map_union multimap_agg map_keys map_values map_entries max_by min_by \
    row_number ntile lag lead first_value last_value nth_value";
const CHANCE_FUNCTIONS: &str = "random rand shuffle";

/// Names the first place where the engine may choose. A number that limits the whole query is left to
/// [`super::Ordering`].
pub fn choice(sql: &[u8]) -> Option<&'static str> {
    let (mut tokens, mut depth) = (Tokens::new(sql, Fingerprint::EMPTY), 0_usize);
    while let Some(token) = tokens.next() {
        let is_counted =
            tokens.at_symbol(b'?') || tokens.peek().is_some_and(|next| next.class == Class::Number);
        let count = if token.is("LIMIT") && is_counted {
            tokens.peek()
        } else if token.is("FETCH") && (tokens.at("FIRST") || tokens.at("NEXT")) {
            tokens.peek_second()
        } else {
            None
        };
        match token.class {
            Class::Symbol(b'(') => depth += 1,
            Class::Symbol(b')') => depth = depth.saturating_sub(1),
            _ if count.is_some_and(|count| depth > 0 || count.class != Class::Number) => {
                return Some("LIMIT");
            }
            _ if token.is("OFFSET") && is_counted => return Some("OFFSET"),
            _ if token.is("ROWS")
                && (is_counted || ["BETWEEN", "UNBOUNDED", "CURRENT"].iter().any(|word| tokens.at(word))) =>
            {
                return Some("a window of ROWS");
            }
            Class::Word if tokens.at_symbol(b'(') => {
                if let Some(name) = CHOOSING_FUNCTIONS.split(' ').find(|name| token.is(name)) {
                    return Some(name);
                }
            }
            _ => {}
        }
    }
    None
}

/// Names the first use of chance, which may well give the same answer three times.
pub fn chance(sql: &[u8]) -> Option<&'static str> {
    let mut tokens = Tokens::new(sql, Fingerprint::EMPTY);
    while let Some(token) = tokens.next() {
        let names = if tokens.at_symbol(b'(') { CHANCE_FUNCTIONS } else { "TABLESAMPLE" };
        if let Some(name) = names.split(' ').find(|name| token.is(name)) {
            return Some(name);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_choice_is_found() {
        for (sql, expected) in [
            ("SELECT * FROM (SELECT * FROM t limit 5) ORDER BY a", Some("LIMIT")),
            ("SELECT a FROM t ORDER BY b LIMIT ?", Some("LIMIT")),
            ("SELECT a FROM t ORDER BY b OFFSET 2 LIMIT 3", Some("OFFSET")),
            ("SELECT sum(a) OVER (ORDER BY b ROWS UNBOUNDED PRECEDING) FROM t", Some("a window of ROWS")),
            ("SELECT Max_By(a, b) FROM t", Some("max_by")),
            ("SELECT count(*) FROM t WHERE ts < now() LIMIT 1000", None),
            ("SELECT lag, 'lag()', rank() OVER (ORDER BY offset) FROM t FETCH FIRST 5 ROWS ONLY", None),
        ] {
            assert_eq!(choice(sql.as_bytes()), expected, "{sql}");
        }
        assert_eq!(chance(b"SELECT random FROM t ORDER BY Rand()"), Some("rand"));
    }
}
