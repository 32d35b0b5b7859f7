//! What the host decides of the defaults: how much memory Segue may take, and where it listens.

use std::fs::read_to_string;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::LazyLock;

use super::checker::{Checker, Problem};

/// With this much, every budget can be full at its usual size, beside the connections and the allocator's waste.
const AMPLE_MEMORY: u64 = 3 << 30;
const BIND: &str = "SEGUE_BIND";

/// The limit of the container or the systemd unit, if it is low enough to shrink the defaults.
pub static MEMORY_LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| {
    let groups = read_to_string("/proc/self/cgroup").ok()?;
    lowest_limit(&groups, Path::new("/sys/fs/cgroup")).filter(|limit| *limit < AMPLE_MEMORY)
});

/// The default for a budget that is `usual` when memory is ample.
pub(super) fn fitted(usual: usize) -> usize {
    MEMORY_LIMIT.map_or(usual, |limit| (usual as u64 * limit / AMPLE_MEMORY) as usize)
}

/// A group is bound by its ancestors too. In a container, the mount may begin at any of them.
fn lowest_limit(groups: &str, mount: &Path) -> Option<u64> {
    let mut limits = Vec::new();
    for line in groups.lines() {
        let (folder, files, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("", &["memory.max", "memory.high"][..], group),
            [_, "memory", group] => ("memory", &["memory.limit_in_bytes"][..], group),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let read = |file| read_to_string(mount.join(folder).join(group).join(file)).ok();
            limits.extend(files.iter().filter_map(|file| read(file)?.trim().parse::<u64>().ok()));
        }
    }
    limits.into_iter().min()
}

/// Where a listener is when the file does not say. The image sets the variable, since nothing reaches its loopback.
pub(super) fn default_address(checker: &mut Checker) -> IpAddr {
    let address = checker.variable(BIND).and_then(|text| {
        let address = text.trim().parse::<IpAddr>().ok();
        if address.is_none() {
            let message =
                "expected an IP address with no port, such as 0.0.0.0, in this variable of the environment"
                    .to_owned();
            checker.add(Problem { line: None, key: BIND.to_owned(), message });
        }
        address
    });
    address.unwrap_or(Ipv4Addr::LOCALHOST.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_of_a_group_and_its_ancestors_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("system.slice/memory.max", "900\n"),
            ("system.slice/segue.service/memory.max", "max\n"),
            ("system.slice/other.service/memory.high", "700\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
        ] {
            let file = mount.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, limit).unwrap();
        }
        let limit = |groups| lowest_limit(groups, mount.path());
        assert_eq!(limit("0::/system.slice/segue.service\n"), Some(900));
        assert_eq!(limit("0::/system.slice/other.service\n"), Some(700));
        assert_eq!(limit("5:cpu,cpuacct:/docker/ab\n4:memory:/docker/ab\n0::/\n"), Some(500));
        assert_eq!(limit("0::/user.slice\n"), None);
    }
}
