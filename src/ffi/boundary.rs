//! The one place where errors and panics become status codes.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Error, Result};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub(super) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

pub(super) fn guarded(call: impl FnOnce() -> Result<()>) -> i32 {
    let outcome = catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)));
    let Err(error) = outcome else { return 0 };
    // A thread that is exiting has no message any more, but still gets the code.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&error.to_string())));
    error.code() as i32
}

pub(super) fn last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_becomes_a_code() {
        assert_eq!(super::guarded(|| panic!("on purpose")), crate::Code::Panic as i32);
        super::LAST_ERROR.with_borrow(|last| assert_eq!(last.to_str(), Ok("internal error: on purpose")));
    }
}
