//! Handles are numbers that are never reused, not addresses, so a stale or made-up one is an error and never a crash.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::error::{Code, Error, Result};

const SPACING: usize = 16;
static NEXT: AtomicUsize = AtomicUsize::new(SPACING);

/// For the handles that take one call at a time.
pub fn exclusively<T>(value: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    value.try_lock().ok_or_else(|| Error::new(Code::Busy, "another thread is using the handle"))
}

/// An opaque pointer, to C.
#[repr(transparent)]
pub struct Handle<T>(*const PhantomData<T>);

pub struct Table<T> {
    kind: &'static str,
    live: RwLock<BTreeMap<usize, Arc<T>>>,
}

impl<T> Table<T> {
    pub const fn new(kind: &'static str) -> Self {
        Self { kind, live: RwLock::new(BTreeMap::new()) }
    }

    pub fn insert(&self, value: impl Into<Arc<T>>) -> Handle<T> {
        let number = NEXT.fetch_add(SPACING, Ordering::Relaxed);
        self.live.write().insert(number, value.into());
        Handle(std::ptr::without_provenance(number))
    }

    pub fn get(&self, handle: Handle<T>) -> Result<Arc<T>> {
        self.live.read().get(&handle.0.addr()).cloned().ok_or_else(|| self.unknown(&handle))
    }

    pub fn remove(&self, handle: Handle<T>) -> Result<()> {
        // Dropped after the lock is let go, since stopping an arena takes time.
        let removed = self.live.write().remove(&handle.0.addr());
        if removed.is_none() && !handle.0.is_null() { Err(self.unknown(&handle)) } else { Ok(()) }
    }

    fn unknown(&self, handle: &Handle<T>) -> Error {
        if handle.0.is_null() || !handle.0.addr().is_multiple_of(SPACING) {
            return Error::invalid(format!("the {} is null or misaligned", self.kind));
        }
        Error::new(Code::Stale, format!("the {0} has been freed, or is no {0}", self.kind))
    }
}
