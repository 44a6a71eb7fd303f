//! The library's calls that differ between operating systems.

mod cores;
mod disk;
mod file;
#[allow(unsafe_code)]
mod file_events;
#[allow(unsafe_code)]
mod heap;
#[cfg(target_os = "linux")]
mod linux;
#[cfg_attr(unix, path = "unix_memory.rs")]
#[cfg_attr(windows, path = "windows_memory.rs")]
#[allow(unsafe_code)]
mod memory;
mod memory_gauge;
#[allow(unsafe_code)]
mod numa;
#[allow(unsafe_code)]
mod offer;
#[allow(unsafe_code)]
mod page_cache;
mod pin_limit;
#[allow(unsafe_code)]
mod private;
#[allow(unsafe_code)]
mod process_files;
#[allow(unsafe_code)]
mod read_buffer;
#[cfg(any(not(target_os = "linux"), test))]
mod reported;
mod stored_files;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
#[allow(unsafe_code)]
mod system;
#[cfg(windows)]
#[allow(unsafe_code)]
mod windows_access;
#[cfg(windows)]
#[allow(unsafe_code)]
mod windows_job;
#[cfg_attr(test, allow(unsafe_code))]
mod write_watch;

pub use cores::limited_cores;
pub(crate) use disk::{DiskId, disk_of};
pub(crate) use file::{Access, FileRoute, HUGE_PAGE_BYTES, SECTOR, Stamp, path_from};
pub(crate) use heap::{anonymous_memory, release_free_heap};
#[cfg(target_os = "linux")]
pub use linux::swap_advice;
#[cfg(target_os = "linux")]
pub(crate) use linux::swapped_bytes;
pub use memory::keep_resident;
pub(crate) use memory::{Reservation, join_huge_page_at, lock_pages, lower_lock_quota, prefer_huge_pages};
pub(crate) use memory_gauge::MemoryGauge;
#[cfg(not(target_os = "linux"))]
pub use memory_gauge::swap_advice;
#[cfg(not(target_os = "linux"))]
pub(crate) use memory_gauge::swapped_bytes;
pub use memory_gauge::{available_memory, memory_headroom, settled_available_memory, total_memory};
pub(crate) use numa::Interleaving;
pub(crate) use offer::{OFFERS_WHILE_BUSY, is_in_ram, offer, thread_cpu_time};
#[cfg(all(test, target_os = "linux", not(feature = "loom")))]
pub(crate) use offer::{map_zeros_if_gone, press_on};
pub use page_cache::is_in_page_cache;
pub(crate) use page_cache::read_cached;
pub(crate) use pin_limit::pin_limit;
pub(crate) use private::{check_own_folder, make_private_folder, private_file};
pub(crate) use process_files::{
    LoadedLibraries, mapped_data_bytes, mapped_files, open_files_starting_with, route_through,
};
pub(crate) use read_buffer::ReadBuffer;
pub(crate) use stored_files::{remove_if_there, wait_until_thawed};
pub use system::drop_from_page_cache;
pub(crate) use system::{
    ModelFile, allow_more_open_files, can_open_a_file, create_file, drop_clean_pages, holes, is_out_of_descriptors,
    prefer_quick_wakeups,
};
#[cfg(windows)]
pub use windows_job::kill_with_this_process;
pub(crate) use write_watch::WriteWatch;
