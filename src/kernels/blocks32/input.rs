//! The layout of an input block, which is Q8_0: a half-precision scale, and 32 bytes.

pub(super) const VALUES: usize = 32;
pub(super) const SCALE_BYTES: usize = 2;
pub(super) const INPUT_BYTES: usize = SCALE_BYTES + VALUES;
