//! Matrix products and attention that give the same bits as llama.cpp's x86 kernels, sooner.
//! See docs/internals/kernels.md.
//!
//! Integer sums are exact, so they are regrouped freely. Floating-point operations keep the host's order, lane by lane.
//! A host must still check a kernel against its own before use: its compiler and CPU variant decide that order.
//!
//! The `fast` kernels have orders of their own, in which a token's results do not depend on the other tokens.

pub(crate) mod attention;
#[cfg(target_arch = "x86_64")]
mod blocks32;
mod choice;
pub(crate) mod codebook;
mod expert_sum;
#[cfg(target_arch = "x86_64")]
mod format;
#[cfg(target_arch = "x86_64")]
mod isa;
mod product;
mod router;
#[cfg(target_arch = "x86_64")]
mod superblocks;
mod timing;
#[cfg(target_arch = "x86_64")]
mod transpose;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use choice::{find, find_for_any_host};
pub(crate) use expert_sum::sum_experts;
pub(crate) use product::{Kernel, MANY_TOKENS, Mode, Product};
pub(crate) use router::dot_i8_i16;
pub use timing::SampleWeights;

/// Raise it whenever the bits of any `fast` kernel change, or stored prompts would mix the old bits with the new.
pub(crate) const FAST_REVISION: u32 = 1;
