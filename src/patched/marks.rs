//! A mark on a tensor says that the engine computes it, or its products. The pointer lies in the tensor's padding.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::engine::experts::CachedWeights;
use crate::engine::ggml::Tensor;
use crate::engine::kernel_choice::Methods;
use crate::engine::settings::KernelChoice;

pub(crate) enum Mark {
    /// The first two are on weights. The others are on nodes.
    Experts(CachedWeights),
    ExpertsOnWorker {
        turn: u32,
    },
    DenseProduct(Methods),
    Attention(AttentionMark),
    SumOfExperts,
}

#[derive(Clone, Copy)]
pub(crate) struct AttentionMark {
    pub lanes: u32,
    pub is_fast: bool,
    /// A check's node is ours whichever kernels are in use.
    pub is_trial: bool,
}

/// All of a graph's threads must divide the work in one way, so a switch takes effect only as a step begins.
static STEPS_KERNEL: AtomicUsize = AtomicUsize::new(0);

pub(super) fn fix_kernel(choice: KernelChoice) {
    STEPS_KERNEL.store(choice as usize, Relaxed);
}

pub(super) fn steps_kernel() -> KernelChoice {
    KernelChoice::ALL[STEPS_KERNEL.load(Relaxed)]
}

impl Mark {
    /// # Safety
    /// The mark outlives every use of the tensor.
    pub(super) unsafe fn put_on(&self, tensor: &mut Tensor) {
        tensor.padding = std::ptr::from_ref(self).cast();
    }

    pub(crate) fn on(tensor: &Tensor) -> Option<&Self> {
        // SAFETY: ggml leaves the padding zero, and `put_on` is all that writes it.
        unsafe { tensor.padding.cast::<Self>().as_ref() }
    }

    pub(crate) fn experts_on(weights: &Tensor) -> Option<&CachedWeights> {
        if let Some(Self::Experts(cached)) = Self::on(weights) { Some(cached) } else { None }
    }
}
