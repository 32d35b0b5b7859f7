//! Real Trino and real Presto, each started once for the whole run.

use std::process::{Child, Command};

use tokio::sync::OnceCell;

use super::{Engine, cache_file, free_address, installed, on_exit, output_of, project_file};

pub struct Running {
    pub url: String,
    _stopper: Child,
}

impl Running {
    /// SIGKILL.
    pub async fn kill(&self) {
        let mut command = Command::new(project_file("scripts/engines"));
        command.args(["kill", self.url.rsplit(':').next().unwrap()]);
        output_of(command).await;
    }
}

/// The engine's URL, or `None` if it is not installed.
pub async fn real(engine: Engine) -> Option<String> {
    static ENGINES: [OnceCell<Running>; 2] = [OnceCell::const_new(), OnceCell::const_new()];
    installed(cache_file(&format!("engines/{engine}/opt")))?;
    Some(
        ENGINES[usize::from(engine == Engine::Trino)]
            .get_or_init(|| start(engine, &[], &[]))
            .await
            .url
            .clone(),
    )
}

/// A second cluster, which also has the catalog `extra`.
pub async fn with_extra_catalog(engine: Engine) -> Option<String> {
    static ENGINES: [OnceCell<Option<Running>>; 2] = [OnceCell::const_new(), OnceCell::const_new()];
    let start = || with_files(engine, &[("catalog/extra.properties", "connector.name=tpch")], "", &[]);
    Some(ENGINES[usize::from(engine == Engine::Trino)].get_or_init(start).await.as_ref()?.url.clone())
}

/// An engine of the caller's own, with these files in its `etc`, and these lines in its `config.properties`.
pub async fn with_files(
    engine: Engine,
    files: &[(&str, &str)],
    plugins: &str,
    lines: &[&str],
) -> Option<Running> {
    installed(cache_file(&format!("engines/{engine}/opt")))?;
    let etc = tempfile::TempDir::new().unwrap();
    std::fs::create_dir(etc.path().join("catalog")).unwrap();
    for (name, text) in files {
        std::fs::write(etc.path().join(name), text).unwrap();
    }
    Some(
        start(engine, &[("ENGINES_ETC", etc.path().to_str().unwrap()), ("ENGINES_PLUGINS", plugins)], lines)
            .await,
    )
}

pub async fn with_resource_groups(engine: Engine, settings: &str) -> Option<Running> {
    with_files(engine, &[("resource-groups.properties", settings)], "resource-group-managers", &[]).await
}

async fn start(engine: Engine, environment: &[(&str, &str)], lines: &[&str]) -> Running {
    let (script, port) = (project_file("scripts/engines"), free_address().port());
    let run = cache_file(&format!("engines/run/{port}"));
    let stopper = on_exit(&format!(r#""$1" kill {port}; rm -r "$2""#), &[&script, &run]);
    let mut command = Command::new(script);
    command.args(["start", &engine.to_string(), &port.to_string()]).env("ENGINES_TIMEOUT", "400");
    command.args(lines).envs(environment.iter().copied());
    output_of(command).await;
    Running { url: format!("http://127.0.0.1:{port}"), _stopper: stopper }
}
