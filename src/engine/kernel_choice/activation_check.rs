//! The host's routine for a row of SwiGLU, once it has been seen to be what the host's own op computes.

use std::sync::OnceLock;

use super::trial::{Standard, trial_values};
use crate::engine::ggml::{Ggml, Tensor};
use crate::ggml_type::GgmlType;

/// No register's width divides it, so the routine's last few values are tried too.
const TRIAL_WIDTH: usize = 203;

#[derive(Clone, Copy)]
pub(crate) struct Swiglu {
    ggml: &'static Ggml,
    /// Those of a node that it can compute.
    op: u32,
    op_parameters: [i32; 16],
}

impl Swiglu {
    pub(crate) fn of(ggml: &'static Ggml) -> Option<Self> {
        static CHECKED: OnceLock<Option<Swiglu>> = OnceLock::new();
        *CHECKED.get_or_init(|| Self::check(ggml))
    }

    fn check(ggml: &'static Ggml) -> Option<Self> {
        let api = ggml.swiglu.as_ref()?;
        let operands = [0, 1].map(|seed| trial_values(TRIAL_WIDTH, seed));
        let scratch = ggml.scratch();
        let [gate, up] = operands.each_ref().map(|row| scratch.tensor_over(row, GgmlType::F32, [TRIAL_WIDTH, 1, 1]));
        let mut actual = vec![f32::NAN; TRIAL_WIDTH];
        // SAFETY: the operands are whole, and the node is then pointed at a row of the same width.
        let (found, expected) = unsafe {
            let node = api.ggml_swiglu_split(scratch.context, gate, up);
            let expected = ggml.evaluate(&scratch, node).ok()?;
            let found = Self { ggml, op: (*node).op, op_parameters: (*node).op_parameters };
            (*node).data = actual.as_mut_ptr().cast();
            found.compute_row(&*node, 0);
            (found, expected)
        };
        Standard::SameBits.judge(&actual, &expected).ok().map(|()| found)
    }

    pub(crate) fn can_compute(&self, node: &Tensor) -> bool {
        let is_of_floats = |index| node.source(index).is_some_and(Tensor::has_rows_of_floats);
        let is_swiglu = node.op == self.op && node.op_parameters == self.op_parameters;
        is_swiglu && node.has_rows_of_floats() && is_of_floats(0) && is_of_floats(1)
    }

    /// # Safety
    /// It can compute the node, whose operands have been computed, and the row is this thread's alone.
    pub(crate) unsafe fn compute_row(&self, node: &Tensor, row: usize) {
        let api = self.ggml.swiglu.as_ref().expect("it has been checked");
        let [gate, up] = [0, 1].map(|index| node.operand(index).nth_row(row));
        // SAFETY: the three rows are that wide.
        unsafe { api.ggml_vec_swiglu_f32(node.shape[0] as i32, node.nth_row(row), gate, up) };
    }
}
