//! Expert matrix products that give the same bits as llama.cpp's x86 kernels, sooner. See docs/kernels.md.
//!
//! Integer sums are exact, so they are regrouped freely. Floating-point operations keep the host's order, lane by lane.
//! A host must still check a kernel against its own before use: its compiler and CPU variant decide that order.

#[cfg(target_arch = "x86_64")]
mod blocks32;
mod router;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use router::dot_i8_i16;

use crate::error::{Error, Result};

/// Rows are at most this many values long.
const MAX_WIDTH: usize = 1 << 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Hoisted,
    Vnni,
}

/// `outputs[token][row]` becomes the dot product of weight row `row` and `inputs[token]`.
pub struct Product<'a> {
    pub weights: *const u8,
    pub rows: usize,
    pub row_stride: usize,
    pub width: usize,
    pub inputs: &'a [*const u8],
    pub outputs: &'a [*mut f32],
}

/// # Safety
/// Every pointer covers the product's shape, in the format and width that the kernel was found for.
pub type Kernel = unsafe fn(&Product);

/// `format` is a GGUF type number.
pub fn find(mode: Mode, format: u32, width: usize) -> Result<Kernel> {
    #[cfg(target_arch = "x86_64")]
    let found = x86::find(mode, format, width);
    #[cfg(not(target_arch = "x86_64"))]
    let found = Err("this CPU has no kernels");
    let found = if (1..=MAX_WIDTH).contains(&width) { found } else { Err("the rows are too long") };
    found.map_err(Error::invalid)
}
