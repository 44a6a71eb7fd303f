//! Formats with blocks of 32 weights and one scale, times Q8_0 inputs.
//!
//! For each row and token the host keeps eight float lanes, and adds each block to them with one fused multiply-add.
//! So do we, but a block is unpacked once for several tokens, and several rows hide each other's latency.
#![allow(clippy::needless_range_loop, reason = "loops of constant length are what the compiler unrolls into registers")]

mod across_rows;
mod formats;
mod input;
mod whole_blocks;
mod whole_by_row;

use std::arch::x86_64::*;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

pub(crate) use formats::{IQ4_VALUES, Iq4Nl, Mxfp4, Q4_0, Q5_0, Q8_0};

use super::format::Format;
use super::isa::{Float, Isa, Registers, fetch_ahead, splat_half, sum_lanes};
use super::product::{MAX_WIDTH, Product};
use formats::Block;
use input::{INPUT_BYTES, VALUES};

/// One block of each of `T` tokens, aligned, with its scale converted.
struct Inputs<const T: usize> {
    values: [__m256i; T],
    scales: [f32; T],
}

pub(crate) struct Of<B>(PhantomData<B>);

impl<B: Block> Format for Of<B> {
    // The host finishes an odd block in scalar code, whose rounding depends on its compiler.
    const GRAIN: usize = VALUES * B::SUMS;

    #[inline(always)]
    unsafe fn few<I: Isa>(product: &Product) {
        let mut token = 0;
        while token < product.inputs.len() {
            // SAFETY: the caller vouches for the CPU and the product, and no arm takes more tokens than are left.
            token += unsafe {
                match product.inputs.len() - token {
                    1 => sweep::<B, I::Narrow, 4, 1>(product, token),
                    2 => sweep::<B, I::Narrow, 2, 2>(product, token),
                    3 => sweep::<B, I::Narrow, 2, 3>(product, token),
                    _ => sweep::<B, I::Narrow, 2, 4>(product, token),
                }
            };
        }
    }

    #[inline(always)]
    unsafe fn many<I: Isa>(product: &Product) -> usize {
        if I::VNNI && I::R::HALVES == 2 && product.width <= across_rows::MAX_WIDTH {
            // SAFETY: the caller vouches for the product, and these are the sets of the one `Isa` that comes here.
            unsafe { across_rows::multiply::<B>(product) };
            return 0;
        }
        let mut token = 0;
        loop {
            // SAFETY: as above.
            token += unsafe {
                match product.inputs.len() - token {
                    16.. if I::R::HALVES == 2 => sweep::<B, I, 1, 16>(product, token),
                    8.. => sweep::<B, I, 1, 8>(product, token),
                    left => return left,
                }
            };
        }
    }

    const FAST_GRAIN: usize = VALUES;
    const HAS_FAST_MANY: bool = true;

    #[inline(always)]
    unsafe fn fast_few<I: Isa>(product: &Product) {
        // SAFETY: the caller vouches for the CPU and the product.
        unsafe {
            if product.inputs.len() == 1 {
                whole_by_row::multiply::<B, I::Narrow>(product);
            } else {
                whole_blocks::multiply::<B, I, 1, 8, { 2 * MAX_WIDTH / VALUES }>(product);
            }
        }
    }

    #[inline(always)]
    unsafe fn fast_many<I: Isa>(product: &Product) -> usize {
        // SAFETY: as above.
        unsafe { whole_blocks::multiply::<B, I, 2, 256, { 32 * MAX_WIDTH / VALUES }>(product) };
        0
    }
}

/// Every row times `T` tokens from `first` on, `N` registers of rows at a time. Returns `T`.
#[inline(always)]
unsafe fn sweep<B: Block, I: Isa, const N: usize, const T: usize>(product: &Product, first: usize) -> usize {
    let mut inputs = [const { MaybeUninit::<Inputs<T>>::uninit() }; MAX_WIDTH / VALUES];
    let inputs = &mut inputs[..product.width / VALUES];
    // SAFETY: the caller vouches for the CPU and the product. The inputs that are read have just been written.
    unsafe {
        for (block, staged) in inputs.iter_mut().enumerate() {
            for token in 0..T {
                let (from, staged) = (product.inputs[first + token].add(block * INPUT_BYTES), staged.as_mut_ptr());
                (*staged).values[token] = _mm256_loadu_si256(from.add(2).cast());
                (*staged).scales[token] = _mm256_cvtss_f32(splat_half(from));
            }
        }
        let inputs = inputs.assume_init_ref();
        let bands = N * I::R::HALVES;
        for step in 0..product.rows_in_a_band(bands) {
            let row = |register: usize, half: usize| product.row_in_band(bands, register * I::R::HALVES + half, step);
            let start = |register, half| product.start_of(row(register, half));
            let weights: [_; N] =
                std::array::from_fn(|register| [start(register, 0), start(register, I::R::HALVES - 1)]);
            let mut sums = tile::<B, I, N, T>(weights, inputs, 0);
            if B::SUMS == 2 {
                let odd = tile::<B, I, N, T>(weights, inputs, 1);
                for (sum, odd) in sums.as_flattened_mut().iter_mut().zip(odd.as_flattened()) {
                    *sum = I::R::add_floats(*sum, *odd);
                }
            }
            for register in 0..N {
                for (output, sum) in product.outputs[first..first + T].iter().zip(sums[register]) {
                    for half in 0..I::R::HALVES {
                        output.add(row(register, half)).write(sum_lanes(I::R::split_floats(sum)[half]));
                    }
                }
            }
        }
    }
    T
}

/// The running sums that start at block `start`.
#[inline(always)]
unsafe fn tile<B: Block, I: Isa, const N: usize, const T: usize>(
    weights: [[*const u8; 2]; N],
    inputs: &[Inputs<T>],
    start: usize,
) -> [[Float<I>; T]; N] {
    // SAFETY: the caller vouches for the CPU, and for a block in each row per input.
    unsafe {
        let mut sums = [[I::R::splat_float(0.0); T]; N];
        let mut block = start;
        while block < inputs.len() {
            for register in 0..N {
                let [low, high] =
                    [weights[register][0].add(block * B::BYTES), weights[register][1].add(block * B::BYTES)];
                for half in 0..if start == 0 { I::R::HALVES } else { 0 } {
                    fetch_ahead([low, high][half], B::SUMS * B::BYTES, N * I::R::HALVES);
                }
                let values = I::R::join(B::values(low), B::values(high));
                let scale = I::R::join_floats(B::scale(low), B::scale(high));
                let (magnitudes, signs) = (I::R::abs8(values), I::R::signs8(values));
                for token in 0..T {
                    let input = I::R::apply_signs8(I::R::repeat(inputs[block].values[token]), signs);
                    let both_scales = I::R::mul_floats(scale, I::R::splat_float(inputs[block].scales[token]));
                    let dots = I::R::to_floats(I::dot4(magnitudes, input));
                    sums[register][token] = I::R::fmadd(both_scales, dots, sums[register][token]);
                }
            }
            block += B::SUMS;
        }
        sums
    }
}
