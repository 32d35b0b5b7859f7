//! Segue's evaluation of scripts, against MVEL's own.

use std::path::Path;
use std::process::Command;

use segue::config::Dialect;
use segue::routing::{RuleInput, Rules, example_submission};

use crate::support::*;

const SET_UP: &str = r#"s = "Ab,c,"; n = result.get("absent"); l = new java.util.ArrayList(); l.add("x"); result.put("k", "v");"#;
const EXPRESSIONS: &str = r#"s == "Ab,c,"
n == null && s != null
n == "a"
"1" == 1
"true" == true
n == null || s == null && n != null
n != null && s != null || n == null
s contains "A" + "b"
s contains "A" == true
!(s contains "b") || s contains "c" && n contains "c"
!s.isEmpty() && !l.isEmpty
l contains "x" && result contains "k"
l contains "y"
s contains n
s ~= "A.*" && !(s ~= "b")
n ~= "x"
s.matches("(?i)ab.*")
s.toLowerCase.startsWith('ab')
s.length() > 4 ? "long" : "short"
s.length() < 4 ? "a" : n == null ? "b" : "c"
"a" + 1 + 2 + n + true
1 + 2 * 3 - 7 % 4
s.hashCode() % 10
"a" < "b" && 2 >= 2
s.split(",").length + s.split(",")[1]
s.replaceAll("[,b]+", "-") + s.replace(",", "")
s.substring(1, 3) + s.indexOf("c") + s.lastIndexOf("z")
s.substring(9)
" a\t".trim() + '\'' + "\"\\\u0041"
s.equalsIgnoreCase(n)
s.startsWith(n)
n.isEmpty()
n != null && n.isEmpty()
["a", "b"] contains "b"
l.size() + ":" + l[0] + l
l.get(1)
result.k + result["k"] + result.getOrDefault("z", "d")
java.util.Optional.of("a").equals(java.util.Optional.of("a"))
java.util.Optional.ofNullable(s).isPresent()
java.util.Optional.empty().get()
java.util.Arrays.asList(s.split(",")).contains("c")
Integer.parseInt("12") + 1
Integer.parseInt(s)
7 / 2 + ":" + 4 / 2 + ":" + 1 / 0
s.length() / 5 == 1 && 1.5 * 2 > 2.9 && "2" == 2.0
7 % 2.5 + 0.0001
10000000.0 * 10
Math.max(1, 7) + ":" + Math.min(1, 2.5) + ":" + Math.abs(-1.5) + ":" + Math.round(2.5) + ":" + Math.floor(2.5)
Math.pow(2, 3) + Math.sqrt(4) + Math.ceil(0.5) + Math.floorMod(-7, 3)
Math.random() < 1 and s != null
n or "" or "z"
s or "z"
s == "x" or s != "x"
n == empty && "" == empty
" " == empty && 0 == empty
false == empty
s == empty || "0" == empty || l == empty
result.?absent.length()
result.?k.length()"#;
const STATEMENTS: &str = r#"o = java.util.Optional.empty(); result.put("routingGroup", o.orElse("d"))
if (n != null) { v = "a" } else if (s contains "c") { result.put("routingGroup", "b") } else { v = "c" }
String t = ""; foreach (p : s.split(",")) { t = t + p; } result.put("routingGroup", t) // joined
i = 0; while (i < 3) { i = i + 1; } result.put("routingGroup", i)
h = new java.util.HashSet(); h.add("a"); /* again */ result.put("routingGroup", "" + h.add("a") + h.size())"#;

fn ours(script: &str) -> String {
    let file = json!({"name": "r", "condition": "true", "actions": [script]}).to_string();
    let rules = Rules::parse(&file, Path::new(script), Some(Dialect::TrinoGateway)).unwrap();
    let submission = example_submission("/", &[], "").unwrap();
    let decision = rules.decide(&RuleInput::new(&submission, &submission.facts()));
    decision.refusal.map(|_| "throws".to_owned()).or(decision.group).unwrap_or("null".to_owned())
}

#[tokio::test]
async fn scripts_give_what_mvel_gives() {
    let Some(mvel) = installed("/usr/share/java/mvel2.jar".into()) else { return };
    // Presto's Java is the one that Debian's MVEL runs on.
    let Some(classes) = installed(cache_file("java/presto")) else { return };
    let expressions =
        EXPRESSIONS.lines().map(|line| format!(r#"v = ({line}); result.put("routingGroup", v)"#));
    let scripts: Vec<_> = expressions
        .chain(STATEMENTS.lines().map(Into::into))
        .map(|line| format!("{SET_UP} {line}"))
        .collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, scripts.join("\n")).unwrap();
    let mut java = Command::new(cache_file("engines/presto/bin/java"));
    java.args([
        "-Dmvel2.disable.jit=true",
        "-cp",
        &format!("{}:{}", classes.display(), mvel.display()),
        "Scripts",
    ])
    .arg(file.path());
    let answers = output_of(java).await;
    assert_eq!(answers.lines().count(), scripts.len());
    let compared = scripts
        .iter()
        .zip(answers.lines())
        .map(|(script, theirs)| (&script[SET_UP.len()..], ours(script), theirs));
    let differences: Vec<_> = compared.filter(|(_, ours, theirs)| ours != theirs).collect();
    assert!(differences.is_empty(), "{differences:#?}");
}
