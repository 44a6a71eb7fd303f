//! A back end, of which the host makes one for each context.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once};

use anyhow::{Result, ensure};

use super::boundary::{Table, logged, name, pointer_in, status, word};
use super::{buffer, cpu_registry};
use crate::plugin::compute::{Experts, Stream};
use crate::plugin::ggml::{Host, Object};
use crate::plugin::handshake::Instructions;
use crate::plugin::settings::Settings;
use crate::plugin::{load, log};

static GUID: [u8; 16] = *b"expert-arena-ggm";
static HAS_FAILED_FOR_GOOD: AtomicBool = AtomicBool::new(false);
/// The GUID comes before the table of functions.
const TABLE_START: usize = 1;

fn stream_of(backend: Object) -> *mut Stream {
    // SAFETY: the host calls a back end's functions only with that back end, whose context follows its device.
    unsafe { pointer_in(backend, TABLE_START + Host::get().layout.fingerprint.backend + 1) }
}

extern "C" fn free(backend: Object) {
    // SAFETY: `start` made both, and a back end is freed once.
    let parts = unsafe { (Box::from_raw(stream_of(backend)), Box::from_raw(backend.cast::<Table>())) };
    logged(|| {
        drop(parts);
        Ok(())
    });
}

/// llama.cpp calls this before each graph.
pub(super) extern "C" fn set_threads(backend: Object, count: c_int) {
    static WARNING: Once = Once::new();
    // SAFETY: one thread at a time uses a context.
    let stream = unsafe { &mut *stream_of(backend) };
    logged(|| {
        if load::is_free() {
            WARNING.call_once(|| log::warn("nothing is cached: this model has no experts that the CPU computes"));
        }
        stream.end_step();
        let Some(cpu) = cpu_registry::take_backend() else { return stream.cpu.use_own_threads(count) };
        // SAFETY: it is this context's, which computes one split of a graph at a time.
        unsafe { stream.cpu.use_threads_of(cpu) };
        Ok(())
    });
}

extern "C" fn compute(backend: Object, graph: Object) -> c_int {
    let api = &Host::get().api;
    // SAFETY: as above.
    let stream = unsafe { &mut *stream_of(backend) };
    let outcome = logged(|| {
        ensure!(
            !HAS_FAILED_FOR_GOOD.load(Relaxed),
            "restart this server: it is too old to recover from the fault above"
        );
        let cached = load::cached_model();
        if let Some(model) = &cached {
            model.check_what_the_host_read()?;
        }
        let experts = cached.map(|model| model as Arc<dyn Experts>);
        // SAFETY: the graph outlives this call. The scheduler has put its operands in buffers that we support.
        unsafe {
            let nodes = (0..api.ggml_graph_n_nodes(graph)).map(|index| &*api.ggml_graph_node(graph, index));
            stream.compute(nodes, experts, buffer::is_hollow)
        }
    });
    if outcome.is_none() {
        logged(|| {
            stream.end_step();
            let is_final = Instructions::from_environment()?.faults_are_final;
            HAS_FAILED_FOR_GOOD.store(is_final, Relaxed);
            Ok(())
        });
    }
    status(outcome)
}

/// Ends the loading of a model, if one is under way. The self-test calls it with settings of its own.
pub(crate) fn start_with(settings: impl FnOnce() -> Result<Settings>) -> Result<()> {
    buffer::reveal_experts();
    load::finish_loading(Host::get(), settings)
}

/// Null on failure.
pub(super) fn start(device: Object) -> Object {
    let host = Host::get();
    let started = logged(|| {
        // A Python program may have changed them since the last model.
        start_with(|| Settings::from_flags(&Instructions::from_environment()?.flags))?;
        Stream::new(host)
    });
    let Some(stream) = started else { return null_mut() };
    let end = TABLE_START + host.layout.fingerprint.backend;
    let mut backend = Table::default();
    backend[..3].copy_from_slice(&[GUID.as_ptr().expose_provenance(), word!(name), word!(free)]);
    backend[TABLE_START + host.layout.graph_compute] = word!(compute);
    backend[end] = device.expose_provenance();
    backend[end + 1] = Box::into_raw(Box::new(stream)).expose_provenance();
    Box::into_raw(Box::new(backend)).cast()
}
