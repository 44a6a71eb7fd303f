//! The expert op's threads, when one runs the op and starts the host's for each piece of work.

use super::by_host::{self, Buffers};
use crate::engine::experts::{ExpertOp, HostThreads, Stream, Work};
use crate::engine::products::Thread;
use crate::error::{Code, Error};
use crate::plugin::ggml::Cpu;

/// It is kept from op to op, so that decode does not allocate.
#[derive(Default)]
pub(super) struct Memory {
    /// Words, as blocks may start with a float.
    input: Vec<u32>,
    by_host: Buffers,
}

pub(super) struct ForkJoin<'a> {
    pub cpu: &'a mut Cpu,
    pub stream: &'a Stream,
    pub memory: &'a mut Memory,
}

impl ForkJoin<'_> {
    fn note(&self, outcome: anyhow::Result<()>) {
        if let Err(error) = outcome {
            self.stream.fail(Error::new(Code::Device, format!("{error:#}")));
        }
    }
}

impl HostThreads for ForkJoin<'_> {
    fn lead(&mut self, work: &dyn Fn(&Stream)) {
        work(self.stream);
    }

    fn run(&mut self, first: &(dyn Fn(Thread) + Sync), second: Work) {
        let stream = self.stream;
        // SAFETY: there are no nodes.
        let outcome = unsafe { self.cpu.run(first, &[], &|thread| second(thread, stream)) };
        self.note(outcome);
    }

    fn join(&mut self) {}

    fn stream(&self) -> &Stream {
        self.stream
    }

    fn input_memory(&mut self, bytes: usize) -> *mut u8 {
        let input = &mut self.memory.input;
        input.resize(input.len().max(bytes.div_ceil(size_of::<u32>())), 0);
        input.as_mut_ptr().cast()
    }

    fn multiply_by_host(&mut self, op: &ExpertOp, _: bool) {
        let first = &op.outputs[0];
        if !self.cpu.has_deferred() {
            // SAFETY: all that comes before the op has been computed.
            unsafe { self.stream.forecast(first.layer, first.input) };
        }
        let outcome = by_host::compute(self.cpu, self.stream, op.outputs, &mut self.memory.by_host);
        // With no expert to multiply, deferred nodes have yet to run, and the outputs' memory may hold their operands.
        let outcome = outcome.and_then(|()| self.cpu.flush());
        self.note(outcome);
    }
}
