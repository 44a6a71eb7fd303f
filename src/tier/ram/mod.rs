//! The RAM tier (L2).

#[allow(unsafe_code)]
pub mod memory;
pub mod schedule;
mod sync;
pub mod tier;
