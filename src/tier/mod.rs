//! The places where experts are kept, from the slowest to the fastest. Each has its own eviction and counters.

pub mod device;
pub mod ram;
pub mod ssd;
