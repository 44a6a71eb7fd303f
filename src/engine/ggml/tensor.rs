//! `ggml_tensor`, which is the same in every supported host. The plug-in's self-test checks that.

use std::ffi::{CStr, c_void};

use crate::ggml_type::GgmlType;

/// `GGML_TENSOR_FLAG_OUTPUT`
const OUTPUT_FLAG: i32 = 2;

/// A reference to one is only ever made from the host's own, or from one whose sources outlive it.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Tensor {
    pub kind: u32,
    pub buffer: *mut c_void,
    pub shape: [usize; 4],
    /// In bytes.
    pub strides: [usize; 4],
    pub op: u32,
    pub op_parameters: [i32; 16],
    pub flags: i32,
    pub sources: [*const Tensor; 10],
    view_of: *const Tensor,
    pub view_offset: usize,
    pub data: *mut u8,
    pub name: [u8; 64],
    extra: *mut c_void,
    /// The one field that ggml zeroes, copies with the tensor, and leaves to no back end.
    pub padding: *const c_void,
}

// SAFETY: the host does not change a tensor while its threads compute, and they write to different parts of its data.
unsafe impl Sync for Tensor {}

impl Tensor {
    /// With no gaps between its rows, and in no buffer.
    fn packed(kind: u32, block_bytes: usize, row_bytes: usize, shape: [usize; 3], data: *mut u8) -> Self {
        let [width, rows, matrices] = shape;
        // SAFETY: every field is a number or a raw pointer.
        let blank: Self = unsafe { std::mem::zeroed() };
        let strides = [block_bytes, row_bytes, row_bytes * rows, row_bytes * rows * matrices];
        Self { kind, shape: [width, rows, matrices, 1], strides, data, ..blank }
    }

    pub(crate) fn of_floats(shape: [usize; 3], data: *mut f32) -> Self {
        Self::packed(GgmlType::F32.number(), size_of::<f32>(), shape[0] * size_of::<f32>(), shape, data.cast())
    }

    pub(crate) fn of_ids(shape: [usize; 3], data: *const i32) -> Self {
        Self { kind: GgmlType::I32.number(), ..Self::of_floats(shape, data.cast_mut().cast()) }
    }

    /// One of a stack of matrices, which now lies at `data`.
    pub(crate) fn one_matrix_at(&self, data: *const u8) -> Self {
        let shape = [self.shape[0], self.shape[1], 1];
        Self::packed(self.kind, self.strides[0], self.strides[1], shape, data.cast_mut())
    }

    pub(crate) fn name(&self) -> &str {
        CStr::from_bytes_until_nul(&self.name).ok().and_then(|name| name.to_str().ok()).unwrap_or_default()
    }

    pub(crate) fn source(&self, index: usize) -> Option<&Self> {
        // SAFETY: a tensor's sources outlive it.
        unsafe { self.sources[index].as_ref() }
    }

    /// A source that its op always has.
    pub(crate) fn operand(&self, index: usize) -> &Self {
        self.source(index).expect("the op has this operand")
    }

    /// The tensor whose memory this one's data is.
    pub(crate) fn owner(&self) -> &Self {
        // SAFETY: what a tensor is a view of outlives it.
        unsafe { self.view_of.as_ref() }.unwrap_or(self)
    }

    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub(crate) fn is(&self, kind: GgmlType) -> bool {
        self.kind == kind.number()
    }

    pub(crate) fn float_parameter(&self, index: usize) -> f32 {
        f32::from_bits(self.op_parameters[index].cast_unsigned())
    }

    pub(crate) fn is_output(&self) -> bool {
        self.flags & OUTPUT_FLAG != 0
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    pub(crate) fn is_matrix(&self) -> bool {
        self.shape[2..] == [1, 1]
    }

    /// In up to three dimensions.
    pub(crate) fn has_rows_of_floats(&self) -> bool {
        self.is(GgmlType::F32) && self.strides[0] == size_of::<f32>() && self.shape[3] == 1
    }

    /// The same, with no gaps.
    pub(crate) fn is_packed_floats(&self) -> bool {
        let row_bytes = self.shape[0] * size_of::<f32>();
        let has_packed_rows = self.shape[1] == 1 || self.strides[1] == row_bytes;
        let has_packed_matrices = self.shape[2] == 1 || self.strides[2] == row_bytes * self.shape[1];
        self.has_rows_of_floats() && has_packed_rows && has_packed_matrices
    }

    pub(crate) fn row_count(&self) -> usize {
        self.shape[1..].iter().product()
    }

    pub(crate) fn row(&self, row: usize, matrix: usize) -> *mut f32 {
        self.data.wrapping_add(row * self.strides[1] + matrix * self.strides[2]).cast()
    }

    /// Counting through its matrices.
    pub(crate) fn nth_row(&self, index: usize) -> *mut f32 {
        self.row(index % self.shape[1], index / self.shape[1])
    }
}
