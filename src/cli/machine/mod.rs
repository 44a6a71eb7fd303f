//! What this machine has, and how fast it measures.

mod description;
mod disk;
pub(crate) mod rates;

pub(crate) use description::{Machine, busy_cores, lockable_memory};
pub(crate) use disk::Disk;
