//! Real clients are part-way through their results when a real coordinator is killed.

use std::process::{Command, Stdio};

use futures::future::join_all;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::real_engines::java_class;
use crate::support::engines::{real, with_files};
use crate::support::*;

/// Three times `tpch.tiny.lineitem`, so that every row has duplicates. That is 26 MB.
const ROWS: u64 = 180_525;
const UNORDERED: &str = "SELECT * FROM memory.default.resumed";
/// Presto has too little memory here to sort every column.
const ORDERED: &str = "SELECT orderkey, linenumber, shipdate, commitdate, receiptdate, comment \
    FROM memory.default.resumed ORDER BY orderkey, linenumber";
const CHANGED: &str = "SELECT * FROM memory.default.resumed CROSS JOIN memory.default.version";

/// A running read.py or Read.java.
struct Reader {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Reader {
    fn start(command: Command) -> Self {
        let mut command = tokio::process::Command::from(command);
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    async fn ask(&mut self, line: &str) -> Value {
        self.process.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
        serde_json::from_str(&self.output.next_line().await.unwrap().unwrap()).unwrap()
    }
}

fn python(engine: Engine) -> Option<Command> {
    let mut command = Command::new(installed(cache_file("python/bin/python"))?);
    command.arg(project_file("tests/clients/read.py")).arg(if engine == Trino {
        "trino"
    } else {
        "prestodb"
    });
    Some(command)
}

async fn kill_9_loses_no_row(engine: Engine) -> Option<()> {
    let (survivor, victim) = tokio::join!(real(engine), with_files(engine, &[], "", &[]));
    let (survivor, victim) = (survivor?, victim?);
    // The two clusters store the rows in different orders.
    for (url, order, version) in [(&victim.url, "orderkey", 1), (&survivor, "comment", 2)] {
        let copies = ["SELECT * FROM tpch.tiny.lineitem"; 3].join(" UNION ALL ");
        for sql in [
            format!("CREATE TABLE memory.default.resumed AS {copies} ORDER BY {order} LIMIT {ROWS}"),
            format!("CREATE TABLE memory.default.version AS SELECT {version} AS version"),
        ] {
            assert_eq!(Client::new(url, engine).run(&sql).await.error(), "");
        }
    }
    let segue = Segue::on(&format!(
        "probes: {{timeout: 60s}}\nbackends: [{{name: victim, url: '{}'}}, {{name: survivor, url: '{survivor}'}}]",
        victim.url
    ))
    .await;
    segue.post_ok("/gateway/backend/deactivate/survivor", "").await;

    let seed = std::env::var("RESUME_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, mut reads) = (fastrand::Rng::with_seed(seed), Vec::new());
    for sql in [UNORDERED, ORDERED, CHANGED] {
        for program in [python(engine)?, java_class(engine, "Read")?] {
            // A client and Segue each hold a page more than has been read, and the rest must still be on the cluster.
            reads.push((Reader::start(program), sql, random.u64(1..ROWS * 2 / 3)));
        }
    }
    join_all(reads.iter_mut().map(async |(reader, sql, pause_at)| {
        assert_eq!(reader.ask(&format!("{} {pause_at} {sql}", segue.url)).await, json!({"paused": true}));
    }))
    .await;
    victim.kill().await;
    segue.post_ok("/gateway/backend/activate/survivor", "").await;

    for (reader, sql, pause_at) in &mut reads {
        let through = reader.ask("").await;
        if *sql == CHANGED {
            assert_contains(&through["error"].to_string(), "its result has changed");
            assert_eq!(through["version"], 1, "a row of the second run was mixed in");
            continue;
        }
        let mut direct = reader.ask(&format!("{survivor} 0 {sql}")).await;
        assert_eq!(direct["rows"], ROWS);
        if *sql == UNORDERED {
            assert_ne!(direct["inOrder"], through["inOrder"], "the order was the same after all");
            direct["inOrder"] = through["inOrder"].clone();
        }
        assert_eq!(through, direct, "paused at {pause_at}");
    }
    assert_eq!(segue.metric(r#"segue_reads_resumed_total{group="adhoc"}"#).await, 4.0);
    assert_eq!(segue.metric(r#"segue_reads_not_resumed_total{group="adhoc",reason="changed"}"#).await, 2.0);
    Some(())
}

#[tokio::test]
async fn on_trino() {
    kill_9_loses_no_row(Trino).await;
}

#[tokio::test]
async fn on_presto() {
    kill_9_loses_no_row(Presto).await;
}
