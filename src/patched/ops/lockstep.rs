//! The expert op's threads, when each of ggml's runs the op and they meet at its barriers.

use anyhow::{Context, Result, ensure};

use super::ggml_thread::GgmlThread;
use crate::engine::experts::{ExpertOp, HostThreads, Output, Stream, Use, Work};
use crate::engine::products::Thread;
use crate::patched::step;

const CACHE_LINE: usize = 64;

/// The work buffer holds the converted input, where ggml's tiled kernels expect it, then a pointer to the stream, which
/// only the first thread knows, and then those kernels' scratch.
pub(super) struct Lockstep<'a> {
    caller: &'a GgmlThread,
    stream: *mut *const Stream,
    tiled_scratch: *mut u8,
}

// SAFETY: the stream's pointer is written before a barrier and read after it, and ggml shares out its own scratch.
unsafe impl Sync for Lockstep<'_> {}

fn aligned(pointer: *mut u8, alignment: usize) -> *mut u8 {
    pointer.map_addr(|address| address.next_multiple_of(alignment))
}

impl<'a> Lockstep<'a> {
    pub(super) fn new(caller: &'a GgmlThread, op: &ExpertOp) -> Result<Self> {
        let stream: *mut *const Stream =
            aligned(caller.work.wrapping_add(op.input().bytes()), align_of::<usize>()).cast();
        let tiled_scratch = aligned(stream.wrapping_add(1).cast(), CACHE_LINE);
        let tiled_bytes = op.outputs.iter().map(|output| caller.tiled_bytes(output.node)).max().unwrap_or(0);
        let has_room = tiled_scratch.addr() + tiled_bytes <= caller.work.addr() + caller.work_bytes;
        ensure!(has_room, "the work buffer is too small for cached experts");
        if caller.thread().number == 0 {
            let active = step::active_stream();
            let active =
                active.context("cached experts can only be used to decode: run this tool without --expert-cache")?;
            // SAFETY: the place is within the buffer, and no other thread reads it before a barrier.
            unsafe { stream.write(active) };
        }
        Ok(Self { caller, stream, tiled_scratch })
    }

    /// ggml decides whether to use its tiled kernels, as it would have without the cache. It is shown the expert's slot as
    /// a tensor of one expert.
    fn try_tiled(&self, output: &Output, uses: &[Use], wait: &dyn Fn() -> Option<*const u8>) -> bool {
        if self.caller.tiled_bytes(output.node) == 0 {
            return false;
        }
        let Some(weights) = wait() else { return false };
        let mut expert = *output.weights;
        expert.data = weights.cast_mut();
        let mut op = *output.node;
        op.sources[0] = &raw const expert;
        // SAFETY: the weights are leased, the input has been converted, and `new` has found room for the scratch.
        unsafe { self.caller.multiply_tiled(&mut op, uses, self.tiled_scratch) }
    }

    fn in_two_halves(&self, first: &dyn Fn(Thread), second: &dyn Fn(Thread, &Stream)) {
        first(self.caller.thread());
        self.caller.barrier();
        second(self.caller.thread(), self.stream());
    }
}

impl HostThreads for Lockstep<'_> {
    fn lead(&mut self, work: &dyn Fn(&Stream)) {
        if self.caller.thread().number == 0 {
            work(self.stream());
        }
    }

    fn run(&mut self, first: &(dyn Fn(Thread) + Sync), second: Work) {
        self.in_two_halves(first, second);
    }

    fn join(&mut self) {
        self.caller.barrier();
    }

    fn stream(&self) -> &Stream {
        // SAFETY: the first thread has written it, and is either this one or has been met at a barrier. Its step outlasts
        // the op.
        unsafe { &*self.stream.read() }
    }

    fn input_memory(&mut self, _: usize) -> *mut u8 {
        self.caller.work
    }

    fn multiply_by_host(&mut self, op: &ExpertOp, is_first_wave: bool) {
        let input = op.input().at(self.caller.work);
        let convert = |thread| {
            if is_first_wave {
                // SAFETY: the op's turn has come, and `new` has found room.
                unsafe { input.convert_as_ggml_does(thread) };
            }
        };
        let try_tiled =
            |output: &Output, uses: &[Use], wait: &dyn Fn() -> Option<*const u8>| self.try_tiled(output, uses, wait);
        // SAFETY: the input has been converted by then.
        self.in_two_halves(&convert, &|thread, stream| unsafe { op.multiply_wave(&input, thread, stream, &try_tiled) });
    }
}
