//! What `ulimit -d` leaves. An arena that grew up to it would make the host's next allocation fail.

use std::path::Path;

use super::kernel_file::{KernelFile, sum_of};

pub(super) struct DataLimit {
    limit: u64,
    status: KernelFile,
}

impl DataLimit {
    /// `None` if the process has no such limit.
    pub(super) fn new(process: &Path) -> Option<Self> {
        let mut limits = KernelFile::open(&process.join("limits"));
        let figures = limits.read().lines().find_map(|line| line.strip_prefix("Max data size"))?;
        let soft_limit = figures.split_ascii_whitespace().next()?;
        // The kernel does not enforce a soft limit of zero.
        let limit = soft_limit.parse().ok().filter(|&limit| limit > 0)?;
        Some(Self { limit, status: KernelFile::open(&process.join("status")) })
    }

    pub(super) fn headroom(&mut self) -> u64 {
        let used = sum_of(self.status.read(), &["VmData:"], 1) * 1024;
        self.limit.saturating_sub(used)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::linux::kernel_file::tree_of;

    fn headroom_under(soft_limit: &str) -> Option<u64> {
        let limits = format!("Max file size  1  1  bytes\nMax data size  {soft_limit}  unlimited  bytes\n");
        let process = tree_of(&[("limits", &limits), ("status", "VmSize:\t 9 kB\nVmData:\t 3 kB\n")]);
        DataLimit::new(process.path()).map(|mut limit| limit.headroom())
    }

    #[test]
    fn only_an_enforced_limit_counts() {
        assert_eq!(headroom_under("4096"), Some(1024));
        assert_eq!(headroom_under("1"), Some(0));
        assert_eq!(headroom_under("0"), None);
        assert_eq!(headroom_under("unlimited"), None);
    }
}
