//! The CPUs that this process may run on, and the cores and NUMA nodes that they belong to.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// From a list such as `0-3,8`.
fn numbers_in(list: &str) -> BTreeSet<usize> {
    let range_of = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range_of).flatten().collect()
}

pub(crate) struct Cpus {
    devices: PathBuf,
    allowed: BTreeSet<usize>,
}

impl Cpus {
    pub(crate) fn of_this_process() -> Self {
        Self::new(Path::new("/proc/self/status"), Path::new("/sys/devices"))
    }

    fn new(status: &Path, devices: &Path) -> Self {
        let status = std::fs::read_to_string(status).unwrap_or_default();
        let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        Self { devices: devices.to_owned(), allowed: numbers_in(allowed.unwrap_or_default()) }
    }

    /// Empty if there is no such file.
    fn list(&self, name: &str) -> BTreeSet<usize> {
        numbers_in(&std::fs::read_to_string(self.devices.join(name)).unwrap_or_default())
    }

    /// Physical cores. Like llama.cpp, it leaves out Intel's efficiency cores, unless there are no others.
    fn cores_among(&self, cpus: &BTreeSet<usize>) -> usize {
        let fast: BTreeSet<usize> = cpus.intersection(&self.list("cpu_core/cpus")).copied().collect();
        let counted = if fast.is_empty() { cpus } else { &fast };
        let siblings_of = |cpu: &usize| self.list(&format!("system/cpu/cpu{cpu}/topology/thread_siblings_list"));
        let core_of = |cpu: &usize| siblings_of(cpu).first().copied().unwrap_or(*cpu);
        counted.iter().map(core_of).collect::<BTreeSet<usize>>().len()
    }

    pub(crate) fn cores_of_machine(&self) -> usize {
        self.cores_among(&self.list("system/cpu/online"))
    }

    pub(crate) fn allowed_cores(&self) -> usize {
        self.cores_among(&self.allowed)
    }

    /// The nodes that have both memory and a CPU that is allowed.
    pub(crate) fn allowed_nodes(&self) -> Vec<usize> {
        let cpus_of = |node: &usize| self.list(&format!("system/node/node{node}/cpulist"));
        let with_memory = self.list("system/node/has_memory");
        with_memory.into_iter().filter(|node| !cpus_of(node).is_disjoint(&self.allowed)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::linux::kernel_file::tree_of;

    /// CPUs 0 to 3 are two fast cores, on node 0. CPUs 4 and 5 are efficiency cores, on node 1. Node 2 has no CPU.
    fn counts_under(mask: &str) -> (usize, usize, Vec<usize>) {
        let status = format!("Name:\tx\nCpus_allowed:\tff\nCpus_allowed_list:\t{mask}\n");
        let root = tree_of(&[
            ("status", &status),
            ("cpu_core/cpus", "0-3\n"),
            ("system/cpu/online", "0-5\n"),
            ("system/cpu/cpu0/topology/thread_siblings_list", "0,2\n"),
            ("system/cpu/cpu1/topology/thread_siblings_list", "1,3\n"),
            ("system/cpu/cpu2/topology/thread_siblings_list", "0,2\n"),
            ("system/cpu/cpu3/topology/thread_siblings_list", "1,3\n"),
            ("system/node/has_memory", "0-2\n"),
            ("system/node/node0/cpulist", "0-3\n"),
            ("system/node/node1/cpulist", "4-5\n"),
            ("system/node/node2/cpulist", "\n"),
        ]);
        let cpus = Cpus::new(&root.path().join("status"), root.path());
        (cpus.cores_of_machine(), cpus.allowed_cores(), cpus.allowed_nodes())
    }

    #[test]
    fn a_mask_limits_the_cores_and_the_nodes() {
        assert_eq!(counts_under("0-5"), (2, 2, vec![0, 1]));
        assert_eq!(counts_under("0,2"), (2, 1, vec![0]));
        assert_eq!(counts_under("0,4-5"), (2, 1, vec![0, 1]));
        assert_eq!(counts_under("4-5"), (2, 2, vec![1]));
    }
}
