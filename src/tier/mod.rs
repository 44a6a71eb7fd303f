//! The places where experts are kept. Each has its own eviction and counters.
//!
//! The SSD and RAM tiers know nothing of each other: `arena` joins them. The device tier is a client of an arena.

pub(crate) mod device;
pub(crate) mod ram;
pub(crate) mod ssd;
