//! Real Trino and real Presto, each started once for the whole run.

use std::process::{Child, Command};

use tokio::sync::OnceCell;

use super::{Engine, cache_file, free_address, installed, on_exit, output_of, project_file};

struct Running {
    url: String,
    _stopper: Child,
}

/// The engine's URL, or `None` if it is not installed.
pub async fn real(engine: Engine) -> Option<String> {
    static ENGINES: [OnceCell<Running>; 2] = [OnceCell::const_new(), OnceCell::const_new()];
    installed(cache_file(&format!("engines/{engine}/opt")))?;
    Some(ENGINES[engine as usize].get_or_init(|| start(engine)).await.url.clone())
}

async fn start(engine: Engine) -> Running {
    let (script, port) = (project_file("scripts/engines"), free_address().port());
    let run = cache_file(&format!("engines/run/{port}"));
    let stopper = on_exit(&format!(r#""$1" kill {port}; rm -r "$2""#), &[&script, &run]);
    let mut command = Command::new(script);
    command.args(["start", &engine.to_string(), &port.to_string()]).env("ENGINES_TIMEOUT", "400");
    output_of(command).await;
    Running { url: format!("http://127.0.0.1:{port}"), _stopper: stopper }
}
