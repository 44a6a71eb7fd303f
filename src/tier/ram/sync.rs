//! The locks and atomics of the lease hand-off, which loom replaces when it checks them.

#[cfg(not(all(test, feature = "loom")))]
pub use {
    parking_lot::{Condvar, Mutex, MutexGuard},
    std::sync::atomic::AtomicU64,
};

#[cfg(all(test, feature = "loom"))]
pub use crate::arena::tests::loom_sync::{AtomicU64, Condvar, Mutex, MutexGuard};
