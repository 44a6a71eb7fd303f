//! What a launcher cannot learn from a host's list of devices.

use std::ffi::{c_char, c_int};
use std::ptr::NonNull;

use crate::engine::ggml::{Object, function};
use crate::os::LoadedLibraries;

const GPU: c_int = 1;
const INTEGRATED_GPU: c_int = 2;

/// Whether the GPU that llama.cpp would use has only the machine's own RAM. It passes over an integrated one if there
/// is another, and Metal calls itself a plain GPU.
pub(super) fn gpu_shares_ram() -> bool {
    let libraries = LoadedLibraries::with_name("ggml");
    let lookup = |name: &str| libraries.addresses_of(name).find_map(NonNull::new);
    // SAFETY: these are the two functions' signatures, and they take any value.
    unsafe {
        let by_type = function::<unsafe extern "C" fn(c_int) -> Object>(&lookup, "ggml_backend_dev_by_type");
        let by_name = function::<unsafe extern "C" fn(*const c_char) -> Object>(&lookup, "ggml_backend_reg_by_name");
        let has_type = |kind| by_type.is_some_and(|find| !find(kind).is_null());
        let has_metal = by_name.is_some_and(|find| !find(c"MTL".as_ptr()).is_null());
        has_metal || (has_type(INTEGRATED_GPU) && !has_type(GPU))
    }
}
