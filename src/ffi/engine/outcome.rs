//! How the engine's calls give their results. No panic gets past any of these.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use crate::ffi::boundary::{c_string, guarded};
use crate::{Code, Error};

thread_local! {
    static LAST_TEXTS: RefCell<Vec<CString>> = RefCell::default();
}

pub(super) fn status(call: impl FnOnce() -> anyhow::Result<()>) -> i32 {
    guarded(|| {
        call().map_err(|error| {
            let code = error.downcast_ref().map_or(Code::InvalidArgument, Error::code);
            Error::new(code, format!("{error:#}"))
        })
    })
}

/// The default after a failure, whose cause `expert_arena_last_error` then has.
pub(super) fn value<T: Default>(call: impl FnOnce() -> anyhow::Result<T>) -> T {
    let mut result = T::default();
    status(|| call().map(|found| result = found));
    result
}

/// They last until this thread next gives any.
pub(super) fn texts<const N: usize>(texts: [&str; N]) -> [*const c_char; N] {
    let kept = texts.map(c_string);
    let pointers = kept.each_ref().map(|text| text.as_ptr());
    LAST_TEXTS.set(kept.into());
    pointers
}

pub(super) fn text(call: impl FnOnce() -> anyhow::Result<String>) -> *const c_char {
    let [pointer] = texts([&value(call)]);
    pointer
}
