//! How many threads a model gets unless it is told.

use std::collections::HashSet;
use std::fs::read_to_string;
use std::path::Path;

/// One for each physical performance core that the process may use. Two threads on a core share its vector
/// units, and each job of a step would end on a slow core.
pub fn default_threads() -> usize {
    // This knows of the process's quota too.
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    let cores = fast_cores(Path::new("/")).or_else(sysinfo::System::physical_core_count);
    cores.map_or(allowed, |cores| cores.clamp(1, allowed))
}

/// By Linux's files under `root`.
fn fast_cores(root: &Path) -> Option<usize> {
    let read = |path: &str| read_to_string(root.join(path)).ok();
    let about = |cpu: usize, file| read(&format!("sys/devices/system/cpu/cpu{cpu}/{file}"));
    let status = read("proc/self/status")?;
    let allowed = cpus(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?)?;
    // Intel lists its efficiency cores. Arm gives each core a capacity.
    let efficient =
        read("sys/devices/cpu_atom/cpus").and_then(|list| cpus(&list)).unwrap_or_default();
    let capacity = |cpu| match about(cpu, "cpu_capacity") {
        _ if efficient.contains(&cpu) => 0,
        text => text.and_then(|text| text.trim().parse().ok()).unwrap_or(1024),
    };
    let best: u32 = allowed.iter().map(|&cpu| capacity(cpu)).max()?;
    let fast = allowed.iter().filter(|&&cpu| 2 * capacity(cpu) >= best);
    // A CPU that is allowed need not be online.
    let cores = HashSet::<_>::from_iter(
        fast.filter_map(|&cpu| about(cpu, "topology/thread_siblings_list")),
    );
    Some(cores.len()).filter(|&count| count > 0)
}

/// A list such as `0-3,8`.
fn cpus(list: &str) -> Option<Vec<usize>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let ranges: Option<Vec<_>> = list.trim().split(',').map(range).collect();
    Some(ranges?.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each CPU is its siblings and its capacity.
    fn count(allowed: &str, efficient: &str, cpus: &[(&str, u32)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: String| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text + "\n").unwrap();
        };
        write("proc/self/status", format!("Name:\treprise\nCpus_allowed_list:\t{allowed}"));
        write("sys/devices/cpu_atom/cpus", efficient.into());
        for (cpu, &(siblings, capacity)) in cpus.iter().enumerate() {
            let folder = format!("sys/devices/system/cpu/cpu{cpu}");
            write(&format!("{folder}/topology/thread_siblings_list"), siblings.into());
            write(&format!("{folder}/cpu_capacity"), capacity.to_string());
        }
        fast_cores(root.path())
    }

    #[test]
    fn only_allowed_physical_performance_cores_count() {
        let hybrid = ["0-1", "0-1", "2-3", "2-3", "4", "5", "6"].map(|siblings| (siblings, 1024));
        assert_eq!(count("0-63", "4-6", &hybrid), Some(2));
        assert_eq!(count("0-1,4", "4-6", &hybrid), Some(1));
        assert_eq!(count("4-6", "4-6", &hybrid), Some(3));
        assert_eq!(count("0-3", "", &[("0", 380), ("1", 380), ("2", 870), ("3", 1024)]), Some(2));
        assert_eq!(count("0-3", "", &[]), None);
    }
}
