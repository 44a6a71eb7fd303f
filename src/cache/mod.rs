//! The cache core: where experts lie, which is in which slot, who holds it, and what is still to be read.
//!
//! Safe and pure. It has no I/O, threads or clock, so production, simulation and tests all drive the same code.

mod extents;
mod keys;
pub(crate) mod layout;
pub(crate) mod policy;
mod routes;
mod slots;
#[cfg(test)]
mod tests;

pub(crate) use extents::ExtentSet;
pub(crate) use keys::{Key, Keys};
pub(crate) use routes::{Routes, SCAN_TOKENS};
pub(crate) use slots::{Cache, Lease, PendingWriteBack, PoolShape, Slot, SlotId};
