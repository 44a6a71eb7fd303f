//! FLASH_ATTN_EXT's operands, as the kernels take them.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::ggml_thread::GgmlThread;
use crate::engine::ggml::Tensor;
use crate::kernels::attention::{self, Attention, CacheFormat, CacheRows, Order, Strided};

/// Some heads of some of one sequence's tokens.
pub(super) struct Item {
    pub sequence: usize,
    pub tokens: Range<usize>,
    pub heads: Range<usize>,
}

impl Item {
    pub(super) fn of_one_token(heads: Range<usize>) -> Self {
        Self { sequence: 0, tokens: 0..1, heads }
    }
}

/// An op's work, cut into items of so many tokens and heads.
pub(super) struct Items<'a> {
    pub queries: &'a Tensor,
    pub tokens: usize,
    pub heads: usize,
}

impl Items<'_> {
    fn groups(&self) -> [usize; 2] {
        [self.queries.shape[1].div_ceil(self.tokens), self.queries.shape[2].div_ceil(self.heads)]
    }

    pub(super) fn count(&self) -> usize {
        self.queries.shape[3] * self.groups().iter().product::<usize>()
    }

    pub(super) fn get(&self, index: usize) -> Item {
        let [token_groups, head_groups] = self.groups();
        let first_token = index % token_groups * self.tokens;
        let first_head = index / token_groups % head_groups * self.heads;
        Item {
            sequence: index / token_groups / head_groups,
            tokens: first_token..self.queries.shape[1].min(first_token + self.tokens),
            heads: first_head..self.queries.shape[2].min(first_head + self.heads),
        }
    }
}

/// One sequence's rows of a tensor that is indexed by value, token or cell, head and sequence.
fn rows_of(tensor: &Tensor, sequence: usize) -> Strided {
    let start = tensor.data.wrapping_add(sequence * tensor.strides[3]);
    Strided { start, stride: tensor.strides[1], head_stride: tensor.strides[2] }
}

/// One thread's calls of the kernels, for one node.
pub(super) struct AttentionCall<'a> {
    caller: &'a GgmlThread,
    node: &'a Tensor,
    lanes: u32,
    pub scratch: *mut f32,
    pub scratch_floats: usize,
}

impl<'a> AttentionCall<'a> {
    /// The threads share the work buffer, from `taken_floats` on.
    pub(super) fn new(caller: &'a GgmlThread, lanes: u32, node: &'a Tensor, taken_floats: usize) -> Self {
        let thread = caller.thread();
        let scratch_floats = (caller.work_bytes / size_of::<f32>()).saturating_sub(taken_floats) / thread.count;
        let scratch = caller.work.cast::<f32>().wrapping_add(taken_floats + thread.number * scratch_floats);
        Self { caller, node, lanes, scratch, scratch_floats }
    }

    fn cache_rows(&self, index: usize, sequence: usize) -> Result<CacheRows> {
        let cache = self.node.operand(index);
        let sequences_per_stream = self.node.operand(0).shape[3] / cache.shape[3];
        let rows = rows_of(cache, sequence / sequences_per_stream);
        Ok(CacheRows { rows, format: CacheFormat::from_number(cache.kind)?, width: cache.shape[0] })
    }

    /// # Safety
    /// The node's operands have been computed.
    pub(super) unsafe fn problem(&self, order: Order, Item { sequence, tokens, heads }: Item) -> Result<Attention<'a>> {
        let node = self.node;
        let [queries, keys, _, mask] = [0, 1, 2, 3].map(|index| node.operand(index));
        // SAFETY: a sequence has a row of cells, and each head a sink.
        let (cells, sinks) = unsafe {
            let row_of =
                |cells: &Tensor| std::slice::from_raw_parts(cells.row(sequence, 0).cast::<i32>(), cells.shape[0]);
            let all_of = |sinks: &Tensor| std::slice::from_raw_parts(sinks.row(0, 0), sinks.shape[0]);
            (node.source(5).map(row_of), node.source(4).map(all_of))
        };
        // The output has its heads before its tokens.
        let outputs = Strided { stride: node.strides[2], head_stride: node.strides[1], ..rows_of(node, sequence) };
        Ok(Attention {
            order,
            queries: rows_of(queries, sequence),
            keys: self.cache_rows(1, sequence)?,
            values: self.cache_rows(2, sequence)?,
            mask: rows_of(mask, sequence % mask.shape[3]),
            outputs,
            parts: outputs,
            tokens,
            heads,
            heads_per_kv_head: queries.shape[2] / keys.shape[2],
            positions: 0..cells.map_or(keys.shape[1], <[i32]>::len),
            cells: cells.unwrap_or_default(),
            sinks: sinks.unwrap_or_default(),
            scale: node.float_parameter(0),
            softcap: node.float_parameter(2),
            exp: self.caller.exp,
            tanh: self.caller.tanh,
        })
    }

    /// The first `taken_floats` of the scratch are left alone.
    ///
    /// # Safety
    /// The problem's rows are whole, and its outputs are this thread's alone.
    pub(super) unsafe fn run(&self, problem: &Attention, taken_floats: usize) -> Result<()> {
        let kernel = attention::find(self.lanes, problem.order, problem.keys.width, problem.values.width)?;
        ensure!(
            taken_floats + problem.least_scratch() <= self.scratch_floats,
            "the work buffer is too small for attention"
        );
        // SAFETY: the scratch is this thread's share of the work buffer, and the caller vouches for the rest.
        unsafe {
            let scratch = std::slice::from_raw_parts_mut(self.scratch, self.scratch_floats);
            kernel(problem, &mut scratch[taken_floats..]);
        }
        Ok(())
    }
}
