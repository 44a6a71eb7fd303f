//! Memory that the kernel may take back by itself, as it takes the page cache.
//!
//! A page on offer keeps its contents until the kernel wants it, and then reads as zeros. Writing to the page ends the
//! offer. `offer` takes whole pages, unlocks them, and returns whether the kernel accepted them. The Windows code has
//! run only under Wine, and the macOS code has never run.

/// Only Linux has a killer that acts within milliseconds. Elsewhere an arena stays locked until it is idle.
pub(crate) const OFFERS_WHILE_BUSY: bool = cfg!(target_os = "linux");

#[cfg(target_os = "linux")]
pub(crate) use linux::{is_in_ram, thread_cpu_time};

/// # Safety
/// The range is private anonymous memory. No one relies on a page's contents until they have written to it again.
#[cfg(unix)]
pub(crate) unsafe fn offer(start: *mut u8, bytes: usize) -> bool {
    // SAFETY: the caller vouches for it.
    unsafe {
        if !OFFERS_WHILE_BUSY {
            libc::munlock(start.cast(), bytes);
        }
        libc::madvise(start.cast(), bytes, libc::MADV_FREE) == 0
    }
}

/// `OfferVirtualMemory` would also forbid access, and leaves a lost page undefined where this makes it zeros.
///
/// # Safety
/// As on other systems.
#[cfg(windows)]
pub(crate) unsafe fn offer(start: *mut u8, bytes: usize) -> bool {
    use windows_sys::Win32::System::Memory::{MEM_RESET, PAGE_READWRITE, VirtualAlloc, VirtualUnlock};

    // SAFETY: the caller vouches for it.
    unsafe {
        VirtualUnlock(start.cast(), bytes);
        !VirtualAlloc(start.cast(), bytes, MEM_RESET, PAGE_READWRITE).is_null()
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::time::Duration;

    use crate::os::memory::page_bytes;

    /// For counting what offers cost. Wall time would add what other programs do meanwhile.
    pub(crate) fn thread_cpu_time() -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call gets a local of the right type. If it fails, that stays zero.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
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
pub(crate) fn thread_cpu_time() -> std::time::Duration {
    std::time::Duration::ZERO
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn is_in_ram(_: *mut u8, _: usize) -> bool {
    true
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
