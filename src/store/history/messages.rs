//! Masks a cluster's error message, which may quote its statement or a table's data.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::masking::storable;
use crate::config::KeptSql;
use crate::sql;

/// The words of the engines' usual messages. They write data with quotes or without, so only a list is safe.
const VOCABULARY: &str = "a aborted abandoned access actual address after against aggregate aggregation alias all allowed \
    already also ambiguous an and any appear applied apply are argument arguments array as at authentication available be because \
    been before bigint boolean bound bounds but by call can canceled cancelled cannot cast catalog change char clause client \
    cluster column columns compare condition configured connect connection connector constant contain contains convert \
    correlated could cpu create data date decimal definition delete denied deterministic different directory distinct \
    distributed division do does double drop duplicate during each empty end engine entry error evaluate exceeded exceeds \
    execute execution exist exists expected expecting expression expressions external fail failed field fields file filter \
    for format found from function given got group has have identifier in incompatible index input insert instead \
    insufficient int integer internal interval into invalid is it its join json key killed large length limit list literal \
    local long malformed many map match maximum may memory mismatched missing more multiple must name negative no node nodes \
    non not null number of on one only open opening operator or order out output over overflow parameter parameters parse \
    partition partitions path per permission planning position procedure property provided queries query queued range read \
    reading real recognized registered rejected relation represented required requires resolved result returned role row \
    rows running scalar schema select server session set should size smallint specified split statement sub subquery \
    subscript support supported syntax table tables task than the this time timed timeout timestamp tinyint to token too \
    total transaction type types unable unexpected unknown unsupported update used user valid value values varbinary varchar \
    view was were when where while window with within worker write writing zero zone";

/// What is known of the statement that a message is about.
#[derive(Default)]
pub(super) struct Subject {
    /// History has all of it, and it holds no secret.
    pub is_harmless: bool,
    /// The statement as history has it, with its catalog and schema.
    pub shown: String,
}

/// `None` if no message is kept.
pub(super) fn masked(message: &str, subject: &Subject, kept: KeptSql) -> Option<String> {
    let message = sql::property_without_secrets("", message);
    match kept {
        KeptSql::None => None,
        KeptSql::Full if subject.is_harmless => Some(storable(&message)),
        KeptSql::Full | KeptSql::Masked => Some(storable(&with_only_known_words(&message, &subject.shown))),
    }
}

fn with_only_known_words(message: &str, shown: &str) -> String {
    fn regex(pattern: &str) -> Regex {
        Regex::new(pattern).expect("it is valid")
    }
    static WORDS: LazyLock<Regex> = LazyLock::new(|| regex(r"[\w[^\x00-\x7f]]+"));
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        regex(r#"(^line \d+:\d+:)|\B'(?s:.*?)(?:'([\s.,:;)\]]|$)|$)|"[^"]*"?|[^\s.,:()\[\]]+"#)
    });
    static KNOWN: LazyLock<HashSet<&str>> = LazyLock::new(|| VOCABULARY.split(' ').collect());
    let shown = shown.to_lowercase();
    let in_statement: HashSet<_> = WORDS.find_iter(&shown).map(|word| word.as_str()).collect();
    let mask = |part: &Captures| {
        let (text, is_quoted) = (part[0].to_lowercase(), part[0].starts_with(['\'', '"']));
        let is_known = |word: &str| in_statement.contains(word) || (!is_quoted && KNOWN.contains(word));
        let mut words = WORDS.find_iter(&text).map(|word| word.as_str()).peekable();
        let is_plain = words.peek().is_some() || text.len() <= 3;
        match (part.get(1).is_some() || (is_plain && words.all(is_known)), is_quoted) {
            (true, _) => part[0].to_owned(),
            (false, true) => format!("'***'{}", part.get(2).map_or("", |after| after.as_str())),
            (false, false) => "***".to_owned(),
        }
    };
    PARTS.replace_all(message, mask).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_common_words_and_the_statements_own_names_stay() {
        let subject =
            Subject { is_harmless: false, shown: "SELECT Salary FROM t WHERE x = '***' hive web".to_owned() };
        for (message, expected) in [
            ("line 1:8: Column 'salary' cannot be resolved", "line 1:8: Column 'salary' cannot be resolved"),
            ("line 2:15: Table 'hive.web.t' does not exist", "line 2:15: Table 'hive.web.t' does not exist"),
            ("Cannot cast 'hunter2 is the key' to INT", "Cannot cast '***' to INT"),
            ("Cannot cast 'no' to INT", "Cannot cast '***' to INT"),
            ("Value cannot be cast to date: 1980-02-30", "Value cannot be cast to date: ***"),
            ("mismatched input ''o''hara''. Expecting: <EOF>", "mismatched input '***'. Expecting: ***"),
            (
                "Invalid format: \"Zoë 😀\" is malformed at 😀 $%&!",
                "Invalid format: '***' is malformed at *** ***",
            ),
        ] {
            assert_eq!(masked(message, &subject, KeptSql::Full).unwrap(), expected);
        }
    }

    #[test]
    fn a_harmless_statements_message_loses_only_its_secrets() {
        let (subject, message) =
            (Subject { is_harmless: true, ..Subject::default() }, "No 'Zoë' at s3://a:hunter2@b");
        assert_eq!(masked(message, &subject, KeptSql::Full).unwrap(), "No 'Zoë' at s3://***@b");
        assert!(!masked(message, &subject, KeptSql::Masked).unwrap().contains("Zoë"));
        assert_eq!(masked(message, &subject, KeptSql::None), None);
    }
}
