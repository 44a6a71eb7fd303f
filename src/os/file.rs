//! What every system's files have in common.

/// Direct reads and writes need their offset, length and address aligned. This covers every common sector size.
pub(crate) const SECTOR: usize = 4096;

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
    /// Moves only with a real write, where the system tells of those.
    pub writes: u64,
}
