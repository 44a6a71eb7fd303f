//! A wave's products by our kernels. Threads multiply the hits while the others are read.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use crossbeam::utils::CachePadded;

use super::product::{Output, Use, Wave};
use super::weights::CheckedKernel;
use crate::kernels::Product;
use crate::plugin::ggml::{Cpu, Tensor, Thread};

/// A whole number of any kernel's tiles.
const LEAST_CHUNK_ROWS: usize = 32;
const MOST_CHUNK_ROWS: usize = 512;
const CHUNKS_PER_THREAD: usize = 4;

#[derive(Default)]
struct Operands {
    inputs: Vec<*const u8>,
    columns: Vec<*mut f32>,
}

thread_local! {
    static OPERANDS: RefCell<Operands> = RefCell::default();
}

/// A product's input, in the type that its kernel takes.
#[derive(Default)]
pub(super) struct QuantisedInput {
    /// Words, as blocks start with a float.
    memory: Vec<u32>,
    /// The same memory, of which each thread writes its own rows.
    start: AtomicPtr<u8>,
    row_bytes: usize,
    pub is_filled: bool,
}

impl QuantisedInput {
    pub(super) fn make_room(&mut self, input: &Tensor, checked: &CheckedKernel) {
        let kind = checked.input_type;
        self.row_bytes = input.shape[0] / kind.block_values() as usize * kind.block_bytes() as usize;
        let words = (self.row_bytes * input.shape[1] * input.shape[2]).div_ceil(size_of::<u32>());
        self.memory.resize(words.max(self.memory.len()), 0);
        self.start = AtomicPtr::new(self.memory.as_mut_ptr().cast());
        self.is_filled = false;
    }

    pub(super) fn row(&self, index: usize) -> *mut u8 {
        self.start.load(Relaxed).wrapping_add(index * self.row_bytes)
    }

    /// # Safety
    /// Room has been made for this input, which has been computed, and no other thread has the same share.
    pub(super) unsafe fn fill(&self, input: &Tensor, checked: &CheckedKernel, thread: Thread) {
        let [width, ranks, tokens, _] = input.shape;
        for index in thread.share_of(ranks * tokens) {
            // SAFETY: both rows have `width` values.
            unsafe { (checked.quantise)(input.row(index % ranks, index / ranks), self.row(index), width as i64) };
        }
    }
}

fn multiply_chunk(output: &Output, weights: *const u8, rows: Range<usize>, uses: &[Use], input: &QuantisedInput) {
    let kernel = output.cached.kernel.expect("both of a pair have kernels").kernel;
    let row_stride = output.weights.strides[1];
    OPERANDS.with_borrow_mut(|Operands { inputs, columns }| {
        inputs.clear();
        columns.clear();
        for &used in uses {
            inputs.push(input.row(output.input_rank(used) + used.token * output.input.shape[1]));
            columns.push(output.column(used).wrapping_add(rows.start));
        }
        let weights = weights.wrapping_add(rows.start * row_stride);
        let width = output.weights.shape[0];
        // SAFETY: the kernel is for this type and width, the weights are leased, and the chunk is this thread's alone.
        unsafe { kernel.run(&Product { weights, rows: rows.len(), row_stride, width, inputs, outputs: columns }) };
    });
}

/// Threads walk the same list of chunks, and each computes those that it has claimed, starting with its own number.
fn multiply(wave: Wave, input: &QuantisedInput, claims: &AtomicUsize, thread: Thread) -> crate::Result<()> {
    let all_rows = wave.leases.len() * wave.outputs.len() * wave.outputs[0].node.shape[0];
    let even_share = all_rows / (thread.count * CHUNKS_PER_THREAD) / LEAST_CHUNK_ROWS * LEAST_CHUNK_ROWS;
    let chunk_rows = even_share.clamp(LEAST_CHUNK_ROWS, MOST_CHUNK_ROWS);
    let mut claimed = thread.number;
    let mut chunks_before = 0;
    for lease in wave.leases {
        for output in wave.outputs {
            let rows = output.node.shape[0];
            let chunks = rows.div_ceil(chunk_rows);
            while claimed < chunks_before + chunks {
                let first_row = (claimed - chunks_before) * chunk_rows;
                let chunk = first_row..rows.min(first_row + chunk_rows);
                multiply_chunk(output, wave.weights(lease, output)?, chunk, wave.uses.of(lease.expert()), input);
                claimed = thread.count + claims.fetch_add(1, Relaxed);
            }
            chunks_before += chunks;
        }
    }
    // The barrier would spin, on a core that the readers need. Reads mostly end in order, so the last is awaited first.
    for lease in wave.leases.iter().rev() {
        for output in wave.outputs.iter().rev() {
            wave.weights(lease, output)?;
        }
    }
    Ok(())
}

/// Room must have been made for the wave's input.
pub(super) fn compute(cpu: &mut Cpu, wave: Wave, checked: &CheckedKernel, input: &mut QuantisedInput) -> Result<()> {
    let claims = CachePadded::new(AtomicUsize::new(0));
    let quantise = |thread| {
        if !input.is_filled {
            // SAFETY: deferred nodes run before this task, and each thread has its own number.
            unsafe { input.fill(wave.outputs[0].input, checked, thread) };
        }
        Ok(())
    };
    // SAFETY: there are no nodes.
    unsafe { cpu.run(&quantise, &[], &|thread| multiply(wave, input, &claims, thread)) }?;
    input.is_filled = true;
    Ok(())
}
