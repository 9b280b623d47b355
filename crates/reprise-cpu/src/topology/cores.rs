//! How many threads a model gets unless it is told.

use std::collections::HashSet;
use std::fs::read_to_string;
use std::path::Path;

use super::{allowed_cpus, read_list};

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
    let about = |cpu: usize, file| {
        read_to_string(root.join(format!("sys/devices/system/cpu/cpu{cpu}/{file}"))).ok()
    };
    let allowed = allowed_cpus(root)?;
    // Intel lists its efficiency cores. Arm gives each core a capacity.
    let efficient = read_list(&root.join("sys/devices/cpu_atom/cpus")).unwrap_or_default();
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::mock_root;

    /// Each CPU is its siblings and its capacity.
    fn count(allowed: &str, efficient: &str, cpus: &[(&str, u32)]) -> Option<usize> {
        let mut files = vec![("sys/devices/cpu_atom/cpus".into(), efficient.into())];
        for (cpu, &(siblings, capacity)) in cpus.iter().enumerate() {
            let folder = format!("sys/devices/system/cpu/cpu{cpu}");
            files.push((format!("{folder}/topology/thread_siblings_list"), siblings.into()));
            files.push((format!("{folder}/cpu_capacity"), capacity.to_string()));
        }
        fast_cores(mock_root(allowed, files).path())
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
