//! Where a query leaves the engine a choice. One cluster tends to repeat its choice, and another may make its own.

use super::lexer::{Class, Fingerprint, Tokens};

const CHOOSING_FUNCTIONS: [&str; 6] =
    ["arbitrary", "any_value", "approx_distinct", "approx_percentile", "approx_most_frequent", "shuffle"];

/// Names the first such place. A number that limits the whole query is left to [`super::Ordering`].
pub fn choice(sql: &[u8]) -> Option<&'static str> {
    let mut tokens = Tokens::new(sql, Fingerprint::EMPTY);
    // For each open parenthesis: whether it is an `array_agg`, and whether it has had an ORDER BY.
    let (mut levels, mut is_aggregate) = (vec![(false, false)], false);
    while let Some(token) = tokens.next() {
        let is_ordered = levels.last().is_some_and(|level| level.1);
        let count = match () {
            () if token.is("LIMIT") && !tokens.at("ALL") => tokens.peek(),
            () if token.is("FETCH") && (tokens.at("FIRST") || tokens.at("NEXT")) => tokens.peek_second(),
            () => None,
        };
        match token.class {
            Class::Symbol(b'(') => levels.push((is_aggregate, false)),
            Class::Symbol(b')') if levels.last() == Some(&(true, false)) => {
                return Some("array_agg without ORDER BY");
            }
            Class::Symbol(b')') if levels.len() > 1 => _ = levels.pop(),
            _ if token.is("ORDER") && tokens.at("BY") => {
                levels.last_mut().into_iter().for_each(|level| level.1 = true);
            }
            _ if !is_ordered
                && count.is_some_and(|count| levels.len() > 1 || count.class != Class::Number) =>
            {
                return Some("LIMIT without ORDER BY");
            }
            Class::Word if tokens.at_symbol(b'(') => {
                if let Some(name) = CHOOSING_FUNCTIONS.into_iter().find(|name| token.is(name)) {
                    return Some(name);
                }
            }
            _ => {}
        }
        is_aggregate = token.is("ARRAY_AGG");
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_choice_is_found() {
        for (sql, expected) in [
            ("SELECT * FROM (SELECT * FROM t limit 5) ORDER BY a", Some("LIMIT without ORDER BY")),
            ("SELECT rank() OVER (ORDER BY a) FROM t FETCH FIRST ROW ONLY", Some("LIMIT without ORDER BY")),
            ("SELECT array_agg(f(a)) FROM t", Some("array_agg without ORDER BY")),
            ("SELECT Arbitrary(a) FROM t", Some("arbitrary")),
            ("SELECT count(*) FROM t WHERE ts < now() LIMIT 1000", None),
            (
                "SELECT shuffle, 'shuffle()', array_agg(a ORDER BY a) FROM (TABLE t ORDER BY f(a) LIMIT 5)",
                None,
            ),
        ] {
            assert_eq!(choice(sql.as_bytes()), expected, "{sql}");
        }
    }
}
