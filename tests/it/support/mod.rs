mod client;
pub mod database;
pub mod directory;
pub mod engines;
pub mod pki;
mod segue;
mod sim;
mod sim_cluster;
mod sim_pages;

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

pub use ::segue::engine::Engine::{self, Presto, Trino};
pub use client::{Client, Query, http, raw_exchange};
pub use segue::{Segue, backends, segue_command};
pub use serde_json::{Value, json};
pub use sim::{Fault, SLUG_MARK, Seen, Sim};

/// Lets the tests call admin routes on the query port too.
pub const LOOPBACK_ADMIN: &str = "admin: {allow_networks: [{network: 127.0.0.1, role: admin}]}\n";

/// Below the ephemeral range, so that no outgoing connection takes it before its server binds.
pub fn free_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    loop {
        let offset = (std::process::id() as u16 % 12 * 1000 + NEXT.fetch_add(1, Ordering::Relaxed)) % 12_000;
        let address = SocketAddr::from(([127, 0, 0, 1], 20_000 + offset));
        // It does not listen, since a child that another test is starting may hold a copy for a moment.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        if socket.set_reuseaddr(true).and_then(|()| socket.bind(address)).is_ok() {
            return address;
        }
    }
}

/// The URL of a server that answers every request with `handler`.
pub async fn serve<T: 'static>(handler: impl axum::handler::Handler<T, ()>) -> String {
    let listener = tokio::net::TcpListener::bind(free_address()).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let service = hyper_util::service::TowerToHyperService::new(axum::Router::new().fallback(handler));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let stream = hyper_util::rt::TokioIo::new(stream);
            tokio::spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(stream, service.clone()),
            );
        }
    });
    url
}

/// The deadline only ends a test that has failed. It measures nothing.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds().await {
        assert!(Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

pub fn project_file(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Where scripts/setup installs things.
pub fn cache_file(path: &str) -> PathBuf {
    let default = || std::env::home_dir().unwrap().join(".cache/segue");
    std::env::var_os("SEGUE_CACHE").map_or_else(default, PathBuf::from).join(path)
}

/// `None` skips the test, which in CI is a failure.
pub fn installed(path: PathBuf) -> Option<PathBuf> {
    if path.exists() {
        return Some(path);
    }
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{} is not installed", path.display());
    // Written directly, because the harness hides what a passing test prints.
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {} is not installed", path.display());
    None
}

/// Runs `script` with these arguments when the result's input closes, even if the tests are killed.
pub fn on_exit(script: &str, arguments: &[&std::path::Path]) -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("trap '' INT; read _; {script}"), "sh"]).args(arguments);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// The command's output, if it succeeds.
pub async fn output_of(command: Command) -> String {
    let described = format!("{command:?}");
    let mut command = tokio::process::Command::from(command);
    let output = tokio::time::timeout(Duration::from_secs(450), command.kill_on_drop(true).output()).await;
    let output = output.unwrap_or_else(|_| panic!("{described} did not end")).unwrap();
    assert!(
        output.status.success(),
        "{described}: {}",
        String::from_utf8_lossy(&[output.stdout.as_slice(), &output.stderr].concat())
    );
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
