//! Segue's reading of regular expressions, against Java's own.

use std::process::Command;

use segue::config::JavaPattern;

use crate::support::*;

const WRITTEN: &str = r"svc_.* (?<team>[a-z]+)-.* (?!bob).* .*(?<!_b) (?i)ANN (?i:A)nn \w+ \d+ \p{Alpha}+ \p{L}+ \p{IsLatin}+
    [\w.-]+ [a-z&&[^b]]+ \Qa.b\E a{1,2}+b (?>a|ab)b (a)\1 (?<x>a)\k<x> ^ann$ []a]+ a]b a}b \x61\u0062 \0141 (?x)a#b \<a\>
    ( a) [a * a** a{ a{,2} a{2,1} (?P<a>b) (?<a_b>c) (?<a>b)(?<a>c) \y [z-a] \p{Nope} (?#c) \k<a> (?<=(ab)*)c \ [\b]";
const TEXTS: [&str; 12] = ["ann", "ANN", "a", "aa", "ab", "b", "a.b", "svc_b", "etl-1", "é", "٣", "a-"];
const PIECES: &str =
    r"a b . * + ? ( ) [ ] ^ $ | - { } {1} {1,} \ \d \w \b \1 (?: (?= (?<= (?<n> (?i) & \Q \E ,";

#[tokio::test]
async fn segue_accepts_and_matches_as_java_does() {
    let Some(classes) = installed(cache_file("java/trino/Regexes.class")) else { return };
    let (pieces, mut rng) = (PIECES.split(' ').collect::<Vec<_>>(), fastrand::Rng::with_seed(1));
    let mut patterns: Vec<String> = WRITTEN.split_whitespace().map(Into::into).collect();
    let written = patterns.len();
    patterns.extend((0..5000).map(|_| (0..rng.usize(1..7)).map(|_| *rng.choice(&pieces).unwrap()).collect()));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, patterns.join("\n") + "\n").unwrap();
    let mut java = Command::new(cache_file("engines/trino/bin/java"));
    java.env("LC_ALL", "C.UTF-8")
        .arg("-cp")
        .arg(classes.with_file_name(""))
        .arg("Regexes")
        .arg(file.path())
        .args(TEXTS);
    let answers = output_of(java).await;
    assert_eq!(answers.lines().count(), patterns.len());

    let mut differences = Vec::new();
    for (index, (pattern, theirs)) in patterns.iter().zip(answers.lines()).enumerate() {
        let ours = match JavaPattern::parse(pattern).map(|parsed| parsed.whole()) {
            Ok(Ok(regex)) => {
                TEXTS.map(|text| if regex.is_match(text).unwrap() { '1' } else { '0' }).iter().collect()
            }
            // Java takes some nonsense that Segue may refuse, but never the reverse.
            _ if index >= written && theirs != "invalid" => continue,
            Ok(Err(problem)) => problem,
            Err(_) => "invalid".to_owned(),
        };
        differences.extend((ours != theirs).then(|| format!("{pattern}  {ours} {theirs}")));
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
