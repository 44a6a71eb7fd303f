//! Memory on Windows. This has run only under Wine.

use std::io;
use std::ops::Range;
use std::sync::Once;

use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_DECOMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_NOACCESS, PAGE_READWRITE, VirtualAlloc, VirtualFree,
    VirtualLock, VirtualUnlock,
};
use windows_sys::Win32::System::ProcessStatus::{GetPerformanceInfo, PERFORMANCE_INFORMATION};
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetProcessWorkingSetSize, SetProcessWorkingSetSize};

use super::file::SECTOR;
use super::reported::WindowsCommit;

pub(crate) struct SystemGauge;

fn memory_status() -> MEMORYSTATUSEX {
    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the struct states its own size. If the call fails, the figures stay zero.
    unsafe { GlobalMemoryStatusEx(&mut status) };
    status
}

pub(super) fn physical_memory() -> u64 {
    memory_status().ullTotalPhys
}

impl SystemGauge {
    pub(crate) fn new() -> Self {
        Self
    }

    pub(crate) fn total(&mut self) -> u64 {
        physical_memory()
    }

    /// Windows does not overcommit, so a limit on commits binds even while RAM is free.
    pub(crate) fn headroom(&mut self) -> Option<u64> {
        let status = memory_status();
        let mut system = PERFORMANCE_INFORMATION::default();
        // SAFETY: the call gets the struct's size. If it fails, the figures stay zero, and the limit counts as fixed.
        unsafe { GetPerformanceInfo(&mut system, size_of_val(&system) as u32) };
        let commit = WindowsCommit {
            physical_total: status.ullTotalPhys,
            system_limit: system.CommitLimit as u64 * system.PageSize as u64,
            process_limit: status.ullTotalPageFile,
            process_available: status.ullAvailPageFile,
        };
        commit.headroom()
    }

    pub(crate) fn available(&mut self, _offered_bytes: u64) -> u64 {
        let status = memory_status();
        // The limit is slow to ask about, and matters only if it is the lower.
        if status.ullAvailPageFile >= status.ullAvailPhys {
            return status.ullAvailPhys;
        }
        self.headroom().unwrap_or(status.ullAvailPhys)
    }
}

/// A process may lock only as much as its minimum working set. Returns whether that could be changed.
fn change_working_set(bytes: isize) -> bool {
    let mut least = 0;
    let mut most = 0;
    // SAFETY: the results go to locals, and the current process's pseudo-handle is always valid.
    unsafe {
        let process = GetCurrentProcess();
        if GetProcessWorkingSetSize(process, &mut least, &mut most) == 0 {
            return false;
        }
        SetProcessWorkingSetSize(process, least.saturating_add_signed(bytes), most.saturating_add_signed(bytes)) != 0
    }
}

/// Windows has them only for a user with a special right.
pub(crate) fn prefer_huge_pages(_address: usize, _bytes: usize) {}

pub(crate) fn join_huge_page_at(_address: usize) {}

/// Asks that a range is never paged out. Returns whether that was granted.
pub fn keep_resident(address: usize, bytes: usize) -> bool {
    // Windows needs a little of the working set for itself.
    static HAS_SLACK: Once = Once::new();
    HAS_SLACK.call_once(|| _ = change_working_set(1 << 20));
    let has_room = change_working_set(bytes.next_multiple_of(SECTOR) as isize + SECTOR as isize);
    has_room && lock_pages(address, bytes)
}

/// For a range that `keep_resident` has made room for.
pub(crate) fn lock_pages(address: usize, bytes: usize) -> bool {
    // SAFETY: locking changes no contents, and the kernel checks the range.
    unsafe { VirtualLock(address as *const _, bytes) != 0 }
}

/// Gives up the room that `keep_resident` made.
pub(crate) fn lower_lock_quota(bytes: usize) {
    change_working_set(-(bytes as isize));
}

/// Addresses with no memory behind them until they are committed.
pub(crate) struct Reservation {
    address: usize,
    bytes: usize,
}

impl Reservation {
    pub(crate) fn new(bytes: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the place, so nothing is overwritten.
        let start = unsafe { VirtualAlloc(std::ptr::null(), bytes, MEM_RESERVE, PAGE_NOACCESS) };
        if start.is_null() {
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
        let start = self.start().wrapping_add(range.start).cast();
        // SAFETY: the pages are this reservation's, and only gain rights.
        let committed = unsafe { VirtualAlloc(start, range.len(), MEM_COMMIT, PAGE_READWRITE) };
        if committed.is_null() { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    /// Gives back the range, which is whole pages. Touching them then faults.
    ///
    /// # Safety
    /// Nothing uses the range until it has been committed again.
    pub(crate) unsafe fn decommit(&self, range: Range<usize>) {
        assert!(range.end <= self.bytes && range.start.is_multiple_of(SECTOR) && range.end.is_multiple_of(SECTOR));
        let start = self.start().wrapping_add(range.start);
        // SAFETY: the pages are this reservation's, and the caller has done with them.
        unsafe {
            VirtualUnlock(start.cast(), range.len());
            VirtualFree(start.cast(), range.len(), MEM_DECOMMIT);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: `new` reserved it, and whatever borrowed from it has gone.
        unsafe { VirtualFree(self.start().cast(), 0, MEM_RELEASE) };
    }
}
