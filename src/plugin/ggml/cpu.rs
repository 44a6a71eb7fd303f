//! Running the host's nodes, and tasks of our own, on the host's CPU threads.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::host::Host;
use crate::engine::ggml::{Object, Scratch, Tensor};
use crate::engine::products::Thread;
use crate::error::Error;
use crate::ggml_type::GgmlType;

/// The most nodes that may be deferred, and the most that may go between two tasks.
pub(crate) const MAX_NODES: usize = 64;
const EVERY_THREAD: c_int = -1;

type Work<'a> = &'a (dyn Fn(Thread) + Sync);

struct Task<'a> {
    work: Work<'a>,
    failure: &'a Mutex<Option<Error>>,
}

/// A task's node keeps the address of one of these, so that it is made only once.
type TaskSlot = *const c_void;

extern "C" fn run_task(_: *mut Tensor, _: *const Tensor, number: c_int, count: c_int, slot: *mut c_void) {
    // SAFETY: `Cpu::run` points the slot at a task that outlives the graph's computation.
    let task = unsafe { &*slot.cast::<TaskSlot>().read().cast::<Task>() };
    let thread = Thread { number: number as usize, count: count as usize };
    let outcome = catch_unwind(AssertUnwindSafe(|| (task.work)(thread)));
    if let Err(panic) = outcome {
        task.failure.lock().get_or_insert(Error::from_panic(&*panic));
    }
}

pub(crate) struct Cpu {
    host: &'static Host,
    own_backend: Object,
    /// The host's own CPU back end where that is known, as it has the host's pool of threads.
    backend: Object,
    graph: Object,
    task_nodes: [*mut Tensor; 2],
    task_slots: *mut [TaskSlot; 2],
    /// Each graph costs a start of the threads, so nodes wait to go in front of the next tasks.
    deferred: Vec<*const Tensor>,
    _scratch: Scratch<'static>,
}

impl Cpu {
    pub(crate) fn new(host: &'static Host) -> Result<Self> {
        // SAFETY: the device is the host's own.
        let own_backend = unsafe { host.ggml.api.ggml_backend_dev_init(host.ggml.cpu_device, null()) };
        ensure!(!own_backend.is_null(), "the host's CPU back end did not start");
        let scratch = host.ggml.scratch();
        let task_slots = Box::into_raw(Box::new([null(); 2]));
        let task_nodes = [0, 1].map(|index| {
            let input = scratch.tensor(GgmlType::F32, [1, 1, 1]);
            let slot = task_slots.cast::<TaskSlot>().wrapping_add(index).cast();
            // SAFETY: the node and its slot live as long as `self`. A task reads and writes neither tensor.
            unsafe {
                let node = host.api.ggml_map_custom1(scratch.context, input, run_task, EVERY_THREAD, slot);
                (*node).flags |= host.ggml.compute_flag;
                node
            }
        });
        let graph = scratch.graph(2 * MAX_NODES + task_nodes.len());
        let deferred = Vec::with_capacity(MAX_NODES);
        let mut cpu = Self {
            host,
            own_backend,
            backend: own_backend,
            graph,
            task_nodes,
            task_slots,
            deferred,
            _scratch: scratch,
        };
        cpu.use_own_threads(1)?;
        Ok(cpu)
    }

    pub(crate) fn use_own_threads(&mut self, count: c_int) -> Result<()> {
        // SAFETY: it is a CPU back end.
        unsafe { self.host.ggml.set_threads(self.own_backend, count) }?;
        self.backend = self.own_backend;
        Ok(())
    }

    /// # Safety
    /// It is a CPU back end, which lives and is idle whenever this one computes.
    pub(crate) unsafe fn use_threads_of(&mut self, backend: Object) {
        self.backend = backend;
    }

    /// # Safety
    /// The node's operands are in RAM, and it lives until the next `run`, `flush` or `forget_deferred`.
    pub(crate) unsafe fn defer(&mut self, node: &Tensor) -> Result<()> {
        if self.deferred.len() == MAX_NODES {
            self.flush()?;
        }
        self.deferred.push(node);
        Ok(())
    }

    pub(crate) fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    pub(crate) fn forget_deferred(&mut self) {
        self.deferred.clear();
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        if self.deferred.is_empty() {
            return Ok(());
        }
        // SAFETY: there are no nodes but the deferred ones.
        unsafe { self.compute([]) }
    }

    /// Computes the deferred nodes, `first` on every thread, `nodes`, and `last` on every thread, with barriers between.
    ///
    /// # Safety
    /// There are at most `MAX_NODES` nodes, and their operands are in RAM.
    pub(crate) unsafe fn run(&mut self, first: Work, nodes: &[Tensor], last: Work) -> Result<()> {
        let failure = Mutex::new(None);
        let tasks = [first, last].map(|work| Task { work, failure: &failure });
        let [first_node, last_node] = self.task_nodes.map(<*mut Tensor>::cast_const);
        let nodes = nodes.iter().map(std::ptr::from_ref);
        // SAFETY: the slots are ours, the tasks outlive the computation, and the caller vouches for the nodes.
        unsafe {
            *self.task_slots = tasks.each_ref().map(|task| std::ptr::from_ref(task).cast());
            self.compute([first_node].into_iter().chain(nodes).chain([last_node]))?;
        }
        failure.into_inner().map_or(Ok(()), |error| Err(error.into()))
    }

    unsafe fn compute(&mut self, nodes: impl IntoIterator<Item = *const Tensor>) -> Result<()> {
        let Host { api, ggml, .. } = self.host;
        // SAFETY: the graph has room for all of them, and whoever gave each has vouched for it.
        let status = unsafe {
            api.ggml_graph_clear(self.graph);
            for node in self.deferred.drain(..).chain(nodes) {
                api.ggml_graph_add_node(self.graph, node);
            }
            ggml.api.ggml_backend_graph_compute(self.backend, self.graph)
        };
        ensure!(status == 0, "the host's CPU back end ended with status {status}");
        Ok(())
    }
}

impl Drop for Cpu {
    fn drop(&mut self) {
        // SAFETY: both were made in `new`, and no graph is running.
        unsafe {
            self.host.ggml.api.ggml_backend_free(self.own_backend);
            drop(Box::from_raw(self.task_slots));
        }
    }
}
