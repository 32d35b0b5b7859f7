//! Runs a hook. An error follows the words "its start hook" in a sentence, and holds no secret.

use std::fs::File;
use std::os::fd::RawFd;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use command_fds::{CommandFdExt, FdMapping};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::timeout;

use crate::config::{Hook, Secret};
use crate::fleet::Member;

/// The rest of Segue's environment may hold its passwords.
const PASSED_ON: [&str; 3] = ["PATH", "HOME", "LANG"];
const MAX_COMPLAINT: usize = 1000;
const TOO_SLOW: &str = "did not end within scaling.start_timeout";

/// `listeners` stay open across `exec` for Segue's successor, so a command must be kept from them.
pub async fn run(hook: &Hook, member: &Member, within: Duration, listeners: &[RawFd]) -> Result<()> {
    match hook {
        Hook::Command { words, folder } => run_command(words, folder, member, within, listeners).await,
        Hook::Call { url, method, headers, body, ca } => {
            let mut request =
                crate::upstream::web_client_trusting(ca.as_deref()).build()?.request(method.clone(), &url.0);
            if let Some(Secret(body)) = body {
                request = request.header("content-type", "application/json").body(body.clone());
            }
            let sent =
                timeout(within, request.headers(headers.clone()).send()).await.ok().context(TOO_SLOW)?;
            let status = sent.map_err(reqwest::Error::without_url).context("got no answer")?.status();
            ensure!(status.is_success(), "got {status}");
            Ok(())
        }
    }
}

async fn run_command(
    words: &[Secret],
    folder: &Path,
    member: &Member,
    within: Duration,
    listeners: &[RawFd],
) -> Result<()> {
    let (program, arguments) = words.split_first().context("is empty")?;
    let mut command = Command::new(&program.0);
    command
        .args(arguments.iter().map(|word| &word.0))
        .current_dir(Path::new(".").join(folder))
        .process_group(0);
    command.env_clear().envs(PASSED_ON.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.env("SEGUE_BACKEND", member.name()).env("SEGUE_GROUP", &member.group);
    let blank =
        |fd: &RawFd| anyhow::Ok(FdMapping { parent_fd: File::open("/dev/null")?.into(), child_fd: *fd });
    command.as_std_mut().fd_mappings(listeners.iter().map(blank).collect::<Result<_>>()?)?;
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().context("cannot be run")?;
    let (mut errors, mut complaint) = (child.stderr.take().context("has no standard error")?, Vec::new());

    // A program that the hook leaves running may keep the pipe open, so its end is not waited for.
    let listen = async {
        while errors.read_buf(&mut complaint).await.is_ok_and(|size| size > 0) {
            complaint.drain(..complaint.len().saturating_sub(MAX_COMPLAINT));
        }
        std::future::pending().await
    };
    let status =
        tokio::select! { biased; never = listen => never, status = timeout(within, child.wait()) => status };
    if let Some(leader) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        let _ = kill_process_group(leader, Signal::KILL);
    }
    let status = status.ok().context(TOO_SLOW)??;
    if !status.success() && !complaint.is_empty() {
        tracing::warn!(
            backend = member.name(),
            "its hook said: {:?}",
            String::from_utf8_lossy(&complaint).trim()
        );
    }
    ensure!(status.success(), "ended with {status}");
    Ok(())
}
