//! The lexer and `kill_query`, against real engines.

use std::collections::BTreeSet;

use segue::sql::{Context, analyze};

use crate::support::engines::real;
use crate::support::*;

const AWKWARD: &[&str] = &[
    "SELECT * FROM nation n, sf1.region AS r, \"tpch\" . \"tiny\" . \"PART\"",
    "SELECT 'FROM orders', \"name\" AS \"FROM part\" /* FROM customer */ FROM -- supplier\n nation",
    "WITH nation AS (SELECT * FROM region) SELECT * FROM nation",
    "WITH nation AS (SELECT * FROM nation) SELECT * FROM nation, tiny.region",
    "WITH a (k) AS (SELECT regionkey FROM region), region AS (SELECT * FROM a, part) SELECT * FROM region",
    "SELECT * FROM (WITH part AS (SELECT * FROM region) SELECT * FROM part) x, part",
    "WITH RECURSIVE t (n) AS (SELECT regionkey FROM region UNION ALL SELECT n + 1 FROM t WHERE n < 4) SELECT * FROM t",
    "SELECT extract(year FROM orderdate), substring(comment FROM 2 FOR 3), trim(BOTH 'x' FROM clerk) FROM orders",
    "SELECT name IS NOT DISTINCT FROM comment FROM nation ORDER BY name, comment",
    "SELECT (SELECT max(name) FROM region), ARRAY[1, 2] FROM nation WHERE nationkey IN (SELECT nationkey FROM supplier)",
    "SELECT * FROM ((nation JOIN region USING (regionkey)) LEFT JOIN supplier s ON s.comment = nation.name), part",
    "SELECT * FROM nation CROSS JOIN UNNEST(ARRAY[1, 2], ARRAY[3]) WITH ORDINALITY AS u (a, b, c), region",
    "SELECT * FROM nation n, LATERAL (SELECT name FROM region WHERE regionkey = n.regionkey) r",
    "SELECT * FROM (VALUES 1, 2) v (x), customer TABLESAMPLE BERNOULLI (50), part",
    "TABLE region UNION ALL (TABLE sf1.region) EXCEPT SELECT * FROM sf100.region",
    "SELECT count(*) FILTER (WHERE size > 1), rank() OVER w FROM part GROUP BY brand, type WINDOW w AS (ORDER BY brand)",
    "SELECT*FROM\"nation\"JOIN(SELECT*FROM region)USING(regionkey)WHERE'it''s'<>nation.name",
    "SELECT * FROM nation, system.runtime.nodes, jmx.current.\"java.lang:type=runtime\"",
    "CREATE TABLE memory.default.copy AS SELECT * FROM nation WITH DATA",
    "CREATE TABLE IF NOT EXISTS memory.\"default\".other (a) AS (WITH t AS (SELECT name FROM part) TABLE t)",
];

#[tokio::test]
async fn the_lexer_finds_the_tables_that_trino_plans_to_use() {
    let Some(url) = real(Trino).await else { return };
    let client = Client::new(&url, Trino).with("catalog", "tpch").with("schema", "tiny");
    for sql in AWKWARD {
        let explained = client.run(&format!("EXPLAIN (TYPE IO, FORMAT JSON) {sql}")).await;
        assert_eq!(explained.error(), "", "{sql}");
        let plan: Value = serde_json::from_str(explained.rows[0][0].as_str().unwrap()).unwrap();
        let inputs = plan["inputTableColumnInfos"].as_array().unwrap().iter().map(|input| &input["table"]);
        let tables = inputs.chain(plan.get("outputTable")).map(|table| {
            [&table["catalog"], &table["schemaTable"]["schema"], &table["schemaTable"]["table"]]
                .map(|part| part.as_str().unwrap().to_owned())
        });
        let tables: BTreeSet<_> = tables.collect();
        let facts = analyze(
            sql.as_bytes(),
            &Context { catalog: Some("tpch"), schema: Some("tiny"), ..Context::NONE },
        );
        assert_eq!(facts.catalogs, tables.iter().map(|[catalog, ..]| catalog.clone()).collect(), "{sql}");
        assert_eq!((facts.tables, facts.only_reads), (tables, plan.get("outputTable").is_none()), "{sql}");
    }
}

#[tokio::test]
async fn kill_query_reaches_real_engines() {
    for engine in [Trino, Presto] {
        let Some(url) = real(engine).await else { return };
        let decoy = Sim::start("decoy", engine);
        let config = format!(
            "probes: {{timeout: 60s}}\n{}  - {{name: real, url: '{url}', group: etl}}",
            backends(&[(&decoy, "")])
        );
        let segue = Segue::start(&config).await;
        let mut victim = segue
            .client(engine)
            .with("routing-group", "etl")
            .submit("SELECT * FROM tpch.sf100.lineitem")
            .await;
        victim.poll_until_rows().await;
        let killer = segue.client(engine).with("catalog", "system").with("schema", "runtime");
        assert_eq!(
            killer.run(&format!("call \"kill_query\"('{}' || '', 'enough')", victim.id)).await.error(),
            ""
        );
        assert_contains(&victim.finish().await.error(), "ADMINISTRATIVELY_KILLED");
    }
}
