//! Each statement of the newest grammars, with its kind and its names. The defaults are `c` and `s`.

use super::*;

/// A statement, its kind, and its tables. One that has no table lists its schemas, or else its catalogs.
const STATEMENTS: &str = r#"
WITH SESSION a = 1, x.b = ARRAY['y'] SELECT * FROM t | Query | c.s.t
WITH SESSION a = 1 WITH u AS (TABLE t) (SELECT * FROM u) | Query | c.s.t
WITH session AS (SELECT 1 FROM t) SELECT * FROM session | Query | c.s.t
WITH FUNCTION f(x timestamp WITH TIME ZONE) RETURNS int RETURN extract(day FROM x) SELECT f(a) FROM t | Query | c.s.t
WITH FUNCTION f() RETURNS int BEGIN DECLARE x int; SET x = 1; RETURN x; END, FUNCTION g() RETURNS int RETURN 2 WITH u AS (TABLE t) TABLE u | Query | c.s.t
WITH SESSION a = 1 WITH FUNCTION f() RETURNS int LANGUAGE PYTHON WITH (handler = 'f') AS $$ from x import y # it's $$ SELECT f() FROM t | Query | c.s.t
SELECT * FROM t CROSS JOIN NEAREST (FROM u WHERE u.k = t.k MATCH u.at <= t.at), v | Query | c.s.t c.s.u c.s.v
SELECT * FROM t PIVOT (sum(a) FOR b IN (1, 2) GROUP BY d) AS p, u | Query | c.s.t c.s.u
SELECT [1, 2], overlay(a PLACING b FROM 2), date::parse(a), a.upper() FROM t GROUP BY AUTO UNION CORRESPONDING TABLE u | Query | c.s.t c.s.u
SELECT * FROM t FOR VERSION AS OF 5, u MATCH_RECOGNIZE (PATTERN (a+ b{2,} c*) DEFINE a AS x > 1) | Query | c.s.t c.s.u
SELECT * FROM TABLE(k.system.query(query => 'x')), TABLE(system.sequence(1)) | Query | c.system.sequence k.system.query
SELECT * FROM TABLE(exclude_columns(input => TABLE(t), columns => DESCRIPTOR(a))) | Query | c.s.t
INSERT INTO t@audit SELECT * FROM u | Insert | c.s.t c.s.u
INSERT INTO x."t@y" @ "b" WITH FUNCTION f() RETURNS int BEGIN RETURN 1; END SELECT f() FROM u | Insert | c.s.u c.x.t@y
UPDATE k.x.t@b SET a = (SELECT 1 FROM u) | Update | c.s.u k.x.t
DELETE FROM "t"@b WHERE a | Delete | c.s.t
MERGE INTO t@b a USING u ON a.k = u.k WHEN MATCHED THEN DELETE | Merge | c.s.t c.s.u
CREATE OR REPLACE TABLE t WITH (a = 1) AS TABLE u WITH NO DATA | CreateTableAsSelect | c.s.t c.s.u
CREATE TABLE IF NOT EXISTS t (a array<int>, LIKE u INCLUDING PROPERTIES) | CreateTable | c.s.t c.s.u
CREATE MATERIALIZED VIEW t GRACE PERIOD INTERVAL '1' DAY WHEN STALE FAIL AS SELECT * FROM u | CreateMaterializedView | c.s.t c.s.u
CREATE VIEW t SECURITY INVOKER AS SELECT * FROM u | CreateView | c.s.t c.s.u
REFRESH MATERIALIZED VIEW t | RefreshMaterializedView | c.s.t
TRUNCATE TABLE t | TruncateTable | c.s.t
ANALYZE t WITH (columns = ARRAY['a']) | Analyze | c.s.t
DROP TABLE IF EXISTS t | DropTable | c.s.t
DROP VIEW t | DropView | c.s.t
DROP MATERIALIZED VIEW t | DropMaterializedView | c.s.t
ALTER TABLE IF EXISTS k.x.t RENAME TO y.u | RenameTable | k.x.t k.y.u
ALTER VIEW t RENAME TO u | RenameView | c.s.t c.s.u
ALTER MATERIALIZED VIEW t RENAME TO u | RenameMaterializedView | c.s.t c.s.u
ALTER TABLE t RENAME COLUMN a TO b | RenameColumn | c.s.t
ALTER TABLE t ADD COLUMN a int | AddColumn | c.s.t
ALTER TABLE t DROP COLUMN a | DropColumn | c.s.t
ALTER TABLE t ALTER COLUMN a.b SET DATA TYPE int | SetColumnType | c.s.t
ALTER TABLE t ALTER COLUMN a SET DEFAULT 1 | SetDefaultValue | c.s.t
ALTER TABLE t ALTER COLUMN a DROP DEFAULT | DropDefaultValue | c.s.t
ALTER TABLE t ALTER COLUMN a DROP NOT NULL | DropNotNullConstraint | c.s.t
ALTER TABLE t ALTER a SET NOT NULL | AlterColumnNotNull | c.s.t
ALTER TABLE t ADD CONSTRAINT k PRIMARY KEY (a) | AddConstraint | c.s.t
ALTER TABLE t DROP CONSTRAINT k | DropConstraint | c.s.t
ALTER TABLE t SET PROPERTIES a = 1 | SetProperties | c.s.t
ALTER TABLE t SET AUTHORIZATION u | SetAuthorizationStatement | c.s.t
ALTER MATERIALIZED VIEW t SET AUTHORIZATION u | SetAuthorizationStatement | c.s.t
ALTER SCHEMA x SET AUTHORIZATION u | SetAuthorizationStatement | c.x
ALTER TABLE t EXECUTE optimize WHERE a > 1 | TableExecute | c.s.t
ALTER MATERIALIZED VIEW t EXECUTE optimize | MaterializedViewExecute | c.s.t
ALTER VIEW t REFRESH | RefreshView | c.s.t
CREATE OR REPLACE BRANCH b WITH (a = 1) IN TABLE t FROM main | CreateBranch | c.s.t
DROP BRANCH IF EXISTS b IN TABLE t | DropBranch | c.s.t
ALTER BRANCH b IN TABLE t FAST FORWARD TO d | FastForwardBranch | c.s.t
SHOW BRANCHES FROM TABLE t | ShowBranches | c.s.t
ALTER TABLE t CREATE OR REPLACE BRANCH 'b' | CreateBranch | c.s.t
ALTER TABLE t DROP TAG 'b' | DropTag | c.s.t
CREATE VECTOR INDEX i ON t (a) | CreateVectorIndex | c.s.t
COMMENT ON MATERIALIZED VIEW t IS 'x' | Comment | c.s.t
COMMENT ON COLUMN x.t.a IS 'x' | Comment | c.x.t
GRANT SELECT, INSERT ON BRANCH b IN TABLE t TO u | Grant | c.s.t
REVOKE GRANT OPTION FOR SELECT ON t FROM u | Revoke | c.s.t
DENY DELETE ON SCHEMA x TO u | Deny | c.x
SHOW GRANTS ON TABLE t | ShowGrants | c.s.t
SHOW GRANTS | ShowGrants |
GRANT r TO u | GrantRoles |
REVOKE ADMIN OPTION FOR r FROM u | RevokeRoles |
CREATE ROLE r WITH ADMIN u | CreateRole |
DROP ROLE r | DropRole |
SET ROLE ALL | SetRole |
CREATE CATALOG k USING tpch | CreateCatalog | k
DROP CATALOG k | DropCatalog | k
CREATE SCHEMA k.x | CreateSchema | k.x
DROP SCHEMA x CASCADE | DropSchema | c.x
ALTER SCHEMA k.x RENAME TO y | RenameSchema | k.x k.y
USE k.x | Use | k.x
CALL k.x.p(1) | Call | k.x
CREATE FUNCTION k.x.f() RETURNS int BEGIN RETURN 1; END | CreateFunction |
DROP TEMPORARY FUNCTION f | DropFunction |
ALTER FUNCTION f CALLED ON NULL INPUT | AlterFunction |
CREATE TYPE k.x.y AS (a int) | CreateType |
SHOW CREATE MATERIALIZED VIEW t | ShowCreate | c.s.t
SHOW CREATE SCHEMA x | ShowCreate | c.x
SHOW TABLES | ShowTables | c.s
SHOW SCHEMAS IN k LIKE 'a' | ShowSchemas | k
SHOW COLUMNS FROM t | ShowColumns | c.s.t
SHOW STATS FOR (SELECT * FROM t) | ShowStats | c.s.t
SHOW FUNCTIONS FROM k.x | ShowFunctions |
SHOW CURRENT ROLES | ShowRoles |
DESCRIBE OUTPUT (SELECT * FROM t) | DescribeOutput | c.s.t
EXPLAIN (TYPE IO) WITH SESSION a = 1 TABLE t | Explain | c.s.t
PREPARE p FROM DELETE FROM t | Prepare | c.s.t
SET SESSION AUTHORIZATION u | SetSessionAuthorization |
SET TIME ZONE LOCAL | SetTimeZone |
START TRANSACTION ISOLATION LEVEL SERIALIZABLE, READ ONLY | StartTransaction |
{"query": "EXECUTE p", "preparedStatements": {"p": "INSERT INTO t SELECT 1"}} | Insert | c.s.t
"#;

fn facts(sql: &str) -> Facts {
    let prepared = |_: &str| Some("SELECT 1 FROM t".to_owned());
    analyze(sql.as_bytes(), &Context { catalog: Some("c"), schema: Some("s"), prepared: &prepared })
}

#[test]
fn every_statement_has_its_kind_and_its_names() {
    for line in STATEMENTS.trim().lines() {
        let facts = facts(line.split(" |").next().unwrap());
        let schemas = facts.schemas.iter().map(|parts| parts.join(".")).collect();
        let names = [facts.table_names(), schemas, facts.catalogs.iter().cloned().collect()];
        let names = names.into_iter().find(|names| !names.is_empty()).unwrap_or_default().join(" ");
        assert!(line.ends_with(format!(" | {} | {names}", facts.kind.name).trim_end()), "{line}: {facts:?}");
        assert_eq!(facts.problem, None, "{line}");
        let reading_kinds = ["| Query", "| Show", "| Describe", "| Explain"];
        let is_read = reading_kinds.iter().any(|kind| line.contains(kind)) && !line.contains("TABLE(");
        assert_eq!(facts.only_reads, is_read, "{line}");
    }
}

#[test]
fn a_write_cannot_hide_behind_a_function_or_a_session() {
    for sql in [
        "WITH SESSION a = 1 INSERT INTO t SELECT 1",
        "WITH FUNCTION f() RETURNS int RETURN 1; DELETE FROM t WHERE a IN (SELECT 1)",
        "WITH FUNCTION f() RETURNS int AS $$ SELECT 1",
        "WITH SESSION a = 1 UPDATE t SET a = (SELECT 1)",
        "WITH SESSION a = 1 CALL p()",
        r#"{"query": "SELECT 1", "session": {"transactionId": "x"}}"#,
    ] {
        assert!(!facts(sql).only_reads, "{sql}");
    }
}

#[test]
fn a_statement_that_lacks_an_operand_does_not_count_as_parsed() {
    for sql in [
        "SELECT * FROM table WHERE column = ",
        "SELECT * FROM",
        "SELECT a, FROM t",
        "SELECT f(a,)",
        "SELECT * FROM t WHERE a AND",
    ] {
        assert!(facts(sql).problem.is_some(), "{sql}");
    }
}

#[test]
fn the_inner_text_is_what_is_executed() {
    for (sql, inner) in [
        ("EXECUTE p USING 1", Some("SELECT 1 FROM t")),
        ("EXECUTE IMMEDIATE 'SELECT ''a'''", Some("SELECT 'a'")),
        (r#"{"query": "SELECT 2"}"#, Some("SELECT 2")),
        ("EXPLAIN EXECUTE p", None),
        ("SELECT 1", None),
    ] {
        assert_eq!(facts(sql).inner_text.as_deref(), inner);
    }
}
