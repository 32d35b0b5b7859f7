//! Starting a successor from the binary that is now on disk, and being one.
//!
//! The successor inherits the listeners, reads the handover on standard input, and writes a line on
//! standard output when it is about to accept.

use std::io::{BufRead, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::process::{Child, ChildStdin, Command};

use super::listeners::INHERITED;
use crate::clock::{self, Millis};
use crate::query::Queries;
use crate::replication::handover;

const READY: &str = "segue is ready to take over";
const WAIT_FOR_SUCCESSOR: Duration = Duration::from_secs(60);

pub struct Successor {
    pub pid: u32,
    input: BufWriter<ChildStdin>,
    told_up_to: Millis,
}

impl Successor {
    pub async fn start(descriptors: &str, queries: &Queries) -> anyhow::Result<Self> {
        ensure!(
            std::process::id() != 1,
            "a container ends with its first process; replace the container instead"
        );
        // By the name that this process was started under, since its own file has been replaced.
        let mut arguments = std::env::args_os();
        let mut command = Command::new(arguments.next().context("this process has no name")?);
        command.args(arguments).env(INHERITED, descriptors).env_remove("WATCHDOG_PID");
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("it cannot be run")?;
        let problem =
            match tokio::time::timeout(WAIT_FOR_SUCCESSOR, Self::await_ready(&mut child, queries)).await {
                Ok(Some(successor)) => return Ok(successor),
                Ok(None) => "it stopped before it was ready",
                Err(_) => "it was not ready within 60 s",
            };
        let _ = child.kill().await;
        bail!(problem)
    }

    async fn await_ready(child: &mut Child, queries: &Queries) -> Option<Self> {
        let mut successor =
            Self { pid: child.id()?, input: BufWriter::new(child.stdin.take()?), told_up_to: 0 };
        successor.tell(queries).await;
        let line = BufReader::new(child.stdout.take()?).lines().next_line().await.ok()??;
        (line == READY).then_some(successor)
    }

    /// Passes on what has changed since the last call.
    pub async fn tell(&mut self, queries: &Queries) {
        let since = std::mem::replace(&mut self.told_up_to, clock::now() - 100);
        let writing = async {
            for line in handover::lines(queries, since) {
                self.input.write_all(&line).await?;
            }
            self.input.flush().await
        };
        let _ = tokio::time::timeout(WAIT_FOR_SUCCESSOR / 4, writing).await;
    }
}

pub fn is_successor() -> bool {
    std::env::var_os(INHERITED).is_some()
}

pub fn inherit(queries: Arc<Queries>) {
    std::thread::spawn(move || {
        for line in std::io::stdin().lock().lines().map_while(Result::ok) {
            // The error could quote a credential.
            if handover::inherit(&queries, &line).is_err() {
                tracing::warn!("a query from the previous process cannot be read");
            }
        }
    });
}

pub fn announce_ready() -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{READY}")
}
