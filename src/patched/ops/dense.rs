//! MUL_MAT over dense weights.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::ggml_thread::GgmlThread;
use crate::engine::ggml::{Ggml, Tensor};
use crate::engine::products::{Input, MatrixProduct, Method};
use crate::kernels::MANY_TOKENS;

const CACHE_LINE: usize = 64;
const LINE_ROWS: usize = CACHE_LINE / size_of::<f32>();
/// Of weights, for each thread. With more, one that is held up would keep the rest waiting for too long.
const BRIEF_BYTES: usize = 4 << 20;

struct DenseProduct<'a> {
    ggml: &'a Ggml,
    method: Method,
    node: &'a Tensor,
    weights: &'a Tensor,
}

impl DenseProduct<'_> {
    /// An input may have several matrices, and the weights then have one for each, or for each run of them.
    unsafe fn multiply_rows(&self, input: &Input, rows: Range<usize>) {
        let matrices = self.weights.shape[2];
        let tokens = self.node.row_count() / matrices;
        for matrix in 0..matrices {
            let operands = |token| (input.row(matrix * tokens + token), self.node.nth_row(matrix * tokens + token));
            let weights = self.weights.row(0, matrix).cast_const().cast();
            // SAFETY: the input has been converted, and the rows are this thread's alone.
            unsafe {
                MatrixProduct { shape: self.weights, weights, tokens, operands }.multiply(
                    self.ggml,
                    self.method,
                    rows.clone(),
                )
            };
        }
    }

    /// Each thread converts the input for itself and takes a fixed share, so they need no barrier and share no counter.
    unsafe fn multiply_apart(&self, caller: &GgmlThread, input: &Input) {
        let rows = self.node.shape[0];
        let lines = caller.thread().share_of(rows.div_ceil(LINE_ROWS));
        if lines.is_empty() {
            return;
        }
        // SAFETY: the input's place and the rows are this thread's own.
        unsafe {
            input.convert_rows(0..input.floats.row_count());
            self.multiply_rows(input, lines.start * LINE_ROWS..rows.min(lines.end * LINE_ROWS));
        }
    }

    unsafe fn multiply_by_chunk(&self, caller: &GgmlThread, input: &Input) {
        let thread = caller.thread();
        // SAFETY: the rows are this thread's share.
        unsafe { input.convert_rows(thread.share_of(input.floats.row_count())) };
        caller.restart_chunks();
        caller.barrier();
        let rows = self.node.shape[0];
        let chunk_rows = thread.chunk_rows(rows);
        let mut first_row = thread.number * chunk_rows;
        while first_row < rows {
            // SAFETY: the chunk has been claimed.
            unsafe { self.multiply_rows(input, first_row..rows.min(first_row + chunk_rows)) };
            first_row = caller.claim_chunk() * chunk_rows;
        }
    }
}

/// # Safety
/// It is the node whose turn has come, and the method was chosen for its weights.
pub(super) unsafe fn multiply(caller: &GgmlThread, ggml: &Ggml, method: Method, node: &Tensor) -> Result<()> {
    let product = DenseProduct { ggml, method, node, weights: node.operand(0) };
    let input =
        Input::new(ggml, node.operand(1), product.weights).context("the host cannot convert a product's input")?;
    ensure!(input.bytes() <= caller.work_bytes, "the work buffer is too small for {}", node.name());
    let thread = caller.thread();
    let own_bytes = input.bytes().next_multiple_of(CACHE_LINE);
    let has_room_for_each = thread.count * own_bytes <= caller.work_bytes;
    let weight_bytes = product.weights.strides[2] * product.weights.shape[2];
    let is_brief = node.row_count() < MANY_TOKENS && weight_bytes <= thread.count * BRIEF_BYTES;
    // SAFETY: the caller vouches for the node, and the input has room in either case.
    unsafe {
        if is_brief && has_room_for_each {
            product.multiply_apart(caller, &input.at(caller.work.wrapping_add(thread.number * own_bytes)));
        } else {
            product.multiply_by_chunk(caller, &input.at(caller.work));
        }
    }
    Ok(())
}
