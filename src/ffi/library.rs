//! The calls that need no handle.

use std::ffi::{CString, c_char, c_void};
use std::sync::LazyLock;

use super::boundary::{self, guarded};
use crate::arena::make_room;
use crate::error::{Code, Error};
use crate::{os, view};

/// The newest version of the C ABI that this library offers. It offers every earlier one too.
pub const ABI_VERSION: u32 = 4;

#[unsafe(no_mangle)]
extern "C" fn expert_arena_abi_version() -> u32 {
    ABI_VERSION
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_check_abi(header_version: u32) -> i32 {
    guarded(|| match header_version {
        1..=ABI_VERSION => Ok(()),
        _ => Err(Error::new(
            Code::AbiMismatch,
            format!("the host needs ABI version {header_version}, and libexpert_arena has {ABI_VERSION}"),
        )),
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_build_id() -> *const c_char {
    concat!(env!("EXPERT_ARENA_BUILD_ID"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_view_page() -> *const c_char {
    static PAGE: LazyLock<CString> = LazyLock::new(|| CString::new(view::PAGE).unwrap_or_default());
    PAGE.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_view_security_policy() -> *const c_char {
    view::SECURITY_POLICY.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_last_error() -> *const c_char {
    boundary::last_error()
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_make_room(bytes: u64) -> i32 {
    guarded(|| make_room(bytes))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_keep_resident(address: *const c_void, bytes: usize) -> u32 {
    if address.is_null() {
        return 0;
    }
    os::keep_resident(address.addr(), bytes).into()
}
