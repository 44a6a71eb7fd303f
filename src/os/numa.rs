//! Spreading memory over NUMA nodes. Every compute thread reads every expert, so one node's bandwidth would bind them all.

/// As many as Linux can be built for.
#[cfg(target_os = "linux")]
const MOST_NODES: usize = 1024;

pub(crate) struct Interleaving {
    nodes: Vec<usize>,
}

impl Interleaving {
    /// `None` if the process runs on one node, or has a policy of its own, as `numactl` gives it.
    #[cfg(target_os = "linux")]
    pub(crate) fn for_this_process() -> Option<Self> {
        let mut policy: libc::c_int = libc::MPOL_DEFAULT;
        // SAFETY: it writes one integer, and is asked for no mask.
        let status =
            unsafe { libc::syscall(libc::SYS_get_mempolicy, &raw mut policy, 0_usize, 0_usize, 0_usize, 0_usize) };
        let nodes = super::linux::Cpus::of_this_process().allowed_nodes();
        (status == 0 && policy == libc::MPOL_DEFAULT && nodes.len() > 1).then_some(Self { nodes })
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn for_this_process() -> Option<Self> {
        None
    }

    pub(crate) fn nodes(&self) -> usize {
        self.nodes.len()
    }

    /// For pages that have not been touched yet. If it is refused, they are only slower.
    #[cfg(target_os = "linux")]
    pub(crate) fn apply(&self, address: usize, bytes: usize) {
        let mut mask = [0_usize; MOST_NODES / usize::BITS as usize];
        for node in &self.nodes {
            mask[node / usize::BITS as usize] |= 1 << (node % usize::BITS as usize);
        }
        let head = address % super::memory::page_bytes();
        let policy = libc::MPOL_INTERLEAVE as usize;
        // SAFETY: a policy changes no contents, the mask has that many bits, and the kernel checks the range.
        unsafe {
            libc::syscall(libc::SYS_mbind, address - head, bytes + head, policy, mask.as_ptr(), MOST_NODES, 0_usize)
        };
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn apply(&self, _address: usize, _bytes: usize) {}
}
