//! A back end, of which the host makes one for each context.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};

use super::boundary::{Table, logged, name, pointer_in, status, word};
use super::{buffer, cpu_registry};
use crate::engine::ggml::Object;
use crate::engine::settings::Settings;
use crate::plugin::compute::Context;
use crate::plugin::ggml::Host;
use crate::plugin::handshake::Instructions;
use crate::plugin::{load, log};

static GUID: [u8; 16] = *b"expert-arena-ggm";
static HAS_FAILED_FOR_GOOD: AtomicBool = AtomicBool::new(false);
/// The GUID comes before the table of functions.
const TABLE_START: usize = 1;

fn context_of(backend: Object) -> *mut Context {
    // SAFETY: the host calls a back end's functions only with that back end, whose context follows its device.
    unsafe { pointer_in(backend, TABLE_START + Host::get().layout.fingerprint.backend + 1) }
}

extern "C" fn free(backend: Object) {
    // SAFETY: `start` made both, and a back end is freed once.
    let parts = unsafe { (Box::from_raw(context_of(backend)), Box::from_raw(backend.cast::<Table>())) };
    logged(|| {
        drop(parts);
        Ok(())
    });
}

/// llama.cpp calls this before each graph.
pub(super) extern "C" fn set_threads(backend: Object, count: c_int) {
    static WARNING: Once = Once::new();
    // SAFETY: one thread at a time uses a context.
    let context = unsafe { &mut *context_of(backend) };
    logged(|| {
        if load::is_free() {
            WARNING.call_once(|| log::warn("nothing is cached: this model has no experts that the CPU computes"));
        }
        context.end_step()?;
        let Some(cpu) = cpu_registry::take_backend() else { return context.cpu.use_own_threads(count) };
        // SAFETY: it is this context's, which computes one split of a graph at a time.
        unsafe { context.cpu.use_threads_of(cpu) };
        Ok(())
    });
}

extern "C" fn compute(backend: Object, graph: Object) -> c_int {
    let ggml = &Host::get().ggml;
    // SAFETY: as above.
    let context = unsafe { &mut *context_of(backend) };
    let outcome = logged(|| {
        ensure!(
            !HAS_FAILED_FOR_GOOD.load(Relaxed),
            "restart this server: it is too old to recover from the fault above"
        );
        let cached = load::cached_model();
        if let Some(model) = &cached {
            model.check_what_the_host_read()?;
        }
        // SAFETY: the graph outlives this call. The scheduler has put its operands in buffers that we support.
        unsafe {
            let nodes = (0..ggml.api.ggml_graph_n_nodes(graph)).map(|index| &*ggml.api.ggml_graph_node(graph, index));
            context.compute(nodes, cached, buffer::is_hollow)
        }
    });
    if outcome.is_none() {
        logged(|| {
            let is_final = Instructions::from_environment()?.faults_are_final;
            HAS_FAILED_FOR_GOOD.store(is_final, Relaxed);
            context.end_step()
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
        start_with(|| Instructions::from_environment()?.settings())?;
        Context::new(host)
    });
    let Some(context) = started else { return null_mut() };
    let end = TABLE_START + host.layout.fingerprint.backend;
    let mut backend = Table::default();
    backend[..3].copy_from_slice(&[GUID.as_ptr().expose_provenance(), word!(name), word!(free)]);
    backend[TABLE_START + host.layout.graph_compute] = word!(compute);
    backend[end] = device.expose_provenance();
    backend[end + 1] = Box::into_raw(Box::new(context)).expose_provenance();
    Box::into_raw(Box::new(backend)).cast()
}
