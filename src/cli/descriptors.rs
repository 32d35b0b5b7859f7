//! Room for many connections.

use anyhow::Context;

/// Costs 512 KiB in the kernel.
const PREPARED: u64 = 1 << 16;

pub fn make_room() -> anyhow::Result<()> {
    // Each query takes two descriptors, and the usual soft limit is 1,024.
    let limit = rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    // Linux doubles a process's table of descriptors as it fills, and with threads each doubling stalls the caller
    // for tens of milliseconds. Taking a high number once grows it now, instead of in the first burst of clients.
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), limit.min(PREPARED) as i32 - 1);
    Ok(())
}
