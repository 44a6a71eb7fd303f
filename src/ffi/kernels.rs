//! `expert_arena_multiply` and `expert_arena_sum_experts`

use super::boundary::guarded;
use super::pointers::{In, Out};
use super::types::CProduct;
use crate::kernels::{self, Kernel, Mode, Product};
use crate::{Error, MAX_BATCH_IDS, MAX_EXPERTS_PER_LAYER, MIB, Result};

const KERNEL_HOISTED: u32 = 1;
const KERNEL_VNNI: u32 = 2;
const KERNEL_FAST: u32 = 3;

const MAX_SUM_WIDTH: usize = 1 << 24;

fn find(mode: u32, format: u32, width: usize) -> Result<Kernel> {
    match mode {
        KERNEL_HOISTED => kernels::find(Mode::Hoisted, format, width),
        KERNEL_VNNI => kernels::find(Mode::Vnni, format, width),
        KERNEL_FAST => kernels::find(Mode::Fast, format, width),
        _ => Err(Error::invalid(format!("unknown kernel {mode}"))),
    }
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_fast_revision() -> u32 {
    kernels::FAST_REVISION
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_set_codebook(format: u32, table: In<u8>, bytes: usize) -> i32 {
    guarded(|| kernels::codebook::set(format, table.slice(bytes, MIB as usize, "table")?))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_has_kernel(mode: u32, format: u32, width: usize) -> i32 {
    guarded(|| find(mode, format, width).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_multiply(product: In<CProduct>) -> i32 {
    guarded(|| {
        let product = product.read("product")?;
        let kernel = find(product.mode, product.format, product.width)?;
        let inputs = product.inputs.slice(product.tokens, MAX_BATCH_IDS, "inputs")?;
        let outputs = product.outputs.slice(product.tokens, MAX_BATCH_IDS, "outputs")?;
        if product.weights.is_null()
            || inputs.iter().any(|input| input.is_null())
            || outputs.iter().any(|output| output.is_null() || !output.is_aligned())
        {
            return Err(Error::invalid("the weights, an input or an output is null or misaligned"));
        }
        let CProduct { weights, rows, row_stride, width, .. } = product;
        // SAFETY: the kernel was found for this format and width, and the caller vouches for the pointers' extents.
        unsafe { kernel.run(&Product { weights, rows, row_stride, width, inputs, outputs }) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_sum_experts(
    outputs: In<f32>,
    weights: In<f32>,
    count: usize,
    width: usize,
    sum: Out<f32>,
) -> i32 {
    guarded(|| {
        let weights = weights.slice(count, MAX_EXPERTS_PER_LAYER as usize, "weights")?;
        if count == 0 || width > MAX_SUM_WIDTH {
            return Err(Error::invalid(format!("a sum needs an expert, and rows at most {MAX_SUM_WIDTH} wide")));
        }
        let outputs = outputs.slice(count * width, usize::MAX, "outputs")?;
        kernels::sum_experts(outputs, weights, sum.check("sum")?.slice(width));
        Ok(())
    })
}
