//! What the system says of its cores and its memory.

mod cores;
mod nodes;

use std::fs::read_to_string;
use std::path::Path;

pub use self::cores::default_threads;
pub use self::nodes::Node;

/// The CPUs that the process may use, by Linux's files under `root`.
fn allowed_cpus(root: &Path) -> Option<Vec<usize>> {
    let status = read_to_string(root.join("proc/self/status")).ok()?;
    numbers(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?)
}

/// A file that holds a list of [`numbers`].
fn read_list(path: &Path) -> Option<Vec<usize>> {
    numbers(&read_to_string(path).ok()?)
}

/// A list such as `0-3,8`.
fn numbers(list: &str) -> Option<Vec<usize>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let ranges: Option<Vec<_>> = list.trim().split(',').map(range).collect();
    Some(ranges?.into_iter().flatten().collect())
}

/// A folder that stands for the root of a system on which the process may use the `allowed` CPUs.
#[cfg(test)]
fn mock_root(allowed: &str, files: Vec<(String, String)>) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let status = format!("Name:\treprise\nCpus_allowed_list:\t{allowed}");
    for (path, text) in files.into_iter().chain([("proc/self/status".into(), status)]) {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text + "\n").unwrap();
    }
    root
}
