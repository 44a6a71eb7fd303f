//! Floats to ggml's types and back, by the host's own routines.

use std::ptr::null;

use super::library::Ggml;
use crate::ggml_type::GgmlType;

impl Ggml {
    /// Whole rows, of a type that needs no importance matrix.
    pub(crate) fn quantise(&self, kind: GgmlType, values: &[f32], width: usize) -> Vec<u8> {
        let mut bytes = vec![0; kind.bytes_of(values.len())];
        let rows = (values.len() / width) as i64;
        // SAFETY: both buffers have that many rows.
        unsafe {
            self.api.ggml_quantize_chunk(
                kind.number(),
                values.as_ptr(),
                bytes.as_mut_ptr(),
                0,
                rows,
                width as i64,
                null(),
            )
        };
        bytes
    }

    /// `None` if the host cannot. `kind` is a type that it has.
    pub(crate) fn dequantise(&self, kind: GgmlType, bytes: &[u8]) -> Option<Vec<f32>> {
        if kind == GgmlType::F32 {
            return Some(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect());
        }
        let traits = self.type_traits(kind)?;
        // These two also show that the host's struct is laid out as ours is.
        if traits.block_values != kind.block_values() || traits.block_bytes != kind.block_bytes() {
            return None;
        }
        // Blocks may start with a float, and a file's bytes need not be aligned for that.
        let mut aligned = vec![0_u32; bytes.len().div_ceil(size_of::<u32>())];
        let mut floats = vec![0.0; bytes.len() / kind.block_bytes() as usize * kind.block_values() as usize];
        // SAFETY: the copy has room for the bytes, and both buffers have that many values.
        unsafe {
            aligned.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            traits.dequantise?(aligned.as_ptr().cast(), floats.as_mut_ptr(), floats.len() as i64);
        }
        Some(floats)
    }
}
