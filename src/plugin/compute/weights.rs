//! What a stream needs to know of the cached model.

use anyhow::Result;

use crate::arena::Arena;
use crate::ggml_type::GgmlType;
use crate::kernels::Kernel;
use crate::plugin::ggml::{Quantise, Tensor};

/// A kernel that gives the host's bits for one type and width.
#[derive(Clone, Copy)]
pub(crate) struct CheckedKernel {
    pub kernel: Kernel,
    pub input_type: GgmlType,
    pub quantise: Quantise,
}

/// Which part of which layer a tensor is, as the library numbers them.
#[derive(Clone, Copy)]
pub(crate) struct CachedWeights {
    pub layer: u32,
    pub part: u32,
    /// With none, the host's own op computes its products.
    pub kernel: Option<CheckedKernel>,
}

pub(crate) trait Experts {
    fn find(&self, weights: &Tensor) -> Option<CachedWeights>;

    /// Starts it if need be. `compute_bytes` is what the host has set aside for its graphs, and not yet touched.
    fn arena(&self, compute_bytes: u64) -> Result<Arena>;
}
