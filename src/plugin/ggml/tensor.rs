//! `ggml_tensor`, which is the same in every supported host. The self-test checks that.

use std::ffi::{CStr, c_void};

const FLOAT: u32 = 0;
const INT32: u32 = 26;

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
    view_offset: usize,
    pub data: *mut u8,
    pub name: [u8; 64],
    extra: *mut c_void,
    padding: [u8; 8],
}

// SAFETY: the host does not change a tensor while its threads compute, and they write to different parts of its data.
unsafe impl Sync for Tensor {}

impl Tensor {
    /// With no gaps between its rows, and in no buffer.
    pub(crate) fn packed(kind: u32, block_bytes: usize, row_bytes: usize, shape: [usize; 3], data: *mut u8) -> Self {
        let [width, rows, matrices] = shape;
        // SAFETY: every field is a number or a raw pointer.
        let blank: Self = unsafe { std::mem::zeroed() };
        let strides = [block_bytes, row_bytes, row_bytes * rows, row_bytes * rows * matrices];
        Self { kind, shape: [width, rows, matrices, 1], strides, data, ..blank }
    }

    pub(crate) fn of_floats(shape: [usize; 3], data: *mut f32) -> Self {
        Self::packed(FLOAT, size_of::<f32>(), shape[0] * size_of::<f32>(), shape, data.cast())
    }

    pub(crate) fn of_ids(shape: [usize; 3], data: *const i32) -> Self {
        Self { kind: INT32, ..Self::of_floats(shape, data.cast_mut().cast()) }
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

    /// The tensor whose memory this one's data is.
    pub(crate) fn owner(&self) -> &Self {
        // SAFETY: so does what it is a view of.
        unsafe { self.view_of.as_ref() }.unwrap_or(self)
    }

    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub(crate) fn has_rows_of_floats(&self) -> bool {
        self.kind == FLOAT && self.strides[0] == size_of::<f32>() && self.shape[3] == 1
    }

    pub(crate) fn is_of_ids(&self) -> bool {
        self.kind == INT32
    }

    pub(crate) fn row(&self, row: usize, matrix: usize) -> *mut f32 {
        self.data.wrapping_add(row * self.strides[1] + matrix * self.strides[2]).cast()
    }
}
