//! The header's structs, field for field.

use std::ffi::{c_char, c_void};

use super::pointers::{In, SizeTagged};

pub type LogFn = Option<unsafe extern "C" fn(user: *mut c_void, level: u32, message: *const c_char)>;

/// Declares a struct that starts with its size, and the size that it had when first released.
macro_rules! size_tagged {
    ($name:ident first $first:literal { $($field:ident: $kind:ty),* $(,)? }) => {
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub struct $name { size: u32, $(pub $field: $kind),* }

        // SAFETY: it is `repr(C)` and starts with a `u32`. Its fields are integers, pointers and optional functions.
        unsafe impl SizeTagged for $name {
            const FIRST_SIZE: usize = $first;
        }
    };
}

size_tagged!(CPart first 32 { file: u32, offset: u64, stride: u64, bytes: u64 });

size_tagged!(CLayer first 32 { block: u32, experts: u32, top_k: u32, parts: In<CPart>, part_count: usize });

size_tagged!(CModelSpec first 56 {
    paths: In<In<c_char>>,
    path_count: usize,
    layers: In<CLayer>,
    layer_count: usize,
    log: LogFn,
    log_user: *mut c_void,
});

size_tagged!(CRouter first 48 {
    selection: u32,
    width: usize,
    weights: In<f32>,
    bias: In<f32>,
    selection_bias: In<f32>,
    input_gains: In<f32>,
});

size_tagged!(CConfig first 48 {
    policy: u32,
    flags: u32,
    stall_timeout_ms: u32,
    budget_bytes: u64,
    reserved_bytes: u64,
    profile_directory: In<c_char>,
    trace_path: In<c_char>,
});

size_tagged!(CProduct first 72 {
    mode: u32,
    format: u32,
    weights: *const u8,
    rows: usize,
    row_stride: usize,
    width: usize,
    inputs: In<*const u8>,
    outputs: In<*mut f32>,
    tokens: usize,
});
