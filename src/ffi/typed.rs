//! Sizes and paths as people type them.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use super::boundary::guarded;
use super::pointers::{In, Out};
use crate::error::Error;
use crate::os;
use crate::typed::{self, Size};

thread_local! {
    static LAST_PATH: RefCell<CString> = RefCell::default();
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_parse_size(
    typed: In<c_char>,
    whole: u64,
    bytes: Out<u64>,
    doubt: Out<*const c_char>,
) -> i32 {
    guarded(|| {
        let bytes = bytes.check("bytes")?;
        let doubt = doubt.check("doubt")?;
        let size: Size = typed.text("typed")?.parse()?;
        bytes.set(size.bytes(whole).unwrap_or(0));
        doubt.set(if size.is_doubtful() { typed::DOUBT.as_ptr() } else { std::ptr::null() });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_capacity(directory: In<c_char>, bytes: Out<u64>) -> i32 {
    guarded(|| {
        let capacity = match directory.optional_path("directory")? {
            Some(directory) => typed::disk_bytes(&directory),
            None => os::total_memory(),
        };
        bytes.check("bytes")?.set(capacity);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_parse_path(typed: In<c_char>, path: Out<*const c_char>) -> i32 {
    guarded(|| {
        let path = path.check("path")?;
        let expanded = typed::path(&typed.path("typed")?).into_os_string().into_encoded_bytes();
        LAST_PATH.set(CString::new(expanded).map_err(|error| Error::invalid(error.to_string()))?);
        path.set(LAST_PATH.with_borrow(|last| last.as_ptr()));
        Ok(())
    })
}
