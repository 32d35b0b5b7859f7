use std::path::Path;

use proptest::prelude::*;

use super::*;

fn load(text: &str, dialect: Option<Dialect>) -> Result<Rules, String> {
    Rules::parse(text, Path::new("rules.yml"), dialect).map_err(|problems| problems.to_string())
}

fn decide(text: &str, dialect: Option<Dialect>) -> Decision {
    let submission = crate::routing::example_submission(
        "/v1/statement?x=1",
        &[
            ("X-Trino-Catalog", "hive"),
            ("X-Trino-Source", "dbt"),
            ("Authorization", "Bearer e30.eyJlbWFpbCI6ImFAYiJ9.x"),
        ],
        r#"INSERT INTO web."A.b" SELECT * FROM tpch.tiny.nation"#,
    )
    .unwrap();
    load(text, dialect).unwrap().decide(&RuleInput::new(&submission, &submission.facts()))
}

fn rule(name: &str, more: &str, condition: &str) -> String {
    format!(
        r#"{{name: {name}, {more} condition: '{condition}', actions: ['result.put("routingGroup", "{name}")']}}"#
    )
}

#[test]
fn each_dialect_has_its_own_order_and_none_is_guessed() {
    let file =
        [rule("b", "", "true"), rule("a", "", "true"), rule("c", "priority: 5,", "true")].join("\n---\n");
    assert_eq!(decide(&file, Some(Dialect::Lyft)).ruling.fired, ["c", "a", "b"]);
    assert_eq!(decide(&file, Some(Dialect::TrinoGateway)).ruling.fired, ["b", "a", "c"]);
    assert!(load(&file, None).err().unwrap().contains("different orders; set routing.rules.dialect"));

    let agreed = format!("---\n{}\n---\n{}\n---\n", rule("a", "", "true"), rule("b", "", "true"));
    assert_eq!(decide(&agreed, None).group.as_deref(), Some("b"));
    let twins = [rule("a", "", "false"), rule("a", "", "true")].join("\n---\n");
    assert_eq!(decide(&twins, Some(Dialect::Lyft)).group, None);
}

#[test]
fn rules_may_be_a_list_and_up_to_ten_thousand() {
    let list = format!("# Two rules.\n- {}\n- {}\n", rule("a", "", "true"), rule("b", "", "false or true"));
    assert_eq!(decide(&list, None).ruling.fired, ["a"]);
    assert!(load(&list, None).unwrap().warnings[0].contains("line 3 has `or`"));
    let many = |count| vec![rule("a", "", "true"); count].join("\n---\n");
    assert_eq!(load(&many(1100), Some(Dialect::TrinoGateway)).unwrap().names().count(), 1100);
    assert!(load(&many(10_001), None).err().unwrap().contains("limit of 10,000 rules"));
}

#[test]
fn a_rule_that_throws_is_skipped_or_fails_the_query() {
    let file =
        [rule("a", "", r#"request.getHeader("absent").isEmpty()"#), rule("b", "", "true")].join("\n---\n");
    assert_eq!(decide(&file, Some(Dialect::Lyft)).ruling.fired, ["b"]);
    assert_eq!(
        decide(&file, Some(Dialect::TrinoGateway)).refusal.unwrap(),
        "routing rule 'a' failed: a value is null"
    );
    assert!(load(&file, None).err().unwrap().contains("`.isEmpty()` can fail"));
}

#[test]
fn composites_fire_as_easy_rules_does() {
    let fired = |kind, members: [(&str, &str); 3]| {
        let members =
            members.iter().zip(["a", "b", "c"]).map(|((more, condition), name)| rule(name, more, condition));
        let members = members.collect::<Vec<_>>().join(", ");
        decide(&format!("{{compositeRuleType: {kind}RuleGroup, composingRules: [{members}]}}"), None)
            .ruling
            .fired
            .concat()
    };
    let (yes, no, guard) = (("", "true"), ("", "false"), ("priority: 0,", "true"));
    assert_eq!(fired("Activation", [no, yes, yes]), "b");
    assert_eq!((fired("Unit", [yes, yes, yes]), fired("Unit", [yes, no, yes])), ("abc".into(), "".into()));
    assert_eq!(fired("Conditional", [yes, no, guard]), "ca");
    assert_eq!(fired("Conditional", [yes, yes, ("priority: 0,", "false")]), "");
    assert_eq!(fired("Conditional", [guard, guard, yes]), "");
}

#[test]
fn rules_see_the_request_the_user_and_the_statement() {
    for condition in [
        r#"request.getRequestURI.startsWith("/v1") && request.method == "POST" && request.getParameter("x") == 1"#,
        r#"request.serverName == "presto.example" && request.serverPort == 443 && request.remoteAddr ~= "10\\..*""#,
        r#"trinoRequestUser.userExistsAndEquals("a@b") && trinoRequestUser.getUser().get() == "a@b""#,
        r#"trinoQueryProperties.getQueryType().toLowerCase.equals("insert") && !trinoQueryProperties.readOnly"#,
        r#"trinoQueryProperties.tablesContains("hive.web.\"A.b\"") && !trinoQueryProperties.tablesContains("hive.web")"#,
        r#"trinoQueryProperties.getCatalogSchemas.contains("tpch.tiny") && trinoQueryProperties.schemas contains "web""#,
        r#"trinoQueryProperties.getDefaultCatalog().equals(java.util.Optional.of("hive"))"#,
        r#"request.remoteUser == null && request.getHeaders("x-trino-source").nextElement() == "dbt""#,
        r#"java.util.Collections.list(request.getHeaders("absent")).isEmpty() && request.headerNames contains "authorization""#,
        r#"request.getHeader("absent").?trim().length() == null && !trinoRequestUser.getUserInfo().isPresent()"#,
        r#"Math.random() < 1 && StrictMath.random() >= 0 && (request.getHeader("absent") or "x") == "x""#,
        r#"foreach (table : trinoQueryProperties.tables) { if (table.suffix == "nation") { return true } } false"#,
    ] {
        assert_eq!(
            decide(&rule("a", "", condition), Some(Dialect::TrinoGateway)).ruling.fired,
            ["a"],
            "{condition}"
        );
    }
    let with_state = r#"
name: first
condition: true
actions: ['state.put("seen", new HashSet())', 'state.get("seen").add("x")']
---
name: second
condition: state.get("seen").contains("x")
actions: ['result.put(FileBasedRoutingGroupSelector.RESULTS_ROUTING_GROUP_KEY, "etl")']"#;
    assert_eq!(decide(with_state, None).group.as_deref(), Some("etl"));
}

#[test]
fn what_cannot_be_evaluated_is_refused_with_its_rule_and_line() {
    for (script, expected) in [
        ("System.exit(0)", "no `System.exit`"),
        ("request.getCookies()", "no `getCookies`"),
        ("def f(x) { x }", "at `f(x) { x }`"),
        ("reqest.method", "does not know `reqest`"),
        (r#""a" ~= "(""#, "not a Java regular expression"),
        (&format!("{}1", "(".repeat(5000)), "cannot read"),
    ] {
        let file = format!("name: r\ncondition: true\nactions:\n  - |\n    x = 1;\n    {script}\n");
        let problem = load(&file, None).err().unwrap();
        assert!(problem.starts_with("rules.yml:6: rule 'r': ") && problem.contains(expected), "{problem}");
    }
    assert!(load(&rule("a", "priorty: 1,", "true"), None).err().unwrap().contains("`priorty`"));
}

proptest! {
    #![proptest_config(crate::seeded_properties())]

    #[test]
    fn any_script_is_refused_or_runs(pieces in prop::collection::vec(prop::sample::select(
        r#"result . put get add x = == ( ) ) [ ] , ; "é" 1 + % ! ? : null true request .length .trim() && contains"#.split(' ').collect::<Vec<_>>(),
    ), 1..8)) {
        let file = format!("{{name: a, condition: true, actions: ['{}']}}", pieces.join(" "));
        match load(&file, Some(Dialect::Lyft)) {
            Ok(_) => prop_assert_eq!(decide(&file, Some(Dialect::Lyft)).ruling.fired, ["a"]),
            Err(problem) => prop_assert!(problem.starts_with("rules.yml:1: rule 'a': ")),
        }
    }
}
