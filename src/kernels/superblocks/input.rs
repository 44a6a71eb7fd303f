//! The layout of an input superblock, which is Q8_K: a float, 256 bytes, and the sums of each sixteen of them.

pub(super) const VALUES: usize = 256;
pub(super) const INPUT_BYTES: usize = 292;
pub(super) const CODES_AT: usize = 4;
pub(super) const SUMS_AT: usize = 260;
