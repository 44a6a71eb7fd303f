//! Memory on Linux and macOS.

use std::io;
use std::ops::Range;

pub(super) fn page_bytes() -> usize {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Asks for huge pages under a range, and that it is never paged out. Returns whether the second was granted.
pub fn keep_resident(address: usize, bytes: usize) -> bool {
    let page = page_bytes();
    let start = (address / page * page) as *mut libc::c_void;
    let bytes = bytes.saturating_add(address % page);
    #[cfg(target_os = "linux")]
    // SAFETY: this advice changes no contents, and the kernel checks the range.
    unsafe {
        libc::madvise(start, bytes, libc::MADV_HUGEPAGE)
    };
    // SAFETY: locking changes no contents, and the kernel checks the range.
    unsafe { libc::mlock(start, bytes) == 0 }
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
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: `new` mapped it, and whatever borrowed from it has gone.
        unsafe { libc::munmap(self.start().cast(), self.bytes) };
    }
}
