//! Linux and macOS.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::Stamp;

fn open(options: &mut OpenOptions, path: &Path, direct: bool) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let flags = if direct { libc::O_DIRECT } else { 0 };
    #[cfg(not(target_os = "linux"))]
    let flags = 0;
    // Opening a FIFO by mistake must not hang; the flag means nothing to a regular file.
    let file = options.custom_flags(flags | libc::O_NONBLOCK).open(path)?;
    #[cfg(target_os = "macos")]
    // SAFETY: the descriptor is open, and F_NOCACHE takes an integer.
    if direct && unsafe { libc::fcntl(file.as_raw_fd(), libc::F_NOCACHE, 1) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(file)
}

/// Makes a new file. With `direct`, writes bypass the page cache and must be sector-aligned.
pub fn create_file(path: &Path, direct: bool) -> io::Result<File> {
    open(OpenOptions::new().write(true).create_new(true), path, direct)
}

/// Asks the OS to forget what it has cached of a file, so that the next reads come from the disk. Only Linux listens.
pub fn drop_from_page_cache(path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    // Pages that are still to be written would stay. A read-only file system has none, and may refuse.
    let _ = file.sync_all();
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and advice touches no memory.
    unsafe {
        libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED)
    };
    Ok(())
}

/// A file opened for reading at any offset from many threads.
pub struct ModelFile {
    file: File,
    direct: bool,
}

impl ModelFile {
    /// With `direct`, reads bypass the page cache and must be sector-aligned.
    pub fn open(path: &Path, direct: bool) -> io::Result<Self> {
        let file = open(OpenOptions::new().read(true), path, direct)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        #[cfg(target_os = "linux")]
        // SAFETY: the descriptor is open, and advice touches no memory.
        unsafe {
            libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_RANDOM)
        };
        Ok(Self { file, direct })
    }

    pub fn is_direct(&self) -> bool {
        self.direct
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let count = self.file.read_at(buffer, offset)?;
        #[cfg(target_os = "linux")]
        if !self.direct && count > 0 {
            // SAFETY: the descriptor is open, and advice touches no memory. It stops the page cache keeping a copy.
            unsafe {
                libc::posix_fadvise(self.file.as_raw_fd(), offset as i64, count as i64, libc::POSIX_FADV_DONTNEED)
            };
        }
        Ok(count)
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        let file = self.file.metadata()?;
        Ok(Stamp { bytes: file.len(), times: [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()] })
    }
}

pub fn page_bytes() -> usize {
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

/// Asks that this thread, which runs for microseconds at a time, need not wait out a compute thread's time slice.
pub fn prefer_quick_wakeups() {
    #[cfg(target_os = "linux")]
    // SAFETY: the attributes are plain integers, and both calls get their true size. Before Linux 6.12 the slice is
    // ignored.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let known =
            libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of::<libc::sched_attr>(), 0) == 0;
        if known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
