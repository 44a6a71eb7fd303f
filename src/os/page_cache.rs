//! Taking a file's bytes from the page cache only if they are there.
//!
//! `mincore` and `cachestat` tell the truth only to a user who may write to the file, so this asks by reading.

use std::path::Path;

use super::file::Access;
use super::system::ModelFile;

const SAMPLES: u64 = 32;
/// A few pages of a file that was read whole may have gone since.
const MISSING_SAMPLES_ALLOWED: usize = 3;

/// Whether nearly all of a file is in the page cache. Only Linux tells.
pub fn is_in_page_cache(path: &Path) -> bool {
    let bytes = path.metadata().map_or(0, |metadata| metadata.len());
    let Ok(file) = ModelFile::open(path, Access::Buffered) else { return false };
    // They are random, as asking for a page can bring it in for the next time.
    let offsets = (0..SAMPLES).map(|_| fastrand::u64(0..bytes.max(1)));
    let mut missing = offsets.filter(|&offset| !has_page(&file, offset));
    missing.nth(MISSING_SAMPLES_ALLOWED).is_none()
}

/// A fast disk can deliver a page before the read that asked for it has given up.
fn has_page(file: &ModelFile, offset: u64) -> bool {
    let blocks_before = blocks_fetched_by_thread();
    read_cached(file, &mut [0], offset) > 0 && blocks_fetched_by_thread() == blocks_before
}

#[cfg(target_os = "linux")]
fn blocks_fetched_by_thread() -> libc::c_long {
    // SAFETY: the struct is plain numbers, which the call only fills.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_inblock
    }
}

#[cfg(not(target_os = "linux"))]
fn blocks_fetched_by_thread() -> u64 {
    0
}

/// Reads as far as the page cache has the bytes, and returns how many that is. The kernel may begin to fetch the rest.
#[cfg(target_os = "linux")]
pub(crate) fn read_cached(file: &ModelFile, buffer: &mut [u8], offset: u64) -> usize {
    use std::os::fd::AsRawFd;

    let target = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: the descriptor is open, and the one vector is the buffer.
    let count = unsafe { libc::preadv2(file.as_raw_fd(), &target, 1, offset as libc::off_t, libc::RWF_NOWAIT) };
    usize::try_from(count).unwrap_or(0)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn read_cached(_: &ModelFile, _: &mut [u8], _: u64) -> usize {
    0
}
