//! The op itself: one MUL_MAT_ID, or two that have the same input and routes, wave by wave on the host's threads.

use std::ops::Range;

use super::output::Output;
use super::stream::{Stream, Wave};
use super::uses::Use;
use crate::engine::ggml::{Ggml, Tensor};
use crate::engine::kernel_choice::Swiglu;
use crate::engine::products::{Input, MatrixProduct, Thread};

pub(crate) type Work<'a> = &'a (dyn Fn(Thread, &Stream) + Sync);

/// How an op reaches the host's threads. Either each of them runs the op and they meet at barriers, or one runs it and
/// starts the others for each piece of work. The op is written so that both come to the same.
pub(crate) trait HostThreads {
    /// Runs it on one thread. The others see what it did from the second half of the next `run` on.
    fn lead(&mut self, work: &dyn Fn(&Stream));

    /// Runs `first` on every thread, and `second` on every thread once they have all done that.
    fn run(&mut self, first: &(dyn Fn(Thread) + Sync), second: Work);

    /// Returns once every thread has finished the last `run`.
    fn join(&mut self);

    /// It may be asked for once the op has called `run` or `multiply_by_host`.
    fn stream(&self) -> &Stream;

    /// Room for the op's converted input, aligned for floats.
    fn input_memory(&mut self, bytes: usize) -> *mut u8;

    /// Computes the present wave as the host's own op would.
    fn multiply_by_host(&mut self, op: &ExpertOp, is_first_wave: bool);
}

pub(crate) struct ExpertOp<'a> {
    pub ggml: &'static Ggml,
    pub outputs: &'a [Output<'a>],
    /// If there is one, the input is a SwiGLU that has yet to be computed.
    pub activation: Option<Swiglu>,
}

impl<'a> ExpertOp<'a> {
    /// The activation, if `node` is one that `output` can compute as it converts its input: each row while it is still in
    /// the CPU's cache, and with no barrier between.
    pub(crate) fn activation_of(ggml: &'static Ggml, node: &Tensor, output: &Output) -> Option<Swiglu> {
        let is_its_input = std::ptr::eq(node, output.input) && !output.is_by_host_op();
        Swiglu::of(ggml).filter(|swiglu| is_its_input && swiglu.can_compute(node))
    }

    pub(crate) fn input(&self) -> Input<'a> {
        let Output { input, weights, .. } = self.outputs[0];
        Input::new(self.ggml, input, weights).expect("a host that does not say how it converts has no kernels")
    }

    /// After a failure, which the stream keeps, the outputs have zeros. The rest of the graph may then still run, and
    /// meets no NaN that could reach the KV cache.
    ///
    /// # Safety
    /// The outputs are nodes of a graph that is being computed, whose turn has come, and they can pair.
    pub(crate) unsafe fn compute(&self, threads: &mut impl HostThreads) {
        let first = &self.outputs[0];
        let parts = self.outputs.iter().fold(0, |parts, output| parts | 1 << output.part);
        threads.lead(&|stream| {
            // SAFETY: the ids come before the op in its graph.
            unsafe {
                stream.route((first.layer, parts), first.ids, false, |session, ids, top_k| {
                    session.route(first.layer, ids, top_k)
                })
            };
            stream.take_wave(parts);
        });
        let mut is_first_wave = true;
        loop {
            if first.is_by_host_op() {
                threads.multiply_by_host(self, is_first_wave);
            } else {
                self.multiply_by_our_method(threads, is_first_wave);
            }
            if threads.stream().wave().is_last {
                break;
            }
            is_first_wave = false;
            threads.join();
            threads.lead(&|stream| stream.take_wave(parts));
        }
        threads.lead(&|stream| {
            // Until now, the outputs' memory may have held the activation's operands.
            self.clear_what_has_no_expert(&stream.wave());
            stream.note_computed();
        });
    }

    fn multiply_by_our_method(&self, threads: &mut impl HostThreads, is_first_wave: bool) {
        let input = self.input();
        let input = input.at(threads.input_memory(input.bytes()));
        let prepare = |thread| {
            if is_first_wave {
                self.prepare_input(&input, thread);
            }
        };
        // SAFETY: the input has been prepared by then.
        threads
            .run(&prepare, &|thread, stream| unsafe { self.multiply_wave(&input, thread, stream, &|_, _, _| false) });
    }

    fn prepare_input(&self, input: &Input, thread: Thread) {
        for row in thread.share_of(input.floats.row_count()) {
            // SAFETY: the op's turn has come, the input has its place, and the row is in this thread's share.
            unsafe {
                if let Some(swiglu) = &self.activation {
                    swiglu.compute_row(input.floats, row);
                }
                input.convert_rows(row..row + 1);
            }
        }
    }

    /// Threads walk the same list of chunks, and each computes those that it has claimed, starting with its own number.
    /// Meanwhile it waits only for their experts, so that few reads wake every thread.
    ///
    /// Each product is first offered whole to `take_whole`, with what waits for its weights. All threads must get one answer.
    ///
    /// # Safety
    /// The input has been converted, and every thread makes this call.
    pub(crate) unsafe fn multiply_wave(
        &self,
        input: &Input,
        thread: Thread,
        stream: &Stream,
        take_whole: WholeProduct,
    ) {
        let wave = stream.wave();
        if thread.number == 0 {
            // SAFETY: it has been converted, and so computed.
            unsafe { stream.forecast(self.outputs[0].layer, input.floats) };
        }
        let chunk_rows = thread.chunk_rows(wave.leases.len() * self.outputs.len() * self.outputs[0].node.shape[0]);
        let mut claimed = thread.number;
        let mut chunks_before = 0;
        for lease in &wave.leases {
            let uses = wave.uses.of(lease.expert());
            for output in self.outputs {
                let wait = || stream.wait(lease, output.part);
                if take_whole(output, uses, &wait) {
                    continue;
                }
                let rows = output.node.shape[0];
                let chunks = rows.div_ceil(chunk_rows);
                while claimed < chunks_before + chunks {
                    let first_row = (claimed - chunks_before) * chunk_rows;
                    self.multiply_chunk(output, wait(), input, uses, first_row..rows.min(first_row + chunk_rows));
                    claimed = thread.count + stream.claim_chunk();
                }
                chunks_before += chunks;
            }
        }
        // The barrier would spin, on a core that the readers need. Reads mostly end in order, so the last is awaited first.
        for lease in wave.leases.iter().rev() {
            for output in self.outputs.iter().rev() {
                stream.wait(lease, output.part);
            }
        }
    }

    fn multiply_chunk(
        &self,
        output: &Output,
        weights: Option<*const u8>,
        input: &Input,
        uses: &[Use],
        rows: Range<usize>,
    ) {
        let Some(weights) = weights else {
            // SAFETY: the chunk is this thread's alone.
            return unsafe { output.clear(uses.iter().copied(), rows) };
        };
        let operands = |index: usize| (input.row(output.input_row(uses[index])), output.column(uses[index]));
        let product = MatrixProduct { shape: output.weights, weights, tokens: uses.len(), operands };
        // SAFETY: the method was chosen for these weights, they are leased, and the chunk is this thread's alone.
        unsafe { product.multiply(self.ggml, output.method, rows) };
    }

    fn clear_what_has_no_expert(&self, wave: &Wave) {
        for output in self.outputs {
            let [rows, ranks, tokens, _] = output.node.shape;
            let ranks_of = |token| (0..ranks as u32).map(move |rank| Use { rank, token });
            // SAFETY: no thread computes a column that has no expert, nor any in a wave that has given up.
            unsafe {
                if wave.has_given_up {
                    output.clear((0..tokens as u32).flat_map(ranks_of), 0..rows);
                } else {
                    output.clear(wave.uses.of_no_expert().iter().copied(), 0..rows);
                }
            }
        }
    }
}

type WholeProduct<'a> = &'a dyn Fn(&Output, &[Use], &dyn Fn() -> Option<*const u8>) -> bool;
