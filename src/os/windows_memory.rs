//! Memory on Windows. This has run only under Wine.

use std::io;
use std::ops::Range;

use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_NOACCESS, PAGE_READWRITE, VirtualAlloc, VirtualFree, VirtualLock,
};
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetProcessWorkingSetSize, SetProcessWorkingSetSize};

/// Windows does not overcommit: what this process can still commit, within any job's limit.
pub fn headroom() -> Option<u64> {
    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the struct states its own size.
    (unsafe { GlobalMemoryStatusEx(&mut status) } != 0).then_some(status.ullAvailPageFile)
}

/// Asks that a range is never paged out. Returns whether that was granted.
pub fn keep_resident(address: usize, bytes: usize) -> bool {
    let mut least = 0;
    let mut most = 0;
    // A process may lock only as much as its minimum working set.
    let more = bytes.saturating_add(1 << 20);
    // SAFETY: the results go to locals. Locking changes no contents, and the kernel checks the range.
    unsafe {
        GetProcessWorkingSetSize(GetCurrentProcess(), &mut least, &mut most) != 0
            && SetProcessWorkingSetSize(GetCurrentProcess(), least.saturating_add(more), most.saturating_add(more)) != 0
            && VirtualLock(address as *const _, bytes) != 0
    }
}

/// Addresses with no memory behind them until they are committed.
pub struct Reservation {
    address: usize,
    bytes: usize,
}

impl Reservation {
    pub fn new(bytes: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the place, so nothing is overwritten.
        let start = unsafe { VirtualAlloc(std::ptr::null(), bytes, MEM_RESERVE, PAGE_NOACCESS) };
        if start.is_null() {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { address: start.expose_provenance(), bytes })
    }

    pub fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// Makes every page that the range touches usable. Those that already are keep their contents.
    pub fn commit(&self, range: Range<usize>) -> io::Result<()> {
        assert!(range.end <= self.bytes);
        let start = self.start().wrapping_add(range.start).cast();
        // SAFETY: the pages are this reservation's, and only gain rights.
        let committed = unsafe { VirtualAlloc(start, range.len(), MEM_COMMIT, PAGE_READWRITE) };
        if committed.is_null() { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: `new` reserved it, and whatever borrowed from it has gone.
        unsafe { VirtualFree(self.start().cast(), 0, MEM_RELEASE) };
    }
}
