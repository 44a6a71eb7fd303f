//! Memory that Linux may take back by itself, as it takes the page cache.
//!
//! A page on offer keeps its contents until the kernel wants it, and then reads as zeros. Writing to the page ends the
//! offer. Other systems have no killer that acts within milliseconds, so nothing is offered there.

pub(crate) const CAN_OFFER_MEMORY: bool = cfg!(target_os = "linux");

pub(crate) use system::{is_in_ram, offer, thread_cpu_time};

#[cfg(target_os = "linux")]
mod system {
    use std::time::Duration;

    use crate::os::memory::page_bytes;

    /// For counting what offers cost. Wall time would add what other programs do meanwhile.
    pub(crate) fn thread_cpu_time() -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call gets a local of the right type. If it fails, that stays zero.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// Returns whether the kernel accepted it. The range is whole pages, and is not locked.
    ///
    /// # Safety
    /// The range is private anonymous memory. No one relies on a page's contents until they have written to it again.
    pub(crate) unsafe fn offer(start: *mut u8, bytes: usize) -> bool {
        // SAFETY: the caller vouches for it.
        unsafe { libc::madvise(start.cast(), bytes, libc::MADV_FREE) == 0 }
    }

    /// False only if a page is known to be missing. Unlike a look at the bytes, it brings no page in.
    pub(crate) fn is_in_ram(start: *mut u8, bytes: usize) -> bool {
        let page = page_bytes();
        let end = start.addr() + bytes;
        let mut states = [0_u8; 1024];
        for first in (start.addr() / page * page..end).step_by(states.len() * page) {
            let pages = (end - first).div_ceil(page).min(states.len());
            // SAFETY: there is a byte for each page, and the kernel checks the range.
            let status = unsafe { libc::mincore(start.with_addr(first).cast(), pages * page, states.as_mut_ptr()) };
            if status == 0 && states[..pages].iter().any(|state| state & 1 == 0) {
                return false;
            }
        }
        true
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(crate) fn thread_cpu_time() -> std::time::Duration {
        std::time::Duration::ZERO
    }

    /// # Safety
    /// As on Linux.
    pub(crate) unsafe fn offer(_: *mut u8, _: usize) -> bool {
        false
    }

    pub(crate) fn is_in_ram(_: *mut u8, _: usize) -> bool {
        true
    }
}

/// Has the kernel treat a range as it would in a shortage. Only pages on offer can lose their contents.
#[cfg(all(test, target_os = "linux", not(feature = "loom")))]
pub(crate) fn press_on(address: usize, bytes: usize) {
    let page = super::memory::page_bytes();
    let start = std::ptr::without_provenance_mut(address / page * page);
    // SAFETY: the kernel may do this at any time, and it checks the range.
    unsafe { libc::madvise(start, bytes, libc::MADV_PAGEOUT) };
}

/// As a read of the range would. A page that had gone then counts as present.
#[cfg(all(test, target_os = "linux", not(feature = "loom")))]
pub(crate) fn map_zeros_if_gone(address: usize, bytes: usize) {
    // SAFETY: it changes no contents, and the kernel checks the range.
    unsafe { libc::madvise(std::ptr::without_provenance_mut(address), bytes, libc::MADV_POPULATE_READ) };
}
