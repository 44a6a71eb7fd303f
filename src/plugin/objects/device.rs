//! Our registry entry and its device, an accelerator: the loader offers those every tensor before the CPU.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use super::boundary::{Table, logged, name, word};
use super::{backend, buffer, cpu_registry, ops};
use crate::engine::ggml::{Object, Tensor};
use crate::plugin::ggml::{Host, Word};

struct Objects {
    registry: Box<Table>,
    device: Box<Table>,
    /// What our back ends call their device. Its buffer type is the CPU's, so that activations are shared, not copied.
    compute_device: Box<Table>,
}

static OBJECTS: OnceLock<Objects> = OnceLock::new();

fn object(table: &Table) -> Object {
    table.as_ptr().cast_mut().cast()
}

extern "C" fn description(_: Object) -> *const c_char {
    c"A bounded cache of experts".as_ptr()
}

extern "C" fn memory(_: Object, free: &mut usize, total: &mut usize) {
    *free = 0;
    *total = 0;
}

extern "C" fn device_type(_: Object) -> c_int {
    Host::get().layout.accelerator
}

extern "C" fn properties(device: Object, properties: *mut *const c_char) {
    // The loader asks for these just before it reads the data of our buffers, unless it has mapped the model.
    buffer::hide_experts();
    // SAFETY: they start with two texts, the layout says where the type lies, and the host has zeroed the rest.
    unsafe {
        properties.write(name(device));
        properties.add(1).write(description(device));
        properties.add(Host::get().layout.type_in_properties).cast::<c_int>().write(device_type(device));
    }
}

extern "C" fn start_backend(_: Object, _: *const c_char) -> Object {
    backend::start(object(&OBJECTS.wait().compute_device))
}

extern "C" fn our_buffer_type(_: Object) -> Object {
    buffer::buffer_type()
}

extern "C" fn cpu_buffer_type(_: Object) -> Object {
    let host = Host::get();
    // SAFETY: the device is the host's own.
    unsafe { host.api.ggml_backend_dev_buffer_type(host.ggml.cpu_device) }
}

extern "C" fn supports_op(_: Object, node: &Tensor) -> bool {
    logged(|| Ok(ops::is_supported(Host::get(), node))).unwrap_or(false)
}

extern "C" fn supports_buffer_type(_: Object, buffer_type: Object) -> bool {
    // SAFETY: the host asks about a live buffer type.
    buffer_type == buffer::buffer_type() || unsafe { Host::get().api.ggml_backend_buft_is_host(buffer_type) }
}

extern "C" fn device_count(_: Object) -> usize {
    1
}

extern "C" fn device_at(_: Object, _: usize) -> Object {
    object(&OBJECTS.wait().device)
}

extern "C" fn get_proc_address(_: Object, name: *const c_char) -> Word {
    // SAFETY: the host passes a name.
    let name = unsafe { CStr::from_ptr(name) };
    if name == c"ggml_backend_set_n_threads" { word!(backend::set_threads) } else { 0 }
}

fn device_table(host: &Host, registry: &Table, buffer_type: extern "C" fn(Object) -> Object) -> Box<Table> {
    let functions = [
        word!(name),
        word!(description),
        word!(memory),
        word!(device_type),
        word!(properties),
        word!(start_backend),
        word!(buffer_type),
        0, // a pinned buffer type
        0, // a buffer from a mapped file
        word!(supports_op),
        word!(supports_buffer_type),
    ];
    let mut table = Box::<Table>::default();
    table[..functions.len()].copy_from_slice(&functions);
    table[host.layout.fingerprint.device] = object(registry).expose_provenance();
    table
}

fn make_objects(host: &Host) -> Objects {
    let version = host.layout.fingerprint.version as Word;
    let words = [version, word!(name), word!(device_count), word!(device_at), word!(get_proc_address)];
    let mut registry = Box::<Table>::default();
    registry[..words.len()].copy_from_slice(&words);
    let device = device_table(host, &registry, our_buffer_type);
    let compute_device = device_table(host, &registry, cpu_buffer_type);
    buffer::make_type(host, object(&device));
    cpu_registry::wrap(host);
    Objects { registry, device, compute_device }
}

pub(crate) fn registry(host: &Host) -> Object {
    object(&OBJECTS.get_or_init(|| make_objects(host)).registry)
}
