//! For many tokens, with AVX-512 VNNI: a register holds sixteen rows, and each of the host's eight lanes has a register.
//!
//! A block's two scales are then multiplied once for all eight lanes, and no sum has to be taken across a register.
#![allow(clippy::needless_range_loop, reason = "loops of constant length are what the compiler unrolls into registers")]

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::formats::Block;
use super::input::{INPUT_BYTES, VALUES};
use crate::kernels::isa::{Registers, Zmm, fetch_for_later, splat_half};
use crate::kernels::product::Product;

/// Wider rows would take too much of the stack.
pub(super) const MAX_WIDTH: usize = 8192;
const ROWS: usize = 16;
const LANES: usize = 8;
/// Their sums take 24 of the 32 registers.
const TOKENS: usize = 3;
/// Of all the tokens that share one rearrangement of the weights.
const STAGED_BLOCKS: usize = 3072;

/// One block of sixteen rows. Each value has had 128 added, as the instruction takes one unsigned operand.
struct Weights {
    lanes: [__m512i; LANES],
    scales: __m512,
}

/// One block of one token. A lane's sum starts from what makes up for the 128.
struct Input {
    lanes: [i32; LANES],
    starts: [i32; LANES],
    scale: f32,
}

/// # Safety
/// The CPU has these sets, the product is valid, and its rows are at most `MAX_WIDTH` wide.
#[target_feature(enable = "avx2,fma,f16c,avx512bw,avx512vl,avx512vnni")]
pub(super) unsafe fn multiply<B: Block>(product: &Product) {
    let blocks = product.width / VALUES;
    let mut weights = [const { MaybeUninit::<Weights>::uninit() }; MAX_WIDTH / VALUES];
    let mut inputs = [const { MaybeUninit::<Input>::uninit() }; STAGED_BLOCKS];
    let tokens = product.inputs.len();
    let batches = tokens.div_ceil(STAGED_BLOCKS / blocks / TOKENS * TOKENS);
    let batch_tokens = tokens.div_ceil(batches).next_multiple_of(TOKENS);
    for (rows_in, rows_out) in product.inputs.chunks(batch_tokens).zip(product.outputs.chunks(batch_tokens)) {
        // SAFETY: the caller vouches for the CPU and the product.
        unsafe {
            let inputs = stage(rows_in, blocks, &mut inputs);
            for top in (0..product.rows).step_by(ROWS) {
                let weights = rearrange::<B>(product, top, &mut weights[..blocks]);
                let rows = u16::MAX >> (ROWS - ROWS.min(product.rows - top));
                for (inputs, outputs) in inputs.chunks(TOKENS * blocks).zip(rows_out.chunks(TOKENS)) {
                    match outputs.len() {
                        1 => store(tile::<B, 1>(weights, inputs), outputs, top, rows),
                        2 => store(tile::<B, 2>(weights, inputs), outputs, top, rows),
                        _ => store(tile::<B, TOKENS>(weights, inputs), outputs, top, rows),
                    }
                }
            }
        }
    }
}

/// In groups of `TOKENS` tokens, and within a group by block.
#[inline(always)]
unsafe fn stage<'a>(tokens: &[*const u8], blocks: usize, room: &'a mut [MaybeUninit<Input>]) -> &'a [Input] {
    let mut staged = 0;
    // SAFETY: the caller vouches for the CPU and the inputs. What is returned has just been written.
    unsafe {
        for group in tokens.chunks(TOKENS) {
            for block in 0..blocks {
                for token in group {
                    let at = token.add(block * INPUT_BYTES);
                    let values = _mm256_loadu_si256(at.add(2).cast());
                    let zero = _mm256_setzero_si256();
                    let excess = _mm256_dpbusd_epi32(zero, _mm256_set1_epi8(i8::MIN), values);
                    room[staged].write(Input {
                        lanes: std::mem::transmute::<__m256i, [i32; LANES]>(values),
                        starts: std::mem::transmute::<__m256i, [i32; LANES]>(_mm256_sub_epi32(zero, excess)),
                        scale: _mm256_cvtss_f32(splat_half(at)),
                    });
                    staged += 1;
                }
            }
        }
        room[..staged].assume_init_ref()
    }
}

#[inline(always)]
unsafe fn rearrange<'a, B: Block>(
    product: &Product,
    top: usize,
    room: &'a mut [MaybeUninit<Weights>],
) -> &'a [Weights] {
    // SAFETY: the caller vouches for the CPU and the product, and prefetches cannot fault. All of `room` is written.
    unsafe {
        // Past the end, the last row is simply computed again.
        let starts: [_; ROWS] =
            std::array::from_fn(|row| product.weights.add((top + row).min(product.rows - 1) * product.row_stride));
        let next_rows = starts[ROWS - 1].wrapping_add(product.row_stride);
        for (block, place) in room.iter_mut().enumerate() {
            fetch_for_later(next_rows.wrapping_add(block * ROWS * B::BYTES), ROWS * B::BYTES);
            let mut pairs = [_mm512_setzero_si512(); LANES];
            let mut scales = [0.0; ROWS];
            for row in 0..LANES {
                let low = starts[row].add(block * B::BYTES);
                let high = starts[row + LANES].add(block * B::BYTES);
                pairs[row] = _mm512_xor_si512(Zmm::join(B::values(low), B::values(high)), _mm512_set1_epi8(i8::MIN));
                scales[row] = _mm256_cvtss_f32(B::scale(low));
                scales[row + LANES] = _mm256_cvtss_f32(B::scale(high));
            }
            place.write(Weights { lanes: Zmm::transpose(pairs), scales: _mm512_loadu_ps(scales.as_ptr()) });
        }
        room.assume_init_ref()
    }
}

/// Each token's sixteen results.
#[inline(always)]
unsafe fn tile<B: Block, const T: usize>(weights: &[Weights], inputs: &[Input]) -> [__m512; T] {
    // SAFETY: the caller vouches for the CPU.
    unsafe {
        let inputs = inputs.as_chunks::<T>().0;
        let mut sums = running_sums(weights, inputs, B::SUMS);
        if B::SUMS == 2 {
            let odd = running_sums(&weights[1..], &inputs[1..], B::SUMS);
            for (sum, odd) in sums.as_flattened_mut().iter_mut().zip(odd.as_flattened()) {
                *sum = _mm512_add_ps(*sum, *odd);
            }
        }
        let mut results = [_mm512_setzero_ps(); T];
        for (result, lanes) in results.iter_mut().zip(sums) {
            let even = _mm512_add_ps(_mm512_add_ps(lanes[0], lanes[4]), _mm512_add_ps(lanes[2], lanes[6]));
            let odd = _mm512_add_ps(_mm512_add_ps(lanes[1], lanes[5]), _mm512_add_ps(lanes[3], lanes[7]));
            *result = _mm512_add_ps(even, odd);
        }
        results
    }
}

/// Over every `step`th block.
#[inline(always)]
unsafe fn running_sums<const T: usize>(
    weights: &[Weights],
    inputs: &[[Input; T]],
    step: usize,
) -> [[__m512; LANES]; T] {
    // SAFETY: the caller vouches for the CPU.
    unsafe {
        let mut sums = [[_mm512_setzero_ps(); LANES]; T];
        let blocks = weights.len().min(inputs.len());
        let mut block = 0;
        while block < blocks {
            let (weights, inputs) = (&weights[block], &inputs[block]);
            let mut scales = [weights.scales; T];
            for token in 0..T {
                scales[token] = _mm512_mul_ps(weights.scales, _mm512_set1_ps(inputs[token].scale));
            }
            for lane in 0..LANES {
                for token in 0..T {
                    let start = _mm512_set1_epi32(inputs[token].starts[lane]);
                    let dots =
                        _mm512_dpbusd_epi32(start, weights.lanes[lane], _mm512_set1_epi32(inputs[token].lanes[lane]));
                    sums[token][lane] = _mm512_fmadd_ps(scales[token], _mm512_cvtepi32_ps(dots), sums[token][lane]);
                }
            }
            block += step;
        }
        sums
    }
}

#[inline(always)]
unsafe fn store<const T: usize>(results: [__m512; T], outputs: &[*mut f32], top: usize, rows: __mmask16) {
    for (result, output) in results.into_iter().zip(outputs) {
        // SAFETY: the caller vouches for the CPU, and for these rows of each output.
        unsafe { _mm512_mask_storeu_ps(output.add(top), rows, result) };
    }
}
