//! The order of `whole_blocks`, for one token. It reads four rows at a time, which memory serves faster than eight.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::formats::Block;
use super::input::{INPUT_BYTES, SCALE_BYTES, VALUES};
use super::whole_blocks::{GROUP, InputBlock, bias, describe};
use crate::kernels::isa::{Narrow, fetch_ahead};
use crate::kernels::product::{MAX_WIDTH, Product};

const ROWS: usize = 4;

/// The CPU has the set, and the product is valid and has one token.
#[inline(always)]
pub(super) unsafe fn multiply<B: Block, I: Narrow>(product: &Product) {
    let mut described = [const { MaybeUninit::<InputBlock>::uninit() }; MAX_WIDTH / VALUES];
    // SAFETY: the caller vouches for the CPU and the product.
    unsafe {
        let described = describe(product.inputs, product.width / VALUES, bias::<B, I>(), &mut described);
        let values = product.inputs[0].add(SCALE_BYTES);
        for step in 0..product.rows_in_a_band(ROWS) {
            let rows: [_; ROWS] = std::array::from_fn(|band| product.row_in_band(ROWS, band, step));
            // Each is here twice, as scales come in eights.
            let starts: [_; 8] = std::array::from_fn(|index| product.start_of(rows[index % ROWS]));
            let mut total = _mm_setzero_ps();
            for (group, described) in described.chunks(GROUP).enumerate() {
                let mut sum = _mm_setzero_ps();
                for (block, input) in (group * GROUP..).zip(described) {
                    let offset = block * B::BYTES;
                    for start in &starts[..ROWS] {
                        fetch_ahead(start.add(offset), B::BYTES, ROWS);
                    }
                    let dots =
                        whole_dots::<B, I>(&starts, offset, _mm256_loadu_si256(values.add(block * INPUT_BYTES).cast()));
                    let dots = _mm_cvtepi32_ps(_mm_add_epi32(dots, _mm_set1_epi32(input.start)));
                    let scales = _mm256_castps256_ps128(B::scales(&starts, offset));
                    sum = _mm_fmadd_ps(_mm_mul_ps(scales, _mm_set1_ps(input.scale)), dots, sum);
                }
                total = _mm_add_ps(total, sum);
            }
            for (row, total) in rows.into_iter().zip(std::mem::transmute::<__m128, [f32; ROWS]>(total)) {
                product.outputs[0].add(row).write(total);
            }
        }
    }
}

/// Of the blocks that lie `offset` bytes into the rows, with their bias.
#[inline(always)]
unsafe fn whole_dots<B: Block, I: Narrow>(starts: &[*const u8; 8], offset: usize, input: __m256i) -> __m128i {
    // SAFETY: the caller vouches for the CPU and the blocks.
    unsafe {
        let mut lanes = [input; ROWS];
        for row in 0..ROWS {
            let codes = B::values(starts[row].add(offset));
            lanes[row] = match bias::<B, I>() {
                0 => I::dot4(_mm256_abs_epi8(codes), _mm256_sign_epi8(input, codes)),
                bias => I::dot4(_mm256_add_epi8(codes, _mm256_set1_epi8(bias.cast_signed())), input),
            };
        }
        let [a, b, c, d] = lanes;
        let low = _mm256_add_epi32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
        let high = _mm256_add_epi32(_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
        let halves = _mm256_add_epi32(_mm256_unpacklo_epi64(low, high), _mm256_unpackhi_epi64(low, high));
        _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves))
    }
}
