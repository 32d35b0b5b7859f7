//! What in a query may give another answer on the same data.

use super::lexer::{Class, Fingerprint, Tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Instability {
    /// The engine may choose other values, but not another number of rows.
    Choice(&'static str),
    Chance(&'static str),
}

const CHOOSING_FUNCTIONS: [&str; 6] =
    ["arbitrary", "any_value", "approx_distinct", "approx_percentile", "approx_most_frequent", "shuffle"];
const CHANCY_FUNCTIONS: [&str; 4] = ["random", "rand", "uuid", "now"];
const CHANCY_WORDS: [&str; 5] =
    ["TABLESAMPLE", "current_time", "current_timestamp", "localtime", "localtimestamp"];

pub fn instability(sql: &[u8]) -> Option<Instability> {
    let (mut tokens, mut found) = (Tokens::new(sql, Fingerprint::EMPTY), None);
    // For each open parenthesis: whether it is an `array_agg`, and whether it has had an ORDER BY.
    let (mut levels, mut is_aggregate) = (vec![(false, false)], false);
    while let Some(token) = tokens.next() {
        let (is_call, named) = (tokens.at_symbol(b'('), |names: &[&'static str]| {
            names.iter().copied().find(|name| token.is(&name.to_uppercase()))
        });
        let is_ordered = levels.last().is_some_and(|level| level.1);
        let here = match token.class {
            Class::Symbol(b'(') => {
                levels.push((is_aggregate, false));
                None
            }
            Class::Symbol(b')') if levels.len() > 1 => (levels.pop() == Some((true, false)))
                .then_some(Instability::Choice("array_agg without ORDER BY")),
            _ if token.is("ORDER") && tokens.at("BY") => {
                levels.last_mut().into_iter().for_each(|level| level.1 = true);
                None
            }
            _ if !is_ordered
                && (token.is("LIMIT") && !tokens.at("ALL")
                    || token.is("FETCH") && (tokens.at("FIRST") || tokens.at("NEXT"))) =>
            {
                Some(Instability::Choice("LIMIT without ORDER BY"))
            }
            Class::Word if is_call => named(&CHANCY_FUNCTIONS)
                .or(named(&CHANCY_WORDS))
                .map(Instability::Chance)
                .or(named(&CHOOSING_FUNCTIONS).map(Instability::Choice)),
            Class::Word => named(&CHANCY_WORDS).map(Instability::Chance),
            _ => None,
        };
        (found, is_aggregate) = (found.max(here), token.is("ARRAY_AGG"));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::Instability::*;
    use super::*;

    #[test]
    fn only_what_is_really_unstable_is_found() {
        for (sql, expected) in [
            ("SELECT * FROM (SELECT * FROM t ORDER BY a) limit 5", Some(Choice("LIMIT without ORDER BY"))),
            (
                "SELECT rank() OVER (ORDER BY a) FROM t FETCH FIRST 1 ROW ONLY",
                Some(Choice("LIMIT without ORDER BY")),
            ),
            ("SELECT array_agg(f(a)) FROM t", Some(Choice("array_agg without ORDER BY"))),
            ("SELECT Random() FROM t LIMIT 1", Some(Chance("random"))),
            ("SELECT uuid, 'random()', array_agg(a ORDER BY a) FROM t ORDER BY f(a) LIMIT 5 -- now()", None),
        ] {
            assert_eq!(instability(sql.as_bytes()), expected, "{sql}");
        }
    }
}
