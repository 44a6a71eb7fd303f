//! A MUL_MAT_ID whose weights are cached.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::uses::Use;
use crate::engine::ggml::{Ggml, Tensor};
use crate::engine::kernel_choice::Methods;
use crate::engine::products::Method;
use crate::engine::settings::KernelChoice;
use crate::ggml_type::GgmlType;

/// Which part of which layer a tensor is, as the arena numbers them, and what multiplies it.
#[derive(Clone, Copy)]
pub(crate) struct CachedWeights {
    pub layer: u32,
    pub part: u32,
    pub methods: Methods,
}

#[derive(Clone, Copy)]
pub(crate) struct Output<'a> {
    pub node: &'a Tensor,
    pub weights: &'a Tensor,
    pub input: &'a Tensor,
    pub ids: &'a Tensor,
    pub layer: u32,
    pub part: u32,
    pub method: Method,
}

impl<'a> Output<'a> {
    pub(crate) fn new(node: &'a Tensor, cached: &CachedWeights, kernel: KernelChoice) -> Result<Self> {
        let [weights, input, ids] = [0, 1, 2].map(|index| node.operand(index));
        let is_usual = node.has_rows_of_floats() && input.has_rows_of_floats() && ids.is(GgmlType::I32);
        ensure!(is_usual && node.source(3).is_none(), "{} has operands that the cache does not know", node.name());
        let CachedWeights { layer, part, methods } = cached;
        Ok(Self { node, weights, input, ids, layer: *layer, part: *part, method: methods.under(kernel) })
    }

    pub(super) fn is_by_host_op(&self) -> bool {
        matches!(self.method, Method::HostOp)
    }

    /// Gate and up can share a pass over the routes, and a conversion of their input.
    pub(crate) fn can_pair_with(&self, next: &Self, ggml: &Ggml) -> bool {
        let input_type = |output: &Self| ggml.cpu_traits(output.weights.kind).map(|traits| traits.input_type);
        let has_same_operands = std::ptr::eq(self.input, next.input) && std::ptr::eq(self.ids, next.ids);
        let is_another_part = self.layer == next.layer && self.part != next.part;
        let goes_the_same_way = self.is_by_host_op() == next.is_by_host_op() && input_type(self) == input_type(next);
        has_same_operands && is_another_part && goes_the_same_way
    }

    pub(crate) fn column(&self, used: Use) -> *mut f32 {
        self.node.row(used.rank as usize, used.token as usize)
    }

    /// Gate and up have one row for all of a token's ranks. Down has one for each.
    pub(crate) fn input_row(&self, used: Use) -> usize {
        let ranks = self.input.shape[1];
        used.rank as usize % ranks + used.token as usize * ranks
    }

    /// # Safety
    /// No other thread uses these rows of these columns.
    pub(super) unsafe fn clear(&self, uses: impl IntoIterator<Item = Use>, rows: Range<usize>) {
        for used in uses {
            // SAFETY: a column has a float for each row.
            unsafe { self.column(used).add(rows.start).write_bytes(0, rows.len()) };
        }
    }
}
