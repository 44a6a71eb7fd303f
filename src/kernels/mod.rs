//! Expert matrix products that give the same bits as llama.cpp's x86 kernels, sooner. See docs/kernels.md.
//!
//! Integer sums are exact, so they are regrouped freely. Floating-point operations keep the host's order, lane by lane.
//! A host must still check a kernel against its own before use: its compiler and CPU variant decide that order.

#[cfg(target_arch = "x86_64")]
mod blocks32;
pub mod codebook;
#[cfg(target_arch = "x86_64")]
mod isa;
mod router;
#[cfg(target_arch = "x86_64")]
mod superblocks;
mod timing;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use router::dot_i8_i16;
pub use timing::SampleWeights;

use crate::error::{Error, Result};

/// Rows are at most this many values long, since a tile of inputs is copied to the stack.
const MAX_WIDTH: usize = 1 << 14;
/// Where the host changes to its tiled kernels, which round differently.
const MANY_TOKENS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Hoisted,
    Vnni,
}

/// `outputs[token][row]` becomes the dot product of weight row `row` and `inputs[token]`.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub struct Product<'a> {
    pub weights: *const u8,
    pub rows: usize,
    pub row_stride: usize,
    pub width: usize,
    pub inputs: &'a [*const u8],
    pub outputs: &'a [*mut f32],
}

#[derive(Clone, Copy)]
pub struct Kernel {
    few: unsafe fn(&Product),
    many: unsafe fn(&Product) -> usize,
}

impl Kernel {
    /// # Safety
    /// Every pointer covers the product's shape, in the format and width that the kernel was found for.
    pub unsafe fn run(self, product: &Product) {
        let tokens = product.inputs.len();
        // SAFETY: the caller vouches for the product, and so for its last tokens.
        unsafe {
            let done = if tokens < MANY_TOKENS { 0 } else { tokens - (self.many)(product) };
            (self.few)(&Product { inputs: &product.inputs[done..], outputs: &product.outputs[done..], ..*product });
        }
    }
}

/// `format` is a GGUF type number.
pub fn find(mode: Mode, format: u32, width: usize) -> Result<Kernel> {
    let kernel = for_this_cpu(mode, format, width)?;
    if codebook::is_lacking(format) { Err(Error::invalid("the type's codebook has not been set")) } else { Ok(kernel) }
}

#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn for_this_cpu(mode: Mode, format: u32, width: usize) -> Result<Kernel> {
    #[cfg(target_arch = "x86_64")]
    let found = x86::find(mode, format, width);
    #[cfg(not(target_arch = "x86_64"))]
    let found = Err("this CPU has no kernels");
    let found = if (1..=MAX_WIDTH).contains(&width) { found } else { Err("the rows are too long") };
    found.map_err(Error::invalid)
}
