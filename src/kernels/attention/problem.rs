//! Some heads of some tokens, and the stretch of a cache that they attend to.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::ggml_type::GgmlType;

/// The host's tile, in tokens and in positions.
pub(crate) const TILE: usize = 64;
/// Positions that `by_position` takes at a time.
pub(super) const BLOCK: usize = 16;
/// Of the `fast` order.
pub(crate) const STRANDS: usize = 4;
pub(super) const MAX_HEAD_WIDTH: usize = 1024;
/// Minus infinity, in half precision.
pub(super) const HIDDEN: u16 = 0xfc00;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// Queries are floats for F16 keys, and Q8_0 for Q8_0 keys.
    ByPosition,
    /// The same, but each output is a head's largest score, its sum of weights and then its values, not yet divided.
    ByPositionInParts,
    /// Queries are floats, and caches are F16.
    ByTile,
    /// The `fast` order. Queries are floats.
    InStrands,
    /// One token's work on this strand of that order, which goes to the parts.
    OneStrand(usize),
    /// Makes that token's outputs from the parts.
    JoinStrands,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CacheFormat {
    F16,
    Q8_0,
}

impl CacheFormat {
    pub(crate) fn from_number(number: u32) -> Result<Self> {
        match GgmlType::from_number(number) {
            Some(GgmlType::F16) => Ok(Self::F16),
            Some(GgmlType::Q8_0) => Ok(Self::Q8_0),
            _ => Err(Error::invalid("the cache's type is not covered")),
        }
    }
}

/// Rows by token or cell, and by head. Strides are in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Strided {
    pub start: *const u8,
    pub stride: usize,
    pub head_stride: usize,
}

impl Strided {
    pub(crate) fn row(self, index: usize, head: usize) -> *const u8 {
        self.start.wrapping_add(index * self.stride + head * self.head_stride)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct CacheRows {
    pub rows: Strided,
    pub format: CacheFormat,
    pub width: usize,
}

#[derive(Clone)]
pub(crate) struct Attention<'a> {
    pub order: Order,
    pub queries: Strided,
    pub keys: CacheRows,
    pub values: CacheRows,
    /// Halves that are added to the scores, by token and position. All heads share it.
    pub mask: Strided,
    pub outputs: Strided,
    /// By strand and head, and laid out as outputs in parts are.
    pub parts: Strided,
    pub tokens: Range<usize>,
    pub heads: Range<usize>,
    pub heads_per_kv_head: usize,
    pub positions: Range<usize>,
    /// Each position's cell in the cache, or -1. Empty if they are the same.
    pub cells: &'a [i32],
    /// By head. Empty if there are none.
    pub sinks: &'a [f32],
    pub scale: f32,
    /// Zero if there is none.
    pub softcap: f32,
    /// The host's own, as C libraries differ in their last bits.
    pub exp: extern "C" fn(f32) -> f32,
    pub tanh: extern "C" fn(f32) -> f32,
}

/// It takes scratch memory.
pub(crate) type AttentionKernel = unsafe fn(&Attention, &mut [f32]);

/// A head's softmax so far.
#[derive(Clone, Copy)]
pub(super) struct Softmax {
    pub largest: f32,
    pub sum: f32,
}

impl Softmax {
    pub(super) const EMPTY: Self = Self { largest: f32::NEG_INFINITY, sum: 0.0 };
}

impl Attention<'_> {
    /// In floats. More lets the orders other than `by_tile` take more heads through the cache at a time.
    pub(crate) fn least_scratch(&self) -> usize {
        let widths = self.keys.width + self.values.width;
        let alignment = 16;
        match self.order {
            Order::ByTile => alignment + 2 * TILE * widths + TILE * TILE,
            Order::ByPosition | Order::ByPositionInParts => alignment + self.values.width,
            Order::InStrands | Order::OneStrand(_) => alignment + self.panel_floats() + self.floats_per_query(),
            Order::JoinStrands => 0,
        }
    }

    pub(super) fn panel_floats(&self) -> usize {
        TILE * self.keys.width.max(self.values.width)
    }

    /// In strands: a block's scores, a register of totals, and the sums.
    pub(super) fn floats_per_query(&self) -> usize {
        TILE + 16 + self.values.width
    }

    pub(super) fn kv_heads(&self) -> Range<usize> {
        self.heads.start / self.heads_per_kv_head..self.heads.end.div_ceil(self.heads_per_kv_head)
    }

    pub(super) fn heads_of(&self, kv_head: usize) -> Range<usize> {
        let first = kv_head * self.heads_per_kv_head;
        self.heads.start.max(first)..self.heads.end.min(first + self.heads_per_kv_head)
    }

    /// `None` for padding.
    #[inline(always)]
    pub(super) fn cell(&self, position: usize) -> Option<usize> {
        self.cells.get(position).map_or(Some(position), |&cell| usize::try_from(cell).ok())
    }

    /// What multiplies a dot product, before any soft cap.
    pub(super) fn score_scale(&self) -> f32 {
        if self.softcap == 0.0 { self.scale } else { self.scale / self.softcap }
    }

    #[inline(always)]
    pub(super) fn cap(&self, scores: &mut [f32]) {
        if self.softcap != 0.0 {
            for score in scores {
                *score = self.softcap * (self.tanh)(*score);
            }
        }
    }

    /// Takes in the head's sink, and writes its output from its weighted values.
    ///
    /// # Safety
    /// The outputs cover this token and head.
    #[inline(always)]
    pub(super) unsafe fn finish(
        &self,
        token: usize,
        head: usize,
        mut softmax: Softmax,
        sums: impl Iterator<Item = f32>,
    ) {
        let mut sink_factor = 1.0;
        match self.sinks.get(head) {
            None => {}
            Some(&sink) if sink > softmax.largest => {
                sink_factor = (self.exp)(softmax.largest - sink);
                softmax.largest = sink;
                softmax.sum = match self.order {
                    // GCC fuses every such multiplication and addition of the host's, except this one.
                    Order::ByPosition | Order::ByPositionInParts => softmax.sum * sink_factor + 1.0,
                    _ => softmax.sum.mul_add(sink_factor, 1.0),
                };
            }
            Some(&sink) => softmax.sum += (self.exp)(sink - softmax.largest),
        }
        let mut output = self.outputs.row(token, head).cast::<f32>().cast_mut();
        let mut inverse = if softmax.sum == 0.0 { 0.0 } else { softmax.sum.recip() };
        // SAFETY: the caller vouches for the row, which is two floats longer in parts.
        unsafe {
            if self.order == Order::ByPositionInParts {
                output.cast::<[f32; 2]>().write([softmax.largest, softmax.sum]);
                output = output.add(2);
                inverse = 1.0;
            }
            for (output, sum) in std::slice::from_raw_parts_mut(output, self.values.width).iter_mut().zip(sums) {
                *output = sum * sink_factor * inverse;
            }
        }
    }
}

/// From the first float that starts a cache line.
pub(super) fn aligned(scratch: &mut [f32]) -> &mut [f32] {
    let skipped = scratch.as_ptr().addr().wrapping_neg() % 64 / size_of::<f32>();
    &mut scratch[skipped..]
}
