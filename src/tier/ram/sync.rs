//! The locks and atomics of the lease hand-off, which loom replaces when it checks them.

#[cfg(all(test, feature = "loom"))]
#[path = "loom_sync.rs"]
mod loom_sync;

#[cfg(all(test, feature = "loom"))]
pub(super) use loom_sync::{AtomicU64, Condvar, Mutex, MutexGuard};
#[cfg(not(all(test, feature = "loom")))]
pub(super) use {
    parking_lot::{Condvar, Mutex, MutexGuard},
    std::sync::atomic::AtomicU64,
};
