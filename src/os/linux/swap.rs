//! Whether this process can be swapped out, and what its user can do about that.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::gauge::{SystemGauge, swapped_in};

/// `None` if there is no swap, or the process's control group may not use it.
pub fn swap_advice() -> Option<String> {
    if !SystemGauge::new().can_swap() {
        return None;
    }
    let has_systemd = Path::new("/run/systemd/system").exists();
    let has_version_two = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
    if !has_systemd || !has_version_two {
        return Some("run the server in a container or a control group that is allowed no swap".to_owned());
    }
    let is_root = std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0);
    let manager = if is_root { "" } else { " --user" };
    Some(format!("put `systemd-run{manager} --scope -p MemorySwapMax=0` before the server's command"))
}

/// What of this process is in swap now.
pub(crate) fn swapped_bytes() -> u64 {
    swapped_in(&std::fs::read_to_string("/proc/self/status").unwrap_or_default())
}
