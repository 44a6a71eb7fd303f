//! The library's calls that differ between operating systems.

#[cfg(unix)]
mod cgroup;
mod file;
#[cfg(target_os = "linux")]
mod free_lists;
#[cfg_attr(unix, path = "unix_memory.rs")]
#[cfg_attr(windows, path = "windows_memory.rs")]
#[allow(unsafe_code)]
mod memory;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
#[allow(unsafe_code)]
mod system;

use std::path::PathBuf;

#[cfg(unix)]
use cgroup::headroom;
pub(crate) use file::{Access, SECTOR, Stamp};
pub(crate) use memory::Reservation;
#[cfg(windows)]
use memory::headroom;
pub use memory::keep_resident;
pub use system::drop_from_page_cache;
pub(crate) use system::{ModelFile, create_file, holes, prefer_quick_wakeups};

/// What a control group, or on Windows the commit limit, still allows this process.
pub fn memory_headroom() -> Option<u64> {
    headroom()
}

/// Bytes that this process can still take without swapping or being killed.
pub fn available_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let available = system.available_memory();
    #[cfg(target_os = "linux")]
    let available = available + free_lists::bytes();
    headroom().map_or(available, |headroom| headroom.min(available))
}

/// Slower, and never caught in a dip: a virtual machine's balloon borrows free pages for up to 0.2 s at a time.
pub fn settled_available_memory() -> u64 {
    let first = available_memory();
    std::thread::sleep(std::time::Duration::from_millis(300));
    first.max(available_memory())
}

/// Where the project keeps what it can make again: `EXPERT_ARENA_CACHE`, or a folder in the user's cache directory.
pub fn cache_directory() -> Option<PathBuf> {
    let chosen = std::env::var_os("EXPERT_ARENA_CACHE").filter(|path| !path.is_empty());
    chosen.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("expert-arena")))
}
