//! Learning which CPU back end the host computes with.
//!
//! llama.cpp gives its pool of threads to that back end alone. Without OpenMP, another would start threads for every
//! graph, and they would contend with the pool's. So the function that hands the pool over is wrapped.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use super::boundary::word;
use crate::plugin::ggml::{Host, Object, Word};

const SET_POOL: &CStr = c"ggml_backend_cpu_set_threadpool";
/// A registry entry has its API version, three other functions, and then this one.
const GET_PROC_ADDRESS: usize = 4;

type GetProcAddress = unsafe extern "C" fn(Object, *const c_char) -> Word;
type SetPool = unsafe extern "C" fn(Object, Object);

struct Wrapped {
    get_proc_address: GetProcAddress,
    set_pool: SetPool,
}

static WRAPPED: OnceLock<Wrapped> = OnceLock::new();

thread_local! {
    static LAST_BACKEND: Cell<Option<Object>> = const { Cell::new(None) };
}

extern "C" fn set_pool(backend: Object, pool: Object) {
    LAST_BACKEND.set(Some(backend));
    // SAFETY: these are the host's own arguments.
    unsafe { (WRAPPED.wait().set_pool)(backend, pool) };
}

extern "C" fn get_proc_address(registry: Object, name: *const c_char) -> Word {
    // SAFETY: as above.
    unsafe {
        if CStr::from_ptr(name) == SET_POOL {
            word!(set_pool)
        } else {
            (WRAPPED.wait().get_proc_address)(registry, name)
        }
    }
}

/// Call it once.
pub(super) fn watch(host: &Host) {
    let slot = host.cpu_registry.cast::<GetProcAddress>().wrapping_add(GET_PROC_ADDRESS);
    // SAFETY: the entry is a writable static of that layout. Back ends are loaded before anything computes.
    unsafe {
        let found = host.api.ggml_backend_reg_get_proc_address(host.cpu_registry, SET_POOL.as_ptr());
        let Some(set_pool) = std::mem::transmute::<Word, Option<SetPool>>(found) else { return };
        WRAPPED.get_or_init(|| Wrapped { get_proc_address: slot.read(), set_pool });
        slot.write(get_proc_address);
    }
}

/// Before each graph, llama.cpp hands over its pool and then sets every back end's threads. This is for that moment.
pub(super) fn take_backend() -> Option<Object> {
    LAST_BACKEND.take()
}
