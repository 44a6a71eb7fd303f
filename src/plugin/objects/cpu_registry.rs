//! Two changes to what the host's CPU back end offers, made by wrapping its `get_proc_address`.
//!
//! llama.cpp gives its pool of threads to that back end alone. Without OpenMP, another would start threads for every
//! graph, and they would contend with the pool's. So the function that hands the pool over is watched.
//!
//! Repacked dense weights beside experts that are not repacked would give bits that no stock command gives. So the buffer
//! types that repack are hidden, which is what `--no-repack` does, and which also works in hosts that have no such flag.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use super::boundary::word;
use crate::engine::ggml::Object;
use crate::plugin::ggml::{Host, Word};

const SET_POOL: &CStr = c"ggml_backend_cpu_set_threadpool";
const GET_REPACKING_TYPES: &CStr = c"ggml_backend_dev_get_extra_bufts";
/// A registry entry has its API version, three other functions, and then this one.
const GET_PROC_ADDRESS: usize = 4;

type GetProcAddress = unsafe extern "C" fn(Object, *const c_char) -> Word;
type SetPool = unsafe extern "C" fn(Object, Object);

struct Wrapped {
    get_proc_address: GetProcAddress,
    set_pool: Option<SetPool>,
}

static WRAPPED: OnceLock<Wrapped> = OnceLock::new();

thread_local! {
    static LAST_BACKEND: Cell<Option<Object>> = const { Cell::new(None) };
}

extern "C" fn set_pool(backend: Object, pool: Object) {
    LAST_BACKEND.set(Some(backend));
    if let Some(set_pool) = WRAPPED.wait().set_pool {
        // SAFETY: these are the host's own arguments.
        unsafe { set_pool(backend, pool) };
    }
}

extern "C" fn get_proc_address(registry: Object, name: *const c_char) -> Word {
    // SAFETY: the host passes a name.
    let wanted = unsafe { CStr::from_ptr(name) };
    if wanted == SET_POOL {
        return word!(set_pool);
    }
    if wanted == GET_REPACKING_TYPES {
        return 0;
    }
    // SAFETY: these are the host's own arguments.
    unsafe { (WRAPPED.wait().get_proc_address)(registry, name) }
}

/// Call it once.
pub(super) fn wrap(host: &Host) {
    let slot = host.ggml.cpu_registry.cast::<GetProcAddress>().wrapping_add(GET_PROC_ADDRESS);
    // SAFETY: the entry is a writable static of that layout. Back ends are loaded before anything computes.
    unsafe {
        let found = host.ggml.api.ggml_backend_reg_get_proc_address(host.ggml.cpu_registry, SET_POOL.as_ptr());
        let set_pool = std::mem::transmute::<Word, Option<SetPool>>(found);
        WRAPPED.get_or_init(|| Wrapped { get_proc_address: slot.read(), set_pool });
        slot.write(get_proc_address);
    }
}

/// Before each graph, llama.cpp hands over its pool and then sets every back end's threads. This is for that moment.
pub(super) fn take_backend() -> Option<Object> {
    LAST_BACKEND.take()
}
