use proptest::prelude::*;

use super::*;

fn facts(sql: &str) -> Facts {
    in_session(|context| analyze(sql.as_bytes(), context))
}

fn masked(sql: &str) -> String {
    String::from_utf8(in_session(|context| without_secrets(sql.as_bytes(), context).into_owned())).unwrap()
}

fn in_session<T>(read: impl FnOnce(&Context) -> T) -> T {
    let prepared = |name: &str| match name {
        "read" => Some("WITH t AS (SELECT * FROM hive.s.x) SELECT * FROM t WHERE a = ?".to_owned()),
        "write" => Some("INSERT INTO t VALUES (?)".to_owned()),
        "login" => Some("UPDATE t SET password = ? WHERE id = ?".to_owned()),
        "itself" => Some("EXECUTE itself".to_owned()),
        _ => None,
    };
    read(&Context { catalog: Some("C"), schema: Some("s"), prepared: &prepared })
}

fn tables(facts: &Facts) -> String {
    facts.tables.iter().map(|table| table.join(".").replace("c.s.", "")).collect::<Vec<_>>().join(" ")
}

#[test]
fn statements_have_trinos_kinds_and_name_their_tables() {
    for (sql, expected) in [
        ("/* x */ (select * from A, \"B\"\"\" join o.t using (k)) -- from no", "Query SELECT c.o.t a b\""),
        ("INSERT INTO t (a, b) WITH w AS (TABLE u) SELECT * FROM w", "Insert INSERT t u"),
        ("CREATE OR REPLACE TABLE t WITH (a = 1) AS TABLE u WITH NO DATA", "CreateTableAsSelect INSERT t u"),
        ("CREATE TABLE IF NOT EXISTS t (a timestamp WITH TIME ZONE)", "CreateTable DATA_DEFINITION t"),
        ("UPDATE t SET a = (SELECT 1 FROM u), b = 2", "Update UPDATE t u"),
        ("DELETE FROM t WHERE a IN (SELECT a FROM u)", "Delete DELETE t u"),
        ("MERGE INTO t USING u ON a = b WHEN MATCHED THEN UPDATE SET a = 1, b = 2", "Merge MERGE t u"),
        ("ALTER TABLE IF EXISTS h.o.t RENAME TO u", "RenameTable DATA_DEFINITION h.o.t h.o.u"),
        ("ALTER TABLE t EXECUTE optimize", "TableExecute ALTER_TABLE_EXECUTE t"),
        ("SHOW COLUMNS FROM t", "ShowColumns DESCRIBE t"),
        ("SHOW STATS FOR (SELECT * FROM t)", "ShowStats DESCRIBE t"),
        ("EXPLAIN (TYPE IO, FORMAT JSON) SELECT * FROM t", "Explain EXPLAIN t"),
        ("EXPLAIN (SELECT * FROM t)", "Explain EXPLAIN t"),
        ("EXPLAIN ANALYZE VERBOSE EXECUTE write USING 1", "ExplainAnalyze INSERT t"),
        ("EXECUTE read USING 1", "Query SELECT hive.s.x"),
        ("EXECUTE IMMEDIATE 'SELECT ''FROM no'' FROM t'", "Query SELECT t"),
        ("EXECUTE missing", "Execute UNKNOWN "),
        ("EXECUTE itself", "Execute UNKNOWN "),
        ("FROBNICATE t", "Unknown UNKNOWN "),
    ] {
        let facts = facts(sql);
        assert_eq!(
            format!("{} {} {}", facts.kind.name, facts.kind.category.name(), tables(&facts)),
            expected,
            "{sql}"
        );
    }
}

#[test]
fn a_with_name_needs_no_default_schema() {
    let facts = analyze(b"WITH t AS (SELECT * FROM hive.s.x) SELECT * FROM t", &Context::NONE);
    assert_eq!((tables(&facts).as_str(), facts.problem), ("hive.s.x", None));
    assert!(analyze(b"SELECT * FROM t", &Context::NONE).problem.is_some());
}

#[test]
fn catalogs_and_schemas_are_found_where_no_table_is_named() {
    for (sql, catalog, schema) in [
        ("SHOW TABLES FROM h.o LIKE 'x'", "h", Some("o")),
        ("SHOW TABLES LIKE 'x'", "c", Some("s")),
        ("SHOW SCHEMAS IN h", "h", None),
        ("USE h.o", "h", Some("o")),
        ("CALL h.system.flush()", "h", Some("system")),
        ("SELECT * FROM TABLE(pg.system.query(query => 'x'))", "pg", Some("system")),
    ] {
        let facts = facts(sql);
        assert_eq!(facts.catalogs, [catalog.to_owned()].into(), "{sql}");
        assert_eq!(facts.schemas.first().map(|name| name[1].as_str()), schema, "{sql}");
    }
}

#[test]
fn only_what_surely_reads_is_a_read() {
    for sql in [
        "SELECT 'INSERT' AS \"delete\", update FROM t;",
        "EXPLAIN ANALYZE VALUES 1",
        "SHOW CREATE TABLE t",
        "EXECUTE read USING 1",
        "SELECT * FROM t MATCH_RECOGNIZE (PATTERN (^ A+ $) DEFINE A AS true)",
        "WITH FUNCTION f() RETURNS int RETURN 1 SELECT f()",
    ] {
        assert!(facts(sql).only_reads, "{sql}");
    }
    for sql in [
        "",
        "SELECT a INTO t FROM u",
        "SELECT 'unclosed",
        "SELECT (1",
        "--\rCALL p() --\nSELECT 1",
        "/* /* */ CALL p() -- */ SELECT 1",
        "PREPARE p FROM SELECT 1",
    ] {
        assert!(!facts(sql).only_reads, "{sql}");
    }
}

#[test]
fn kill_query_is_found_in_every_literal_form() {
    let in_runtime = Context { catalog: Some("system"), schema: Some("runtime"), ..Context::NONE };
    for sql in [
        "CALL system.runtime.kill_query('q_1', 'why, oh why')",
        "call \"system\" . RUNTIME.\"kill_query\"(message => 'm', QUERY_ID => 'q_1')",
        "CALL runtime.kill_query(\"query_id\" => 'q_1', message => 'm')",
        "CALL kill_query('q' || concat('_', '1'))",
        "EXECUTE IMMEDIATE 'CALL kill_query(''q_1'', ''m'')'",
    ] {
        assert_eq!(analyze(sql.as_bytes(), &in_runtime).kills.as_deref(), Some("q_1"), "{sql}");
    }
    for sql in [
        "SELECT 'kill_query', 'q_1'",
        "CALL kill_query('q_1')",
        "EXPLAIN CALL system.runtime.kill_query('q_1')",
    ] {
        assert_eq!(facts(sql).kills, None, "{sql}");
    }
}

#[test]
fn the_fingerprint_ignores_literals_and_layout() {
    let fingerprint = |sql| facts(sql).fingerprint;
    let plain = fingerprint("SELECT a FROM t WHERE b IN (1)");
    assert_eq!(plain, fingerprint("select A\nfrom t /* why */ where b in ('x', 2.5e-3, ?)"));
    assert_eq!(plain, fingerprint("EXECUTE IMMEDIATE 'SELECT a FROM t WHERE b IN (?)' USING 7"));
    assert_ne!(plain, fingerprint("SELECT a FROM u WHERE b IN (1)"));
    assert_eq!(fingerprint("select 1"), 0xba28_ba7d_f37c_379c);
}

#[test]
fn secrets_are_masked_however_the_statement_is_wrapped_or_mistyped() {
    for sql in [
        "CREATE CATALOG c USING postgresql WITH (\"connection-password\" = 'hunter2')",
        "CREATE CATALOG c USING postgresql WITH (password = \"hunter2\", other = hunter2) -- was hunter2",
        "CREATE CATALGO c USING postgresql WITH (password = 'hunter2')",
        "CALL h.system.login('a''hunter2",
        "PREPARE p FROM CALL h.system.login('hunter2')",
        "EXPLAIN ALTER CATALOG c SET PROPERTIES password = 'hunter2'",
        "EXECUTE IMMEDIATE 'CALL h.system.login(?)' USING 'hunter2'",
        "EXECUTE missing USING 'hunter2'",
    ] {
        assert!(facts(sql).may_hold_secrets, "{sql}");
        assert!(!String::from_utf8(mask_literals(sql.as_bytes())).unwrap().contains("hunter2"), "{sql}");
    }
    assert_eq!(mask_literals(b"CALL s.p(a => 'x', 12)"), b"CALL s.p(a => '***', '***')");
    assert!(!facts("SELECT call, 'x' FROM catalog").may_hold_secrets);
}

#[test]
fn hostile_nesting_is_given_up_on() {
    for unit in ["(", "WITH a AS (", "EXPLAIN ", "a.", "TABLE("] {
        assert!(!facts(&unit.repeat(200_000)).only_reads, "{unit}");
    }
}

const WRITES: &[&str] = &[
    "INSERT INTO t SELECT * FROM u",
    "INSERT INTO t ( WITH w AS ( SELECT 1 ) TABLE w )",
    "UPDATE t SET a = ( SELECT 1 )",
    "DELETE FROM t",
    "MERGE INTO t USING u ON true WHEN MATCHED THEN DELETE",
    "CREATE TABLE t AS SELECT 1",
    "CREATE OR REPLACE VIEW v AS SELECT 1",
    "TRUNCATE TABLE t",
    "DROP TABLE t",
    "ALTER TABLE t EXECUTE optimize",
    "REFRESH MATERIALIZED VIEW v",
    "ANALYZE t",
    "CALL p ( )",
    "GRANT SELECT ON t TO u",
    "COMMENT ON TABLE t IS 'SELECT'",
    "EXECUTE write USING 1",
    "SELECT * FROM t , LATERAL ( SELECT * FROM TABLE ( pg.system.query ( 'x' ) ) )",
];
const GAPS: &[&str] =
    &[" ", "\n", "\t", "\r\n", "/**/", "/* SELECT ' */", "/* /* -- */", "-- SELECT \"\n", "--*/\r"];
const WRAPPERS: &[&str] = &[
    "@",
    "EXPLAIN @",
    "EXPLAIN ANALYZE @",
    "EXPLAIN (TYPE IO) @",
    "(@)",
    "SELECT 1; @",
    "WITH w AS (SELECT 1) @",
    "WITH w AS (@) SELECT 1",
    "IMMEDIATE",
];

proptest! {
    #![proptest_config(crate::seeded_properties())]

    #[test]
    fn no_write_is_ever_called_a_read(
        write in prop::sample::select(WRITES),
        gaps in prop::collection::vec((prop::sample::select(GAPS), any::<bool>()), 30),
        wrappers in prop::collection::vec(prop::sample::select(WRAPPERS), 0..4),
    ) {
        let spell = |word: &str, lower| if lower { word.to_lowercase() } else { word.to_owned() };
        let words = write.split(' ').zip(gaps);
        let mut sql: String = words.map(|(word, (gap, lower))| gap.to_owned() + &spell(word, lower)).collect();
        for wrapper in wrappers {
            sql = match wrapper {
                "IMMEDIATE" => format!("EXECUTE IMMEDIATE '{}'", sql.replace('\'', "''")),
                _ => wrapper.replace('@', &sql),
            };
        }
        prop_assert!(!facts(&sql).only_reads, "{}", sql);
    }

    #[test]
    fn any_text_is_survived(
        sql in r#"(password|s3://|@|:|SELECT |FROM |WITH |AS |TABLE |EXECUTE |IMMEDIATE |CALL |ALTER TABLE |RENAME TO |/\*|\*/|--|1e|é|[a0.,;=()\[\]'" \n]){0,30}"#,
    ) {
        let facts = facts(&sql);
        prop_assert!(!facts.only_reads || facts.kind != Kind::UNKNOWN);
        prop_assert!(in_session(|context| std::str::from_utf8(&without_secrets(sql.as_bytes(), context)).is_ok()));
        prop_assert!(String::from_utf8(mask_literals(sql.as_bytes())).is_ok());
    }
}

#[test]
fn a_key_folds_only_ascii_capitals() {
    for byte in 0..=255_u8 {
        assert_eq!(lexer::key(&[byte; 9]), u64::from_le_bytes([byte.to_ascii_lowercase(); 8]));
    }
}

#[test]
fn the_value_of_a_secret_name_and_the_login_of_a_url_are_masked() {
    // What stands between two bars is to be masked.
    for sql in [
        "CREATE TABLE t (a int) WITH (format = 'ORC', password = ¦'hunter2'¦, b = 1)",
        "CREATE SCHEMA s WITH (\"s3.aws-secret-key\" = ¦\"hunter2\"¦, dbPass = ¦hunter2¦)",
        "ALTER TABLE t SET PROPERTIES api_key = ¦'hun'¦ || ¦'ter2'¦, x = 'y'",
        "ALTER TABLE t EXECUTE p(size => '1GB', password => ¦'hunter2'¦)",
        "CREATE ROLE r PASSWORD ¦'hunter2'¦",
        "CREATE ROLE r WITH PASSWORD ¦hunter2¦",
        "SET SESSION hive.s3_secret_key = ¦'hunter2'¦",
        "SET SESSION hive.s3_secret_key = /* x */ ¦'hunter2¦",
        "SELECT * FROM u WHERE lower(password) = ¦'hunter2'¦ AND id = 7 OR token IN (¦'a'¦, ¦'b'¦) LIMIT 1",
        "INSERT INTO u (name, password) VALUES (¦'ann'¦, ¦'hunter2'¦)",
        "CREATE TABLE t WITH (extra = MAP(ARRAY['fs.secret'], ARRAY[¦'hunter2'¦]))",
        "EXECUTE login USING ¦'hunter2'¦, ¦7¦",
        "EXECUTE IMMEDIATE 'UPDATE t SET password = ?' USING ¦'hunter2'¦",
    ] {
        let pieces = sql.split('¦').enumerate();
        let expected: String = pieces.map(|(at, text)| if at % 2 == 1 { "'***'" } else { text }).collect();
        assert_eq!(masked(&sql.replace('¦', "")), expected);
    }
    for (sql, expected) in [
        (
            "CREATE SCHEMA s WITH (location = 's3://key:hun/ter2@b/p')",
            "CREATE SCHEMA s WITH (location = 's3://***@b/p')",
        ),
        (
            "SELECT 'jdbc:x://h:1/d?user=a&password=hunter2&b=c'",
            "SELECT 'jdbc:x://h:1/d?user=a&password=***&b=c'",
        ),
        ("SELECT 1 -- pwd: hunter2", "SELECT 1 -- pwd: ***"),
        ("SELECT '{\"a\": 1, \"apiKey\": \"hunter2\"}', 'b'", "SELECT '{\"a\": 1, \"apiKey\": ***', 'b'"),
        (
            "EXECUTE IMMEDIATE 'SET SESSION a.secret = ''hunter2'''",
            "EXECUTE IMMEDIATE 'SET SESSION a.secret = ''***'''",
        ),
        (
            "SELECT * FROM TABLE(p.system.query('ALTER USER a PASSWORD ''x'''))",
            "SELECT * FROM TABLE(p.system.query('ALTER USER a PASSWORD ***'))",
        ),
        (
            "USE a.b; CREATE CATALOG c USING x WITH (k = 'hunter2')",
            "USE a.b; CREATE CATALOG c USING x WITH (k = '***')",
        ),
    ] {
        assert_eq!(masked(sql), expected);
    }
    assert_eq!(property_without_secrets("hive.s3_secret_key", "hunter2"), "***");
    assert_eq!(property_without_secrets("spill_path", "s3://a:hunter2@b"), "s3://***@b");
    assert_eq!(start_of(b"SELECT 's3://key:hunter2@bucket'", 22), b"SELECT 's3");
}

#[test]
fn what_only_looks_like_a_secret_is_kept() {
    for sql in [
        "SELECT password, token FROM u JOIN v ON u.token = \"v\".\"token\" WHERE orderkey = 5 AND account_key = 7",
        "SELECT 1 FROM u WHERE token_count = 5 AND password_changed_at = DATE '2026-01-01' AND secretary = 'x'",
        "SELECT * FROM e WHERE kind IN ('password', 'login') AND token IN (SELECT t FROM x WHERE n = 1)",
        "SELECT 'https://h:8080/a@b', 'abfss://box@account.example/p', 'ann@example.com', 'forgot password link'",
        "CREATE TABLE t (password varchar(10), token bigint) WITH (format = 'ORC')",
        "SET SESSION AUTHORIZATION 'bob'",
        "EXECUTE read USING 'x'",
    ] {
        assert_eq!(masked(sql), sql);
    }
}

#[test]
fn a_result_is_unordered_only_if_it_surely_is() {
    let prepared = |_: &str| Some("SELECT a FROM t ORDER BY a".to_owned());
    let is_unordered =
        |sql: &str| analyze(sql.as_bytes(), &Context { prepared: &prepared, ..Context::NONE }).is_unordered();
    for sql in [
        "SELECT a FROM c.s.t order by a",
        "SELECT a FROM c.s.t WHERE a > 1. ORDER BY a",
        "(SELECT a FROM c.s.t ORDER /* */ BY a LIMIT 5)",
        "WITH u AS (TABLE c.s.t ORDER BY 1) SELECT * FROM u",
        "EXECUTE p",
        "EXECUTE IMMEDIATE 'VALUES 2, 1 ORDER BY 1'",
        "SHOW CATALOGS",
        "EXPLAIN SELECT 1",
    ] {
        assert!(!is_unordered(sql), "{sql}");
    }
    for sql in ["SELECT * FROM orders", r#"SELECT "order", 'ORDER BY' FROM c.s.t -- ORDER BY"#] {
        assert!(is_unordered(sql), "{sql}");
    }
}
