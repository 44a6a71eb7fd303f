//! Files and threads on Linux and macOS.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::file::{Access, Stamp};

fn open(options: &mut OpenOptions, path: &Path, access: Access) -> io::Result<File> {
    let is_direct = access == Access::Direct;
    #[cfg(target_os = "linux")]
    let flags = if is_direct { libc::O_DIRECT } else { 0 };
    #[cfg(not(target_os = "linux"))]
    let flags = 0;
    // Opening a FIFO by mistake must not hang; the flag means nothing to a regular file.
    let file = options.custom_flags(flags | libc::O_NONBLOCK).open(path)?;
    #[cfg(target_os = "macos")]
    // SAFETY: the descriptor is open, and F_NOCACHE takes an integer.
    if is_direct && unsafe { libc::fcntl(file.as_raw_fd(), libc::F_NOCACHE, 1) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(file)
}

/// Makes a new file.
pub(crate) fn create_file(path: &Path, access: Access) -> io::Result<File> {
    open(OpenOptions::new().write(true).create_new(true), path, access)
}

/// Asks the OS to forget what it has cached of a file, so that the next reads come from the disk. Only Linux listens.
pub fn drop_from_page_cache(path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    // Pages that are still to be written would stay. A read-only file system has none, and may refuse.
    let _ = file.sync_all();
    drop_clean_pages(&file);
    Ok(())
}

/// The same for a file that has only been read. It waits for no write.
pub(crate) fn drop_clean_pages(#[cfg_attr(not(target_os = "linux"), allow(unused_variables))] file: &File) {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and advice touches no memory.
    unsafe {
        libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED)
    };
}

/// A file opened for reading at any offset from many threads.
pub(crate) struct ModelFile {
    file: File,
    access: Access,
}

impl AsRawFd for ModelFile {
    fn as_raw_fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}

impl ModelFile {
    /// All readers share the one descriptor.
    pub(crate) fn close_idle_handles(&self) {}

    pub(crate) fn open(path: &Path, access: Access) -> io::Result<Self> {
        let file = open(OpenOptions::new().read(true), path, access)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        #[cfg(target_os = "linux")]
        // SAFETY: the descriptor is open, and advice touches no memory.
        unsafe {
            libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_RANDOM)
        };
        Ok(Self { file, access })
    }

    pub(crate) fn is_direct(&self) -> bool {
        self.access == Access::Direct
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let count = self.file.read_at(buffer, offset)?;
        if !self.is_direct() && count > 0 {
            self.forget_cached(offset, count as u64);
        }
        Ok(count)
    }

    /// Stops the page cache keeping a copy of what has been read.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub(crate) fn forget_cached(&self, offset: u64, bytes: u64) {
        #[cfg(target_os = "linux")]
        // SAFETY: the descriptor is open, and advice touches no memory.
        unsafe {
            libc::posix_fadvise(self.file.as_raw_fd(), offset as i64, bytes as i64, libc::POSIX_FADV_DONTNEED)
        };
    }

    pub(crate) fn stamp(&self) -> io::Result<Stamp> {
        let file = self.file.metadata()?;
        Ok(Stamp {
            bytes: file.len(),
            times: [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()],
            writes: 0,
        })
    }
}

/// Asks that this thread, which runs for microseconds at a time, need not wait out a compute thread's time slice.
pub(crate) fn prefer_quick_wakeups() {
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

/// The ranges that a file has no data for. A file system that does not tell has none.
pub(crate) fn holes(file: &File) -> impl Iterator<Item = std::ops::Range<u64>> {
    let length = file.metadata().map_or(0, |metadata| metadata.len());
    let seek = |from: u64, whence: libc::c_int| {
        // SAFETY: the descriptor is open, and seeking touches no memory.
        let found = unsafe { libc::lseek(file.as_raw_fd(), from as libc::off_t, whence) };
        u64::try_from(found).ok()
    };
    let hole_from = move |position: u64| {
        // The end of the file counts as a hole.
        let start = seek(position, libc::SEEK_HOLE).filter(|&start| start < length)?;
        Some(start..seek(start, libc::SEEK_DATA).unwrap_or(length))
    };
    std::iter::successors(hole_from(0), move |hole| hole_from(hole.end))
}

/// Raises the soft limit on open files, so that so many of ours take none from the host. Only the most that any call
/// has asked for is added.
pub(crate) fn allow_more_open_files(count: usize) {
    static ADDED: AtomicUsize = AtomicUsize::new(0);
    let more = count.saturating_sub(ADDED.fetch_max(count, Ordering::Relaxed));
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a local of the right type. If either fails, the limit stays as it was.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_cur.saturating_add(more as libc::rlim_t).min(limit.rlim_max);
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

pub(crate) fn can_open_a_file() -> bool {
    File::open("/dev/null").err().is_none_or(|error| !is_out_of_descriptors(&error))
}

pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
