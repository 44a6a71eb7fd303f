//! What the products of experts and of dense weights share: converting an input, and multiplying some rows by it.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::ggml::{CpuTraits, Ggml, Quantise, Tensor};
use crate::ggml_type::GgmlType;
use crate::kernels::{Kernel, Product};

/// The most that one call of a kernel is given.
const MOST_TOKENS: usize = 512;
/// A whole number of any kernel's tiles.
const LEAST_CHUNK_ROWS: usize = 32;
const MOST_CHUNK_ROWS: usize = 512;
const CHUNKS_PER_THREAD: usize = 4;
/// So many bytes of weights stay in the CPU's nearest cache, across the tokens.
const DOT_TILE_BYTES: usize = 24 << 10;

/// One of the threads that compute an op.
#[derive(Clone, Copy)]
pub(crate) struct Thread {
    pub number: usize,
    pub count: usize,
}

impl Thread {
    pub(crate) fn share_of(self, total: usize) -> Range<usize> {
        total * self.number / self.count..total * (self.number + 1) / self.count
    }

    /// How many rows it claims at a time, of so many in all. Each claim restarts the stream from memory, and has a kernel
    /// stage its inputs anew, so they are as long as leaves enough to share out.
    pub(crate) fn chunk_rows(self, all_rows: usize) -> usize {
        let even_share = all_rows / (self.count * CHUNKS_PER_THREAD) / LEAST_CHUNK_ROWS * LEAST_CHUNK_ROWS;
        even_share.clamp(LEAST_CHUNK_ROWS, MOST_CHUNK_ROWS)
    }
}

/// What multiplies weights of some type and width.
#[derive(Clone, Copy)]
pub(crate) enum Method {
    /// The host's own op, which may round by the size of the batch.
    HostOp,
    /// The host's dot product of one row and one token, which knows nothing of batches.
    HostDot,
    /// One of ours, which has passed its check.
    Kernel(Kernel),
}

/// An input of floats, and the place for its rows in the type that some weights are multiplied by.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub floats: &'a Tensor,
    kind: GgmlType,
    /// `None` if floats are what the weights take.
    quantise: Option<Quantise>,
    row_bytes: usize,
    converted: *mut u8,
}

// SAFETY: each thread writes its own rows, and reads others' only after a barrier.
unsafe impl Sync for Input<'_> {}

impl<'a> Input<'a> {
    /// `None` if the host does not say how it converts. The input has no place until `at`.
    pub(crate) fn new(ggml: &Ggml, floats: &'a Tensor, weights: &Tensor) -> Option<Self> {
        let kind = GgmlType::from_number(ggml.cpu_traits(weights.kind)?.input_type)?;
        let quantise = if kind == GgmlType::F32 { None } else { Some(ggml.cpu_traits(kind.number())?.quantise?) };
        let row_bytes = if quantise.is_some() { kind.bytes_of(floats.shape[0]) } else { 0 };
        Some(Self { floats, kind, quantise, row_bytes, converted: std::ptr::null_mut() })
    }

    pub(crate) fn kind(&self) -> GgmlType {
        self.kind
    }

    /// What its place must hold.
    pub(crate) fn bytes(&self) -> usize {
        self.row_bytes * self.floats.row_count()
    }

    pub(crate) fn at(self, converted: *mut u8) -> Self {
        Self { converted, ..self }
    }

    pub(crate) fn row(&self, index: usize) -> *const u8 {
        match self.quantise {
            Some(_) => self.converted.wrapping_add(index * self.row_bytes),
            None => self.floats.nth_row(index).cast(),
        }
    }

    /// # Safety
    /// The floats have been computed, the place is large enough, and no other thread uses these rows of it.
    pub(crate) unsafe fn convert_rows(&self, rows: Range<usize>) {
        // SAFETY: the caller vouches for all that.
        unsafe { self.convert(rows, 0..self.floats.shape[0]) };
    }

    /// Does a thread's share for the host's own op. Quantised blocks are independent. Other types are cut where ggml
    /// cuts them, since their vector and scalar conversions need not agree.
    ///
    /// # Safety
    /// As for `convert_rows`.
    pub(crate) unsafe fn convert_as_ggml_does(&self, thread: Thread) {
        let all_rows = self.floats.row_count();
        // SAFETY: the caller vouches for all that, and threads' shares do not overlap.
        unsafe {
            match self.kind.block_values() {
                1 => self.convert(0..all_rows, thread.share_of(self.floats.shape[0])),
                _ => self.convert_rows(thread.share_of(all_rows)),
            }
        }
    }

    unsafe fn convert(&self, rows: Range<usize>, values: Range<usize>) {
        let Some(quantise) = self.quantise else { return };
        for row in rows {
            let from = self.floats.nth_row(row).wrapping_add(values.start);
            let to = self.row(row).cast_mut().wrapping_add(self.kind.bytes_of(values.start));
            // SAFETY: both rows have those values.
            unsafe { quantise(from, to, values.len() as i64) };
        }
    }
}

/// One matrix, which is shaped as one of `shape`'s and lies at `weights`, and all that it multiplies.
pub(crate) struct MatrixProduct<'a, Operands> {
    pub shape: &'a Tensor,
    pub weights: *const u8,
    pub tokens: usize,
    /// Gives a token's converted input, and its column of outputs.
    pub operands: Operands,
}

impl<Operands: Fn(usize) -> (*const u8, *mut f32)> MatrixProduct<'_, Operands> {
    /// # Safety
    /// A kernel is for the matrix's type and width, all operands are whole, and these rows are this thread's alone.
    pub(crate) unsafe fn multiply(&self, ggml: &Ggml, method: Method, rows: Range<usize>) {
        // SAFETY: the caller vouches for all that.
        unsafe {
            match method {
                Method::Kernel(kernel) => self.by_kernel(kernel, rows),
                Method::HostOp | Method::HostDot => self.by_dot(ggml.cpu_traits(self.shape.kind), rows),
            }
        }
    }

    fn row(&self, index: usize) -> *const u8 {
        self.weights.wrapping_add(index * self.shape.strides[1])
    }

    unsafe fn by_kernel(&self, kernel: Kernel, rows: Range<usize>) {
        let mut inputs = [MaybeUninit::uninit(); MOST_TOKENS];
        let mut outputs = [MaybeUninit::uninit(); MOST_TOKENS];
        let mut done = 0;
        while done < self.tokens {
            // Half-size steps leave a long last call. A short one would round as a small batch does, unlike ggml's op.
            let left = self.tokens - done;
            let count = if left > MOST_TOKENS { MOST_TOKENS / 2 } else { left };
            for index in 0..count {
                let (input, column) = (self.operands)(done + index);
                inputs[index].write(input);
                outputs[index].write(column.wrapping_add(rows.start));
            }
            // SAFETY: that many of each have just been written, and the caller vouches for the rest.
            unsafe {
                kernel.run(&Product {
                    weights: self.row(rows.start),
                    rows: rows.len(),
                    row_stride: self.shape.strides[1],
                    width: self.shape.shape[0],
                    inputs: inputs[..count].assume_init_ref(),
                    outputs: outputs[..count].assume_init_ref(),
                });
            }
            done += count;
        }
    }

    unsafe fn by_dot(&self, traits: Option<&CpuTraits>, rows: Range<usize>) {
        let dot = traits.and_then(|traits| traits.dot).expect("the host can multiply its own types");
        let tile_rows = (DOT_TILE_BYTES / self.shape.strides[1]).max(1);
        for first_row in rows.clone().step_by(tile_rows) {
            for token in 0..self.tokens {
                let (input, column) = (self.operands)(token);
                for row in first_row..rows.end.min(first_row + tile_rows) {
                    // SAFETY: the caller vouches for the operands.
                    unsafe { dot(self.shape.shape[0] as i32, column.add(row), 0, self.row(row), 0, input, 0, 1) };
                }
            }
        }
    }
}
