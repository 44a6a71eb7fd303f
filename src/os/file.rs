//! What every system's files have in common.

use std::path::{Path, PathBuf};

/// Direct reads and writes need their offset, length and address aligned. This covers every common sector size.
pub(crate) const SECTOR: usize = 4096;

/// The size of a huge page on the usual systems.
pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Whether a file's bytes pass through the page cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// They do not, and must be sector-aligned.
    Direct,
    Buffered,
}

/// Changes whenever a file may have been written to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub bytes: u64,
    pub times: [i64; 4],
    /// Zero until the file may have been written to. `touch` and `chmod` move only the times.
    pub writes: u64,
}

impl Stamp {
    pub(super) fn modified(&self) -> [i64; 2] {
        [self.times[0], self.times[1]]
    }
}

/// On Unix a path may be any bytes. Elsewhere they must be UTF-8.
pub(crate) fn path_from(bytes: &[u8]) -> Option<PathBuf> {
    #[cfg(unix)]
    return Some(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into());
    #[cfg(not(unix))]
    return str::from_utf8(bytes).ok().map(PathBuf::from);
}

/// A file's name, and a path that opens that very file even if another has taken the name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileRoute {
    pub name: PathBuf,
    pub path: PathBuf,
}

impl FileRoute {
    pub(crate) fn by_name(name: &Path) -> Self {
        Self { name: name.to_owned(), path: name.to_owned() }
    }
}
