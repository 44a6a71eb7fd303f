//! The header's structs, field for field.

use std::ffi::{c_char, c_void};

use super::pointers::{In, SizeTagged};

/// In the header's structs, zero stands for the default.
pub(super) fn given<T: Default + PartialEq>(field: T) -> Option<T> {
    (field != T::default()).then_some(field)
}

pub(super) type LogFn = Option<unsafe extern "C" fn(user: *mut c_void, level: u32, message: *const c_char)>;

pub(super) type MathFn = Option<extern "C" fn(x: f32) -> f32>;

/// Declares a struct that starts with its size, and the size that it had when first released.
macro_rules! size_tagged {
    ($name:ident first $first:literal { $($field:ident: $kind:ty),* $(,)? }) => {
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub(super) struct $name { pub size: u32, $(pub $field: $kind),* }

        // SAFETY: it is `repr(C)` and starts with a `u32`. Its fields are numbers, pointers and optional functions.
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
    flags: u64,
});

size_tagged!(CRouter first 48 {
    selection: u32,
    width: usize,
    weights: In<f32>,
    bias: In<f32>,
    selection_bias: In<f32>,
    input_gains: In<f32>,
});

size_tagged!(CHostMemory first 48 {
    checkpoints: u32,
    checkpoint_bytes: u64,
    compute_bytes: u64,
    companion_bytes: u64,
    table_bytes: u64,
    prompt_cache_bytes: u64,
});

size_tagged!(CConfig first 48 {
    policy: u32,
    flags: u32,
    stall_timeout_ms: u32,
    budget_bytes: u64,
    reserved_bytes: u64,
    profile_directory: In<c_char>,
    trace_path: In<c_char>,
    ssd_directory: In<c_char>,
    ssd_budget_bytes: u64,
    host_memory: In<CHostMemory>,
    available_bytes: u64,
    park_timeout_ms: u64,
    more_ssd_directories: In<In<c_char>>,
    more_ssd_directory_count: usize,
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

pub(super) type CopyFn = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        bank: u32,
        offset: usize,
        memory: *mut c_void,
        bytes: usize,
    ) -> *const c_char,
>;
pub(super) type EventFn = Option<unsafe extern "C" fn(user: *mut c_void, event: u32) -> *const c_char>;
pub(super) type LookupFn = Option<unsafe extern "C" fn(user: *mut c_void, number: u32) -> *mut c_void>;

size_tagged!(CDevice first 72 {
    user: *mut c_void,
    upload: CopyFn,
    download: CopyFn,
    record: EventFn,
    wait: EventFn,
    synchronize: EventFn,
    cuda_event: LookupFn,
    cuda_bank: LookupFn,
});

size_tagged!(CTierConfig first 32 { policy: u32, flags: u32, k: u32, r: u32, p: u32, budget_bytes: u64 });

size_tagged!(CSchema first 48 {
    device: u32,
    first_bank: u32,
    top_k: u32,
    experts: u32,
    expert_bytes: u64,
    layers: In<u32>,
    layer_count: usize,
    most_bank_slots: u64,
    batch_experts: u64,
});

size_tagged!(CRolledLayer first 24 { block: u32, image: *const u8, bytes: usize });

size_tagged!(CPassSize first 40 {
    uploads_experts: u32,
    batches: u64,
    tokens: u64,
    carry_bytes: u64,
    record_bytes: u64,
});

size_tagged!(CRows first 40 { format: u32, start: *const u8, width: usize, stride: usize, head_stride: usize });

size_tagged!(CAttention first 168 {
    lanes: u32,
    order: u32,
    scale: f32,
    softcap: f32,
    queries: In<CRows>,
    keys: In<CRows>,
    values: In<CRows>,
    mask: In<CRows>,
    outputs: In<CRows>,
    first_token: usize,
    end_token: usize,
    first_head: usize,
    end_head: usize,
    heads_per_kv_head: usize,
    first_position: usize,
    end_position: usize,
    cells: In<i32>,
    sinks: In<f32>,
    exp: MathFn,
    tanh: MathFn,
    parts: In<CRows>,
    strand: usize,
});
