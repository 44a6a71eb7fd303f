//! A ggml context for a few tensors and graphs, without their data.

use std::ptr::null_mut;

use super::api::{Api, ContextParameters, Object};
use super::tensor::Tensor;
use crate::ggml_type::GgmlType;

const SCRATCH_BYTES: usize = 256 << 10;

pub(crate) struct Scratch<'a> {
    api: &'a Api,
    pub context: Object,
}

impl<'a> Scratch<'a> {
    pub(super) fn new(api: &'a Api) -> Self {
        let parameters = ContextParameters { bytes: SCRATCH_BYTES, memory: null_mut(), leaves_data_out: true };
        // SAFETY: ggml takes the memory itself.
        Self { api, context: unsafe { api.ggml_init(parameters) } }
    }

    pub(crate) fn tensor(&self, kind: GgmlType, shape: [usize; 3]) -> *mut Tensor {
        let [width, rows, matrices] = shape.map(|size| size as i64);
        // SAFETY: the context is alive.
        unsafe { self.api.ggml_new_tensor_3d(self.context, kind.number(), width, rows, matrices) }
    }

    /// An operand, which is only read.
    pub(crate) fn tensor_over<T>(&self, data: &'a [T], kind: GgmlType, shape: [usize; 3]) -> *mut Tensor {
        assert!(size_of_val(data) >= kind.bytes_of(shape.iter().product()));
        let tensor = self.tensor(kind, shape);
        // SAFETY: it has just been made.
        unsafe { (*tensor).data = data.as_ptr().cast_mut().cast() };
        tensor
    }

    pub(crate) fn graph(&self, nodes: usize) -> Object {
        // SAFETY: the context is alive.
        unsafe { self.api.ggml_new_graph_custom(self.context, nodes, false) }
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        // SAFETY: it is freed once.
        unsafe { self.api.ggml_free(self.context) };
    }
}
