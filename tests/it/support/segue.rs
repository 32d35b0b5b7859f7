//! A running `segue serve`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use tempfile::TempDir;

use super::{Client, Engine, Sim, Value, eventually, free_address, http, json, pki};

pub struct Segue {
    pub url: String,
    pub admin: String,
    pub address: SocketAddr,
    pub folder: TempDir,
    pub command: Command,
    process: Option<Child>,
}

pub fn segue_command(args: &[&str]) -> Command {
    command_of(Path::new(env!("CARGO_BIN_EXE_segue")), args)
}

fn command_of(binary: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(binary);
    command.args(args).env_remove("STATE_DIRECTORY");
    command
}

/// The `backends` section for simulators, each with any further settings.
pub fn backends(sims: &[(&Sim, &str)]) -> String {
    let lines =
        sims.iter().map(|(sim, more)| format!("  - {{name: {}, url: '{}', {more}}}\n", sim.name, sim.url));
    format!("backends:\n{}", lines.collect::<String>())
}

impl Segue {
    /// Not yet started. Unless `config` says otherwise, probes are frequent and patient.
    pub fn prepare(config: &str) -> Self {
        Self::prepare_with(Path::new(env!("CARGO_BIN_EXE_segue")), config)
    }

    pub fn prepare_with(binary: &Path, config: &str) -> Self {
        let (folder, address, admin) = (TempDir::new().unwrap(), free_address(), free_address());
        let probes = if config.contains("probes:") { "" } else { "probes: {interval: 100ms, timeout: 20s}" };
        std::fs::write(folder.path().join("segue.yml"), format!("threads: 2\n{probes}\n{config}")).unwrap();
        let mut command = command_of(binary, &["serve", "--config", "segue.yml", "--log-level", "debug"]);
        command
            .args(["--listen", &address.to_string(), "--admin-listen", &admin.to_string()])
            .current_dir(&folder);
        Self {
            url: format!("http://{address}"),
            admin: format!("http://{admin}"),
            address,
            folder,
            command,
            process: None,
        }
    }

    pub async fn start(config: &str) -> Self {
        let mut segue = Self::prepare(config);
        segue.launch().await;
        segue
    }

    /// On both listeners. Its folder has `ca.pem`, and a key with its certificate in `tls.pem`.
    pub async fn with_tls(config: &str) -> Self {
        let mut segue = Self::prepare(&format!(
            "tls: {{certificate: tls.pem}}\nadmin: {{tls: {{certificate: tls.pem}}}}\n{config}"
        ));
        std::fs::write(segue.file("tls.pem"), pki::issue()).unwrap();
        std::fs::write(segue.file("ca.pem"), pki::CA.pem()).unwrap();
        (segue.url, segue.admin) = (segue.url.replace("http", "https"), segue.admin.replace("http", "https"));
        segue.launch().await;
        segue.until_database_is(true).await;
        segue
    }

    /// Like `start`, and then waits for the database too.
    pub async fn on(config: &str) -> Self {
        let segue = Self::start(config).await;
        segue.until_database_is(true).await;
        segue
    }

    pub async fn until_database_is(&self, up: bool) {
        eventually("the database's state", async || self.metric("segue_database_up").await == f64::from(up))
            .await;
    }

    /// Waits until the filter finds exactly this many queries.
    pub async fn history(&self, filter: &str, count: usize) -> Vec<Value> {
        let mut found = Vec::new();
        eventually(&format!("history has {count} for {filter}"), async || {
            found =
                self.get(&format!("/api/v1/queries?{filter}")).await["queries"].as_array().unwrap().clone();
            found.len() == count
        })
        .await;
        found
    }

    /// Waits until usage has counted so many queries, under all keys together.
    pub async fn usage(&self, asked: &str, queries: i64) -> Vec<Value> {
        let mut rows = Vec::new();
        eventually(&format!("usage has {queries} for {asked}"), async || {
            rows = self.get(&format!("/api/v1/usage?{asked}")).await.as_array().unwrap().clone();
            rows.iter().map(|row| row["queries"].as_i64().unwrap()).sum::<i64>() == queries
        })
        .await;
        rows
    }

    /// The output of a command that calls this instance, which must succeed.
    pub async fn run(&self, args: &[&str]) -> String {
        let mut command = segue_command(args);
        command.args(["--admin", &self.admin]).current_dir(&self.folder);
        super::output_of(command).await
    }

    /// What such a command says as it fails.
    pub async fn fails(&self, args: &[&str]) -> String {
        let mut command = tokio::process::Command::from(segue_command(args));
        let output = command.args(["--admin", &self.admin]).current_dir(&self.folder).output().await.unwrap();
        assert!(!output.status.success(), "{args:?} succeeded");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    pub async fn in_front_of(sims: &[&Sim]) -> Self {
        Self::start(&backends(&sims.iter().map(|sim| (*sim, "")).collect::<Vec<_>>())).await
    }

    pub fn spawn(&mut self) {
        let log = std::fs::File::options().create(true).append(true).open(self.file("log")).unwrap();
        self.process = Some(self.command.stderr(log).spawn().unwrap());
    }

    pub async fn launch(&mut self) {
        self.spawn();
        self.wait_until_ready().await;
    }

    pub async fn wait_until_ready(&mut self) {
        for base in [self.admin.clone(), self.url.clone()] {
            eventually("Segue is ready", async || {
                assert!(self.process.as_mut().unwrap().try_wait().unwrap().is_none(), "Segue exited");
                let Ok(reply) = http().get(format!("{base}/readyz")).send().await else { return false };
                // Some tests start it with no database.
                reply.status() == 200 || reply.text().await.is_ok_and(|why| why.contains("never been read"))
            })
            .await;
        }
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn signal(&self, name: &str) {
        let pid = self.pid().to_string();
        assert!(Command::new("kill").args([&format!("-{name}"), &pid]).status().unwrap().success());
    }

    /// Waits for it to exit, which it must do without error.
    pub async fn exited(&mut self) {
        let process = self.process.as_mut().unwrap();
        eventually("Segue exits", async || process.try_wait().unwrap().is_some()).await;
        assert!(self.process.take().unwrap().wait().unwrap().success());
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.file("log")).unwrap_or_default()
    }

    pub fn client(&self, engine: Engine) -> Client {
        Client::new(&self.url, engine)
    }

    pub async fn get(&self, path: &str) -> Value {
        let reply = http().get(format!("{}{path}", self.admin)).send().await.unwrap();
        assert_eq!(reply.status(), 200, "{path}: {}", reply.text().await.unwrap());
        reply.json().await.unwrap()
    }

    /// Sends the body as `curl -d` does.
    pub async fn post(&self, path: &str, body: impl ToString) -> (u16, String) {
        let request = http()
            .post(format!("{}{path}", self.admin))
            .header("content-type", "application/x-www-form-urlencoded");
        let reply = request.body(body.to_string()).send().await.unwrap();
        (reply.status().as_u16(), reply.text().await.unwrap())
    }

    pub async fn post_ok(&self, path: &str, body: impl ToString) -> String {
        let (status, text) = self.post(path, body).await;
        assert_eq!(status, 200, "{path}: {text}");
        text
    }

    pub async fn add(&self, sim: &Sim) {
        self.post_ok("/gateway/backend/modify/add", json!({"name": sim.name, "proxyTo": sim.url})).await;
    }

    pub async fn status(&self, name: &str) -> Value {
        let statuses = self.get("/api/v1/backends").await;
        statuses.as_array().unwrap().iter().find(|status| status["name"] == name).cloned().unwrap_or_default()
    }

    pub async fn until_health(&self, name: &str, health: &str) {
        eventually(&format!("{name} is {health}"), async || self.status(name).await["health"] == health)
            .await;
    }

    /// The value of the series with exactly this name and these labels, or 0.
    pub async fn metric(&self, series: &str) -> f64 {
        let text = http().get(format!("{}/metrics", self.admin)).send().await.unwrap().text().await.unwrap();
        text.lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
            .unwrap_or(0.0)
    }
}

impl Drop for Segue {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("--- log of {}\n{log}", self.url);
            return;
        }
        // Every test doubles as a check of these.
        assert!(!log.contains("panicked"), "{log}");
        assert!(
            !log.contains(super::sim::SLUG_MARK) && !log.contains("hunter2"),
            "a secret was logged: {log}"
        );
    }
}
