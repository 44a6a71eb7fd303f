//! Our buffer type. A tensor of experts gets a token place in it, and anything else, such as a LoRA's, real memory.

use std::ffi::c_int;
use std::ptr::{copy_nonoverlapping, null_mut};
use std::sync::{Once, OnceLock};

use memmap2::MmapMut;

use super::boundary::{Table, logged, name, pointer_in, status, word};
use crate::engine::ggml::{Object, Tensor};
use crate::engine::load::is_experts;
use crate::plugin::ggml::{ByValue, Host};
use crate::plugin::{load, log};

const ALIGNMENT: usize = 64;
/// It replaces the first letter of a name while the model loads. The loader skips a tensor whose name it does not know.
const HIDDEN: u8 = b'~';

static BUFFER_TYPE: OnceLock<Table> = OnceLock::new();

pub(super) fn buffer_type() -> Object {
    BUFFER_TYPE.wait().as_ptr().cast_mut().cast()
}

pub(super) fn is_ours(tensor: &Tensor) -> bool {
    // SAFETY: a tensor's buffer outlives it.
    !tensor.buffer.is_null() && unsafe { Host::get().api.ggml_backend_buffer_get_type(tensor.buffer) } == buffer_type()
}

/// Its data is in the model's file, and not where it points.
pub(super) fn is_hollow(tensor: &Tensor) -> bool {
    let owner = tensor.owner();
    is_ours(owner) && (is_experts(owner) || owner.name[0] == HIDDEN)
}

/// Gives each tensor of a model that is being loaded the first letter that `choose` makes of its real one.
fn rename_claimed(choose: fn(u8) -> u8) {
    load::for_each_loading_tensor(|address, name| {
        let tensor = std::ptr::with_exposed_provenance_mut::<Tensor>(address);
        // SAFETY: a claimed tensor lives until its buffer is freed, which ends its claim.
        unsafe { (*tensor).name[0] = choose(name.as_bytes()[0]) };
    });
}

/// Only just before the loader reads data, since an older host notes the names for its LoRAs once they are allocated.
pub(super) fn hide_experts() {
    rename_claimed(|_| HIDDEN);
}

pub(super) fn reveal_experts() {
    rename_claimed(|letter| letter);
}

fn memory_of(buffer: Object) -> *mut MmapMut {
    // SAFETY: the host calls a buffer's functions only with that buffer, whose context follows its type.
    unsafe { pointer_in(buffer, Host::get().layout.fingerprint.buffer + 1) }
}

extern "C" fn free(buffer: Object) {
    logged(|| {
        load::release(buffer.addr());
        Ok(())
    });
    // SAFETY: `allocate` made it, and a buffer is freed once.
    drop(unsafe { Box::from_raw(memory_of(buffer)) });
}

extern "C" fn base(buffer: Object) -> *const u8 {
    // SAFETY: it lives as long as the buffer.
    unsafe { &*memory_of(buffer) }.as_ptr()
}

extern "C" fn clear(buffer: Object, value: u8) {
    // SAFETY: as above, and nothing computes meanwhile.
    unsafe { &mut *memory_of(buffer) }.fill(value);
}

extern "C" fn init_tensor(_: Object, tensor: &mut Tensor) -> c_int {
    if !is_experts(tensor) {
        return status(Some(()));
    }
    std::ptr::from_mut(tensor).expose_provenance();
    status(logged(|| load::claim(tensor)))
}

/// A mapping alone proves nothing, since a host maps the file for its large tables whatever its load mode.
fn warn_of_slow_start() {
    if load::is_mapped() {
        log::warn("the host has mapped the model, so it may read every expert as it loads: turn its mmap off");
    } else {
        log::warn("this host's loader reads the experts after all, so it starts slowly");
    }
}

extern "C" fn set_tensor(_: Object, tensor: &Tensor, from: *const u8, offset: usize, bytes: usize) {
    static WARNING: Once = Once::new();
    if is_hollow(tensor) {
        WARNING.call_once(warn_of_slow_start);
        return;
    }
    // SAFETY: ggml has checked the range against the tensor, which has real memory.
    unsafe { copy_nonoverlapping(from, tensor.data.add(offset), bytes) };
}

extern "C" fn get_tensor(_: Object, tensor: &Tensor, to: *mut u8, offset: usize, bytes: usize) {
    if !is_hollow(tensor) {
        // SAFETY: as above.
        unsafe { copy_nonoverlapping(tensor.data.add(offset), to, bytes) };
        return;
    }
    // SAFETY: the host has room for that many bytes.
    let destination = unsafe { std::slice::from_raw_parts_mut(to, bytes) };
    if logged(|| load::read_from_file(tensor, offset, destination)).is_none() {
        // This call cannot fail, and the host would go on with wrong weights.
        std::process::abort();
    }
}

extern "C" fn allocate(buffer_type: Object, bytes: usize) -> Object {
    let host = Host::get();
    let Some(memory) = logged(|| Ok(MmapMut::map_anon(bytes)?)) else { return null_mut() };
    let mut table = [0; _];
    table[..6].copy_from_slice(&[
        word!(free),
        word!(base),
        word!(init_tensor),
        0,
        word!(set_tensor),
        word!(get_tensor),
    ]);
    table[host.layout.clear] = word!(clear);
    let context = Box::into_raw(Box::new(memory)).cast();
    // SAFETY: the table is in the host's layout.
    unsafe { host.api.ggml_backend_buffer_init(buffer_type, ByValue(table), context, bytes) }
}

extern "C" fn alignment(_: Object) -> usize {
    ALIGNMENT
}

extern "C" fn bytes_for(_: Object, tensor: &Tensor) -> usize {
    if is_experts(tensor) || tensor.name[0] == HIDDEN {
        return ALIGNMENT;
    }
    // SAFETY: it is the host's tensor.
    unsafe { Host::get().api.ggml_nbytes(tensor) }
}

pub(super) fn make_type(host: &Host, device: Object) {
    BUFFER_TYPE.get_or_init(|| {
        let mut table = Table::default();
        table[..2].copy_from_slice(&[word!(name), word!(allocate)]);
        table[host.layout.get_alignment] = word!(alignment);
        table[host.layout.get_alloc_size] = word!(bytes_for);
        table[host.layout.fingerprint.buffer_type] = device.expose_provenance();
        table
    });
}
