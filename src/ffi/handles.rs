//! Handles are numbers that are never reused, not addresses, so a stale or made-up one is an error and never a crash.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use parking_lot::RwLock;

use crate::error::{Code, Error, Result};

const SPACING: usize = 16;
static NEXT: AtomicUsize = AtomicUsize::new(SPACING);

/// For the handles that take one call at a time. A panic in a call may leave one half changed, so it takes no more.
pub(super) fn exclusively<T>(value: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    value.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::new(Code::Busy, "another thread is using the handle"),
        TryLockError::Poisoned(_) => Error::after_panic(),
    })
}

/// An opaque pointer, to C.
#[repr(transparent)]
pub(super) struct Handle<T>(*const PhantomData<T>);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

pub(super) struct Table<T> {
    kind: &'static str,
    live: RwLock<BTreeMap<usize, Arc<T>>>,
}

impl<T> Table<T> {
    pub(super) const fn new(kind: &'static str) -> Self {
        Self { kind, live: RwLock::new(BTreeMap::new()) }
    }

    pub(super) fn insert(&self, value: impl Into<Arc<T>>) -> Handle<T> {
        let number = NEXT.fetch_add(SPACING, Ordering::Relaxed);
        self.live.write().insert(number, value.into());
        Handle(std::ptr::without_provenance(number))
    }

    pub(super) fn get(&self, handle: Handle<T>) -> Result<Arc<T>> {
        self.live.read().get(&handle.0.addr()).cloned().ok_or_else(|| self.unknown(handle))
    }

    pub(super) fn get_optional(&self, handle: Handle<T>) -> Result<Option<Arc<T>>> {
        (!handle.0.is_null()).then(|| self.get(handle)).transpose()
    }

    pub(super) fn remove(&self, handle: Handle<T>) -> Result<()> {
        if handle.0.is_null() {
            return Ok(());
        }
        // Dropped after the lock is let go, since stopping an arena takes time.
        let removed = self.live.write().remove(&handle.0.addr());
        removed.map(drop).ok_or_else(|| self.unknown(handle))
    }

    fn unknown(&self, handle: Handle<T>) -> Error {
        if handle.0.is_null() || !handle.0.addr().is_multiple_of(SPACING) {
            return Error::invalid(format!("the {} is null or misaligned", self.kind));
        }
        Error::new(Code::Stale, format!("the {0} has been freed, or is no {0}", self.kind))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_takes_no_call_after_one_has_panicked() {
        let value = Mutex::new(0);
        let panicking = || {
            let _value = exclusively(&value).unwrap();
            std::panic::resume_unwind(Box::new("on purpose"));
        };
        assert!(std::panic::catch_unwind(panicking).is_err());
        assert_eq!(exclusively(&value).unwrap_err().code(), Code::Panic);
    }
}
