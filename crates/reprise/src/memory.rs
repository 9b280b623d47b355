//! How much memory this process can still use.

use std::path::Path;

/// Assumed where the system does not say.
const FALLBACK: u64 = 4 << 30;

/// [`measured`], or else a guess.
pub fn at_hand() -> u64 {
    measured().unwrap_or(FALLBACK)
}

/// Bytes that are free or reclaimable, within the limits of the process's control groups.
pub fn measured() -> Option<u64> {
    let mut system = sysinfo::System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    let available = Some(system.available_memory()).filter(|&bytes| bytes > 0);
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_room(Path::new("/sys/fs/cgroup"), &membership).into_iter().chain(available).min()
}

/// The least room in the process's groups and their ancestors. `sysinfo` sees the root group only, and
/// counts the page cache as used.
fn cgroup_room(root: &Path, membership: &str) -> Option<u64> {
    let rooms = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, limit, used) = match controllers {
            "" => (root.to_owned(), "memory.max", "anon "),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes", "total_rss ")
            }
            _ => return None,
        };
        let room = |group: &Path| {
            let read = |name| std::fs::read_to_string(root.join(group).join(name)).ok();
            let limit: u64 = read(limit)?.trim().parse().ok()?;
            let stat = read("memory.stat").unwrap_or_default();
            let used = stat.lines().find_map(|line| line.strip_prefix(used)?.parse().ok());
            Some(limit.saturating_sub(used.unwrap_or(0)))
        };
        Path::new(group).ancestors().filter_map(room).min()
    });
    rooms.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_decides_in_both_versions() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("a/memory.max", "1000\n"),
            ("a/memory.stat", "anon 300\nfile 600\n"),
            ("a/b/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
            ("memory/memory.stat", "rss 1\ntotal_rss 100\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        assert_eq!(cgroup_room(root.path(), "0::/a/b\n"), Some(700));
        assert_eq!(cgroup_room(root.path(), "5:cpu:/a\n4:memory:/docker/x\n"), Some(400));
        assert_eq!(cgroup_room(root.path(), "0::/\n"), None);
    }
}
