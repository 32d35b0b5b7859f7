//! Each family's real clients on the other engine, against the same clients on their own.

use crate::real_engines::{java_program, script};
use crate::support::engines::real;
use crate::support::*;

const TYPES: &str = r#"SELECT 9223372036854775807, -9223372036854775807, CAST(1 AS tinyint), 1.7976931348623157e308, nan(), -infinity(),
    REAL '0.1', DECIMAL '12345678901234567890.123456789', true, CAST(NULL AS bigint), 'é"\[', CAST('a' AS char(2)), X'00ff',
    DATE '2026-12-31', TIME '01:02:03.456', TIMESTAMP '2026-12-31 01:02:03.456', TIMESTAMP '2026-12-31 01:02:03.456 UTC', JSON '{"a":[1]}',
    ARRAY[9223372036854775807, NULL], ARRAY[nan(), 1e-7], ARRAY[X'01'], ARRAY[DECIMAL '0.10'], ARRAY[ARRAY[DATE '2026-01-01'], ARRAY[]],
    CAST(NULL AS array(bigint)), MAP(ARRAY['k "1"'], ARRAY[ARRAY['é', '}']]), MAP(ARRAY[1], ARRAY[MAP(ARRAY[2], ARRAY[true])]),
    CAST(MAP() AS map(bigint, bigint)), ROW(1, 'a'), ARRAY[MAP(ARRAY['a'], ARRAY[1])],
    CAST(ROW(1, ARRAY[ROW('x', NULL)]) AS row(id bigint, items array(row(name varchar, price decimal(5, 2)))))"#;

async fn compare(family: Engine) {
    let other = family.counterpart().unwrap();
    let (Some(own), Some(translated)) = (real(family).await, real(other).await) else { return };
    let segue =
        Segue::start(&format!("probes: {{timeout: 60s}}\nbackends: [{{name: real, url: '{translated}'}}]"))
            .await;
    let mut scenario: Value =
        serde_json::from_slice(&std::fs::read(project_file("tests/clients/scenario.json")).unwrap()).unwrap();
    scenario["values"] = TYPES.into();
    scenario["large"] =
        "SELECT orderkey, ARRAY[linenumber], comment FROM tpch.tiny.lineitem ORDER BY orderkey, linenumber"
            .into();
    let file = segue.file("scenario.json");
    std::fs::write(&file, scenario.to_string()).unwrap();
    let python = |url: &str| {
        script(
            "python/bin/python",
            "scenario.py",
            if family == Trino { "trino" } else { "prestodb" },
            url,
            &file,
        )
    };
    for program in [&python as &dyn Fn(&str) -> _, &|url| java_program(family, url, &file)] {
        let (Some(direct), Some(through)) = (program(&own), program(&segue.url)) else { return };
        let [direct, through]: [Value; 2] = [output_of(direct).await, output_of(through).await]
            .map(|text| serde_json::from_str(&text).unwrap());
        for part in ["values", "large", "parameters", "transaction", "cancelled"] {
            assert!(!direct[part].is_null());
            assert_eq!(through[part], direct[part], "{part}");
        }
        assert_contains(&through["error"].to_string(), "no_such_table");
    }
}

#[tokio::test]
async fn trinos_clients_on_presto() {
    compare(Trino).await;
}

#[tokio::test]
async fn prestos_clients_on_trino() {
    compare(Presto).await;
}
