//! What every callback shares.

use std::ffi::{c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;

use crate::engine::ggml::Object;
use crate::error::Error;
use crate::plugin::ggml::Word;
use crate::plugin::log;

/// More words than any host's table and the pointers after it.
pub(super) type Table = [Word; 32];

const STATUS_SUCCESS: c_int = 0;
const STATUS_FAILED: c_int = -1;

/// A function as an entry of a table.
macro_rules! word {
    ($function:expr) => {
        ($function as *const ()).expose_provenance()
    };
}
pub(super) use word;

pub(super) extern "C" fn name(_: Object) -> *const c_char {
    c"ExpertArena".as_ptr()
}

/// The host learns only that a call failed, so the cause goes to the log. No panic gets past this.
pub(super) fn logged<T>(call: impl FnOnce() -> Result<T>) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic).into()));
    outcome.inspect_err(log::error).ok()
}

pub(super) fn status(outcome: Option<()>) -> c_int {
    outcome.map_or(STATUS_FAILED, |()| STATUS_SUCCESS)
}

/// # Safety
/// The struct has such a word, and it is a pointer to a `T`.
pub(super) unsafe fn pointer_in<T>(object: Object, index: usize) -> *mut T {
    // SAFETY: the caller vouches for it.
    unsafe { object.cast::<*mut T>().add(index).read() }
}
