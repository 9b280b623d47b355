//! NUMA nodes. A core reads its own node's memory fastest, so each node holds the weights that its threads read.

use std::ops::Range;
use std::path::Path;

use super::{allowed_cpus, read_list};

/// A node, and its part of a pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// The system's number for it. `None` stands for a whole machine, where nothing needs placing.
    pub id: Option<usize>,
    /// Those of its CPUs that the process may use.
    pub cpus: Vec<usize>,
    /// The pool's threads that run on it.
    pub threads: Range<usize>,
}

impl Node {
    /// Deals `threads` out to this machine's nodes, in proportion to their CPUs.
    pub(crate) fn for_threads(threads: usize) -> Vec<Self> {
        match deal(Path::new("/"), threads) {
            Some(nodes) if nodes.len() > 1 && !has_memory_policy() => nodes,
            _ => vec![Self { id: None, cpus: Vec::new(), threads: 0..threads }],
        }
    }

    /// Keeps the calling thread on the node. If the system refuses, only speed is lost.
    pub(crate) fn hold_thread(&self) {
        #[cfg(target_os = "linux")]
        if self.id.is_some() {
            let mask = bit_mask(&self.cpus);
            // SAFETY: the call reads as many bytes as the mask has.
            unsafe { libc::sched_setaffinity(0, size_of_val(&mask[..]), mask.as_ptr().cast()) };
        }
    }

    /// Asks for untouched memory to lie on the node while that has room. If the system refuses, as containers
    /// do, each page lies where it is first written, which is mostly the same place.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub(crate) fn hold_memory(&self, memory: &mut [u8]) {
        #[cfg(target_os = "linux")]
        if let Some(id) = self.id {
            let (mask, start, len) = (bit_mask(&[id]), memory.as_mut_ptr(), memory.len());
            // The system ignores the last bit that it is told of.
            let (mode, bits) = (libc::MPOL_PREFERRED, 8 * size_of_val(&mask[..]) + 1);
            // SAFETY: the call reads the mask, and changes no byte of the memory.
            unsafe {
                libc::syscall(libc::SYS_mbind, start, len, mode, mask.as_ptr(), bits, 0_usize)
            };
        }
    }
}

/// Whether the user has said where memory goes, as with `numactl`.
fn has_memory_policy() -> bool {
    #[cfg(target_os = "linux")]
    {
        let mut mode = libc::MPOL_DEFAULT;
        // SAFETY: without a mask or an address, the call writes only the mode.
        unsafe {
            libc::syscall(
                libc::SYS_get_mempolicy,
                &raw mut mode,
                0_usize,
                0_usize,
                0_usize,
                0_usize,
            )
        };
        mode != libc::MPOL_DEFAULT
    }
    #[cfg(not(target_os = "linux"))]
    false
}

/// By Linux's files under `root`. Nodes that get no thread are left out.
fn deal(root: &Path, threads: usize) -> Option<Vec<Node>> {
    let (allowed, folder) = (allowed_cpus(root)?, root.join("sys/devices/system/node"));
    let mut nodes = Vec::new();
    for id in read_list(&folder.join("has_cpu"))? {
        let mut cpus = read_list(&folder.join(format!("node{id}/cpulist")))?;
        cpus.retain(|cpu| allowed.contains(cpu));
        nodes.push(Node { id: Some(id), cpus, threads: 0..0 });
    }
    let (all, mut before) = (nodes.iter().map(|node| node.cpus.len()).sum::<usize>().max(1), 0);
    for node in &mut nodes {
        let after = before + node.cpus.len();
        node.threads = (threads * before).div_ceil(all)..(threads * after).div_ceil(all);
        before = after;
    }
    nodes.retain(|node| !node.threads.is_empty());
    Some(nodes)
}

#[cfg(target_os = "linux")]
fn bit_mask(numbers: &[usize]) -> Vec<u64> {
    let mut mask = vec![0; numbers.iter().max().map_or(0, |last| last / 64 + 1)];
    numbers.iter().for_each(|number| mask[number / 64] |= 1 << (number % 64));
    mask
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::mock_root;

    /// On two sockets whose second hardware threads are numbered last. Node 1 is memory alone.
    fn dealt(allowed: &str, threads: usize) -> Vec<(usize, usize, Range<usize>)> {
        let files =
            [("has_cpu", "0,2"), ("node0/cpulist", "0-7,16-23"), ("node2/cpulist", "8-15,24-31")];
        let files =
            files.map(|(path, text)| (format!("sys/devices/system/node/{path}"), text.into()));
        let nodes = deal(mock_root(allowed, files.into()).path(), threads).unwrap();
        nodes.into_iter().map(|node| (node.id.unwrap(), node.cpus.len(), node.threads)).collect()
    }

    #[test]
    fn threads_go_to_nodes_in_proportion_to_their_allowed_cpus() {
        assert_eq!(dealt("0-31", 16), [(0, 16, 0..8), (2, 16, 8..16)]);
        assert_eq!(dealt("2-9", 8), [(0, 6, 0..6), (2, 2, 6..8)]);
        assert_eq!(dealt("8-15", 4), [(2, 8, 0..4)]);
        assert_eq!(dealt("0-31", 1), [(0, 16, 0..1)]);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_held_thread_may_use_only_its_nodes_cpus() {
        let cpu = *allowed_cpus(Path::new("/")).unwrap().last().unwrap();
        let status = std::thread::spawn(move || {
            Node { id: Some(0), cpus: vec![cpu], threads: 0..1 }.hold_thread();
            std::fs::read_to_string("/proc/thread-self/status").unwrap()
        });
        assert!(status.join().unwrap().contains(&format!("Cpus_allowed_list:\t{cpu}\n")));
    }
}
