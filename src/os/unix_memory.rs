//! Memory on Linux and macOS.

use std::io;
use std::ops::Range;

pub(super) fn page_bytes() -> usize {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

#[cfg(target_os = "linux")]
pub(crate) fn prefer_huge_pages(address: usize, bytes: usize) {
    let head = address % page_bytes();
    // SAFETY: this advice changes no contents, and the kernel checks the range.
    unsafe { libc::madvise((address - head) as *mut libc::c_void, bytes.saturating_add(head), libc::MADV_HUGEPAGE) };
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn prefer_huge_pages(_address: usize, _bytes: usize) {}

/// Memory that is committed in pieces has small pages where two pieces meet. From Linux 6.1, this joins them.
#[cfg(target_os = "linux")]
pub(crate) fn join_huge_page_at(address: usize) {
    use super::file::HUGE_PAGE_BYTES;

    const MADV_COLLAPSE: libc::c_int = 25;
    let start = address / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    // SAFETY: this advice changes no contents, and the kernel checks the range.
    unsafe { libc::madvise(start as *mut libc::c_void, HUGE_PAGE_BYTES, MADV_COLLAPSE) };
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn join_huge_page_at(_address: usize) {}

/// Asks for huge pages under a range, and that it is never paged out. Returns whether the second was granted.
pub fn keep_resident(address: usize, bytes: usize) -> bool {
    prefer_huge_pages(address, bytes);
    lock_pages(address, bytes)
}

/// Only Windows has one to lower.
pub(crate) fn lower_lock_quota(_bytes: usize) {}

pub(crate) fn lock_pages(address: usize, bytes: usize) -> bool {
    let head = address % page_bytes();
    // SAFETY: locking changes no contents, and the kernel checks the range.
    unsafe { libc::mlock((address - head) as *mut libc::c_void, bytes.saturating_add(head)) == 0 }
}

/// Addresses with no memory behind them until they are committed.
pub(crate) struct Reservation {
    address: usize,
    bytes: usize,
}

const UNBACKED: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANON;

impl Reservation {
    pub(crate) fn new(bytes: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the place, so nothing is overwritten.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, UNBACKED, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { address: start.expose_provenance(), bytes })
    }

    pub(crate) fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// Makes every page that the range touches usable. Those that already are keep their contents.
    pub(crate) fn commit(&self, range: Range<usize>) -> io::Result<()> {
        assert!(range.end <= self.bytes);
        let first = range.start / page_bytes() * page_bytes();
        let start = self.start().wrapping_add(first).cast();
        // SAFETY: the pages are this reservation's, and only gain rights.
        let status = unsafe { libc::mprotect(start, range.end - first, libc::PROT_READ | libc::PROT_WRITE) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// Gives back the pages that lie wholly in the range. Touching them then faults.
    ///
    /// # Safety
    /// Nothing uses the range until it has been committed again.
    pub(crate) unsafe fn decommit(&self, range: Range<usize>) {
        assert!(range.end <= self.bytes);
        let first = range.start.next_multiple_of(page_bytes());
        let bytes = (range.end / page_bytes() * page_bytes()).saturating_sub(first);
        if bytes == 0 {
            return;
        }
        let start = self.start().wrapping_add(first).cast();
        // SAFETY: the pages are this reservation's, and the caller has done with them.
        unsafe {
            // Linux frees a part of a huge page only once that is split, which this advice does for unlocked memory.
            libc::munlock(start, bytes);
            libc::madvise(start, bytes, libc::MADV_FREE);
            libc::mmap(start, bytes, libc::PROT_NONE, UNBACKED | libc::MAP_FIXED, -1, 0);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: `new` mapped it, and whatever borrowed from it has gone.
        unsafe { libc::munmap(self.start().cast(), self.bytes) };
    }
}

#[cfg(target_os = "macos")]
pub(crate) struct SystemGauge {
    total: u64,
    host: libc::mach_port_t,
    figures: super::reported::MacFigures,
}

/// What this process has of the machine's memory. Unlike the machine's figures, it is always fresh.
#[cfg(target_os = "macos")]
fn footprint() -> u64 {
    // SAFETY: the struct is plain integers, and of the version that is asked for. If the call fails, they stay zero.
    unsafe {
        let mut usage: libc::rusage_info_v0 = std::mem::zeroed();
        libc::proc_pid_rusage(libc::getpid(), libc::RUSAGE_INFO_V0, (&raw mut usage).cast());
        usage.ri_phys_footprint
    }
}

#[cfg(target_os = "macos")]
impl SystemGauge {
    pub(crate) fn new() -> Self {
        // SAFETY: neither call has preconditions.
        #[allow(deprecated, reason = "libc points to another crate for the one Mach call that gives a port")]
        unsafe {
            let pages = libc::sysconf(libc::_SC_PHYS_PAGES);
            Self {
                total: pages as u64 * page_bytes() as u64,
                host: libc::mach_host_self(),
                figures: Default::default(),
            }
        }
    }

    pub(crate) fn total(&mut self) -> u64 {
        self.total
    }

    pub(crate) fn headroom(&mut self) -> Option<u64> {
        None
    }

    pub(crate) fn available(&mut self, _offered_bytes: u64) -> u64 {
        let mut count = libc::HOST_VM_INFO64_COUNT;
        // SAFETY: the struct is plain integers, and the call gets its size. If it fails, they stay zero.
        let pages = unsafe {
            let mut pages: libc::vm_statistics64 = std::mem::zeroed();
            libc::host_statistics64(self.host, libc::HOST_VM_INFO64, (&raw mut pages).cast(), &mut count);
            pages
        };
        let bytes = |count: libc::natural_t| u64::from(count) * page_bytes() as u64;
        let memory = super::reported::MacMemory {
            total: self.total,
            wired: bytes(pages.wire_count),
            compressor: bytes(pages.compressor_page_count),
            internal: bytes(pages.internal_page_count),
            purgeable: bytes(pages.purgeable_count),
        };
        self.figures.available(memory, footprint())
    }
}
