//! Room for many connections.

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Costs 512 KiB in the kernel.
const PREPARED: u64 = 1 << 16;

pub fn make_room() -> anyhow::Result<()> {
    // Each query takes two descriptors, and the usual soft limit is 1,024.
    let limit = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit })
        .context("cannot raise the limit on open files")?;
    let highest = limit.unwrap_or(PREPARED).min(PREPARED) - 1;
    // Linux doubles a process's table of descriptors as it fills, and with threads each doubling stalls the caller
    // for tens of milliseconds. Taking a high number once grows it now, instead of in the first burst of clients.
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), highest as i32);
    Ok(())
}
