//! How much memory this process can still use, and how much a context or an engine needs.

use std::fmt;
use std::path::Path;

use reprise_backend::{Height, PAGE_TOKENS, Plan};

use crate::Model;
use crate::cache::phrase_hints;
use crate::options::Limits;

/// Left for what no limit bounds: threads' stacks, ordinary requests, and the kernel's own tables.
pub const RESERVE: u64 = 6 << 20;
/// The memory that is assumed where the system does not say.
pub const ASSUMED_BYTES: u64 = 4 << 30;
/// The pool is touched a huge page at a time.
const HUGE_PAGE: u64 = 2 << 20;
/// What the page table and the prefix tree keep for a page, beside a hidden vector.
const PAGE_RECORDS: u64 = 1024;
/// An engine runs this many sequences at once.
const SEQUENCES: u64 = 64;

/// The most memory that a model's cache and steps come to touch within `limits`, beside its weights.
/// It errs on the high side.
pub fn footprint(model: &Model, limits: Limits) -> u64 {
    let (plan, backend, info) = (model.network().plan(), model.backend(), model.info());
    let (threads, hidden) = (backend.threads() as u64, 4 * info.hidden_size as u64);
    let cache = (limits.pages as u64).saturating_mul(page_stride(plan) + hidden + PAGE_RECORDS);
    // Each thread samples with logits, counts and candidates of its own, and so does a draft.
    let sampling = (threads + 1) * 16 * info.vocab_size as u64;
    let outputs = (limits.batch as u64 + 2 * SEQUENCES) * hidden;
    // A sequence lists its tokens, its keys and its pages, and so does the batch.
    let pages_listed = plan.groups.len() * limits.context.div_ceil(PAGE_TOKENS);
    let sequences = SEQUENCES * 4 * (2 * limits.context + 2 * pages_listed) as u64;
    let step = activations(plan, limits.rows(model)) + attention(plan, limits.context, threads);
    let phrases = 4 * phrase_hints(limits.pages) as u64;
    cache.saturating_add(HUGE_PAGE + phrases + step + sampling + outputs + sequences)
}

/// The CPU pads a page to an odd multiple of 4 KiB.
pub fn page_stride(plan: &Plan) -> u64 {
    ((plan.page_bytes() as u64).div_ceil(4096) | 1) * 4096
}

/// The plan's buffers, logits included, and the rounded copies of a product's input.
pub fn activations(plan: &Plan, batch: usize) -> u64 {
    let (mut all, mut largest_input) = (0, 0);
    for shape in &plan.buffers {
        // A row is padded to an odd number of cache lines.
        let bytes = shape.height.rows(batch) as u64 * (shape.width.div_ceil(16) as u64 | 1) * 64;
        // All but small buffers fill whole huge pages.
        all += if bytes < HUGE_PAGE / 8 { bytes } else { bytes.next_multiple_of(HUGE_PAGE) };
        if !matches!(shape.height, Height::Fixed(_)) {
            largest_input = bytes.max(largest_input);
        }
    }
    all + largest_input
}

/// Attention's partial sums. Threads share up to 8 bundles of 48 queries each, with a sum for every
/// segment of 128 positions, as long as those fit in 16 MiB. Otherwise a thread has two sums.
fn attention(plan: &Plan, context: usize, threads: u64) -> u64 {
    let bundles = plan.groups.iter().map(|group| {
        (group.heads / group.kv_heads).max(48) * (group.head_dim.div_ceil(16) + 1) * 64
    });
    let one_each = threads * bundles.max().unwrap_or(0) as u64;
    (8 * one_each * context.div_ceil(128) as u64).min(16 << 20).max(2 * one_each)
}

/// A number of bytes, shown for people to read.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub f64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("GiB", 30), ("MiB", 20), ("KiB", 10)];
        let (unit, shift) =
            units.into_iter().find(|(_, shift)| self.0 as u64 >> shift > 0).unwrap_or(units[2]);
        write!(f, "{:.1} {unit}", self.0 / f64::from(1 << shift))
    }
}

/// The bytes that this process can still use, or a guess.
pub fn at_hand() -> u64 {
    measured().unwrap_or(ASSUMED_BYTES)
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
